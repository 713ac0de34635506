"""The read model's tables: a row for each settled job, and one for each of its attempts.

A row is written by the append that settles its job. Triggers remove it when the log changes, and
note each settled job that lacks one, so a writer that knows nothing of rows leaves none stale.
Whatever has no row is handed out as its log, to be folded.
"""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol, TypeVar

from lifecycle.core.filters import Filters
from lifecycle.core.machine import FINAL
from lifecycle.core.rows import JobRow
from lifecycle.store import columns
from lifecycle.store.base import Unfolded
from lifecycle.store.narrowing import narrowing
from lifecycle.store.statements import named_statements, text_beside

T = TypeVar("T")

SQL = named_statements(text_beside(__file__, "rows.sql"))

_PAGE_JOBS = 256
_COLUMNS = ", ".join(
    [f"j.{name}" for name in columns.JOB_COLUMNS]
    + [f"a.{name}" for name in columns.ATTEMPT_COLUMNS]
)
_ATTEMPT_FROM = 2 + len(columns.JOB_COLUMNS)


class Database(Protocol):
    """Takes statements as rows.sql spells them. Jobs are numbered in order of creation."""

    def select(
        self, statement: str, values: Sequence[object], take: Callable[[Iterable[Any]], T]
    ) -> T:
        """Return what *take* makes of the result, which is of one instant."""

    def change(self, statement: str, values: Sequence[object]) -> None: ...

    def logs(self, numbers: Sequence[int]) -> Mapping[int, Unfolded]: ...


class RowTables:
    def __init__(self, database: Database) -> None:
        self._database = database

    def candidates(self, filters: Filters) -> Sequence[int]:
        """Return, in order, the jobs that may pass the filters. Each takes 4 bytes."""
        if not filters:
            return self._numbers("every_job")
        if filters.arrays:
            return sorted({number for name in filters.arrays for number in self._tasks(name)})
        conditions, values = narrowing(filters)
        return self._numbers("candidates", *values, conditions=conditions)

    def read(self, numbers: Sequence[int]) -> Iterator[JobRow | Unfolded]:
        """Yield each job as it is now: its row if it has one, or else its log."""
        for page in _pages(numbers):
            rows = self._rows(page)
            logs = self._database.logs([number for number, row in rows.items() if row is None])
            for number, row in rows.items():
                if found := row or logs.get(number):
                    yield found

    def logs(self, numbers: Sequence[int]) -> Iterator[Unfolded]:
        for page in _pages(numbers):
            logs = self._database.logs(page)
            yield from (logs[number] for number in page if number in logs)

    def census(self) -> tuple[Counter[str], Counter[str], Sequence[int]]:
        """Count the rows by phase and their retries by cause, and list the jobs that have none."""

        def take(lines: Iterable[Any]) -> tuple[Counter[str], Counter[str], Sequence[int]]:
            counts, others = {"phase": Counter[str](), "retries": Counter[str]()}, array("I")
            for kind, name, number in lines:
                if kind == "job":
                    others.append(number)
                else:
                    counts[kind][name] = number
            return counts["phase"], counts["retries"], others

        return self._database.select(_statement("census"), (), take)

    def latest(self, count: int) -> Sequence[int]:
        """Return some settled jobs among which are the latest. Those with no row go by creation."""
        numbers = set(self._numbers("last_without_rows", count))
        for phase in FINAL:
            numbers.update(self._numbers("latest", str(phase), count))
        return sorted(numbers)

    def phases_in(self, array: str) -> dict[str, str]:
        """Return the phase of each of an array's tasks that has a row."""
        return self._database.select(SQL["phases_in"], (array,), dict)

    def missing(self, limit: int) -> Sequence[int]:
        """Return some settled jobs that lack a row, leaving aside the backlog."""
        return self._numbers("missing", limit)

    def take_from_backlog(self, count: int) -> bool:
        """Move the newest jobs that are older than the tables to the missing. Tell if any were."""
        up_to = max(self._numbers("backlog"), default=0)
        if up_to:
            # In this order, since the process may be killed between the two.
            self._database.change(SQL["note_missing"], (up_to - count + 1, up_to))
            self._database.change(SQL["lower_backlog"], (max(up_to - count, 0),))
        return bool(up_to)

    def problem_with(self, job: str, due: JobRow | None) -> str | None:
        """Say how the tables disagree with the row that a job should have; None for a live one."""
        before: list[Any] = self._database.select(SQL["standing"], (job,), list)
        for number, may_lack_row, labels in before:
            try:
                row = self._rows([number]).get(number)
            except (ValueError, TypeError):
                return "its row cannot be read"
            if row is None:
                problem = None if may_lack_row else "it has no row, so a filter would overlook it"
            else:
                sound = row == due and labels == sum(columns.label_keys(row.labels))
                problem = None if sound else "its row disagrees with its log"
            # Its row may have been written or removed between the two looks.
            if problem and before == self._database.select(SQL["standing"], (job,), list):
                return problem
        return None

    def strays(self) -> Sequence[int]:
        """Return the numbers under which there are rows that belong to no job."""
        return self._numbers("strays")

    def number_of(self, job: str) -> Sequence[int]:
        return self._numbers("standing", job)

    def discard(self, numbers: Iterable[int]) -> None:
        """Remove these jobs' rows. They are then missing."""
        for number in numbers:
            self._database.change(SQL["delete_row"], (number,))
            self._database.change(SQL["delete_stray_attempts"], (number,))
            self._database.change(SQL["note_missing"], (number, number))

    def _tasks(self, array: str) -> Sequence[int]:
        return () if re.search("[\0\ud800-\udfff]", array) else self._numbers("tasks", array)

    def _numbers(self, name: str, *values: object, **parts: str) -> Sequence[int]:
        return self._database.select(
            _statement(name, **parts), values, lambda lines: array("I", map(itemgetter(0), lines))
        )

    def _rows(self, page: Sequence[int]) -> dict[int, JobRow | None]:
        statement = _statement("page", columns=_COLUMNS, numbers=",".join(map(str, page)))
        lines = self._database.select(statement, (min(page), max(page)), list)
        return {number: _row(list(own)) for number, own in groupby(lines, itemgetter(0))}


def _row(lines: list[Any]) -> JobRow | None:
    _, job, *own = lines[0][:_ATTEMPT_FROM]
    if own[0] is None:
        return None
    attempts = [
        columns.attempt_from(list(line[_ATTEMPT_FROM:]))
        for line in lines
        if line[_ATTEMPT_FROM] is not None
    ]
    return columns.job_from(job, own, attempts)


def _pages(numbers: Sequence[int]) -> Iterator[Sequence[int]]:
    return (numbers[start : start + _PAGE_JOBS] for start in range(0, len(numbers), _PAGE_JOBS))


def _statement(name: str, **parts: str) -> str:
    return SQL[name].format(without_rows=SQL["without_rows"], **parts)
