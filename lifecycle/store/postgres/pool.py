"""Connections that outlast a restart of the server and a fork of the client.

psycopg_pool keeps threads of its own, which a fork does not copy. Behind PgBouncer nothing is kept
in a session, so it may serve each statement from another one.
"""

import logging
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psycopg

from lifecycle.core.errors import StoreError
from lifecycle.store import forks, refusals
from lifecycle.store.postgres import address

T = TypeVar("T")
Cursor = psycopg.Cursor[tuple[Any, ...]]

MAX_CONNECTIONS = 8
PATIENCE_SECONDS = 30.0

_log = logging.getLogger("lifecycle.store")
_LOST_A_RACE = (psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure)
_NO_SCHEMA = (psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName)
_inherited: list[Cursor] = []


class Pool:
    def __init__(self, url: str) -> None:
        self.name, self._parameters = address.parse(url)
        self._idle: list[Cursor] = []
        self._sockets: dict[Cursor, int] = {}
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._closed = False
        forks.watch(self)
        try:  # with no patience, since a first failure is likely to be a wrong URL
            self._idle.append(self._connect())
        except (psycopg.Error, UnicodeError) as error:
            raise StoreError(f"{self.name}: cannot connect: {_first_line(error)}") from None

    def run(self, work: Callable[[Cursor, bool], T], *, writes: bool = False) -> T:
        """Run *work* until the server has answered it.

        Its second argument says that an earlier try was cut off, and may have been committed.
        """
        in_doubt, deadline, pause = False, None, 0.0
        while True:
            cursor = None
            with self._slots:
                try:
                    cursor = self._take()
                    return work(cursor, in_doubt)
                except (psycopg.Error, UnicodeError) as error:
                    if self._is_dropped(error):
                        raise refusals.gone(
                            self.name, "its schema or database was dropped"
                        ) from error
                    cut_off = cursor is not None and cursor.connection.closed
                    if not (cursor is None or cut_off or isinstance(error, _LOST_A_RACE)):
                        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                            cursor.connection.close()  # after a failover, look for the primary
                        raise self._explain(error, in_doubt and writes) from error
                    in_doubt = in_doubt or cut_off
                    if deadline is None:
                        deadline = time.monotonic() + PATIENCE_SECONDS
                        _log.info("%s: trying again after: %s", self.name, _first_line(error))
                    elif time.monotonic() > deadline:
                        raise self._explain(error, in_doubt and writes) from None
                finally:
                    if cursor is not None:
                        self._give_back(cursor)
            time.sleep(pause)
            pause = min(pause * 2 + 0.005, 1.0)

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def before_fork(self) -> None:
        pass

    def after_fork(self, *, in_child: bool) -> None:
        if not in_child:
            return
        # Closing a connection would say goodbye to the server on the parent's behalf.
        with open(os.devnull, "wb") as nothing:
            for socket in self._sockets.values():
                os.dup2(nothing.fileno(), socket, inheritable=False)
        _inherited.extend(self._sockets)
        self._idle, self._sockets = [], {}
        self._slots = threading.Semaphore(MAX_CONNECTIONS)

    def _connect(self) -> Cursor:
        connection = psycopg.connect(
            **self._parameters,
            autocommit=True,
            prepare_threshold=None,
            cursor_factory=psycopg.RawCursor,
        )
        cursor = connection.cursor(binary=True)
        self._sockets[cursor] = connection.fileno()
        try:
            # A pooler makes up the process id that it greets a client with.
            if cursor.execute("SELECT pg_backend_pid()").fetchall() == [
                (connection.info.backend_pid,)
            ]:
                connection.prepare_threshold = sys.maxsize  # so only where it is asked for
        except BaseException:
            self._discard(cursor)
            raise
        return cursor

    def _take(self) -> Cursor:
        if self._closed:
            raise refusals.closed(self.name)
        with suppress(IndexError):
            return self._idle.pop()
        return self._connect()

    def _give_back(self, cursor: Cursor) -> None:
        status = cursor.connection.pgconn.transaction_status
        if status == psycopg.pq.TransactionStatus.IDLE:
            self._idle.append(cursor)
            if not self._closed:
                return
        else:
            self._discard(cursor)
        self._close_idle()  # whatever broke one has probably broken them all

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._discard(self._idle.pop())

    def _discard(self, cursor: Cursor) -> None:
        self._sockets.pop(cursor, None)
        cursor.connection.close()

    def _is_dropped(self, error: Exception) -> bool:
        # libpq gives a failure to connect no code, only the server's words.
        no_database = re.search(r'FATAL: +database ".*" does not exist', str(error))
        return isinstance(error, _NO_SCHEMA) or no_database is not None

    def _explain(self, error: Exception, in_doubt: bool) -> StoreError:
        problem = _first_line(error)
        if isinstance(error, psycopg.errors.DiskFull):
            problem = f"the server's disk is full ({problem})"
        elif isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            problem = f"the store is read-only ({problem})"
        if in_doubt:
            problem += ". The connection was lost in mid-write, so the write may have been made"
        return StoreError(f"{self.name}: {problem}.")


def _first_line(error: Exception) -> str:
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")
