"""Keeping the few worst of many jobs, and reading their logs only if they are shown."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import suppress

from lifecycle.core.errors import DamagedLog, UnknownJob
from lifecycle.core.log import Log

KEPT = 100

# A job's log, if that is at hand, as a file's is; or else its id, by which a store can read it.
LogOrId = Log | str
Reader = Callable[[LogOrId], Log]


class Shortlist:
    """The heaviest of the jobs offered; of equals, the first."""

    def __init__(self, size: int = KEPT) -> None:
        self.offered = 0
        self._size = size
        self._heap: list[tuple[float, int, int, LogOrId]] = []

    def offer(self, weight: float, job: LogOrId, tiebreak: int = 0) -> None:
        self.offered += 1
        push = heapq.heappush if len(self._heap) < self._size else heapq.heappushpop
        push(self._heap, (weight, tiebreak, -self.offered, job))

    def logs(self, read: Reader, most: int = KEPT) -> Iterator[Log]:
        for *_, job in heapq.nlargest(most, self._heap):
            with suppress(UnknownJob, DamagedLog):  # archived or damaged since its row was written
                yield read(job)
