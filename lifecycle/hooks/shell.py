"""Runs one of a site's commands, within a hook's time."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# Runs the command beside a watcher, which kills it all if our end of the pipe closes without a
# word. So a set-up cannot outlive a hook that was killed, and finish after its own clean-up.
_WATCHED = """exec 3<&0 </dev/null
( (read -r _ <&3 || kill -KILL 0) & )
exec /bin/sh -euc "$1" 3<&-"""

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
                ["/bin/sh", "-c", _WATCHED, "sh", command],
                env={"PATH": PATH, **variables},
                cwd="/",
                stdin=subprocess.PIPE,
                bufsize=0,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            return CommandResult(f"it could not be started: {error.strerror}")
        assert process.stdin
        with process.stdin as watcher:
            failure = _wait_for(process, seconds)
            with suppress(BrokenPipeError):
                watcher.write(b"\n")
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
