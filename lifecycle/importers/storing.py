"""Putting others' records into a store, as often as one likes."""

from collections.abc import Collection, Iterable
from itertools import islice

from attrs import Factory, define

from lifecycle.core.errors import DamagedLog
from lifecycle.core.job import Job
from lifecycle.importers.history import job_id, qualified_id, to_log
from lifecycle.importers.merge import Addition, addition
from lifecycle.importers.reading import Found
from lifecycle.store.base import Append, Conflict
from lifecycle.store.logs import Logs, Rows
from lifecycle.systems import SYSTEMS

# One transaction: long enough to share a sync, short enough not to hold up other writers.
_BATCH_JOBS = 400
_NAMED_AT_START = {it.format or it.name for it in SYSTEMS if it.names_jobs_at_start}


@define
class Stored:
    """What became of the jobs that were found."""

    added: int = 0
    extended: int = 0
    unchanged: int = 0
    nameless: int = 0  # left for a later import
    renamed: list[str] = Factory(list)  # added under these ids, since other jobs have their own
    incomplete: list[str] = Factory(list)  # their earlier attempts came too late to be appended
    refused: list[str] = Factory(list)  # every id that they could take is another job's
    damaged: list[str] = Factory(list)  # an export has them, and the store's log cannot be read

    def include(self, other: "Stored") -> None:
        self.added += other.added
        self.extended += other.extended
        self.unchanged += other.unchanged
        self.nameless += other.nameless
        self.renamed += other.renamed
        self.incomplete += other.incomplete
        self.refused += other.refused
        self.damaged += other.damaged


def store_records(logs: Logs, records: Iterable[Found]) -> Stored:
    """Append what the store lacks of each job."""
    stored, records = Stored(), iter(records)
    used: set[str] = set()  # two jobs of one reading never go to one log
    while batch := [(found, _ids_for(found)) for found in islice(records, _BATCH_JOBS)]:
        while True:
            plan = _Plan(logs, used, logs.store.existing([id for _, ids in batch for id in ids]))
            for found, ids in batch:
                plan.add(found, *ids)
            try:
                if plan.appends:
                    logs.store.append(*plan.appends)
                break
            except Conflict:
                continue  # another writer came between
        used |= plan.ids
        stored.include(plan.stored)
    return stored


def _ids_for(found: Found) -> tuple[str, str]:
    """Return the job's own id, and the one that it takes if another job has that."""
    own = job_id(found.history.id)
    return own, qualified_id(found.history, found.format) if found.id == own else found.id


class _Plan:
    def __init__(self, logs: Logs, used: set[str], existing: Collection[str]) -> None:
        self._existing = existing
        self._logs = logs
        self._used = used
        self.ids: set[str] = set()
        self.appends: list[Append] = []
        self.stored = Stored()

    def add(self, found: Found, own: str, qualified: str) -> None:
        history, _, format = found
        ids = [id for id in (own, qualified) if id not in self.ids and id not in self._used]
        rows = {id: self._logs.store.read(id) if id in self._existing else () for id in ids}
        fits = [fit for id in ids if rows[id] and (fit := self._fit(id, rows[id], found))]
        if fits:
            self._extend(*min(fits, key=lambda fit: fit[1].too_early + len(fit[1].entries)))
        elif format in _NAMED_AT_START and not (
            history.tool or any(r.started or r.ending for r in history.runs)
        ):
            # Its name and owner come with its start, and a log's beginning cannot be revised.
            self.stored.nameless += 1
        elif free := next((id for id in ids if not rows[id]), None):
            self.ids.add(free)
            self.appends.append(self._logs.prepare(None, *to_log(history, free, format)))
            self.stored.added += 1
            if free != own:
                self.stored.renamed.append(free)
        else:
            self.stored.refused.append(found.id)

    def _fit(self, id: str, rows: Rows, found: Found) -> tuple[Job, Addition] | None:
        try:
            stored = self._logs.fold(id, rows)
        except DamagedLog:
            return None
        more = addition(stored, to_log(found.history, id, found.format))
        return None if more is None else (stored.job, more)

    def _extend(self, job: Job, more: Addition) -> None:
        self.ids.add(job.id)
        if more.entries:
            self.appends.append(self._logs.prepare(job, more.job, more.entries))
            self.stored.extended += 1
        else:
            self.stored.unchanged += 1
        if more.too_early:
            self.stored.incomplete.append(job.id)
