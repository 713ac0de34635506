"""The handler's end of the launcher: starting it, and having it start supervisors."""

import json
import os
import socket
import subprocess
import sys
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

_START_SECONDS = 30
_MAIN = "import sys; sys.path.insert(0, sys.argv[1]); import supervisor.serve as it; it.main()"


class Launcher:
    """It ends once this object and its process's forks are gone. Its supervisors go on."""

    def __init__(self, wrapper: Sequence[str] = ()) -> None:
        """*wrapper* is a command that starts it outside the login session."""
        self._requests, theirs = socket.socketpair()
        weakref.finalize(self, self._requests.close)
        with theirs, ExitStack() as held:
            started = subprocess.run(
                [*wrapper, sys.executable, "-Pc", _MAIN, str(Path(__file__).parents[1])],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[_hold_session(held)] if wrapper else [],
                start_new_session=True,
                timeout=_START_SECONDS,
                check=False,
            )
        self._requests.settimeout(_START_SECONDS)
        if not (greeting := self._requests.recv(64)):
            words = started.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise OSError(0, f"its supervisor cannot be started: {words}")
        self.pid = int(greeting)

    def ask(self, request: Mapping[str, object]) -> str | None:
        """Return once it is done, with the complaint if there is one."""
        ours, theirs = socket.socketpair()  # and no file, since orders may hold secrets
        with ours:
            with theirs:
                socket.send_fds(self._requests, [b"?"], [theirs.fileno()])
            ours.settimeout(_START_SECONDS)
            ours.sendall(json.dumps(request).encode() + b"\n")
            with ours.makefile("rb") as answer:
                return answer.read().decode() or None


def _hold_session(held: ExitStack) -> int:
    """Leave a process in the login session for as long as the returned descriptor is open.

    Once a user's last session is empty, systemd ends all their scopes, and so their attempts.
    """
    read, write = os.pipe()
    held.callback(os.close, read)
    held.callback(os.close, write)
    waiting = ["/bin/sh", "-c", "cd /; exec 3<&0; read _ <&3 >/dev/null 2>&1 &"]
    subprocess.run(waiting, stdin=read, start_new_session=True, check=False)
    return write
