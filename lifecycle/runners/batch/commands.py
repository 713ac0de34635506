"""Calls a scheduler's commands."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence

from lifecycle.core.errors import LifecycleError

TIMEOUT_SECONDS = 60


class CommandError(LifecycleError):
    """A command failed, which says nothing about any job."""

    def __init__(self, command: str, words: str) -> None:
        super().__init__(f"{command}: {words}")
        self.words = words


class NotCalled(CommandError):
    """The command was never started."""


class NotInstalled(NotCalled):
    """The command is not on the path."""


class CutShort(CommandError):
    """The command was killed, and may have done its work first."""


def call(name: str, *arguments: str, env: Mapping[str, str], fds: Sequence[int] = ()) -> str:
    """Return what the command printed, or raise a CommandError."""
    try:
        done = subprocess.run(
            [name, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=env,
            pass_fds=fds,
            timeout=TIMEOUT_SECONDS,
        )
    except OSError as error:
        # One closed folder on PATH turns "No such file" into "Permission denied".
        if not shutil.which(name, mode=os.F_OK):
            advice = "it is not on PATH. Use a login node of the cluster."
            raise NotInstalled(name, advice) from None
        raise NotCalled(name, error.strerror or str(error)) from None
    except subprocess.TimeoutExpired as late:
        words = _words(name, late.stderr or b"")
        raise CutShort(name, words or f"no answer in {TIMEOUT_SECONDS} s") from None
    if done.returncode < 0:
        raise CutShort(name, f"ended by signal {-done.returncode}")
    if done.returncode:
        words = _words(name, done.stderr or done.stdout)
        raise CommandError(name, words or f"exited with status {done.returncode}")
    return done.stdout.decode(errors="replace")


def _words(name: str, stderr: bytes) -> str:
    """Put the message on one line, without the prefix that each of its lines has."""
    lines = stderr[-2000:].decode(errors="replace").splitlines()
    plain = (re.sub(rf"^{name}: (?:error: |fatal: )?", "", line).strip() for line in lines)
    return "; ".join(dict.fromkeys(filter(None, plain)))
