"""Calls Slurm's commands."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from time import monotonic

from lifecycle.core.errors import LifecycleError
from lifecycle.runners.attempt_files import own_environment

TIMEOUT_SECONDS = 60

# Each call to a silent daemon takes ten seconds to fail, so those that follow one fail at once.
_REST_SECONDS = 5
_SILENT = re.compile(r"Unable to contact slurm controller|Socket timed out")
_ASK_THE_DATABASE = ("sacct", "sacctmgr")

# A user's defaults for these commands would filter and reshape the answers.
_PREFERENCES = ("SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_", "SCONTROL_", "SLURM_TIME_FORMAT")
_NOT_OURS = ("SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_REQUEUE", "SBATCH_WAIT")
_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


class SlurmError(LifecycleError):
    """A command failed, which says nothing about any job."""

    def __init__(self, command: str, words: str) -> None:
        super().__init__(f"{command}: {words}")
        self.words = words


class NotCalled(SlurmError):
    """The command was never started."""


class NotInstalled(NotCalled):
    """The command is not on the path."""


class CutShort(SlurmError):
    """The command was killed, and may have done its work first."""


class Commands:
    def __init__(self) -> None:
        self._silence: dict[bool, tuple[float, str]] = {}

    def call(
        self, name: str, *arguments: str, stdin: int = subprocess.DEVNULL, fds: Sequence[int] = ()
    ) -> str:
        """Return what the command printed, or raise a SlurmError."""
        daemon = name in _ASK_THE_DATABASE
        until, words = self._silence.get(daemon, (0.0, ""))
        if monotonic() < until:
            raise NotCalled(name, words)
        try:
            return _call(name, arguments, stdin, fds)
        except SlurmError as error:
            if isinstance(error, CutShort) or _SILENT.search(error.words):
                self._silence[daemon] = monotonic() + _REST_SECONDS, error.words
            raise


def inherited_environment() -> dict[str, str]:
    """Return our environment, less what describes the Slurm job that we may ourselves be."""
    if "SLURM_JOB_ID" not in os.environ:
        return own_environment()
    return {
        name: value
        for name, value in own_environment().items()
        if name in _FINDS_THE_CLUSTER or not name.startswith(("SLURM_", "SLURMD_"))
    }


def _call(name: str, arguments: Sequence[str], stdin: int, fds: Sequence[int]) -> str:
    env = {
        key: value
        for key, value in inherited_environment().items()
        if not key.startswith(_PREFERENCES) and key not in _NOT_OURS
    }
    try:
        done = subprocess.run(
            [name, *arguments],
            stdin=stdin,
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
        raise SlurmError(name, words or f"exited with status {done.returncode}")
    return done.stdout.decode(errors="replace")


def _words(name: str, stderr: bytes) -> str:
    """Put Slurm's message on one line, without the prefix that each of its lines has."""
    lines = stderr[-2000:].decode(errors="replace").splitlines()
    plain = (re.sub(rf"^{name}: (?:error: |fatal: )?", "", line).strip() for line in lines)
    return "; ".join(dict.fromkeys(filter(None, plain)))
