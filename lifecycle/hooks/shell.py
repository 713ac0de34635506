"""Runs one of a site's commands, within a hook's time."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_TAIL_BYTES = 300
_DYING_SECONDS = 1


class CommandResult(NamedTuple):
    failure: str | None  # None if the command succeeded
    output: str = ""


def run(command: str, variables: Mapping[str, str], deadline: float) -> CommandResult:
    """Run a line of shell as root would dare to: `rm -rf /scratch/$UNSET` is an error."""
    if (seconds := deadline - monotonic()) <= 0:
        return CommandResult("the hook had no time left for it")
    # Not a pipe, which a daemon that it starts would hold; nor a file, as the disk may be full.
    with open(os.memfd_create("output"), "w+b") as output:
        try:
            process = subprocess.Popen(
                ["/bin/sh", "-euc", command],
                env={"PATH": PATH, **variables},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            return CommandResult(f"it could not be started: {error.strerror}")
        failure = _wait_for(process, seconds)
        size = os.fstat(output.fileno()).st_size
        tail = os.pread(output.fileno(), _TAIL_BYTES, max(size - _TAIL_BYTES, 0))
    words = " ".join(tail.decode(errors="replace").split())
    return CommandResult(failure and (f"{words} ({failure})" if words else failure), words)


def _wait_for(process: subprocess.Popen[bytes], seconds: float) -> str | None:
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):  # it may be stuck on a dead file server
            process.wait(_DYING_SECONDS)
        return f"killed after {seconds:.0f} s, when the hook's time ran out"
    if status < 0:
        return f"killed by signal {-status}"
    return f"exit status {status}" if status else None
