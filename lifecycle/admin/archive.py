"""Exports as files, and moving settled jobs out of a store into one."""

import gzip
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from lifecycle.admin.export import read_export, write_export
from lifecycle.core.errors import DamagedLog, LifecycleError, StoreError, UnknownJob, quoted
from lifecycle.core.log import Log
from lifecycle.journal import Journal
from lifecycle.store.base import End
from lifecycle.store.durable import whole_file
from lifecycle.store.logs import Logs

# One transaction: short enough not to hold up the handlers.
_DELETE_BATCH = 500


class Archived(NamedTuple):
    written: int
    removed: int  # fewer, if some were reopened or heard of again in the meantime


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise LifecycleError(
            f"{path} exists, and may be the only copy of some jobs. Give another name."
        )


def save_export(logs: Iterable[Log], path: Path) -> int:
    """Write a new, private file, gzipped if its name says so. It is durable, or else it is gone."""
    require_new(path)
    try:
        with whole_file(path, replace=False, mode=0o600) as file, _coded(path, file, "wb") as out:
            return write_export(logs, out)
    except OSError as error:
        raise LifecycleError(f"{path}: {error.strerror}. The store is unchanged.") from None


def settled_before(
    journal: Journal, before: datetime, on_damage: Callable[[DamagedLog], object]
) -> Iterator[Log]:
    """Yield the settled jobs whose last entry is known to be older than *before*."""
    for log in journal.recorder.logs.scan(on_damage):
        if log.job.settled and log.job.updated_at and log.job.updated_at < before:
            yield log


def archive(journal: Journal, logs: Iterable[Log], path: Path) -> Archived:
    """Move logs to a new file. None is deleted until the whole file has been read back."""
    source, logs = journal.recorder.logs, iter(logs)
    if (first := next(logs, None)) is None:
        return Archived(0, 0)
    written = save_export(chain([first], logs), path)
    # Beside the archive, where there is room: the store's own disk may be why it is being made.
    with TemporaryFile("w+", dir=path.parent) as confirmed:
        try:
            for job, seq, record in _read_back(source, path, written):
                print(json.dumps([job, seq, record.hex()]), file=confirmed)
            confirmed.seek(0)
        except (LifecycleError, OSError, EOFError, zlib.error) as error:
            raise LifecycleError(
                f"{path} could not be read back, so nothing was deleted: {error}"
            ) from None
        removed = 0
        try:
            while batch := list(map(json.loads, islice(confirmed, _DELETE_BATCH))):
                ends = [End(job, seq, bytes.fromhex(record)) for job, seq, record in batch]
                removed += len(source.store.delete_unchanged(ends))
        except StoreError as error:
            raise StoreError(
                f"{error} Keep {path}: it is whole, and some of its jobs may have been deleted."
            ) from None
    return Archived(written, removed)


def _read_back(source: Logs, path: Path, written: int) -> Iterator[End]:
    """Yield the end of each log that the file has exactly as the store does."""
    found = 0
    with path.open("rb") as file, _coded(path, file, "rb") as stream:
        if hasattr(os, "posix_fadvise"):  # read the disk, not the cache
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for job, entries in read_export(stream, str(path)):
            found += 1
            with suppress(UnknownJob):
                stored, last_record = source.read_to_end(job.id)
                if list(stored.entries[: job.seq]) != list(entries):
                    raise LifecycleError(f"its log of job {quoted(job.id)} is not the store's.")
                yield End(job.id, job.seq, last_record)
    if found != written:
        raise LifecycleError(f"it has {found:,} of the {written:,} jobs written.")


def _coded(path: Path, file: IO[bytes], mode: str) -> AbstractContextManager[Any]:
    if path.suffix.lower() == ".gz":
        return gzip.GzipFile(fileobj=file, filename="", mode=mode, compresslevel=6)
    return nullcontext(file)
