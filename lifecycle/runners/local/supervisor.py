"""The process that stays with one attempt, whatever becomes of the handler that started it.

It reads its orders from stdin, claims the token, runs the tool under its limits, and writes down
how it ended. It keeps the result file locked from before the claim until it exits, so a claimed
token with an unlocked file means that the attempt is over, and an empty one that it was lost.

This file is run as a script. It imports nothing of lifecycle, so that it starts fast, stays small,
and survives an upgrade.
"""

import ctypes
import errno
import fcntl
import json
import os
import resource
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

GRACE_SECONDS = 5

_PR_SET_CHILD_SUBREAPER = 36
_CHUNK_BYTES = 1 << 16
_RESULT_BYTES = 4096


class Orders(NamedTuple):
    command: list[str]
    cwd: str
    env: dict[str, str]
    host: str
    claim: str
    result: str
    stop: str  # once this file exists, the attempt is to end
    stdout: str
    stderr: str
    memory_bytes: int | None
    walltime_seconds: float | None
    cgroup: str | None
    stdin: int | None  # a descriptor
    spool: int | None  # what earlier attempts have read from it, if it cannot be read again


class Supervisor:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._cgroup = Path(orders.cgroup) if orders.cgroup else None
        self._peak_bytes = 0
        self._interruption: dict[str, Any] | None = None
        self._tool_gone = threading.Event()
        self._threads: list[threading.Thread] = []

    def run(self) -> dict[str, Any]:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        if sys.platform == "linux":  # so that a process whose parent exits is still ours to count
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        began = time.monotonic()
        try:
            tool = self._start()
        except OSError as error:
            return self._could_not_start(error)
        ending = self._watch(tool, began)
        elapsed = time.monotonic() - began
        self._end_all(tool, gently=ending["ending"] != "oom")
        self._tool_gone.set()
        for thread in self._threads:
            thread.join()
        if ending["ending"] == "exited":  # the last of its output may have found the disk full
            ending = self._interruption or ending
        status, usage = tool.returncode, resource.getrusage(resource.RUSAGE_CHILDREN)
        # In a cgroup, a tool can be killed before we have looked at it once.
        largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return ending | {
            "exit_code": status if status >= 0 else None,
            "signal": -status if status < 0 else None,
            "elapsed_seconds": elapsed,
            "cpu_seconds": usage.ru_utime + usage.ru_stime,
            "peak_bytes": max(self._peak_bytes, largest),
        }

    def _start(self) -> subprocess.Popen[bytes]:
        orders = self._orders
        stdin = orders.stdin
        if stdin is not None and orders.spool is not None:
            stdin, feed = os.pipe()
        # The tool gets pipes, since "echo > /dev/stderr" would truncate a file.
        (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe()
        files = [
            os.open(p, os.O_WRONLY | os.O_CREAT, 0o600) for p in (orders.stdout, orders.stderr)
        ]

        def spawn(*command: str) -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                command,
                cwd=orders.cwd,
                env=orders.env,
                stdin=subprocess.DEVNULL if stdin is None else stdin,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
                preexec_fn=self._join_cgroup,  # safe, since no thread has started yet
            )

        try:
            tool = spawn(*orders.command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            tool = spawn("/bin/sh", "-c", '"$@"', "sh", *orders.command)  # a script with no #! line
        os.close(stdout)
        os.close(stderr)
        self._beside("the tool's output", self._keep, from_stdout, files[0])
        self._beside("the tool's output", self._keep, from_stderr, files[1])
        if stdin is not None and stdin != orders.stdin:
            os.close(stdin)
            self._beside("the tool's input", self._feed, orders.stdin, orders.spool, feed)
        return tool

    def _join_cgroup(self) -> None:
        if self._cgroup:
            with suppress(OSError):  # then the watchdog does the work
                (self._cgroup / "cgroup.procs").write_text("0")

    def _could_not_start(self, error: OSError) -> dict[str, Any]:
        command = self._orders.command[0]
        if error.filename != command:
            return _rejected(f"cannot use {error.filename}: {error.strerror}")
        missing = "/" not in command and not self._is_on_path(command)
        words = f"{command}: {'command not found' if missing else error.strerror}"
        with suppress(OSError):
            Path(self._orders.stderr).write_bytes(os.fsencode(words + "\n"))
        status = 127 if missing or error.errno == errno.ENOENT else 126  # as a shell has them
        return {"ending": "exited", "exit_code": status, "message": words}

    def _is_on_path(self, command: str) -> bool:
        """The error cannot tell: one closed folder on PATH makes it "Permission denied"."""
        folders = os.get_exec_path(self._orders.env)
        return any(os.path.isfile(Path(self._orders.cwd, folder, command)) for folder in folders)

    def _watch(self, tool: subprocess.Popen[bytes], began: float) -> dict[str, Any]:
        orders = self._orders
        confined = self._is_confined(tool.pid)
        while True:
            exited = self._reap(tool)
            if self._kernel_has_killed():
                return {"ending": "oom", "message": "the kernel killed a process in its cgroup"}
            if exited:
                return {"ending": "exited"}
            if self._interruption:
                return self._interruption
            if os.path.exists(orders.stop):
                return {"ending": "stopped"}
            elapsed = time.monotonic() - began
            if orders.walltime_seconds is not None and elapsed > orders.walltime_seconds:
                return {"ending": "walltime"}
            cost = time.thread_time()
            if self._measure(None if confined else orders.memory_bytes):
                return {
                    "ending": "oom",
                    "message": "the watchdog found its processes over the limit",
                }
            cost = time.thread_time() - cost
            # Look often at first, and never for more than a small share of the time.
            time.sleep(min(max(0.005, min(elapsed / 20, 0.2), cost * min(5 + elapsed, 50)), 2))

    def _is_confined(self, pid: int) -> bool:
        with suppress(OSError):
            cgroups = Path(f"/proc/{pid}/cgroup").read_text()
            return self._cgroup is not None and self._cgroup.name in cgroups
        return False

    def _kernel_has_killed(self) -> bool:
        for name in ("memory.events", "memory.oom_control") if self._cgroup else ():
            with suppress(OSError):
                words = Path(self._cgroup or "", name).read_text().split()
                return dict(zip(words[::2], words[1::2], strict=True)).get("oom_kill", "0") != "0"
        return False

    def _measure(self, limit_bytes: int | None) -> bool:
        """Note the peak, and tell whether the tool is over the limit."""
        processes = _descendants()
        used = _total(processes, lambda process: process.memory_info().rss)
        # Resident sizes count a shared page once for each process. Sharing it out costs far more.
        if len(processes) > 1 and used > min(self._peak_bytes * 1.1, limit_bytes or used):
            used = _total(processes, _proportional_bytes)
        elif len(processes) > 1:
            return False
        self._peak_bytes = max(self._peak_bytes, used)
        return limit_bytes is not None and used > limit_bytes

    def _reap(self, tool: subprocess.Popen[bytes]) -> bool:
        """Collect the children that have exited, adopted ones too. Tell if the tool is one."""
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == tool.pid:
                    tool.returncode = os.waitstatus_to_exitcode(reaped[1])
        return tool.returncode is not None

    def _end_all(self, tool: subprocess.Popen[bytes], *, gently: bool) -> None:
        """Leave nothing of the attempt alive, also when the tool has exited by itself."""
        deadline = time.monotonic() + (GRACE_SECONDS if gently else 0)
        # What a tool leaves behind may be a pipeline that has yet to write the last of its output.
        warn_at = time.monotonic() + (1 if tool.returncode is not None else 0)
        while not self._reap(tool) or _descendants():
            if time.monotonic() >= deadline:
                _signal_all(signal.SIGKILL)
            elif time.monotonic() >= warn_at:
                _signal_all(signal.SIGTERM)
                warn_at = deadline
            time.sleep(0.01)

    def _on_signal(self, number: int, _frame: object) -> None:
        words = f"its supervisor received {signal.Signals(number).name}"
        self._interruption = {"ending": "aborted", "message": words}

    def _beside(self, what: str, work: Callable[..., None], *descriptors: int | None) -> None:
        def guarded() -> None:
            try:
                work(*descriptors)
            except OSError as error:
                words = (
                    f"cannot keep {what} in {Path(self._orders.stdout).parent}: {error.strerror}"
                )
                # Input that was read and not kept is lost to every later attempt too.
                lost = work == self._feed
                self._interruption = (
                    _rejected(words) if lost else {"ending": "aborted", "message": words}
                )

        self._threads.append(thread := threading.Thread(target=guarded))
        thread.start()

    def _keep(self, pipe: int, file: int) -> None:
        while chunk := self._read(pipe):
            _write_all(file, chunk)

    def _feed(self, source: int, spool: int, pipe: int) -> None:
        """Give the tool what earlier attempts read, and then the rest, keeping that too."""
        offset = 0
        with suppress(BrokenPipeError):
            while not self._tool_gone.is_set():
                if not (chunk := os.pread(spool, _CHUNK_BYTES, offset)):
                    if not (chunk := self._read(source)):
                        break
                    os.lseek(spool, 0, os.SEEK_END)
                    _write_all(spool, chunk)
                offset += len(chunk)
                _write_all(pipe, chunk)
        os.close(pipe)

    def _read(self, descriptor: int) -> bytes:
        """Return nothing at the end, or once the tool is gone and nothing is waiting."""
        while True:
            gone = self._tool_gone.is_set()
            if select.select([descriptor], [], [], 0 if gone else 0.05)[0]:
                with suppress(BlockingIOError):
                    return os.read(descriptor, _CHUNK_BYTES)
            if gone:
                return b""


def _rejected(words: str) -> dict[str, Any]:
    return {"ending": "aborted", "cause": "rejected", "message": words}


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _signal_all(number: int) -> None:
    for process in _descendants():
        with suppress(psutil.Error):
            process.send_signal(number)


def _total(processes: list[psutil.Process], size: Callable[[psutil.Process], int]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += size(process)
    return total


def _proportional_bytes(process: psutil.Process) -> int:
    with suppress(psutil.AccessDenied, AttributeError):
        return int(process.memory_full_info().pss)
    return int(process.memory_info().rss)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _claim(orders: Orders) -> int:
    """Return the locked result file, once the token is ours even after a power cut."""
    result = os.open(orders.result, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    fcntl.flock(result, fcntl.LOCK_EX)
    _write_all(result, b" " * _RESULT_BYTES)  # the tool may fill the disk
    claim = Path(orders.claim)
    claim.symlink_to(f"{orders.host}:{os.getpid()}")
    for folder in claim.parents[:3]:
        with suppress(OSError):
            os.fsync(descriptor := os.open(folder, os.O_RDONLY))
            os.close(descriptor)
    return result


def main() -> None:
    orders = Orders(**json.load(sys.stdin))
    if os.fork():  # the handler has no child to reap, and none to take along if it is killed
        return
    try:
        result = _claim(orders)
    except OSError as error:
        sys.exit(f"{error.filename2 or error.filename or orders.result}: {error.strerror}")
    # The handler waits for these to close.
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null, descriptor)
    os.pwrite(result, json.dumps(Supervisor(orders).run()).encode(), 0)
    os.fsync(result)


if __name__ == "__main__":
    main()
