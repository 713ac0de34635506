"""The lock file on which a store's writers queue.

The kernel wakes the next writer at once, where SQLite's own wait polls and lets one starve. But the
kernel's wait has no time limit, so a writer that has to wait leaves that to a thread.
"""

import fcntl
import os
import threading
from contextlib import suppress
from io import FileIO
from queue import SimpleQueue

from lifecycle.core.errors import StoreError

PATIENCE_SECONDS = 60.0


class LockFile:
    """For one thread at a time."""

    def __init__(self, name: str, store_path: str) -> None:
        self._name = name
        self._store_path = store_path
        self._file: FileIO | None = None
        self._waiter: _Waiter | None = None
        self._overdue: FileIO | None = None  # open for as long as a wait that we gave up goes on

    def acquire(self) -> None:
        file = self._file or self._open()
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            # While the holder that outlasted one wait is still there, another would be in vain.
            if (self._overdue and not self._overdue.closed) or not self._wait(file):
                raise StoreError(
                    f"{self._name}: another process has kept the store locked for "
                    f"{PATIENCE_SECONDS:g} s, and may be suspended. Resume it or end it. "
                    f"It has {self._store_path}-lock open."
                ) from None

    def release(self) -> None:
        if self._file:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = self._waiter = self._overdue = None

    def _wait(self, file: FileIO) -> bool:
        try:
            self._waiter = waiter = self._waiter or _Waiter()
        except RuntimeError:  # no thread is to be had, as while the interpreter exits
            fcntl.flock(file, fcntl.LOCK_EX)
            return True
        turn = _Turn(file)
        self._file = None  # it is the turn's, unless that hands it back locked
        try:
            waiter.turns.put(turn)
            turn.come.acquire(timeout=PATIENCE_SECONDS)
        finally:
            if in_time := not turn.first_word.acquire(blocking=False):
                self._file = file
        if turn.error:
            raise turn.error
        self._overdue = None if in_time else file
        return in_time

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


class _Turn:
    """One wait for the lock, which is let go again if the writer has given up by then."""

    def __init__(self, file: FileIO) -> None:
        self.error: OSError | None = None
        self.first_word = threading.Lock()  # goes to the lock's arrival, or to the writer's leaving
        self.come = threading.Lock()
        self.come.acquire()
        self._file = file

    def take(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX)
        except OSError as error:
            self.error = error
        if self.first_word.acquire(blocking=False):
            self.come.release()
            return
        with self._file, suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_UN)  # closing is not enough if a child has it too


class _Waiter:
    """A thread that ends once this is dropped. An executor's would hold up the program's exit."""

    def __init__(self) -> None:
        self.turns: SimpleQueue[_Turn | None] = SimpleQueue()
        threading.Thread(
            target=_take, args=[self.turns], name="lifecycle-lock", daemon=True
        ).start()

    def __del__(self) -> None:
        self.turns.put(None)


def _take(turns: SimpleQueue[_Turn | None]) -> None:
    while turn := turns.get():
        turn.take()
