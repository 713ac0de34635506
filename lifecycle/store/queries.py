"""Questions about many jobs: from the read model's tables, or by scanning where there are none."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from lifecycle.core.errors import DamagedLog
from lifecycle.core.filters import Filters
from lifecycle.core.log import Log
from lifecycle.core.rows import JobRow, row_of, to_us
from lifecycle.store.base import Records, Unfolded
from lifecycle.store.logs import Logs


class Census(NamedTuple):
    """Every job of a store, either counted or given as a row. No live job is among the counted."""

    phases: Counter[str]
    retries: Counter[str]  # by cause
    rows: Iterator[JobRow]


class Queries:
    """Jobs come oldest first. A damaged log that has to be read costs that job alone."""

    def __init__(self, logs: Logs, on_damage: Callable[[DamagedLog], object]) -> None:
        self._logs, self._on_damage = logs, on_damage
        self._tables = logs.store.row_tables()
        self.rows_lacking = 0  # settled jobs that were folded, where a row would have served

    def logs(self, filters: Filters, *, unsettled: bool = False) -> Iterator[Log]:
        if not filters:
            return self._folded(self._logs.store.scan(unsettled=unsettled))
        if self._tables and (filters.arrays or not unsettled):
            logs = self._folded(self._tables.logs(self._tables.candidates(filters)))
        else:
            logs = self._folded(self._logs.store.scan(unsettled=unsettled))
        return (
            log for log in logs if filters.match(log.job) and not (unsettled and log.job.settled)
        )

    def rows(self, filters: Filters) -> Iterator[JobRow]:
        if self._tables:
            rows = self._as_rows(self._tables.read(self._tables.candidates(filters)))
        else:
            rows = self._as_rows(Unfolded(*stored) for stored in self._logs.store.scan())
        return filter(filters.keeps, rows) if filters else rows

    def census(self) -> Census:
        if not self._tables:
            return Census(Counter(), Counter(), self.rows(Filters()))
        phases, retries, others = self._tables.census()
        return Census(phases, retries, self._as_rows(self._tables.read(others)))

    def latest(self, count: int) -> list[Log]:
        """Return the settled jobs that were last heard of, the latest first."""
        tables = self._tables
        logs = self._folded(
            tables.logs(tables.latest(count)) if tables else self._logs.store.scan()
        )
        settled = (log for log in logs if log.job.settled)
        return heapq.nlargest(count, settled, key=lambda log: to_us(log.job.updated_at) or 0)

    def _as_rows(self, jobs: Iterable[JobRow | Unfolded]) -> Iterator[JobRow]:
        for job in jobs:
            if isinstance(job, JobRow):
                yield job
                continue
            for log in self._folded([job]):
                self.rows_lacking += log.job.settled
                yield row_of(log.job)

    def _folded(self, stored: Iterable[tuple[str, Records]]) -> Iterator[Log]:
        for job, records in stored:
            try:
                yield self._logs.fold(job, records)
            except DamagedLog as damage:
                self._on_damage(damage)
