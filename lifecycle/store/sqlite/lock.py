"""The lock file on which a store's writers queue.

The kernel wakes the next writer at once, where SQLite's own wait polls and lets one starve. But the
kernel's wait has no time limit, so a writer that has to wait leaves that to a thread. The
thread does the work too: waking the writer for it would keep the lock idle, and cost a quarter.
"""

import fcntl
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from io import FileIO
from queue import SimpleQueue
from typing import TypeVar

from lifecycle.core.errors import StoreError

T = TypeVar("T")

PATIENCE_SECONDS = 60.0


class LockFile:
    """For one thread at a time."""

    def __init__(self, name: str, store_path: str) -> None:
        self._name = name
        self._store_path = store_path
        self._file: FileIO | None = None
        self._turns: SimpleQueue[Callable[[], None] | None] | None = None
        self._overdue: FileIO | None = None  # open for as long as a wait that we gave up goes on

    def while_held(self, work: Callable[[], T]) -> T:
        """Do the work under the lock, perhaps in another thread, and never return in its midst."""
        file = self._file or self._open()
        try:
            if _take_if_free(file):
                return work()
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
        return self._in_turn(file, work)

    def close(self) -> None:
        if self._file:
            self._file.close()
        if self._turns:
            self._turns.put(None)
        self._file = self._turns = self._overdue = None

    def _in_turn(self, file: FileIO, work: Callable[[], T]) -> T:
        # While the holder that outlasted one wait is still there, another would be in vain.
        if self._overdue and not self._overdue.closed:
            raise self._kept_locked()
        turn: Future[T] = Future()
        try:
            self._run_in_thread(partial(_wait_and_work, file, work, turn))
            with suppress(TimeoutError):
                turn.exception(PATIENCE_SECONDS)
        finally:
            if turn.cancel():
                self._file = None  # the thread will close it
            else:
                _wait_out(turn)
        if turn.cancelled():
            self._overdue = file
            raise self._kept_locked()
        return turn.result()

    def _run_in_thread(self, call: Callable[[], None]) -> None:
        """The thread ends with this object. An executor's would hold up the program's exit."""
        if self._turns is None:
            turns: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
            try:
                threading.Thread(None, _serve, "lifecycle-lock", [turns], daemon=True).start()
            except RuntimeError:  # no thread is to be had, as while the interpreter exits
                return call()
            self._turns = turns
        return self._turns.put(call)

    __del__ = close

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


def _wait_and_work(file: FileIO, work: Callable[[], T], turn: Future[T]) -> None:
    """Do the work once the lock arrives, unless the writer has cancelled its turn by then."""
    try:
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            if not turn.set_running_or_notify_cancel():
                return
            result = work()
        finally:
            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a child has it too
            if turn.cancelled():
                file.close()
        turn.set_result(result)
    except BaseException as error:
        with suppress(InvalidStateError):
            turn.set_exception(error)


def _wait_out(turn: Future[T]) -> None:
    try:
        turn.exception()
    except BaseException:  # even Ctrl-C waits, since the work uses the writer's connection
        _wait_out(turn)
        raise


def _serve(turns: SimpleQueue[Callable[[], None] | None]) -> None:
    while call := turns.get():
        call()
        del call  # its work refers to the store, which must be free to be dropped
