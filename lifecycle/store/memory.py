"""A store that lasts as long as its process. It is also the plainest statement of the contract."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice

from lifecycle.store import forks, refusals
from lifecycle.store.base import Append, End, Holder, Lease, Listing, Slot


class _Job:
    __slots__ = ("epoch", "external_ids", "holder", "listing", "number", "records")

    def __init__(self, number: int, holder: str | None) -> None:
        self.number = number
        self.records: list[bytes] = []
        self.listing: Listing | None = None
        self.external_ids: set[str] = set()
        self.holder = holder
        self.epoch = 0 if holder is None else 1


class MemoryStore:
    """*clock* is the store's clock, by which leases run out. A forked child gets its own copy."""

    name = "memory:"

    def __init__(self, clock: Callable[[], datetime] = lambda: datetime.now(UTC)) -> None:
        self._clock = clock
        self._mutex = threading.Lock()
        self._closed = False
        self._created = 0
        self._jobs: dict[str, _Job] = {}
        self._unsettled: set[str] = set()
        self._by_external_id: dict[str, dict[str, None]] = {}
        self._waits: dict[str, Sequence[str]] = {}
        self._slot_waits: dict[str, str] = {}  # the array of each job that waits for a slot
        self._slots: dict[str, str] = {}  # the array of each job that holds one
        self._policies: dict[str, bytes] = {}
        self._terms: dict[str, tuple[Holder, datetime]] = {}
        forks.watch(self)

    def append(self, *appends: Append) -> None:
        with self._lock():
            self._admit(appends)
            for append in appends:
                self._write(append)

    def _admit(self, appends: Sequence[Append]) -> None:
        ends: dict[str, int] = {}
        slots = dict(self._slots) if any(append.slot for append in appends) else {}
        for append in appends:
            if append.lease is not None and not self._stands(append.lease):
                raise refusals.lease_lost(append.job)
            if ends.get(append.job, self._end(append.job)) != append.after:
                raise refusals.conflict(append.job, append.after)
            if append.previous and self._has_another(append.job, append.after, append.previous):
                raise refusals.conflict(append.job, append.after)
            if slot := append.slot:
                fits = append.job in slots or [*slots.values()].count(slot.array) < slot.throttle
                if slot.must_fit and not fits:
                    raise refusals.no_slot(append.job)
                _set_slot(slots, append.job, slot)
            ends[append.job] = append.after + len(append.records)

    def _write(self, append: Append) -> None:
        self._policies.update(append.policies)
        if append.after == 0:
            if not append.records:
                return
            self._created += 1
            self._jobs[append.job] = _Job(self._created, append.holder)
        self._jobs[append.job].records += append.records
        if append.slot:
            _set_slot(self._slots, append.job, append.slot)
        if append.relist or append.after == 0:
            self._list(append.job, append.listing)
        for external_id in append.external_ids:
            self._link(append.job, external_id)
        self._keep_order(append)

    def _keep_order(self, append: Append) -> None:
        job, slot = append.job, append.slot
        if append.waits_for is not None or append.waits_for_slot:
            self._end_wait(job)
        if append.waits_for:
            self._waits[job] = append.waits_for
        if slot and append.waits_for_slot:
            self._slot_waits[job] = slot.array
        if job in self._waits or job in self._slot_waits:
            self._jobs[job].holder = None
        for name in append.wakes:
            self._wake(name)
        if slot and not slot.held and append.after:
            free = slot.throttle - [*self._slots.values()].count(slot.array)
            self._wake_for_slots(slot.array, max(free, 0))

    def _end_wait(self, job: str) -> None:
        self._waits.pop(job, None)
        self._slot_waits.pop(job, None)

    def _wake(self, name: str) -> None:
        self._waits = {job: names for job, names in self._waits.items() if name not in names}

    def _wake_for_slots(self, array: str, count: int | None = None) -> None:
        waiting = [job for job, its in self._slot_waits.items() if its == array]
        for job in self._oldest_first(waiting)[:count]:
            del self._slot_waits[job]

    def _leave_order(self, job: str) -> None:
        self._end_wait(job)
        self._wake(job)
        if array := self._slots.pop(job, None):
            self._wake_for_slots(array)

    def read(self, job: str, after: int = 0) -> Sequence[tuple[int, bytes]]:
        with self._lock():
            found = self._jobs.get(job)
            return list(enumerate(found.records[after:], after + 1)) if found else []

    def scan(self, *, unsettled: bool = False) -> Iterator[tuple[str, Sequence[tuple[int, bytes]]]]:
        with self._lock():
            jobs = self._oldest_first(self._unsettled) if unsettled else list(self._jobs)
        for job in jobs:
            if log := self.read(job):
                yield job, log

    def find(self, external_id: str) -> Sequence[str]:
        with self._lock():
            return list(reversed(self._by_external_id.get(external_id, {})))

    def policy(self, digest: str) -> bytes | None:
        with self._lock():
            return self._policies.get(digest)

    def indexed(self, job: str) -> tuple[Listing | None, Collection[str]]:
        with self._lock():
            found = self._jobs.get(job)
            return (found.listing, set(found.external_ids)) if found else (None, set())

    def reindex(
        self, job: str, seq: int, listing: Listing | None, external_ids: Collection[str]
    ) -> None:
        with self._lock():
            if job not in self._jobs or self._end(job) != seq:
                raise refusals.conflict(job, seq)
            self._list(job, listing)
            had = self._jobs[job].external_ids
            for external_id in had.difference(external_ids):
                self._unlink(job, external_id)
            for external_id in set(external_ids) - had:
                self._link(job, external_id)

    def delete(self, jobs: Collection[tuple[str, int]]) -> Sequence[str]:
        with self._lock():
            return [job for job, seq in jobs if self._delete(job, seq)]

    def delete_unchanged(self, ends: Collection[End]) -> Sequence[str]:
        with self._lock():
            return [
                end.job for end in ends if not self._has_another(*end) and self._delete(*end[:2])
            ]

    def _delete(self, job: str, seq: int) -> bool:
        if job not in self._jobs or self._end(job) != seq:
            return False
        for external_id in list(self._jobs[job].external_ids):
            self._unlink(job, external_id)
        self._leave_order(job)
        self._unsettled.discard(job)
        del self._jobs[job]
        return True

    def check(self) -> Sequence[str]:
        with self._lock():
            return []

    def heartbeat(self, holder: Holder, term: timedelta) -> None:
        with self._lock():
            self._terms[holder.id] = (holder, self._clock() + term)

    def holders(self) -> Sequence[Holder]:
        with self._lock():
            return [holder for holder, _ in self._terms.values() if self._lives(holder.id)]

    def claim(self, holder: Holder, limit: int, job: str | None = None) -> Sequence[Lease]:
        with self._lock():
            if not self._lives(holder.id):
                return []
            wanted = self._unsettled if job is None else self._unsettled & {job}
            free = self._oldest_first([name for name in wanted if self._is_free(name, holder)])
            leases = []
            for name in islice(free, max(limit, 0)):
                claimed = self._jobs[name]
                claimed.holder = holder.id
                claimed.epoch += 1
                leases.append(Lease(name, holder.id, claimed.epoch))
            return leases

    def unclaimed(self, holder: Holder) -> Sequence[tuple[str, bytes]]:
        with self._lock():
            free = [name for name in self._unsettled if self._is_free(name, holder)]
            return [(name, self._jobs[name].records[0]) for name in self._oldest_first(free)]

    def held(self, holder: str) -> Sequence[tuple[Lease, int]]:
        with self._lock():
            names = [name for name in self._unsettled if self._jobs[name].holder == holder]
            return [
                (Lease(name, holder, self._jobs[name].epoch), self._end(name))
                for name in self._oldest_first(names)
            ]

    def hand_back(self, holder: str, jobs: Collection[str] | None = None) -> None:
        with self._lock():
            for name in self._unsettled if jobs is None else self._unsettled.intersection(jobs):
                if self._jobs[name].holder == holder:
                    self._jobs[name].holder = None
            if jobs is None:
                self._terms.pop(holder, None)

    def ids(self, prefix: str) -> Sequence[str]:
        with self._lock():
            return [job for job in self._jobs if job.startswith(prefix)]

    def existing(self, jobs: Sequence[str]) -> Collection[str]:
        with self._lock():
            return self._jobs.keys() & jobs

    def slots(self, array: str) -> Collection[str]:
        with self._lock():
            return [job for job, its in self._slots.items() if its == array]

    def row_tables(self) -> None:
        return None

    def close(self) -> None:
        self._closed = True

    def before_fork(self) -> None:
        self._mutex.acquire()

    def after_fork(self, *, in_child: bool) -> None:
        self._mutex.release()

    def _lock(self) -> threading.Lock:
        if self._closed:
            raise refusals.closed("memory")
        return self._mutex

    def _end(self, job: str) -> int:
        return len(self._jobs[job].records) if job in self._jobs else 0

    def _has_another(self, job: str, seq: int, record: bytes) -> bool:
        return 0 < seq <= self._end(job) and self._jobs[job].records[seq - 1] != record

    def _oldest_first(self, jobs: Collection[str]) -> list[str]:
        return sorted(jobs, key=lambda job: self._jobs[job].number)

    def _list(self, job: str, listing: Listing | None) -> None:
        if listing is None:
            self._leave_order(job)
        elif self._jobs[job].listing is None:
            self._wake(job)
        self._jobs[job].listing = listing
        if listing is None:
            self._jobs[job].holder = None
            self._unsettled.discard(job)
        else:
            self._unsettled.add(job)

    def _link(self, job: str, external_id: str) -> None:
        self._jobs[job].external_ids.add(external_id)
        jobs = self._by_external_id.setdefault(external_id, {})
        jobs.pop(job, None)
        jobs[job] = None

    def _unlink(self, job: str, external_id: str) -> None:
        self._jobs[job].external_ids.remove(external_id)
        del self._by_external_id[external_id][job]
        if not self._by_external_id[external_id]:
            del self._by_external_id[external_id]

    def _lives(self, holder: str | None) -> bool:
        return holder in self._terms and self._terms[holder][1] > self._clock()

    def _stands(self, lease: Lease) -> bool:
        job = self._jobs.get(lease.job)
        return (
            job is not None
            and (job.holder, job.epoch) == (lease.holder, lease.epoch)
            and self._lives(lease.holder)
        )

    def _is_free(self, name: str, claimant: Holder) -> bool:
        job = self._jobs[name]
        return (
            job.listing is not None
            and job.listing.claimable
            and name not in self._waits
            and name not in self._slot_waits
            and job.listing.host in (None, claimant.host)
            and not self._lives(job.holder)
        )


def _set_slot(slots: dict[str, str], job: str, slot: Slot) -> None:
    if slot.held:
        slots[job] = slot.array
    else:
        slots.pop(job, None)
