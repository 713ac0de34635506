"""Choosing jobs. A job must pass every filter that is set, by any one of its values."""

from collections.abc import Collection, Iterable
from datetime import datetime
from fnmatch import fnmatchcase

from attrs import frozen

from lifecycle.core.attempt import Attempt
from lifecycle.core.job import Job
from lifecycle.core.units import Size


@frozen(kw_only=True)
class Filters:
    tools: Collection[str] = ()  # globs, as are destinations and nodes
    phases: Collection[str] = ()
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
        if self.phases and job.phase not in self.phases:
            return False
        if self.tools and not any_match([job.tool], self.tools):
            return False
        if (self.since or self.until) and not self._overlaps(job):
            return False
        if any(self._matches(job, attempt) for attempt in job.attempts):
            return True
        if self.causes or self.destinations or self.nodes:
            return False
        return self._is_enough(job.next_request.memory)

    def _overlaps(self, job: Job) -> bool:
        """Tell whether the job was alive at any time of the period."""
        began = job.created_at or job.updated_at
        if began is None or job.updated_at is None or (self.until and began > self.until):
            return False
        return not (self.since and job.verdict and job.updated_at < self.since)

    def _matches(self, job: Job, attempt: Attempt) -> bool:
        if self.causes and attempt.outcome not in self.causes:
            return False
        destination = [attempt.destination.id] if attempt.destination else []
        if self.destinations and not any_match(destination, self.destinations):
            return False
        if self.nodes:
            held = (d.node for d in job.ledger.open.values() if d.attempt == attempt.number)
            if not any_match((*attempt.nodes, *held), self.nodes):
                return False
        return self._is_enough(attempt.resources.memory)

    def _is_enough(self, memory: Size | None) -> bool:
        return self.min_memory is None or (memory is not None and memory >= self.min_memory)


def any_match(names: Iterable[str], globs: Collection[str]) -> bool:
    return any(
        name == glob or fnmatchcase(name.lower(), glob.lower()) for name in names for glob in globs
    )
