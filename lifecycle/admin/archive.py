"""Exports as files, and moving settled jobs out of a store into one."""

import gzip
import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from functools import cache
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from lifecycle.admin.export import read_export, write_export
from lifecycle.core.errors import DamagedLog, LifecycleError, StoreError, UnknownJob, quoted
from lifecycle.core.filters import Filters
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.journal import Journal
from lifecycle.store.base import End
from lifecycle.store.durable import whole_file
from lifecycle.store.logs import Logs
from lifecycle.store.queries import Queries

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
    """Yield the settled jobs whose last entry is known to be older than *before*.

    A job stays while another waits for it. An array goes whole or not at all, since what was left
    of it could pass for a success.
    """
    source = journal.recorder.logs
    live = Queries(source, lambda _: None).logs(Filters(), unsettled=True)
    awaited = {name for job, _ in live for name in job.awaits}

    def may_go(job: Job) -> bool:
        is_old = job.settled and job.updated_at is not None and job.updated_at < before
        return is_old and job.id not in awaited and job.created.array not in awaited

    @cache
    def may_go_whole(array: str) -> bool:
        with suppress(DamagedLog):
            return all(map(may_go, journal.recorder.order.tasks(array)))
        return False

    for log in source.scan(on_damage):
        array = log.job.created.array
        if may_go(log.job) and (array is None or may_go_whole(array)):
            yield log


def archive(
    journal: Journal,
    logs: Iterable[Log],
    path: Path,
    files_of: Callable[[Log], Iterable[Path]] = lambda _: (),
    remove: Callable[[Path], object] = Path.unlink,
) -> Archived:
    """Move logs to a new file. None is deleted until the whole file has been read back.

    Once a job has left the store, *remove* is called for each of its *files_of*.
    """
    source, logs = journal.recorder.logs, iter(logs)
    if (first := next(logs, None)) is None:
        return Archived(0, 0)
    written = save_export(chain([first], logs), path)
    # Beside the archive, where there is room: the store's own disk may be why it is being made.
    with TemporaryFile("w+", dir=path.parent) as confirmed:
        try:
            for log, record in _read_back(source, path, written):
                files = list(map(str, files_of(log)))
                print(json.dumps([log.job.id, log.job.seq, record.hex(), files]), file=confirmed)
            confirmed.seek(0)
        except (LifecycleError, OSError, EOFError, zlib.error) as error:
            raise LifecycleError(
                f"{path} could not be read back, so nothing was deleted: {error}"
            ) from None
        removed = 0
        try:
            while batch := list(map(json.loads, islice(confirmed, _DELETE_BATCH))):
                ends = [End(job, seq, bytes.fromhex(record)) for job, seq, record, _ in batch]
                gone = set(source.store.delete_unchanged(ends))
                removed += len(gone)
                for name in (name for job, *_, files in batch if job in gone for name in files):
                    remove(Path(name))
        except StoreError as error:
            raise StoreError(
                f"{error} Keep {path}: it is whole, and some of its jobs may have been deleted."
            ) from None
    return Archived(written, removed)


def _read_back(source: Logs, path: Path, written: int) -> Iterator[tuple[Log, bytes]]:
    """Yield each log that the file has exactly as the store does, and the store's last record."""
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
                yield Log(job, entries), last_record
    if found != written:
        raise LifecycleError(f"it has {found:,} of the {written:,} jobs written.")


def _coded(path: Path, file: IO[bytes], mode: str) -> AbstractContextManager[Any]:
    if path.suffix.lower() == ".gz":
        return gzip.GzipFile(fileobj=file, filename="", mode=mode, compresslevel=6)
    return nullcontext(file)
