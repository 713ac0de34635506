"""The launcher's loop. A request is a socket, on which a fork of ours reads what to do.

The fork answers with a complaint, or with nothing. By then a supervisor has claimed its token. It
keeps the result file locked from before the claim until it exits, so a claimed token with an
unlocked file means that the attempt is over, and a blank one that it was lost.
"""

import fcntl
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from . import files, processes
from .attempt import Supervisor
from .orders import Orders

_RESULT_BYTES = 4096
# Given back when the attempt ends. If the tool has filled the disk, the store can then record that.
_BALLAST_BYTES = 1 << 20


def main() -> None:
    if os.fork():  # the handler has no child to reap, and none to take along if it is killed
        return
    requests = socket.socket(fileno=os.dup(0))
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):  # the handler waits for these to close
        os.dup2(null, descriptor)
    os.close(null)
    os.chdir("/")
    signal.signal(signal.SIGCHLD, _reap)
    requests.sendall(str(os.getpid()).encode())
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as request:
            try:
                forked = os.fork()
            except OSError as error:
                _answer(request, f"its supervisor cannot be started: {error.strerror}")
                continue
            if forked == 0:
                try:
                    requests.close()
                    os.setsid()
                    _serve(request)
                finally:
                    os._exit(0)


def _reap(*_: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _serve(request: socket.socket) -> None:
    with request.makefile("rb") as stream:
        asked = json.loads(stream.readline())
    try:
        if "join" in asked:  # only a trial shows whether the kernel lets a tool in
            if os.fork() == 0:
                Path(asked["join"], "cgroup.procs").write_text("0")
            else:
                with suppress(ChildProcessError):
                    os.wait()  # so the cgroup is empty once we have answered
            return
        orders = Orders(**asked)
        supervisor, result = Supervisor(orders), _claim(orders)
    except OSError as error:
        path = error.filename2 or error.filename or asked.get("result") or asked["join"]
        _answer(request, f"{path}: {error.strerror}")
        return
    request.close()
    ending = json.dumps(supervisor.run()).encode()
    os.ftruncate(result, _RESULT_BYTES)
    os.pwrite(result, ending, 0)
    os.fsync(result)


def _answer(request: socket.socket, complaint: str) -> None:
    with suppress(OSError):
        request.sendall(complaint.encode(errors="replace"))


def _claim(orders: Orders) -> int:
    """Return the locked result file, once the token is ours even after a power cut."""
    processes.take_tag(orders.token)
    result = files.create(orders.result, os.O_EXCL)
    fcntl.flock(result, fcntl.LOCK_EX)
    files.write_all(result, b" " * _RESULT_BYTES)
    disk = os.fstatvfs(result)
    if sys.platform == "linux":
        with suppress(OSError):
            ballast = min(_BALLAST_BYTES, disk.f_bavail * disk.f_frsize // 4)
            os.posix_fallocate(result, _RESULT_BYTES, ballast)
    claim = Path(orders.claim)
    claim.symlink_to(f"{orders.host}:{os.getpid()}")
    for folder in claim.parents[:3]:
        with suppress(OSError):
            os.fsync(descriptor := os.open(folder, os.O_RDONLY))
            os.close(descriptor)
    return result
