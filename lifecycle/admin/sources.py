"""Any source of jobs as logs: a store, an export, or the records of another system."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import islice
from typing import TYPE_CHECKING, Protocol, TypeVar

from lifecycle.core.admit import check_job_id
from lifecycle.core.errors import DamagedLog, LifecycleError, UnknownJob, quoted, suggestion
from lifecycle.core.filters import Filters
from lifecycle.core.log import Log
from lifecycle.core.rows import JobRow, row_of
from lifecycle.store import open_store
from lifecycle.store.base import Store
from lifecycle.store.logs import Logs, external_ids_in, time_given
from lifecycle.store.order import Order
from lifecycle.store.queries import Census, Queries

if TYPE_CHECKING:
    from lifecycle.importers import Input, Progress

T = TypeVar("T")

_EVERY_JOB = Filters()
_SQLITE_MAGIC = b"SQLite format 3\0"
_MAX_REMARKS = 20
_MAX_SUGGESTED = 200
_SLOW_TO_FOLD = 10_000  # jobs


class JobSource(Protocol):
    """A file may be read once: by ``logs``, ``rows`` or ``find``. A store, any number of times."""

    name: str
    now: datetime | None  # a store is read as it is now; a file does not say when it was written

    def logs(self, filters: Filters = _EVERY_JOB) -> Iterator[Log]:
        """Yield the jobs that pass the filters, oldest first."""

    def rows(self, filters: Filters = _EVERY_JOB) -> Iterator[JobRow]:
        """Yield the same jobs as rows, which a store can do without folding."""
        return filter(filters.keeps, (row_of(log.job) for log in self.logs()))

    def find(self, job: str) -> Log:
        """Return the job with that id; or else the latest that had that scheduler's id."""

    def remarks(self) -> list[str]:
        """After reading, say what could not be read."""


def is_store(source: str) -> bool:
    if not os.path.exists(source):
        return (
            re.match(r"(?i)\s*([a-z][\w+]+:/|:?memory:)|.*\b(dbname|password)=", source) is not None
        )
    if not os.path.isfile(source):  # a pipe cannot be peeked at twice
        return False
    with open(source, "rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def holds_records(word: str, format: str | None = None) -> bool:
    """Tell a further source from a job's id, which is often also the name of the job's script."""
    if not os.path.isfile(word):
        return word == "-" or (os.path.exists(word) and not os.path.isdir(word))

    from lifecycle.admin.export import is_export
    from lifecycle.importers import open_input, recognise

    if format or not os.path.getsize(word):
        return True
    with open_input(word) as given:
        return is_export(given.head) or recognise(given) is not None


@contextmanager
def open_source(
    *sources: str, format: str | None = None, progress: "Progress | None" = None
) -> Iterator[JobSource]:
    """Open a store, an export, or files of records, told apart by content. Nothing is changed."""
    with ExitStack() as opened:
        if len(sources) == 1 and not format and is_store(sources[0]):
            store = open_store(sources[0], read_only=True)
            opened.callback(store.close)
            yield StoreSource(store, progress)
            return

        from lifecycle.admin.export import is_export
        from lifecycle.importers import open_input

        inputs = [opened.enter_context(open_input(source)) for source in sources]
        exports = [given for given in inputs if not format and is_export(given.head)]
        if exports and len(exports) < len(inputs):
            raise LifecycleError(
                f"{exports[0].name} is an export, and cannot be read together with other records."
            )
        yield _Exports(exports, progress) if exports else _Records(inputs, format, progress)


class StoreSource(JobSource):
    def __init__(self, store: Store, progress: "Progress | None" = None) -> None:
        self.name = store.name
        self.now: datetime | None = datetime.now(UTC)
        self._damaged: set[str] = set()
        self._logs, self._progress = Logs(store), progress
        self._remarks: list[str] = []
        self._queries = Queries(self._logs, self._note_damage)

    def logs(self, filters: Filters = _EVERY_JOB, *, unsettled: bool = False) -> Iterator[Log]:
        return _counted(self._queries.logs(filters, unsettled=unsettled), self._progress)

    def rows(self, filters: Filters = _EVERY_JOB) -> Iterator[JobRow]:
        return _counted(self._queries.rows(filters), self._progress)

    def census(self) -> Census:
        return self._queries.census()

    def latest(self, count: int) -> list[Log]:
        return self._queries.latest(count)

    def has_array(self, name: str) -> bool:
        check_job_id(name)
        return Order(self._logs).is_array(name)

    def _note_damage(self, damage: DamagedLog) -> None:
        if damage.job not in self._damaged and len(self._remarks) < _MAX_REMARKS:
            self._remarks.append(f"{self.name}: {damage}")
        self._damaged.add(damage.job)

    @property
    def damaged(self) -> int:
        return len(self._damaged)

    def find(self, job: str) -> Log:
        check_job_id(job)
        store = self._logs.store
        if rows := store.read(job):
            return self._logs.fold(job, rows)
        if behind := self._logs.behind(job):
            return self._logs.read(behind)
        raise _unknown(self.name, job, [known for known, _ in islice(store.scan(), _MAX_SUGGESTED)])

    def remarks(self) -> list[str]:
        remarks = list(self._remarks)
        if self.damaged:
            advice = "To check the store, run: lifecycle verify"
            remarks.append(f"Damaged logs: {self.damaged:,} left out. {advice}")
        if (folded := self._queries.rows_lacking) >= _SLOW_TO_FOLD:
            remarks.append(
                f"{folded:,} settled jobs were read from their logs, which is slow. "
                "To fill in their rows, have the store's owner run: lifecycle verify --repair"
            )
        return remarks


class _Exports(JobSource):
    now: datetime | None = None

    def __init__(self, inputs: Sequence["Input"], progress: "Progress | None") -> None:
        self.name = ", ".join(given.name for given in inputs)
        self._inputs, self._progress = inputs, progress

    def logs(self, filters: Filters = _EVERY_JOB) -> Iterator[Log]:
        from lifecycle.admin.export import read_export

        logs = (log for given in self._inputs for log in read_export(given.stream, given.name))
        return _passing(filters, _counted(logs, self._progress))

    def find(self, job: str) -> Log:
        return _best(self.name, job, self.logs())

    def remarks(self) -> list[str]:
        return []


class _Records(JobSource):
    now: datetime | None = None

    def __init__(
        self, inputs: Sequence["Input"], format: str | None, progress: "Progress | None"
    ) -> None:
        from lifecycle.importers import read_records

        self.name = ", ".join(given.name for given in inputs)
        self._reading = read_records(inputs, format=format, progress=progress)

    def logs(self, filters: Filters = _EVERY_JOB) -> Iterator[Log]:
        return _passing(filters, iter(self._reading))

    def find(self, job: str) -> Log:
        return _best(self.name, job, self._reading.logs(only=job))

    def remarks(self) -> list[str]:
        return self._reading.remarks()


def _best(name: str, job: str, logs: Iterable[Log]) -> Log:
    """Prefer the job's own id to a scheduler's, and the later of two logs to the earlier."""
    by_id = by_external_id = None
    others: list[str] = []
    for log in logs:
        if log.job.id == job:
            by_id = log
        elif job in external_ids_in(log.entries):
            by_external_id = max(log, by_external_id or log, key=lambda it: time_given(it, job))
        elif len(others) < _MAX_SUGGESTED:
            others.append(log.job.id)
    if found := by_id or by_external_id:
        return found
    raise _unknown(name, job, others)


def _unknown(name: str, job: str, known: Sequence[str]) -> UnknownJob:
    hint = suggestion(job, known)
    if not hint.startswith("Did you mean"):
        hint = "To see the ids, run replay with --list and no job."
    return UnknownJob(f"{name} has no job {quoted(job)}, by its own id or a scheduler's. {hint}")


def _passing(filters: Filters, logs: Iterator[Log]) -> Iterator[Log]:
    return (log for log in logs if filters.match(log.job)) if filters else logs


def _counted(jobs: Iterator[T], progress: "Progress | None") -> Iterator[T]:
    for count, job in enumerate(jobs):
        if progress and count % 1_000 == 0:
            progress("replaying", count, None)
        yield job
