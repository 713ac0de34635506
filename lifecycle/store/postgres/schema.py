"""Finding a store's schema, and making it or adding format 2 where the role may."""

import logging
from typing import NamedTuple

import psycopg
from psycopg import sql

from lifecycle.core.errors import StoreError
from lifecycle.store import refusals
from lifecycle.store.postgres.pool import Cursor
from lifecycle.store.statements import named_statements, text_beside

SQL = named_statements(text_beside(__file__, "statements.sql"))
SCHEMA_VERSION = 1

_log = logging.getLogger("lifecycle.store")
_NOT_NOW = (
    psycopg.errors.InsufficientPrivilege,
    psycopg.errors.LockNotAvailable,
    psycopg.errors.ReadOnlySqlTransaction,
    psycopg.errors.DiskFull,
)


class Schema(NamedTuple):
    oid: int  # a store that was dropped and made again, or restored, has another
    reads_format_2: bool  # its tables are there, and this role may
    writes_format_2: bool
    is_unicode: bool


def find_schema(cursor: Cursor, name: str, *, create: bool, upgrade: bool) -> Schema:
    contents = _contents(cursor)
    if create and not any(contents):
        cursor.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        cursor.execute(SQL["lock_schema"])
        contents = _contents(cursor)
        if not contents:  # an administrator may have made it for a user who cannot
            _create(cursor, name)
        if not any(contents):
            for script in ("schema.sql", "format_2.sql"):
                cursor.execute(text_beside(__file__, script), binary=False)
            contents = _contents(cursor)
        cursor.execute("COMMIT")
    if not any(contents):
        raise StoreError(f"{name}: there is no store in this database.")
    if "store_version" not in contents:
        raise StoreError(f'{name}: the schema "lifecycle" belongs to another program.')
    [(version, oid, owner)] = cursor.execute(SQL["schema_version"])
    if version > SCHEMA_VERSION:
        raise refusals.newer_schema(name, version, SCHEMA_VERSION)
    if upgrade and owner and "job_rows" not in contents:
        _upgrade(cursor, name, owner)
    [(reads, writes)] = cursor.execute(SQL["format_2_rights"])
    encoding = cursor.connection.info.parameter_status("server_encoding")
    return Schema(oid, bool(reads), bool(reads and writes), encoding == "UTF8")


def _create(cursor: Cursor, name: str) -> None:
    try:
        cursor.execute("CREATE SCHEMA lifecycle")
    except psycopg.errors.InsufficientPrivilege:
        raise StoreError(
            f"{name}: permission denied to create the store. Have an administrator run: "
            f'CREATE SCHEMA lifecycle AUTHORIZATION "{cursor.connection.info.user}"'
        ) from None


def _upgrade(cursor: Cursor, name: str, owner: str) -> None:
    """It is one message, so a client that is paused or killed leaves no lock and no half."""
    begin = sql.SQL(SQL["begin_upgrade"]).format(owner=sql.Identifier(owner)).as_string(cursor)
    try:
        cursor.execute(f"{begin};\n{text_beside(__file__, 'format_2.sql')}", binary=False)
    except psycopg.errors.DuplicateTable:
        pass  # another process came first
    except _NOT_NOW as error:
        _log.info("%s stays at format 1 for now: %s", name, error.diag.message_primary)


def _contents(cursor: Cursor) -> set[str | None]:
    """Return the names in the schema: just None if it is empty, and nothing if it is missing."""
    return {name for (name,) in cursor.execute(SQL["schema_contents"])}
