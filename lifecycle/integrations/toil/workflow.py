"""A workflow's jobs in both of their homes: Toil's job store and the journal."""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from toil.bus import get_job_kind
from toil.common import Toil
from toil.jobStores.abstractJobStore import NoSuchFileException, NoSuchJobException

from lifecycle.core import events
from lifecycle.core.errors import UnknownJob
from lifecycle.core.job import Job
from lifecycle.core.policy import Policy
from lifecycle.integrations.toil.requests import request
from lifecycle.journal import Journal

_LOG_TAIL = 4096


class Workflow:
    def __init__(self, config: Any, policy: Policy, walltime: int | None) -> None:
        """*walltime* is what a batch system's option puts in place of each job's own."""
        self._walltime: dict[str, Any] = (
            {"walltime": timedelta(seconds=walltime)} if walltime else {}
        )
        self._policy = policy
        self._current_policy = events.PolicyChanged(policy=policy, who="Toil")
        self._id = config.workflowID
        self._prefix = f"{self._id[:8]}/"
        store = config.lifecycle_store or os.environ.get("LIFECYCLE_STORE") or "lifecycle.db"
        self.journal = Journal.open(store)
        self._job_store = Toil.resumeJobStore(config.jobStore)
        for each in (config, self._job_store.config):  # the leader's, and the workers'
            # A chained job runs in its parent's attempt, and its failure would be the parent's.
            each.disableChaining = True
            if os.path.exists(store):  # so that a restart from elsewhere finds it
                each.lifecycle_store = os.path.abspath(store)
        self._job_store.write_config()
        if config.restart:
            self._catch_up()

    def issued(self, description: Any) -> Job:
        """Return the job that the leader wants run: begun, reopened, or just as it stood."""
        id = self._prefix + description.jobStoreID
        try:
            job = self.journal.get(id)
        except UnknownJob:
            tool = get_job_kind(description.get_names())
            asked = request(description, self._policy, tool) | self._walltime
            labels = {"workflow": self._id}
            return self.journal.create(id, self._policy, tool=tool, labels=labels, **asked)
        if job.cancel and not job.verdict:  # the leader that would have seen it end is gone
            job = self._stop(id, None)
        reopened = events.Reopened(who="Toil", why="the leader issued the job again")
        return self.journal.record(id, self._current_policy, reopened) if job.verdict else job

    def close(self) -> None:
        """End what no leader will come back to, or would find killed."""
        with self.journal:
            for job in self._unsettled():
                self._stop(job.id, "the leader stopped")

    def stored(self, job_id: str) -> Any | None:
        """Return the description that a worker would load; None once the job is done."""
        with suppress(NoSuchJobException):
            return self._job_store.load_job(job_id)
        return None

    def rewrite(self, description: Any, changes: Mapping[str, int]) -> None:
        """Change the leader's description and the stored one, which the job's own code sees."""
        if changes and (stored := self.stored(description.jobStoreID)):
            for name, value in changes.items():
                setattr(stored, name, value)
                setattr(description, name, value)
            self._job_store.update_job(stored)
            # The leader takes a newer version than its own for a sign of life from the worker.
            description.reserve_versions(1)

    def worker_log(self, stored: Any) -> str | None:
        """Return the tail of the log that a failed worker has left."""
        tail = b""
        if stored.logJobStoreFileID:
            with suppress(NoSuchFileException), stored.getLogFileHandle(self._job_store) as stream:
                while chunk := stream.read(1 << 20):
                    tail = (tail + chunk)[-_LOG_TAIL:]
        return tail.decode(errors="replace") or None

    def _catch_up(self) -> None:
        for job in self._unsettled():
            self.journal.record(job.id, self._current_policy)
            # A worker may outlive its leader, and finish a job that is then never issued again.
            stored = self.stored(job.id.removeprefix(self._prefix))
            if (
                job.attempts
                and job.attempts[-1].may_be_alive
                and not (stored and stored.has_body())
            ):
                message = "it finished while no leader was running"
                done = events.Exited(attempt=job.attempts[-1].number, ok=True, message=message)
                self.journal.record(job.id, done)

    def _stop(self, id: str, why: str | None) -> Job:
        job = self.journal.record(id, events.CancelRequested(who="Toil", why=why))
        if job.verdict:
            return job
        return self.journal.record(id, events.Stopped(attempt=job.attempts[-1].number))

    def _unsettled(self) -> list[Job]:
        jobs = self.journal.unsettled()
        return [job for job in jobs if job.created.labels.get("workflow") == self._id]
