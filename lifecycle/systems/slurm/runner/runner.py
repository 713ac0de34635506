"""The Slurm runner. It sends each action to the cluster that the attempt belongs to."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from lifecycle.core.actions import Find, Kill, Release, Submit, Watch
from lifecycle.core.errors import PolicyError
from lifecycle.core.events import Aborted, Fact, NotSubmitted, Released, Submitted
from lifecycle.core.job import Job
from lifecycle.core.policy import Policy
from lifecycle.core.vocabulary import Cause
from lifecycle.runners import environment
from lifecycle.runners.attempt_files import WorkDirectory
from lifecycle.runners.batch.cluster import Failure
from lifecycle.runners.batch.commands import CommandError, NotInstalled
from lifecycle.runners.batch.runner import BatchRunner, default_poll_interval
from lifecycle.runners.batch.watch import tokens_of
from lifecycle.systems.slurm.flags import long_name
from lifecycle.systems.slurm.runner import arrays, nodes
from lifecycle.systems.slurm.runner.cluster import SlurmCluster
from lifecycle.systems.slurm.runner.commands import cluster_in
from lifecycle.systems.slurm.runner.policy import RUNNER, cluster_policy
from lifecycle.systems.slurm.runner.request import flags_in, joined
from lifecycle.systems.slurm.runner.sbatch import Submission
from lifecycle.systems.slurm.runner.script import array_key

Answer = Submitted | NotSubmitted | Aborted


class _Connection(NamedTuple):
    cluster: SlurmCluster
    runner: BatchRunner


class _Route(NamedTuple):
    """Where an attempt was sent. Its own files say, since another handler has other variables."""

    cluster: str
    task_tokens: dict[str, str]


class SlurmRunner(WorkDirectory):
    """Runs each attempt as one batch job. The nodes must see *work* under the same path.

    *poll_interval* is by default ``$LIFECYCLE_POLL_INTERVAL``, or 5 seconds.
    """

    def __init__(
        self, work: str | os.PathLike[str], *, poll_interval: timedelta | None = None
    ) -> None:
        super().__init__(work)
        self.poll_interval = default_poll_interval() if poll_interval is None else poll_interval
        self._clusters: dict[str, _Connection] = {}
        self._routes: dict[str | None, _Route] = {}  # by token, to spare the file system

    @staticmethod
    def policy() -> Policy:
        """Return the policy that ``--slurm`` uses: the built-in rules, and each partition."""
        return cluster_policy()

    def submit(self, job: Job, action: Submit, token: str) -> Submitted | NotSubmitted | Aborted:
        """Send the attempt to sbatch."""
        try:
            runner = self._connect(self._assign(job, action)).runner
        except PolicyError as error:
            return Aborted(attempt=action.attempt, cause=Cause.REJECTED, message=str(error))
        return runner.submit(job, action, token)

    def submit_many(
        self, submissions: Sequence[tuple[Job, Submit, str]]
    ) -> Iterator[tuple[str, Answer]]:
        """Send an array's jobs that ask for the same as one Slurm array, and others one by one."""
        alike: dict[tuple[str, int, object], dict[int, Submission]] = defaultdict(dict)
        for job, action, token in submissions:
            with suppress(PolicyError):  # submit has the answer to that
                name, index = self._assign(job, action), job.created.index
                files = self.files(job, action.attempt)
                size = self._connect(name).cluster.max_array_size()
                # A backslash in a file's name would turn %a off.
                if index is not None and size and "\\" not in str(files.directory):
                    task = Submission.of(files, action.destination, token)
                    shared = array_key(job), arrays.shared_part(task)
                    alike[name, index - index % size, shared][index % size] = task
                    continue
            yield job.id, self.submit(job, action, token)
        for (name, offset, _), tasks in alike.items():
            yield from self._send_tasks(self._connect(name), tasks, offset)

    def find(self, job: Job, action: Find) -> Submitted | NotSubmitted:
        """Adopt the submission that has the token, or see that none can ever run."""
        return self._follow(self._route(job, action.attempt)).find(job, action)

    def poll(self, watched: Sequence[tuple[Job, Watch]]) -> Iterator[tuple[str, Fact]]:
        """Ask each cluster once. One that does not answer holds up no other."""
        known, self._routes = self._routes, {}
        for connection in self._clusters.values():
            connection.cluster.task_tokens.clear()
        by_runner = defaultdict(list)
        for job, watch in watched:
            route = (watch.token and known.get(watch.token)) or self._route(job, watch.attempt)
            self._routes[watch.token] = route
            by_runner[self._follow(route)].append((job, watch))
        failed = None
        for runner, own in by_runner.items():
            try:
                yield from runner.poll(own)
            except CommandError as error:
                failed = error
        if failed:
            raise failed

    def kill(self, job: Job, action: Kill) -> None:
        """Cancel the submission, if its id is still ours."""
        self._follow(self._route(job, action.attempt)).kill(job, action)

    def kill_many(self, kills: Sequence[tuple[Job, Kill]]) -> None:
        """Cancel these tasks with one squeue and one scancel for each cluster."""
        by_runner = defaultdict(list)
        for job, action in kills:
            by_runner[self._follow(self._route(job, action.attempt))].append((job, action))
        for runner, own in by_runner.items():
            runner.kill_many(own)

    def release(self, job: Job, action: Release) -> Released | None:
        """Remove the attempt's scratch directory."""
        if job.created.array is not None:
            arrays.unlink(self.files(job, action.attempt))
        return super().release(job, action)

    def unavailable(self, job: Job) -> Mapping[str, str]:
        """Name the destinations whose partitions can run nothing now."""
        outages = {}
        for destination in job.policy.destinations if job.policy else ():
            if destination.runner == RUNNER:
                params = job.next_request.params | destination.params
                try:
                    groups = self._connect(_cluster_for(job, params)).cluster.node_groups()
                    why = nodes.outage(groups, joined(destination.params.get("partition")))
                except NotInstalled as error:
                    why = str(error)
                outages[destination.id] = why
        return {name: why for name, why in outages.items() if why}

    def _send_tasks(
        self, to: _Connection, tasks: dict[int, Submission], offset: int
    ) -> Iterator[tuple[str, Answer]]:
        """Halve what Slurm will not take at once: a limit may leave room for some of it."""
        array = arrays.link(tasks, offset) if len(tasks) > 1 else None
        left, size = list(tasks), len(tasks)
        while some := left[:size]:
            try:
                if array and size > 1:
                    id = to.cluster.send_as_it_is(arrays.of_tasks(array, some))
                    ids = [f"{id}_{number}" for number in some]
                else:
                    ids = [to.cluster.send_as_it_is(tasks[some[0]])]
            except CommandError as error:
                if to.runner.failure(error) is Failure.IN_DOUBT:
                    raise
                if size := len(some) // 2:
                    continue
                for task in (tasks[number] for number in left):
                    yield task.files.job.id, to.runner.not_sent(task.files, task.token, error)
                    arrays.unlink(task.files)
                return
            del left[: len(some)]
            for task, id in zip((tasks[number] for number in some), ids, strict=True):
                yield task.files.job.id, to.runner.sent(task.files, task.token, id)

    def _assign(self, job: Job, action: Submit) -> str:
        """Return the attempt's cluster, which its first submission fixes. Raises PolicyError."""
        name = _cluster_for(job, action.destination.params)
        (files := self.files(job, action.attempt)).prepare()
        with suppress(FileExistsError):
            (files.directory / "cluster").symlink_to(f"={name}")
        return self._route(job, action.attempt).cluster

    def _route(self, job: Job, number: int) -> _Route:
        files, attempt = self.files(job, number), job.attempt(number)
        tokens = tokens_of(attempt) if attempt and job.created.array is not None else []
        tasks = {label: token for token in tokens if (label := arrays.task_label(files, token))}
        try:
            return _Route(os.readlink(files.directory / "cluster").removeprefix("="), tasks)
        except FileNotFoundError:  # release 0.1 sent it
            return _Route(os.environ.get("SLURM_CLUSTERS", ""), tasks)

    def _follow(self, route: _Route) -> BatchRunner:
        connection = self._connect(route.cluster)
        connection.cluster.task_tokens |= route.task_tokens
        return connection.runner

    def _connect(self, name: str) -> _Connection:
        if name not in self._clusters:
            cluster = SlurmCluster(name)
            self._clusters[name] = _Connection(cluster, BatchRunner(self._work, cluster))
        return self._clusters[name]


def _cluster_for(job: Job, params: Mapping[str, object]) -> str:
    named = {key: value for key, value in params.items() if long_name(key) == "clusters"}
    saved = environment.saved(job)
    environ = saved.env if saved else os.environ
    return flags_in(named, environ).get("clusters") or cluster_in(environ)
