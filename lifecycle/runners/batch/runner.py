"""Submits each attempt to a batch scheduler, so that its tool runs at most once."""

import os
from collections.abc import Iterable, Sequence
from datetime import timedelta

from lifecycle.core.actions import Find, Kill, Submit, Watch
from lifecycle.core.errors import LifecycleError, PolicyError
from lifecycle.core.events import Aborted, Fact, NotSubmitted, Submitted
from lifecycle.core.job import Job
from lifecycle.core.units import parse_duration
from lifecycle.core.vocabulary import Cause
from lifecycle.runners.attempt_files import AttemptFiles, WorkDirectory
from lifecycle.runners.batch.cluster import Cluster, Failure
from lifecycle.runners.batch.commands import CommandError, NotCalled
from lifecycle.runners.batch.watch import Watcher, tokens_of


def default_poll_interval() -> timedelta:
    try:
        return parse_duration(os.environ.get("LIFECYCLE_POLL_INTERVAL") or "5s")
    except PolicyError as error:
        raise LifecycleError(f"LIFECYCLE_POLL_INTERVAL: {error}") from None


class BatchRunner(WorkDirectory):
    """Runs each attempt as one batch job. The nodes must see *work* under the same path."""

    def __init__(self, work: str | os.PathLike[str], cluster: Cluster) -> None:
        super().__init__(work)
        self.poll_interval = default_poll_interval()
        self._cluster = cluster
        self._watcher = Watcher(cluster, self.files)

    def submit(self, job: Job, action: Submit, token: str) -> Submitted | NotSubmitted | Aborted:
        files = self.files(job, action.attempt)
        files.prepare()
        try:
            return self.sent(files, token, self._cluster.send(files, action, token))
        except PolicyError as error:
            return Aborted(attempt=action.attempt, cause=Cause.REJECTED, message=str(error))
        except CommandError as error:
            if self.failure(error) is Failure.IN_DOUBT:
                raise
            return self.not_sent(files, token, error)

    def failure(self, error: CommandError) -> Failure:
        return Failure.LATER if isinstance(error, NotCalled) else self._cluster.failure(error)

    def sent(self, files: AttemptFiles, token: str, id: str) -> Submitted | NotSubmitted:
        if files.claim(token).is_symlink() and not files.claimant(token):
            words = "another handler withdrew the token while it was being sent"
            return NotSubmitted(attempt=files.attempt, token=token, message=words)
        return Submitted(attempt=files.attempt, external_id=id, token=token)

    def not_sent(
        self, files: AttemptFiles, token: str, error: CommandError
    ) -> Submitted | NotSubmitted | Aborted:
        # We may have misread the command's words. The claim makes the answer true regardless.
        if claimant := files.withdraw(token):
            return Submitted(attempt=files.attempt, external_id=claimant, token=token)
        if self.failure(error) is Failure.LATER:
            return NotSubmitted(attempt=files.attempt, token=token, message=str(error))
        return Aborted(attempt=files.attempt, cause=Cause.REJECTED, message=str(error))

    def find(self, job: Job, action: Find) -> Submitted | NotSubmitted:
        files, token = self.files(job, action.attempt), action.token
        found = files.claimant(token) or self._cluster.look_up(files, token)
        if found := found or files.withdraw(token):
            return Submitted(attempt=action.attempt, external_id=found, token=token)
        words = f"{self._cluster.title} never received it"
        return NotSubmitted(attempt=action.attempt, token=token, message=words)

    def poll(self, watched: Sequence[tuple[Job, Watch]]) -> Iterable[tuple[str, Fact]]:
        return self._watcher.poll(watched) if watched else ()

    def kill(self, job: Job, action: Kill) -> None:
        self.kill_many([(job, action)])

    def kill_many(self, kills: Sequence[tuple[Job, Kill]]) -> None:
        """Ids get used again, so cancel only those that the queue lists with our tokens."""
        ours = [
            (action.external_id, token)
            for job, action in kills
            if action.external_id and (attempt := job.attempt(action.attempt))
            for token in tokens_of(attempt)
        ]
        if ours:
            listed = self._cluster.queue(ours[0][0] if len(kills) == 1 else None)
            alive = {(it.id, it.token) for it in listed if not it.is_over}
            if ids := sorted({id for id, _ in alive.intersection(ours)}):
                self._cluster.cancel(*ids)
