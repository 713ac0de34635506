"""Putting whole logs into a store, as often as one likes."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from attrs import Factory, define

from lifecycle.core.errors import DamagedLog, DamagedPolicy, LifecycleError, UnknownJob
from lifecycle.core.log import Log
from lifecycle.journal import Journal
from lifecycle.store.base import Append, Conflict
from lifecycle.store.logs import Logs, policies_in

# One transaction: long enough to share a sync, short enough not to hold up other writers.
_BATCH_ENTRIES = 2_000


@define
class Imported:
    """What became of the jobs that were offered."""

    added: int = 0
    extended: int = 0  # the store had the beginning of the log
    unchanged: int = 0  # the store had all of it
    differing: list[str] = Factory(list)  # left alone: the store has another log under the id
    damaged: list[str] = Factory(list)  # left alone: the store's log cannot be read


def import_logs(journal: Journal, logs: Iterable[Log]) -> Imported:
    """Append what the store lacks of each log. If *logs* raises, those before it are kept."""
    target, imported = journal.recorder.logs, Imported()
    for batch in _batches(logs):
        try:
            target.store.append(*(target.prepare(None, *log) for log in batch))
            imported.added += len(batch)
        except Conflict:
            _merge(target, batch, imported)
    return imported


def _batches(logs: Iterable[Log]) -> Iterator[list[Log]]:
    batch: dict[str, Log] = {}
    size = 0
    try:
        for log in logs:
            if size >= _BATCH_ENTRIES or log.job.id in batch:
                yield list(batch.values())
                batch, size = {}, 0
            batch[log.job.id] = log
            size += len(log.entries)
    except LifecycleError:
        yield list(batch.values())
        raise
    yield list(batch.values())


def _merge(target: Logs, batch: list[Log], imported: Imported) -> None:
    while True:
        appends, differing, damaged = [], [], []
        for log in batch:
            try:
                if append := _what_is_lacking(target, log):
                    appends.append(append)
            except _Differs:
                differing.append(log.job.id)
            except DamagedLog:
                damaged.append(log.job.id)
        try:
            if appends:
                target.store.append(*appends)
            break
        except Conflict:
            continue  # another writer came between
    added = sum(append.after == 0 for append in appends)
    imported.added += added
    imported.extended += len(appends) - added
    imported.unchanged += len(batch) - len(appends) - len(differing) - len(damaged)
    imported.differing += differing
    imported.damaged += damaged


class _Differs(Exception):
    pass


def _what_is_lacking(target: Logs, log: Log) -> Append | None:
    try:
        stored, last_record = target.read_to_end(log.job.id)
    except UnknownJob:
        return target.prepare(None, *log)
    except DamagedPolicy:
        end, policies = len(target.store.read(log.job.id)), policies_in(log.entries)
        with suppress(Conflict):
            target.store.append(Append(log.job.id, end, [], None, relist=False, policies=policies))
        stored, last_record = target.read_to_end(log.job.id)
    for ours, theirs in zip(stored.entries, log.entries, strict=False):
        if (ours.at, ours.event) != (theirs.at, theirs.event):
            raise _Differs
    rest = log.entries[len(stored.entries) :]
    return target.prepare(stored.job, log.job, rest, previous=last_record) if rest else None
