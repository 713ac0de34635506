"""What can be learnt of a store's file without changing it, and how its failures are worded.

Nothing here opens the file except through SQLite: closing any other descriptor of it would drop
the POSIX locks of every connection in this process.
"""

import errno
import os
import re
import sqlite3
import stat
from contextlib import closing, suppress

from lifecycle.core.errors import StoreError

APPLICATION_ID = int.from_bytes(b"LfCy")
SCHEMA_VERSION = 1
BUSY_TIMEOUT_SECONDS = 60

# What the driver and the system raise for a file, or for a value that cannot be bound.
FAILURES = (sqlite3.Error, OSError, UnicodeError, OverflowError)

# WAL needs memory that all of its users share, which these cannot give.
_NETWORK_FILESYSTEMS = re.compile(
    r"nfs\d?|lustre|gpfs|beegfs|ceph|cifs|smb\w*|afs|panfs|wekafs|gfs2|ocfs2|pvfs2|9p"
    r"|fuse\.(sshfs|glusterfs|ceph.*|daos|juicefs|quobyte)"
)
_MOUNTS = "/proc/self/mounts"


def connect(path: str, options: str) -> sqlite3.Connection:
    escaped = re.sub(rb"[^\w/.-]", lambda found: b"%%%02x" % found[0][0], os.fsencode(path))
    return sqlite3.connect(
        f"file://{escaped.decode()}?{options}",
        uri=True,
        timeout=BUSY_TIMEOUT_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )


def connect_as_it_lies(path: str) -> sqlite3.Connection:
    """Read the file alone: with no lock and no recovery, so that nothing is changed."""
    connection = connect(path, "mode=ro&immutable=1")
    # Otherwise a checkpoint that is under way would look like a file cut short.
    connection.execute("PRAGMA writable_schema = ON")
    return connection


def pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchall()[0][0])


def has_format_2(connection: sqlite3.Connection) -> bool:
    return bool(
        connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'job_rows'").fetchall()
    )


def holds_a_store(name: str, path: str) -> bool:
    """Return False if the file is missing or empty, and refuse one that is something else."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return False
    if stat.S_ISDIR(status.st_mode):
        example = os.path.join(name, "lifecycle.db")
        raise StoreError(f"{name}: this is a directory. A store is a file, such as {example}.")
    if not stat.S_ISREG(status.st_mode):
        raise StoreError(f"{name}: this is a device, a pipe or a socket. A store is a file.")
    if status.st_size == 0:
        return False
    if not os.access(path, os.R_OK, effective_ids=True):
        raise StoreError(f"{name}: you have no permission to read this file.")
    with closing(connect_as_it_lies(path)) as connection:
        if pragma(connection, "application_id") == APPLICATION_ID:
            return True
    if status.st_size < 512:  # SQLite takes a file of one byte for an empty database
        raise _not_a_store(name)
    raise StoreError(f"{name}: this is another program's SQLite database, not a lifecycle store.")


def missing(name: str, path: str) -> StoreError:
    if os.path.exists(path):
        return StoreError(f"{name}: there is no store here: the file is empty.")
    return StoreError(f"{name}: there is no store here: no such file.")


def network_filesystem(path: str) -> str | None:
    """Return the type of the filesystem that has *path*, if several hosts may have it mounted."""
    longest, kind = -1, ""
    for mount_point, filesystem in _mounts():
        inside = path == mount_point or path.startswith(mount_point.rstrip("/") + "/")
        if inside and len(mount_point) >= longest:  # a later mount hides an earlier one
            longest, kind = len(mount_point), filesystem
    return kind if _NETWORK_FILESYSTEMS.fullmatch(kind) else None


def _mounts() -> list[tuple[str, str]]:
    try:
        with open(_MOUNTS, errors="surrogateescape") as table:
            rows = [line.split(" ") for line in table]
    except OSError:
        import psutil  # slow to import, so only where there is no /proc

        return [(mount.mountpoint, mount.fstype) for mount in psutil.disk_partitions(all=True)]
    return [
        (re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), row[1]), row[2])
        for row in rows
    ]


def code_of(error: BaseException) -> int:
    """Return SQLite's primary result code, or 0."""
    return (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF


def explain(name: str, path: str, error: BaseException) -> StoreError:
    code = code_of(error)
    system_code = error.errno if isinstance(error, OSError) else None
    unexplained = code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
    if code == sqlite3.SQLITE_NOTADB:
        return _not_a_store(name)
    if code == sqlite3.SQLITE_CORRUPT:
        problem = "the store's file is damaged or cut short. Restore it from a backup."
    elif (
        code == sqlite3.SQLITE_FULL
        or system_code in (errno.ENOSPC, errno.EDQUOT)
        or (unexplained and _is_full(path))
    ):
        problem = "the disk is full. Free some space and try again; nothing recorded is lost."
    elif code == sqlite3.SQLITE_IOERR:
        problem = (
            f"the disk refused a read or a write ({getattr(error, 'sqlite_errorname', '')}). "
            "It may be full or failing, or you may be over a quota or a file size limit."
        )
    elif code == sqlite3.SQLITE_READONLY or system_code == errno.EROFS:
        problem = "the store is read-only."
    elif code == sqlite3.SQLITE_BUSY:
        problem = "another program keeps the store locked."
    elif system_code in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
        problem = "this filesystem has no file locks. Use a local disk, or PostgreSQL."
    elif isinstance(error, OSError):
        problem = f"cannot use {error.filename or path}: {error.strerror}."
    else:
        problem = f"{error}."
    return StoreError(f"{name}: {problem}")


def _not_a_store(name: str) -> StoreError:
    return StoreError(f"{name}: this file is not a lifecycle store.")


def _is_full(path: str) -> bool:
    with suppress(OSError):
        disk = os.statvfs(os.path.dirname(path))
        return disk.f_bavail * disk.f_frsize < 1 << 16
    return False
