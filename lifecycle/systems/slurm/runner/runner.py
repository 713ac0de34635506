"""The Slurm runner."""

import os
from collections.abc import Mapping

from lifecycle.core.job import Job
from lifecycle.runners.batch.commands import NotInstalled
from lifecycle.runners.batch.runner import BatchRunner
from lifecycle.systems.slurm.runner import nodes
from lifecycle.systems.slurm.runner.cluster import SlurmCluster
from lifecycle.systems.slurm.runner.policy import RUNNER


class SlurmRunner(BatchRunner):
    """Runs each attempt as one batch job. The nodes must see *work* under the same path."""

    def __init__(self, work: str | os.PathLike[str]) -> None:
        self._slurm = SlurmCluster()
        super().__init__(work, self._slurm)

    def unavailable(self, job: Job) -> Mapping[str, str]:
        own = [d for d in job.policy.destinations if d.runner == RUNNER] if job.policy else []
        try:
            groups = self._slurm.node_groups() if own else []
        except NotInstalled as error:
            return {destination.id: str(error) for destination in own}
        outages = {d.id: nodes.outage(groups, _joined(d.params.get("partition"))) for d in own}
        return {name: why for name, why in outages.items() if why}


def _joined(partition: object) -> str:
    return ",".join(map(str, partition)) if isinstance(partition, tuple) else str(partition or "")
