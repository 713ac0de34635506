"""Choosing jobs. A job must pass every filter that is set, by any one of its values.

``Filters.keeps`` is the definition. A store may narrow its search by any part of the filters, and
leave the rest to that method.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
from fnmatch import fnmatchcase

from attrs import frozen

from lifecycle.core.job import Job
from lifecycle.core.machine import FINAL
from lifecycle.core.rows import AttemptRow, JobRow, from_us, row_of
from lifecycle.core.units import Size


@frozen(kw_only=True)
class Filters:
    tools: Collection[str] = ()  # globs, as are destinations and nodes
    phases: Collection[str] = ()
    arrays: Collection[str] = ()  # exact names
    # Exact (key, value) pairs. Each key is a filter of its own.
    labels: Collection[tuple[str, str]] = ()
    since: datetime | None = None
    until: datetime | None = None
    # These must hold for one and the same attempt: "an OOM on n3", not "an OOM, and n3".
    causes: Collection[str] = ()
    destinations: Collection[str] = ()
    nodes: Collection[str] = ()
    min_memory: Size | None = None

    def __bool__(self) -> bool:
        return self != Filters()

    def match(self, job: Job) -> bool:
        return self.keeps(row_of(job))

    def keeps(self, row: JobRow) -> bool:
        if self.phases and row.phase not in self.phases:
            return False
        if self.arrays and row.array not in self.arrays:
            return False
        if self.tools and not any_match([row.tool], self.tools):
            return False
        if not all((key, row.labels.get(key)) in self.labels for key, _ in self.labels):
            return False
        if (self.since or self.until) and not self._overlaps(row):
            return False
        if any(self._keeps_attempt(attempt) for attempt in row.attempts):
            return True
        if self.causes or self.destinations or self.nodes:
            return False
        return self._is_enough(row.next_memory_bytes)

    def _overlaps(self, row: JobRow) -> bool:
        """Tell whether the job was alive at any time of the period."""
        if row.created_us is None or row.updated_us is None:
            return False
        if self.until and from_us(row.created_us) > self.until:
            return False
        return not (self.since and row.phase in FINAL and from_us(row.updated_us) < self.since)

    def _keeps_attempt(self, attempt: AttemptRow) -> bool:
        if self.causes and attempt.outcome not in self.causes:
            return False
        destination = [attempt.destination] if attempt.destination else []
        if self.destinations and not any_match(destination, self.destinations):
            return False
        if self.nodes and not any_match((*attempt.nodes, *attempt.held_nodes), self.nodes):
            return False
        return self._is_enough(attempt.memory_bytes)

    def _is_enough(self, memory_bytes: int | None) -> bool:
        least = self.min_memory
        return least is None or (memory_bytes is not None and memory_bytes >= least.bytes)


def any_match(names: Iterable[str], globs: Collection[str]) -> bool:
    return any(
        name == glob or fnmatchcase(name.lower(), glob.lower()) for name in names for glob in globs
    )
