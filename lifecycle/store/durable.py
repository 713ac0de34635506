"""Files that are whole or absent, whatever interrupts their writing."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def sync_directory(directory: Path) -> None:
    """Make the creation, renaming or removal of its files durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def whole_file(path: Path, *, replace: bool = True, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Write a file that gets its name only once it is complete and durable. Raises OSError.

    A file that is replaced keeps its mode. Without *replace*, it is a FileExistsError.
    A process that is killed leaves a hidden ``.part`` file beside *path*.
    """
    if not replace:
        _require_absent(path)
    elif path.exists() and not _can_be_replaced(path):
        with path.open("wb") as file:
            yield file
        return
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name[:50]}.{os.urandom(4).hex()}.part")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if replace and path.exists():
                os.fchmod(file.fileno(), stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(path)
        else:
            _rename_unless_taken(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    with suppress(PermissionError):  # a directory that may be written and not read
        sync_directory(path.parent)


def _can_be_replaced(path: Path) -> bool:
    """Not a pipe or a device, nor a file that we may not write or whose folder we may not."""
    folder = os.path.dirname(os.path.realpath(path))
    is_stream = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return path.is_file() and not is_stream and all(os.access(p, os.W_OK) for p in (path, folder))


def _rename_unless_taken(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)  # unlike a rename, it fails if another writer came first
    except OSError:  # or the filesystem has no links
        _require_absent(path)
        draft.rename(path)


def _require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
