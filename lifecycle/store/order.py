"""What a job's placement needs to know of other jobs: those that it comes after, and its array."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from lifecycle.core.errors import DamagedLog, InvalidFact, UnknownJob, quoted
from lifecycle.core.events import Created
from lifecycle.core.job import Job
from lifecycle.core.machine import FINAL
from lifecycle.core.order import Earlier
from lifecycle.core.vocabulary import Phase
from lifecycle.store.base import Append
from lifecycle.store.basic import BasicStore
from lifecycle.store.logs import Head, Logs

# So many unsettled tasks are all read, to find one that has failed and still owes clean-up.
_FEW_JOBS = 32


class Others(NamedTuple):
    """How the others stood, and for each name the job on whose news the wait depends."""

    earlier: Earlier
    running: int
    watched: Mapping[str, Head]


class Order:
    """The tasks of an array have the ids NAME_INDEX, so the store's index of ids finds them."""

    def __init__(self, logs: Logs) -> None:
        self._logs = logs

    def tasks(self, array: str) -> list[Job]:
        """Return the jobs of an array, oldest first."""
        return [head.job for head in self._heads(self._ids(array), array)]

    def others(self, job: Job) -> Others:
        earlier: dict[str, Mapping[str, Phase]] = {}
        watched: dict[str, Head] = {}
        for name in job.awaits:
            try:
                exists, head = self._holding_back(name, must_succeed=name in job.created.after)
            except DamagedLog as damage:  # what cannot be read is no success
                earlier[name] = {damage.job: Phase.NEW}
                continue
            if exists:
                earlier[name] = {head.job.id: head.job.phase} if head else {}
            if head:
                watched[name] = head
        return Others(earlier, self._running_beside(job), watched)

    def setting_aside(self, job: Job, others: Others, append: Append) -> list[Append]:
        """Return the appends that also take a blocked job off the handlers until there is news.

        Those with no records make it a Conflict if the news came after *others* was read.
        """
        assert job.blocked
        if job.blocked.throttled:
            return [append._replace(waits_for_slot=True)]
        if not others.watched.keys() >= set(job.blocked.after):
            return [append] if append.records else []
        heads = {head.job.id: head for head in others.watched.values()}
        unchanged = [
            Append(id, head.job.seq, (), None, relist=False, previous=head.last_record)
            for id, head in sorted(heads.items())
        ]
        # An array's name is woken when one of its tasks fails, so that the job can say so.
        sound = (name for name, head in others.watched.items() if head.job.phase not in FINAL)
        names = {*heads, *(name for name in sound if name in job.created.after)}
        return [*unchanged, append._replace(waits_for=sorted(names))]

    def check_new(self, jobs: Mapping[str, Created]) -> None:
        """Refuse a job that names one which does not exist, or which would wait for it in turn."""
        self._check_names(jobs)
        before: dict[str, list[Created]] = {}  # this call's earlier jobs, by id and by array
        named = {name for created in jobs.values() for name in _names(created)}
        known = set(self._logs.store.existing(list(named))) if named else set()
        awaited: dict[str, set[str]] = {}
        for id, created in jobs.items():
            for name in _names(created):
                if name not in known and name not in before and not self.is_array(name):
                    if self._logs.store.read(id):
                        break  # a repeat, and what it came after has been archived
                    raise UnknownJob(
                        f"job {quoted(id)} cannot come after {quoted(name)}: "
                        f"{self._logs.store.name} has no job or array of that name"
                    )
                known.add(name)
                awaited.setdefault(created.array or id, set()).add(name)
            for name in filter(None, (id, created.array)):
                before.setdefault(name, []).append(created)
        for own, names in awaited.items():
            # Only a name that is in use can be waited for already, as when an array is added to.
            if (own in named or self._exists(own)) and own in self._ancestors(names, before):
                raise InvalidFact(f"{quoted(own)} cannot come after a job that waits for it")

    def _check_names(self, jobs: Mapping[str, Created]) -> None:
        """A name stands for a job or for an array, never both."""
        store, arrays = self._logs.store, set()
        for id, created in jobs.items():
            if created.array is not None:
                arrays.add(created.array)
                if id != f"{created.array}_{created.index}":
                    raise InvalidFact(f"job {quoted(id)}: a task's id must be ARRAY_INDEX")
            # Any other store would have to be scanned for each new job.
            elif not isinstance(store, BasicStore) and self.is_array(id) and not store.read(id):
                raise InvalidFact(f"{quoted(id)} is the name of an array. Give the job another.")
        for name in arrays:
            if name in jobs or store.read(name):
                raise InvalidFact(f"{quoted(name)} is the name of a job. Give the array another.")

    def _holding_back(self, name: str, *, must_succeed: bool) -> tuple[bool, Head | None]:
        """Tell whether the name is in use, and return one of its jobs that is in the way.

        That is the first to have failed, as far as the rows tell. Or else it is the last that is
        unfinished, since that one is likely to end last. So few logs of a large array are read.
        """
        tables, enough = (
            self._logs.store.row_tables(),
            (Phase.SUCCEEDED,) if must_succeed else FINAL,
        )
        ids = self._ids(name)
        settled = tables.phases_in(name) if tables and ids else {}
        failed = sorted(id for id, phase in settled.items() if phase not in enough)
        unknown = [id for id in reversed(ids) if id not in settled]
        exists, found = bool(settled), None
        for head in self._heads([*failed, name, *unknown], name):
            exists = True
            if head.job.phase not in enough:
                if head.job.phase in FINAL:
                    return True, head
                found = found or head
                if tables and len(unknown) > _FEW_JOBS:
                    break
        return exists, found

    def _running_beside(self, job: Job) -> int:
        array = job.created.array
        if array is None or not job.created.throttle:
            return 0
        holding = self._logs.store.slots(array)
        if holding is None:
            holding = [task.id for task in self.tasks(array) if task.holds_slot]
        return sum(id != job.id for id in holding)

    def _ancestors(self, names: set[str], new: Mapping[str, list[Created]]) -> set[str]:
        found, queue = set(names), list(names)
        while queue:
            name = queue.pop()
            stored = (head.job.created for head in self._heads([name, *self._ids(name)], name))
            more = {each for job in (*stored, *new.get(name, ())) for each in _names(job)} - found
            found |= more
            queue += more
        return found

    def is_array(self, name: str) -> bool:
        return any(self._heads(self._ids(name), name))

    def _exists(self, name: str) -> bool:
        return bool(self._logs.store.read(name)) or self.is_array(name)

    def _ids(self, array: str) -> list[str]:
        prefix = f"{array}_"
        return [id for id in self._logs.store.ids(prefix) if id[len(prefix) :].isdecimal()]

    def _heads(self, ids: Iterable[str], name: str) -> Iterator[Head]:
        """Yield those that exist, and have the name as their own or as their array's."""
        for id in ids:
            with suppress(UnknownJob):
                head = self._logs.head(id)
                if name in (id, head.job.created.array):
                    yield head


def _names(created: Created) -> tuple[str, ...]:
    return created.after + created.after_any
