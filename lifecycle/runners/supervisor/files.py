"""The small files through which a supervisor, a handler and a ``run`` know of each other."""

import errno
import fcntl
import os
import struct
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

# How far a writer may be ahead of its reader. It stands in for a pipe's buffer.
WINDOW_BYTES = 16 << 20

_BOOKMARK = struct.Struct("qq")
# The store is often on the same disk, and must be able to record what happened.
_RESERVE_BYTES = 64 << 20


def is_locked(path: str | Path) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def lock_if_soon(descriptor: int, seconds: float) -> bool:
    for _ in range(round(seconds * 100)):
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.01)
    return False


def create(path: str | Path, flags: int = 0) -> int:
    """Open a private file for reading and writing, making it if need be."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | flags, 0o600)
    give_to_owner(path)
    return descriptor


def give_to_owner(path: str | Path, like: str | Path | None = None) -> None:
    """What root makes in a user's folder is that user's, or they would be locked out of it."""
    if os.geteuid() == 0 and (owner := os.stat(like or Path(path).parent)).st_uid != 0:
        os.lchown(path, owner.st_uid, owner.st_gid)


def set_bookmark(descriptor: int, attempt: int, offset: int) -> None:
    os.pwrite(descriptor, _BOOKMARK.pack(attempt, offset), 0)


def bookmark(path: str | Path) -> tuple[int, int]:
    """Return the attempt that a reader has come to, and how many of its bytes it has taken."""
    try:
        attempt, offset = _BOOKMARK.unpack(Path(path).read_bytes())
    except (OSError, struct.error):
        return 0, 0
    return attempt, offset


def keep_reserve(descriptor: int, written_bytes: int) -> None:
    """Find the disk full a little early, unless this writer has written too little to blame."""
    disk = os.fstatvfs(descriptor)
    reserve = min(_RESERVE_BYTES, disk.f_blocks * disk.f_frsize // 8, written_bytes)
    if disk.f_bavail * disk.f_frsize < reserve:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def unread(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
