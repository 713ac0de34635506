"""The supervisor: it runs one attempt's tool under its limits, and says how that ended."""

import ctypes
import errno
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

import psutil

from . import files, processes
from .orders import Orders, Result, aborted, rejected
from .output import Keeper
from .stdin import Feeder

GRACE_SECONDS = 5

_PR_SET_CHILD_SUBREAPER = 36
_FIRST_LOOK_SECONDS = 0.02
_STALL_SECONDS = 0.5
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class Supervisor:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._peak_bytes = 0
        self._interruption: Result | None = None
        self._tool_gone = threading.Event()
        self._threads: list[threading.Thread] = []
        self._kills_before = _oom_kills(orders.oom_counter)
        self._stalled = False
        self._worked = 0, 0.0  # the tool's CPU time, and when it last rose
        self._signals, wake_up = os.pipe()
        os.set_blocking(wake_up, False)
        signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        if _prctl:  # so that a process whose parent exits is still ours to count
            _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def run(self) -> Result:
        began = time.monotonic()
        try:
            self._input = Feeder(self._orders.stdin, self._orders.attempt)
            self._output = Keeper(self._orders)
            tool = self._start()
        except OSError as error:
            return self._could_not_start(error)
        except subprocess.SubprocessError:
            return aborted(f"the tool could not be moved into {self._orders.cgroup}")
        self._beside("output", self._output.keep)
        if self._input.has_work:
            self._beside("input", self._input.feed)
        ending = self._watch(tool, began)
        elapsed = time.monotonic() - began
        self._end_all(tool, gently=ending["ending"] != "oom" and not self._input.failure())
        self._tool_gone.set()
        for thread in self._threads:
            thread.join()
        if ending["ending"] == "exited":  # the last of its output may have found the disk full
            ending = self._trouble() or self._outer_oom(tool.returncode) or ending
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

        limits = processes.other_limits(orders.limits)

        def confine() -> None:  # safe before exec, since no thread has started yet
            if orders.cgroup:
                os.write(os.open(f"{orders.cgroup}/cgroup.procs", os.O_WRONLY), b"0")
            for kind, limit in limits.items():
                resource.setrlimit(kind, limit)

        def spawn(*command: str) -> subprocess.Popen[bytes]:
            return subprocess.Popen(
                command,
                cwd=orders.cwd,
                env=orders.env,
                stdin=self._input.descriptor,
                stdout=self._output.stdout,
                stderr=self._output.stderr,
                process_group=0,
                umask=orders.umask,
                preexec_fn=confine if orders.cgroup or limits else None,
            )

        try:
            return spawn(*orders.command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return spawn("/bin/sh", "-c", '"$@"', "sh", *orders.command)  # a script with no #! line

    def _could_not_start(self, error: OSError) -> Result:
        command = self._orders.command[0]
        if error.filename != command:
            return rejected(f"cannot use {error.filename}: {error.strerror}")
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

    def _watch(self, tool: subprocess.Popen[bytes], began: float) -> Result:
        orders, next_look = self._orders, began + _FIRST_LOOK_SECONDS
        while True:
            self._sleep(next_look - time.monotonic())
            exited = self._reap(tool)
            if orders.cgroup and _oom_kills(oom_counter_in(Path(orders.cgroup))):
                return {"ending": "oom", "message": "the kernel killed a process in its cgroup"}
            if exited:
                return {"ending": "exited"}
            if trouble := self._trouble():
                return trouble
            if os.path.exists(orders.stop):
                return {"ending": "stopped"}
            now = time.monotonic()
            elapsed = now - began
            if orders.walltime_seconds is not None and elapsed > orders.walltime_seconds:
                return {"ending": "walltime"}
            if now < next_look:
                continue
            cost, tree = time.thread_time(), processes.descendants()
            if self._measure(tree, None if orders.cgroup else orders.memory_bytes):
                words = "the watchdog found its processes over the limit"
                return {"ending": "oom", "message": words}
            self._note_stall(tree, now)
            cost = time.thread_time() - cost
            # Look often at first, and never for more than a small share of the time.
            next_look = now + min(max(0.01, min(elapsed / 20, 0.2), cost * min(5 + elapsed, 50)), 2)

    def _sleep(self, seconds: float) -> None:
        """Any signal ends it, a child's exit too."""
        if select.select([self._signals], [], [], max(seconds, 0))[0]:
            os.read(self._signals, 1024)

    def _trouble(self) -> Result | None:
        failure = self._input.failure()
        return rejected(failure) if failure else self._interruption

    def _outer_oom(self, status: int) -> Result | None:
        """A limit around the handler, such as a container's, can strike before the watchdog."""
        killed = status in (-signal.SIGKILL, 128 + signal.SIGKILL)
        if not killed or _oom_kills(self._orders.oom_counter) <= self._kills_before:
            return None
        words = "it was killed, and the kernel has killed for memory in the handler's cgroup"
        return {"ending": "oom", "inferred": True, "message": words}

    def _measure(self, tree: list[psutil.Process], limit_bytes: int | None) -> bool:
        """Note the peak, and tell whether the tool is over the limit."""
        used = processes.total(tree, processes.resident_bytes)
        # Resident sizes count a shared page once for each process. Sharing it out costs far more.
        if len(tree) > 1 and used > min(self._peak_bytes * 1.1, limit_bytes or used):
            used = processes.total(tree, processes.proportional_bytes)
        elif len(tree) > 1:
            return False
        self._peak_bytes = max(self._peak_bytes, used)
        return limit_bytes is not None and used > limit_bytes

    def _note_stall(self, tree: list[psutil.Process], now: float) -> None:
        """The other end of its pipeline may be a job that waits for this attempt's room."""
        waiting = self._input.is_waiting or self._output.is_waiting
        cpu = processes.total(tree, processes.cpu_milliseconds) if waiting else -1
        if not waiting or abs(cpu - self._worked[0]) > 50:
            self._worked = cpu, now
        if (stalled := now - self._worked[1] > _STALL_SECONDS) != self._stalled:
            with suppress(OSError):
                if stalled:
                    os.close(files.create(self._orders.stalled))
                else:
                    os.unlink(self._orders.stalled)
                self._stalled = stalled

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
        self._output.hurry()
        while not self._reap(tool) or processes.descendants():
            if time.monotonic() >= deadline:
                processes.signal_all(processes.descendants(), signal.SIGKILL)
            elif time.monotonic() >= warn_at:
                processes.signal_all(processes.descendants(), signal.SIGTERM)
                warn_at = deadline
            time.sleep(0.01)

    def _on_signal(self, number: int, _frame: object) -> None:
        self._interruption = aborted(f"its supervisor received {signal.Signals(number).name}")

    def _beside(self, what: str, work: Callable[[threading.Event], None]) -> None:
        def guarded() -> None:
            try:
                work(self._tool_gone)
            except OSError as error:
                folder = Path(self._orders.stdout).parent
                self._interruption = aborted(
                    f"cannot keep the tool's {what} in {folder}: {error.strerror}"
                )

        self._threads.append(thread := threading.Thread(target=guarded))
        thread.start()


def oom_counter_in(cgroup: Path) -> str | None:
    counters = (cgroup / "memory.events", cgroup / "memory.oom_control")  # in v2, and in v1
    return next((str(counter) for counter in counters if counter.exists()), None)


def _oom_kills(counter: str | None) -> int:
    with suppress(OSError):
        words = Path(counter).read_text().split() if counter else []
        return int(dict(zip(words[::2], words[1::2], strict=True)).get("oom_kill", 0))
    return 0
