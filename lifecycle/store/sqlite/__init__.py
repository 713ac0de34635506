"""A store in one SQLite file, for any number of threads and processes on one host."""

from lifecycle.store.sqlite.store import SQLiteStore

__all__ = ["SQLiteStore"]
