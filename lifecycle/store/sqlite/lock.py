"""The lock file on which a store's writers queue.

The kernel wakes the next writer at once, where SQLite's own wait polls and lets one starve. But the
kernel's wait has no time limit, so a writer that has to wait leaves that to a thread. The
thread does the work too: waking the writer for it would keep the lock idle, and cost a quarter.
"""

import fcntl
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from lifecycle.core.errors import StoreError

T = TypeVar("T")

PATIENCE_SECONDS = 60.0


class LockFile:
    """For one thread at a time."""

    def __init__(self, name: str, store_path: str) -> None:
        self._name = name
        self._store_path = store_path
        self._file: FileIO | None = None
        self._waiter: _Waiter | None = None
        self._overdue: FileIO | None = None  # open for as long as a wait that we gave up goes on

    def while_held(self, work: Callable[[], T]) -> T:
        """Do the work under the lock, perhaps in another thread, and never return in its midst."""
        file = self._file or self._open()
        try:
            if _take_if_free(file):
                return work()
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
        return self._in_turn(_Turn(file, work))

    def close(self) -> None:
        if self._file:
            self._file.close()
        if self._waiter:
            self._waiter.end()
        self._file = self._waiter = self._overdue = None

    def _in_turn(self, turn: "_Turn[T]") -> T:
        # While the holder that outlasted one wait is still there, another would be in vain.
        if self._overdue and not self._overdue.closed:
            raise self._kept_locked()
        try:
            self._waiter = waiter = self._waiter or _Waiter()
        except RuntimeError:  # no thread is to be had, as while the interpreter exits
            turn.take()
            return turn.result()
        self._file = None  # it is the turn's, unless that comes in time
        try:
            waiter.turns.put(turn)
            turn.bell.acquire(timeout=PATIENCE_SECONDS)
        finally:
            if in_time := not turn.first_word.acquire(blocking=False):
                turn.wait_until_over()
                self._file = turn.file
        self._overdue = None if in_time else turn.file
        if not in_time:
            raise self._kept_locked()
        return turn.result()

    def _kept_locked(self) -> StoreError:
        return StoreError(
            f"{self._name}: another process has kept the store locked for {PATIENCE_SECONDS:g} s, "
            f"and may be suspended. Resume it or end it. It has {self._store_path}-lock open."
        )

    def _open(self) -> FileIO:
        path = self._store_path
        descriptor = os.open(f"{path}-lock", os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        self._file = FileIO(descriptor, "r+")
        # One command under sudo must not lock the store's owner out. SQLite does the same.
        with suppress(OSError):
            store, lock = os.stat(path), os.fstat(descriptor)
            if store.st_size and lock.st_nlink == 1:
                os.fchmod(descriptor, store.st_mode & 0o666)
            if os.geteuid() == 0 and lock.st_nlink == 1:
                os.fchown(descriptor, store.st_uid, store.st_gid)
        return self._file


def _take_if_free(file: FileIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class _Turn(Generic[T]):
    """One wait for the lock, and then the work, unless the writer has given up by then."""

    def __init__(self, file: FileIO, work: Callable[[], T]) -> None:
        self.file = file
        self.first_word = threading.Lock()  # goes to the lock's arrival, or to the writer's leaving
        self.bell = threading.Lock()  # released when the work is over
        self.bell.acquire()
        self._work = work
        self._outcome: tuple[T] | BaseException | None = None

    def take(self) -> None:
        wanted = False
        try:
            try:
                fcntl.flock(self.file, fcntl.LOCK_EX)
            finally:
                wanted = self.first_word.acquire(blocking=False)
            outcome: tuple[T] | BaseException | None = (self._work(),) if wanted else None
        except BaseException as error:
            outcome = error
        with suppress(OSError):
            fcntl.flock(self.file, fcntl.LOCK_UN)  # closing is not enough if a child has it too
        if not wanted:
            self.file.close()
        self._outcome = outcome
        self.bell.release()

    def wait_until_over(self) -> None:
        try:
            if self._outcome is None:
                self.bell.acquire()
        except BaseException:  # even Ctrl-C waits, since the work uses the writer's connection
            self.wait_until_over()
            raise

    def result(self) -> T:
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        assert self._outcome
        return self._outcome[0]


class _Waiter:
    """A thread that ends with this object. An executor's would hold up the program's exit."""

    def __init__(self) -> None:
        self.turns: SimpleQueue[_Turn[Any] | None] = SimpleQueue()
        threading.Thread(
            target=_take, args=[self.turns], name="lifecycle-lock", daemon=True
        ).start()

    def end(self) -> None:
        self.turns.put(None)

    __del__ = end


def _take(turns: SimpleQueue[_Turn[Any] | None]) -> None:
    while turn := turns.get():
        turn.take()
        del turn  # its work refers to the store, which must be free to be dropped
