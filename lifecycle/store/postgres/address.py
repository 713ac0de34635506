"""Reads a PostgreSQL URL. No part of a password may reach a message, even from a mistyped URL."""

import os
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from lifecycle.core.errors import StoreError

# Without these, a server that has vanished is waited for until TCP gives up, hours later.
_DEFAULTS = {
    "keepalives_idle": "20",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "40000",
    "fallback_application_name": "lifecycle",
}
_CONNECT_TIMEOUT_SECONDS = "10"


def parse(url: str) -> tuple[str, dict[str, Any]]:
    """Return a name that is safe to show, and libpq's parameters."""
    given = _parameters(url)
    if given is None:
        raise StoreError(
            "The PostgreSQL URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
            "?OPTION=VALUE with libpq's options, and in a password or an option write %40 for @, "
            "%2F for /, %3F for ?, %26 for & and %25 for %."
        )
    user = f"{given['user']}@" if "user" in given else ""
    host = str(given.get("host", "")).replace("/", "%2F")
    port = f":{given['port']}" if "port" in given else ""
    name = f"postgresql://{user}{host}{port}/{given.get('dbname', '')}"
    timeout = os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_TIMEOUT_SECONDS)
    return name, {**_DEFAULTS, "connect_timeout": timeout, **given, "client_encoding": "utf8"}


def _parameters(url: str) -> dict[str, Any] | None:
    credentials, _, _ = url.partition("://")[2].rpartition("@")
    if re.search("[@/?]", credentials):  # libpq would take a piece of the password for the host
        return None
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):  # its message quotes the URL
        return None
    return given if re.fullmatch(r"[\d,]*", str(given.get("port", ""))) else None
