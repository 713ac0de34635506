"""The Slurm runner."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from time import monotonic

from lifecycle.core.actions import Find, Kill, Submit, Watch
from lifecycle.core.errors import PolicyError
from lifecycle.core.events import Aborted, Fact, NotSubmitted, Submitted
from lifecycle.core.job import Job
from lifecycle.core.vocabulary import Cause
from lifecycle.runners.attempt_files import WorkDirectory
from lifecycle.runners.batch.commands import Commands, NotInstalled, SlurmError
from lifecycle.runners.batch.watch import Watcher, tokens_of
from lifecycle.systems.slurm import queries
from lifecycle.systems.slurm.runner import nodes
from lifecycle.systems.slurm.runner.policy import RUNNER
from lifecycle.systems.slurm.runner.sbatch import Failure, Submission, failure, job_name

_NODES_FRESH_SECONDS = 10

log = logging.getLogger("lifecycle")


class SlurmRunner(WorkDirectory):
    """Runs each attempt as one batch job. The nodes must see *work* under the same path."""

    poll_interval = timedelta(seconds=5)

    def __init__(self, work: str | os.PathLike[str]) -> None:
        super().__init__(work)
        self._slurm = Commands()
        self._watcher = Watcher(self._slurm, self.files)
        self._groups: tuple[float, list[nodes.Group]] | None = None

    def submit(self, job: Job, action: Submit, token: str) -> Submitted | NotSubmitted | Aborted:
        files = self.files(job, action.attempt)
        files.prepare()
        try:
            submission = Submission.of(files, action.destination, token)
        except PolicyError as error:
            return Aborted(attempt=action.attempt, cause=Cause.REJECTED, message=str(error))
        try:
            external_id = self._send(submission, action)
        except SlurmError as error:
            if (meaning := failure(error)) is Failure.IN_DOUBT:
                raise
            # We may have misread sbatch's words. The claim makes the answer true regardless.
            if claimant := files.withdraw(token):
                return Submitted(attempt=action.attempt, external_id=claimant, token=token)
            if meaning is Failure.LATER:
                return NotSubmitted(attempt=action.attempt, token=token, message=str(error))
            return Aborted(attempt=action.attempt, cause=Cause.REJECTED, message=str(error))
        if files.claim(token).is_symlink() and not files.claimant(token):
            words = "another handler withdrew the token while sbatch ran"
            return NotSubmitted(attempt=action.attempt, token=token, message=words)
        return Submitted(attempt=action.attempt, external_id=external_id, token=token)

    def find(self, job: Job, action: Find) -> Submitted | NotSubmitted:
        files, token = self.files(job, action.attempt), action.token
        found = files.claimant(token) or self._look_up(job, token) or files.withdraw(token)
        if found:
            return Submitted(attempt=action.attempt, external_id=found, token=token)
        return NotSubmitted(attempt=action.attempt, token=token, message="Slurm never received it")

    def poll(self, watched: Sequence[tuple[Job, Watch]]) -> Iterable[tuple[str, Fact]]:
        return self._watcher.poll(watched) if watched else ()

    def kill(self, job: Job, action: Kill) -> None:
        attempt = job.attempt(action.attempt)
        if not attempt or not action.external_id or not action.external_id.isdecimal():
            return
        try:
            listed = queries.queue(self._slurm, f"--jobs={action.external_id}")
        except SlurmError as error:
            if "Invalid job id" in error.words:
                return
            raise
        # The id may be another job's by now.
        if any(it.token in tokens_of(attempt) and not it.is_over for it in listed):
            self._slurm.call("scancel", action.external_id)

    def unavailable(self, job: Job) -> Mapping[str, str]:
        own = [d for d in job.policy.destinations if d.runner == RUNNER] if job.policy else []
        try:
            groups = self._node_groups() if own else []
        except NotInstalled as error:
            return {destination.id: str(error) for destination in own}
        outages = {d.id: nodes.outage(groups, _joined(d.params.get("partition"))) for d in own}
        return {name: why for name, why in outages.items() if why}

    def _send(self, submission: Submission, action: Submit) -> str:
        shunned = action.avoid_nodes and nodes.can_spare(
            self._node_groups(), action.avoid_nodes, submission.flags, action.destination.resources
        )
        try:
            return submission.send(self._slurm, shunned)
        except SlurmError as error:
            if not shunned or failure(error) is not Failure.REFUSED:
                raise
        # Only the nodes that it shuns meet the job's constraints.
        return submission.send(self._slurm)

    def _look_up(self, job: Job, token: str) -> str | None:
        name = job_name(job, token)
        ids = [it.id for it in queries.queue(self._slurm, f"--name={name}") if it.token == token]
        if not ids and job.created_at:
            # The accounts only add a job that ended unstarted, so they are not worth waiting for.
            with suppress(SlurmError):
                records = queries.records_by_name(self._slurm, name, job.created_at) or {}
                ids = [id for id, its_token in records if its_token == token]
        return max(ids, key=lambda id: (len(id), id), default=None)

    def _node_groups(self) -> list[nodes.Group]:
        """Return nothing while the controller is silent: the submission waits that out."""
        if self._groups is None or monotonic() >= self._groups[0]:
            try:
                groups = nodes.read_groups(self._slurm)
            except NotInstalled:
                raise
            except SlurmError as error:
                log.debug("%s", error)
                groups = []
            self._groups = monotonic() + _NODES_FRESH_SECONDS, groups
        return self._groups[1]


def _joined(partition: object) -> str:
    return ",".join(map(str, partition)) if isinstance(partition, tuple) else str(partition or "")
