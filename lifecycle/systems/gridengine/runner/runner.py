"""The Grid Engine runner."""

import os
from collections.abc import Iterable, Mapping, Sequence
from time import monotonic

from lifecycle.core.actions import Watch
from lifecycle.core.events import Fact
from lifecycle.core.job import Job
from lifecycle.runners.batch.commands import CommandError
from lifecycle.runners.batch.runner import BatchRunner
from lifecycle.systems.gridengine.runner.cluster import GridEngineCluster
from lifecycle.systems.gridengine.runner.commands import call_for_xml
from lifecycle.systems.gridengine.runner.policy import RUNNER

_QUEUES_FRESH_SECONDS = 10


class GridEngineRunner(BatchRunner):
    """Runs each attempt as one batch job. The nodes must see *work* under the same path."""

    def __init__(self, work: str | os.PathLike[str]) -> None:
        self._grid = GridEngineCluster()
        self._closed: tuple[float, set[str]] | None = None
        super().__init__(work, self._grid)

    def poll(self, watched: Sequence[tuple[Job, Watch]]) -> Iterable[tuple[str, Fact]]:
        began = (job.attempts[-1].mapped_at for job, _ in watched)
        self._grid.watched_since = min(filter(None, began), default=None)
        return super().poll(watched)

    def unavailable(self, job: Job) -> Mapping[str, str]:
        """Name the destinations whose queues can run nothing now."""
        return {
            it.id: "its queue is disabled or down on every host"
            for it in (job.policy.destinations if job.policy else ())
            if it.runner == RUNNER and str(it.params.get("q")) in self._closed_queues()
        }

    def _closed_queues(self) -> set[str]:
        if self._closed is None or monotonic() - self._closed[0] > _QUEUES_FRESH_SECONDS:
            try:
                queues = list(call_for_xml("qstat", "-g", "c").iter("cluster_queue_summary"))
            except CommandError:  # qsub will say why
                queues = []
            closed = (q for q in queues if q.findtext("manual_intervention") == q.findtext("total"))
            self._closed = monotonic(), {queue.findtext("name", "") for queue in closed}
        return self._closed[1]
