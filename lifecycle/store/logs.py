"""Jobs in a store: reading their logs, and appending to them with the index kept true."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from lifecycle.core.errors import DamagedLog, InvalidFact, UnknownJob, quoted
from lifecycle.core.events import Created, Entry
from lifecycle.core.evolve import begin, evolve
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.rows import row_of
from lifecycle.core.vocabulary import Phase
from lifecycle.store.base import Append, Lease, Listing, Slot, Store
from lifecycle.store.basic import extended
from lifecycle.store.wire import Wire, pack_policy, policy_named_by

Rows = Sequence[tuple[int, bytes]]

_MAX_CACHED = 100_000
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class Head(NamedTuple):
    """A job as it was stored at some time, and the record that was then its last."""

    job: Job
    last_record: bytes


def listing_of(job: Job) -> Listing | None:
    if job.settled:
        return None
    return Listing(bool(job.created.command) and not job.observed, job.host)


def external_ids_in(entries: Sequence[Entry]) -> list[str]:
    ids = [id for entry in entries if (id := getattr(entry.event, "external_id", None))]
    return list(dict.fromkeys(ids)) if len(ids) > 1 else ids


def time_given(log: Log, external_id: str) -> datetime:
    """Return when a job last got this scheduler's id. The order of storing says less: imports."""
    firsts: dict[int | None, datetime | None] = {}
    for entry in log.entries:
        if getattr(entry.event, "external_id", None) == external_id:
            firsts.setdefault(getattr(entry.event, "attempt", None), entry.at)
    return max(filter(None, firsts.values()), default=_LONG_AGO)


def policies_in(entries: Sequence[Entry]) -> list[tuple[str, bytes]]:
    return [pack_policy(policy) for entry in entries if (policy := policy_named_by(entry.event))]


def _slot(before: Job | None, after: Job, entries: Sequence[Entry]) -> Slot | None:
    array, throttle = after.created.array, after.created.throttle
    if array is None or throttle is None:
        return None
    if before and before.holds_slot and after.holds_slot and entries:
        return None  # nothing changes, and on PostgreSQL such an append costs less
    return Slot(array, throttle, after.holds_slot)


def _news_for(before: Job, after: Job) -> list[str]:
    """Return the names under which other jobs may be waiting to hear of this change."""
    if before.verdict == after.verdict and before.settled == after.settled:
        return []
    array, failed = after.created.array, after.phase in (Phase.FAILED, Phase.CANCELLED)
    return [after.id, array] if array and failed else [after.id]


class Logs:
    """Unsettled jobs are cached. The cache may be stale: an append names the end it expects."""

    def __init__(self, store: Store) -> None:
        self.store = extended(store)
        self.wire = Wire(store.policy)
        # Single dict operations are atomic, so it needs no lock that a fork could find held.
        self._cache: dict[str, Head] = {}

    def cached(self, job_id: str) -> Head | None:
        return self._cache.get(job_id)

    def current(self, job_id: str) -> Job:
        return self.head(job_id).job

    def head(self, job_id: str) -> Head:
        """Return the job as stored now, folding only what was appended since it was cached."""
        if cached := self._cache.get(job_id):
            rows = self.store.read(job_id, cached.job.seq - 1)
            # A log may have been archived and its id used again.
            if rows and rows[0][1] == cached.last_record:
                return self._kept(self.fold(job_id, rows[1:], cached.job).job, rows[-1][1])
            self._cache.pop(job_id, None)
        rows = self._rows(job_id)
        return self._kept(self.fold(job_id, rows).job, rows[-1][1])

    def read(self, job_id: str) -> Log:
        return self.fold(job_id, self._rows(job_id))

    def read_to_end(self, job_id: str) -> tuple[Log, bytes]:
        """Return the log, and its last record."""
        rows = self._rows(job_id)
        return self.fold(job_id, rows), rows[-1][1]

    def behind(self, external_id: str) -> str | None:
        """Return the job that had a scheduler's id last."""
        ids = self.store.find(external_id)
        if len(ids) < 2:
            return ids[0] if ids else None
        logs = [self.read(ids[0])]
        for job_id in ids[1:]:
            with suppress(DamagedLog, UnknownJob):
                logs.append(self.read(job_id))
        return max(logs, key=lambda log: time_given(log, external_id)).job.id

    def scan(
        self, on_damage: Callable[[DamagedLog], object], *, unsettled: bool = False
    ) -> Iterator[Log]:
        """Yield every readable log. A damaged one costs that job alone."""
        for job_id, rows in self.store.scan(unsettled=unsettled):
            try:
                log = self.fold(job_id, rows)
            except DamagedLog as damage:
                on_damage(damage)
                continue
            if unsettled:
                self._kept(log.job, rows[-1][1])
            yield log

    def fold(self, job_id: str, rows: Rows, job: Job | None = None) -> Log:
        entries = []
        for seq, record in rows:
            expected = job.seq + 1 if job else 1
            if seq != expected:
                raise DamagedLog(job_id, f"record {expected} is missing")
            entry = self.wire.decode(job_id, seq, record)
            if job and not isinstance(entry.event, Created):
                job = evolve(job, entry.event, entry.at)
            elif not job and isinstance(entry.event, Created):
                job = begin(job_id, entry.event, entry.at)
            else:
                raise DamagedLog(job_id, f"record {seq} is out of place")
            entries.append(entry)
        if job is None:
            raise DamagedLog(job_id, "it has no records")
        return Log(job, entries)

    def prepare(
        self,
        before: Job | None,
        after: Job,
        entries: Sequence[Entry],
        *,
        lease: Lease | None = None,
        holder: str | None = None,
        previous: bytes | None = None,
    ) -> Append:
        """Return the append that takes a job from *before* to *after*.

        *previous* is the last record of *before*.
        """
        listing = listing_of(after)
        external_ids = external_ids_in(entries)
        for key in (*external_ids, listing and listing.host):
            if key and "\0" in key:  # PostgreSQL could not index it, and any store may move there
                raise InvalidFact(f"job {quoted(after.id)}: {quoted(key)} cannot hold a NUL")
        if before and external_ids:
            known = {attempt.external_id for attempt in before.attempts}
            external_ids = [external_id for external_id in external_ids if external_id not in known]
        waited = before and before.blocked and before.blocked.for_jobs
        return Append(
            job=after.id,
            after=before.seq if before else 0,
            records=[self.wire.encode(entry) for entry in entries],
            listing=listing,
            relist=before is None or listing != listing_of(before),
            external_ids=external_ids,
            policies=policies_in(entries),
            lease=lease,
            holder=holder,
            previous=previous,
            row=None if listing else row_of(after),
            slot=_slot(before, after, entries) if after.created.throttle else None,
            waits_for=() if waited else None,
            wakes=_news_for(before, after) if before and (before.verdict or after.verdict) else (),
        )

    def commit(self, appends: Sequence[Append], jobs: Sequence[Job]) -> None:
        """*jobs* are what the appends that have records lead to."""
        self.store.append(*appends)
        for append, job in zip((each for each in appends if each.records), jobs, strict=True):
            self._kept(job, append.records[-1])

    def _rows(self, job_id: str) -> Rows:
        if not (rows := self.store.read(job_id)):
            raise UnknownJob(f"{self.store.name} has no job {quoted(job_id)}")
        return rows

    def _kept(self, job: Job, last_record: bytes) -> Head:
        head = Head(job, last_record)
        if job.settled:
            self._cache.pop(job.id, None)
            return head
        if len(self._cache) >= _MAX_CACHED and job.id not in self._cache:
            with suppress(KeyError):
                self._cache.popitem()
        self._cache[job.id] = head
        return head
