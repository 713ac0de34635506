"""Noticing that an open store is no longer the one under its name.

SQLite goes on writing to files that have been deleted, and what it writes there is lost.
"""

import errno
import os
import sqlite3
from contextlib import closing, suppress

from lifecycle.store import refusals
from lifecycle.store.sqlite import file

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)


class Identity:
    """Once a store is found gone, it stays so."""

    def __init__(self, name: str, path: str) -> None:
        self._name, self._path = name, path
        self._inodes: dict[str, int] = {}
        self._modified_ns: int | None = None
        self._growth = (0, 0)
        self._id: int | None = None
        self._problem: str | None = None

    def connected(self) -> None:
        """Note the files. SQLite keeps them from a connection's first read until its end."""
        paths = (self._path + suffix for suffix in ("", "-wal", "-shm"))
        found = {path: os.stat(path).st_ino for path in paths if os.path.exists(path)}
        self._inodes = found | self._inodes

    def disconnected(self) -> None:
        self._inodes = {path: inode for path, inode in self._inodes.items() if path == self._path}

    def check(self) -> None:
        """Raise StoreGone if one of the files has been deleted, or another has taken its name."""
        for path, inode in self._inodes.items():
            try:
                if os.stat(path).st_ino != inode:
                    self._found(f"{os.path.basename(path)} was replaced")
            except OSError as error:
                if error.errno in _ABSENT:
                    self._found(f"{os.path.basename(path)} was deleted or moved")
        if self._problem:
            raise refusals.gone(self._name, self._problem)

    def check_content(self, writer: sqlite3.Connection) -> None:
        """Raise StoreGone if a copy was made over the file. Only in WAL mode, and under the lock.

        The file itself then changes only at a checkpoint, so it is never ahead of what the writer
        sees. It shrinks only by a VACUUM, which raises SQLite's count of changes to the schema.
        """
        modified_ns = os.stat(self._path).st_mtime_ns
        if modified_ns == self._modified_ns:
            return
        self._id = self._id or _id(writer)
        id, changes, pages = _as_it_lies(self._path)
        if (
            id not in (None, self._id)
            or (changes, pages) < self._growth
            or changes > file.pragma(writer, "schema_version")
        ):
            self._found(f"{os.path.basename(self._path)} was overwritten")
        self._modified_ns, self._growth = modified_ns, (changes, pages)
        self.check()

    def _found(self, problem: str) -> None:
        self._problem = self._problem or problem


def _as_it_lies(path: str) -> tuple[int | None, int, int]:
    """Return the store's id, its changes to the schema and its pages, leaving the -wal aside."""
    with closing(file.connect_as_it_lies(path)) as db:
        try:
            return _id(db), file.pragma(db, "schema_version"), file.pragma(db, "page_count")
        except sqlite3.DatabaseError as error:
            if file.code_of(error) != sqlite3.SQLITE_NOTADB:
                raise
            return None, 0, 0


def _id(db: sqlite3.Connection) -> int | None:
    with suppress(sqlite3.DatabaseError):  # an upgrade reaches the file at the next checkpoint
        return next((id for (id,) in db.execute("SELECT id FROM store_identity").fetchall()), None)
    return None
