"""The Slurm runner. It sends each action to the cluster that the attempt belongs to."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta

from lifecycle.core.actions import Find, Kill, Submit, Watch
from lifecycle.core.errors import PolicyError
from lifecycle.core.events import Aborted, Fact, NotSubmitted, Submitted
from lifecycle.core.job import Job
from lifecycle.core.policy import Policy
from lifecycle.core.vocabulary import Cause
from lifecycle.runners import environment
from lifecycle.runners.attempt_files import WorkDirectory
from lifecycle.runners.batch.commands import CommandError, NotInstalled
from lifecycle.runners.batch.runner import BatchRunner, default_poll_interval
from lifecycle.systems.slurm.flags import long_name
from lifecycle.systems.slurm.runner import nodes
from lifecycle.systems.slurm.runner.cluster import SlurmCluster
from lifecycle.systems.slurm.runner.commands import cluster_in
from lifecycle.systems.slurm.runner.policy import RUNNER, cluster_policy
from lifecycle.systems.slurm.runner.request import flags_in, joined


class SlurmRunner(WorkDirectory):
    """Runs each attempt as one batch job. The nodes must see *work* under the same path.

    *poll_interval* is by default ``$LIFECYCLE_POLL_INTERVAL``, or 5 seconds.
    """

    def __init__(
        self, work: str | os.PathLike[str], *, poll_interval: timedelta | None = None
    ) -> None:
        super().__init__(work)
        self.poll_interval = default_poll_interval() if poll_interval is None else poll_interval
        self._clusters: dict[str, tuple[SlurmCluster, BatchRunner]] = {}
        self._watched_on: dict[str | None, str] = {}  # by token, to spare the file system

    @staticmethod
    def policy() -> Policy:
        """Return the policy that ``--slurm`` uses: the built-in rules, and each partition."""
        return cluster_policy()

    def submit(self, job: Job, action: Submit, token: str) -> Submitted | NotSubmitted | Aborted:
        """Send the attempt to sbatch."""
        try:
            name = _cluster_for(job, action.destination.params)
        except PolicyError as error:
            return Aborted(attempt=action.attempt, cause=Cause.REJECTED, message=str(error))
        (files := self.files(job, action.attempt)).prepare()
        with suppress(FileExistsError):
            (files.directory / "cluster").symlink_to(f"={name}")
        return self._on(self._cluster_of(job, action.attempt)).submit(job, action, token)

    def find(self, job: Job, action: Find) -> Submitted | NotSubmitted:
        """Adopt the submission that has the token, or see that none can ever run."""
        return self._on(self._cluster_of(job, action.attempt)).find(job, action)

    def poll(self, watched: Sequence[tuple[Job, Watch]]) -> Iterator[tuple[str, Fact]]:
        """Ask each cluster once. One that does not answer holds up no other."""
        known, self._watched_on = self._watched_on, {}
        by_cluster = defaultdict(list)
        for job, watch in watched:
            name = known.get(watch.token) if watch.token else None
            name = self._cluster_of(job, watch.attempt) if name is None else name
            self._watched_on[watch.token] = name
            by_cluster[name].append((job, watch))
        failed = None
        for name, own in by_cluster.items():
            try:
                yield from self._on(name).poll(own)
            except CommandError as error:
                failed = error
        if failed:
            raise failed

    def kill(self, job: Job, action: Kill) -> None:
        """Cancel the submission, if its id is still ours."""
        self._on(self._cluster_of(job, action.attempt)).kill(job, action)

    def unavailable(self, job: Job) -> Mapping[str, str]:
        """Name the destinations whose partitions can run nothing now."""
        outages = {}
        for destination in job.policy.destinations if job.policy else ():
            if destination.runner == RUNNER:
                params = job.next_request.params | destination.params
                try:
                    groups = self._connect(_cluster_for(job, params))[0].node_groups()
                    why = nodes.outage(groups, joined(destination.params.get("partition")))
                except NotInstalled as error:
                    why = str(error)
                outages[destination.id] = why
        return {name: why for name, why in outages.items() if why}

    def _cluster_of(self, job: Job, attempt: int) -> str:
        """Another handler may have other variables, so the attempt's own files have the name."""
        try:
            return os.readlink(self.files(job, attempt).directory / "cluster").removeprefix("=")
        except FileNotFoundError:  # release 0.1 sent it
            return os.environ.get("SLURM_CLUSTERS", "")

    def _on(self, cluster: str) -> BatchRunner:
        return self._connect(cluster)[1]

    def _connect(self, name: str) -> tuple[SlurmCluster, BatchRunner]:
        if name not in self._clusters:
            self._clusters[name] = (cluster := SlurmCluster(name)), BatchRunner(self._work, cluster)
        return self._clusters[name]


def _cluster_for(job: Job, params: Mapping[str, object]) -> str:
    named = {key: value for key, value in params.items() if long_name(key) == "clusters"}
    saved = environment.saved(job)
    environ = saved.env if saved else os.environ
    return flags_in(named, environ).get("clusters") or cluster_in(environ)
