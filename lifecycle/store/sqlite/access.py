"""The two ways into a store's file: as one of its writers, or leaving no trace."""

import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from lifecycle.core.errors import StoreError
from lifecycle.store import forks, refusals
from lifecycle.store.sqlite import file
from lifecycle.store.sqlite.identity import Identity
from lifecycle.store.sqlite.lock import LockFile
from lifecycle.store.statements import text_beside

if TYPE_CHECKING:
    from tempfile import TemporaryDirectory

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]

# One huge transaction must not leave a huge write-ahead log behind for good.
_WAL_LIMIT_BYTES = 16 << 20
# A commit logs whole pages, to add a record of some 60 bytes.
_PAGE_BYTES = 2_048
_READ_TRIES = 20


class Access:
    """Connections are made when needed, so that all can be closed before a fork.

    SQLite keeps one record of a file's locks per process. A child that inherited it would believe
    that it held its parent's locks, even on connections of its own.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = _real_path(name)
        self.network_filesystem: str | None = None
        self._mutexes = (threading.Lock(), threading.Lock())
        self._writing, self._reading = self._mutexes
        self._closed = False
        forks.watch(self)

    def read(self, work: Work[T]) -> T:
        """Run *work*, perhaps more than once. Each of its statements sees one whole state."""
        raise NotImplementedError

    def write(self, work: Work[T]) -> T:
        """Run *work* in a transaction, and return once that is durable."""
        raise refusals.opened_read_only(self.name)

    def close(self) -> None:
        with self._writing, self._reading:
            self._closed = True
            self._disconnect()

    def before_fork(self) -> None:
        for mutex in self._mutexes:
            mutex.acquire()
        self._disconnect()

    def after_fork(self, *, in_child: bool) -> None:
        for mutex in self._mutexes:
            mutex.release()

    def _disconnect(self) -> None:
        raise NotImplementedError

    def _check_version(self, connection: sqlite3.Connection) -> int:
        version = file.pragma(connection, "user_version")
        if version > file.SCHEMA_VERSION:
            raise refusals.newer_schema(self.name, version, file.SCHEMA_VERSION)
        return version


class ReadWrite(Access):
    """Reads have a connection of their own, so they do not wait for a commit's sync.

    Writers queue on a lock file. Checkpoints happen under it too, so none races with a write.
    """

    def __init__(self, name: str, *, create: bool) -> None:
        self._writer: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None
        self._lock = LockFile(name, _real_path(name))
        self._identity = Identity(name, _real_path(name))
        self._rollback = False
        super().__init__(name)
        for other in forks.watched():
            if isinstance(other, ReadOnly) and other.path == self.path:
                other.step_aside()
        with self._writing:
            try:
                self._open(create)
            except BaseException as error:
                self._disconnect()
                if isinstance(error, file.FAILURES):
                    raise file.explain(self.name, self.path, error) from error
                raise

    def read(self, work: Work[T]) -> T:
        try:
            with self._reading:
                self._identity.check()
                if self._reader is None:
                    self._reader = self._connect()
                return work(self._reader)
        except file.FAILURES as error:
            if file.code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                self.write(lambda _: None)  # only a writer can tell that the file was overwritten
            raise file.explain(self.name, self.path, error) from error

    def write(self, work: Work[T]) -> T:
        with self._writing:
            try:
                connection = self._writer or self._connect_writer()
                return self._lock.while_held(partial(self._commit, connection, work))
            except file.FAILURES as error:
                raise file.explain(self.name, self.path, error) from error
            finally:
                self._identity.check()

    def _commit(self, connection: sqlite3.Connection, work: Work[T]) -> T:
        self._identity.check()
        if not self._rollback:
            self._identity.check_content(connection)
        try:
            connection.execute("BEGIN IMMEDIATE")
            result = work(connection)
            connection.execute("COMMIT")
            return result
        finally:
            connection.rollback()

    def _open(self, create: bool) -> None:
        exists = file.holds_a_store(self.name, self.path)
        if not exists and not create:
            raise file.missing(self.name, self.path)
        self._require_permission()
        self.network_filesystem = file.network_filesystem(self.path)
        self._lock.while_held(partial(self._set_up, exists))

    def _set_up(self, exists: bool) -> None:
        if not exists:
            # SQLite would make it 0644. It gives its other files the mode of this one.
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        self._writer = connection = file.connect(self.path, "mode=rw")
        if self._check_version(connection) == 0:
            self._create(connection)
        # A host that has left a rollback journal here sees the file over the network.
        self._rollback = bool(self.network_filesystem) or os.path.exists(f"{self.path}-journal")
        self._configure(connection)
        if not file.has_format_2(connection):
            connection.executescript(f"BEGIN IMMEDIATE; {_format_2()} COMMIT;")
        if not self._rollback:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            self._identity.check_content(connection)
        self._note_files(connection)

    def _require_permission(self) -> None:
        directory = os.path.dirname(self.path)
        if not os.path.isdir(directory):
            raise StoreError(f"{self.name}: the directory {directory} does not exist.")
        for path in (self.path, directory):
            if os.path.exists(path) and not os.access(path, os.W_OK, effective_ids=True):
                raise StoreError(f"{self.name}: the store is read-only: you cannot write {path}.")

    def _create(self, connection: sqlite3.Connection) -> None:
        if os.stat(self.path).st_uid == os.geteuid():
            os.chmod(self.path, 0o600)
        # Before the switch to WAL, so that the file itself says whose it is.
        connection.executescript(
            f"""PRAGMA page_size = {_PAGE_BYTES};
            BEGIN IMMEDIATE;
            PRAGMA application_id = {file.APPLICATION_ID};
            PRAGMA user_version = {file.SCHEMA_VERSION};
            {text_beside(__file__, "schema.sql")}
            {_format_2()}
            COMMIT;"""
        )

    def _configure(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # on macOS, fsync stops at the drive's cache
        # With triggers, each statement keeps a journal of its own, which would spill to a file.
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute(f"PRAGMA journal_size_limit = {_WAL_LIMIT_BYTES}").fetchall()
        if self._rollback:
            connection.execute("PRAGMA journal_mode = TRUNCATE").fetchall()

    def _connect(self) -> sqlite3.Connection:
        if self._closed:
            raise refusals.closed(self.name)
        self._identity.check()
        connection = file.connect(self.path, "mode=rw")
        try:
            self._configure(connection)
            self._note_files(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _note_files(self, connection: sqlite3.Connection) -> None:
        file.pragma(connection, "user_version")  # a read, which makes the -wal and -shm files
        self._identity.connected()

    def _connect_writer(self) -> sqlite3.Connection:
        self._writer = self._connect()
        return self._writer

    def _disconnect(self) -> None:
        for opened in (self._reader, self._writer, self._lock):
            if opened is not None:
                opened.close()
        self._reader = self._writer = None
        self._identity.disconnected()


class ReadOnly(Access):
    """SQLite's own read-only mode makes files beside the store, and fails where it cannot.

    So it is used only while a writer's files are there. At rest the file is read without locks,
    and a read is repeated if the files changed under it. What needs recovery is read from a copy.
    """

    def __init__(self, name: str) -> None:
        self._connection: sqlite3.Connection | None = None
        self._unlocked_state: object = None
        self._copy: TemporaryDirectory[str] | None = None
        super().__init__(name)
        try:
            with self._reading:
                exists = file.holds_a_store(self.name, self.path)
        except file.FAILURES as error:
            raise file.explain(self.name, self.path, error) from error
        try:
            if not exists or self.read(self._check_version) == 0:
                raise file.missing(self.name, self.path)
        except BaseException:
            self.close()
            raise

    def read(self, work: Work[T]) -> T:
        with self._reading:
            if self._closed:
                raise refusals.closed(self.name)
            for _ in range(_READ_TRIES):
                try:
                    result = work(self._connection or self._connect())
                    if self._is_current():
                        return result
                except file.FAILURES as error:
                    # A writer died inside a rollback journal, which only a copy can undo.
                    interrupted = file.code_of(error) == sqlite3.SQLITE_READONLY
                    if self._is_current() and not interrupted:
                        self._disconnect()
                        raise file.explain(self.name, self.path, error) from error
                self._disconnect()
        raise StoreError(f"{self.name}: the store's files keep changing while they are read.")

    def step_aside(self) -> None:
        """Let a writer in: a process maps the log's index once, and ours may be read-only."""
        with self._reading:
            self._disconnect()

    def _connect(self) -> sqlite3.Connection:
        self._unlocked_state = state = self._state()
        _, wal, shm, journal = state
        if not (wal and shm) and not journal and not (wal and wal[0]):
            self._connection = file.connect(self.path, "mode=ro&immutable=1")
            return self._connection
        if (wal and shm) or not wal:
            self._connection = file.connect(self.path, "mode=ro&readonly_shm=1")
            with suppress(sqlite3.OperationalError):
                file.pragma(self._connection, "user_version")
                self._unlocked_state = None
                return self._connection
            self._connection.close()
        self._connection = file.connect(self._make_copy(), "mode=rw")
        return self._connection

    def _make_copy(self) -> str:
        import shutil
        from tempfile import TemporaryDirectory

        self._copy = TemporaryDirectory(prefix="lifecycle-")
        copy = os.path.join(self._copy.name, "store")
        for suffix in ("", "-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(self.path + suffix, copy + suffix)
        return copy

    def _state(self) -> list[tuple[int, int, int] | None]:
        return [_signature(self.path + suffix) for suffix in ("", "-wal", "-shm", "-journal")]

    def _is_current(self) -> bool:
        return self._unlocked_state is None or self._unlocked_state == self._state()

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
        if self._copy is not None:
            self._copy.cleanup()
        self._connection = self._copy = None


def _format_2() -> str:
    return text_beside(__file__, "format_2.sql")


def _real_path(name: str) -> str:
    return os.path.realpath(os.path.expanduser(name))


def _signature(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino
