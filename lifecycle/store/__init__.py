"""Where logs are kept. A driver is imported only when a store needs it."""

import os
import re

from lifecycle.core.errors import StoreError, quoted
from lifecycle.store import forks
from lifecycle.store.base import Store

_FORMS = 'Give a file\'s path, "sqlite:///PATH", "postgresql://HOST/DATABASE" or "memory:".'


def open_store(
    url: str | os.PathLike[str], *, read_only: bool = False, create: bool = True
) -> Store:
    """Open the store at a path or URL, making it if it is missing and *create* allows.

    A store opened *read_only* is never made or changed.
    """
    create = create and not read_only
    location = os.fspath(url)
    if location in ("memory:", "memory://", ":memory:"):
        if not create:
            raise StoreError('"memory:" starts empty in each process, so it has nothing to read.')
        with forks.held_off():
            from lifecycle.store.memory import MemoryStore

        return MemoryStore()

    # SQLAlchemy's "+driver" is allowed, so that Galaxy's database_connection can be pasted.
    # pathlib folds "//" into "/", and a URL that went through it must not become a file's name.
    if found := re.match(r"(?is)\s*([a-z][a-z0-9]*)(?:\+\w+)?:(//?)(.*)", location):
        scheme, slashes, rest = found[1].lower(), found[2], found[3].rstrip()
        if slashes == "//" and scheme in ("postgresql", "postgres"):
            return _open_postgres(f"postgresql://{rest}", read_only=read_only, create=create)
        if slashes != "//" or scheme != "sqlite" or not rest.startswith("/"):
            # The rest may hold a password.
            raise StoreError(f"{quoted(f'{scheme}:{slashes}...')} is not a store's URL. {_FORMS}")
        location = rest[1:].partition("?")[0]
    elif re.search(r"(?:^|\s)(?:host|dbname|password)\s*=|://|^[^/]*:[^/]*@", location):
        raise StoreError(f"The store's name is neither a path nor a URL that we know. {_FORMS}")
    if not location.strip():
        raise StoreError(f"The store's name is empty. {_FORMS}")

    with forks.held_off():
        from lifecycle.store.sqlite import SQLiteStore

    return SQLiteStore(location, read_only=read_only, create=create)


def _open_postgres(url: str, *, read_only: bool, create: bool) -> Store:
    try:
        with forks.held_off():
            from lifecycle.store.postgres import PostgresStore
    except ImportError as error:
        raise StoreError(
            "A PostgreSQL store needs psycopg 3 and libpq. "
            "Run: pip install 'job-lifecycle[postgres]' 'psycopg[binary]'"
        ) from error
    return PostgresStore(url, read_only=read_only, create=create)
