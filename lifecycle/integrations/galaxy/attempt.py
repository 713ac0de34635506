"""What Galaxy has shown of one attempt, and the facts that it amounts to."""

import os.path
from contextlib import suppress
from typing import Any, NamedTuple, Self

from attrs import define
from galaxy.jobs.runners.util import runner_states

from lifecycle.core import events
from lifecycle.core.errors import LifecycleError, UnknownJob
from lifecycle.core.job import Job
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Cause
from lifecycle.integrations.galaxy.sbatch import better_ending
from lifecycle.journal import Journal

_STDERR_TAIL = 4_000
_CREATED = "galaxy_created"

# Galaxy ends a job for these itself, and more of anything would not help.
_GALAXYS_OWN = (
    runner_states.GLOBAL_WALLTIME_REACHED,
    runner_states.JOB_OUTPUT_NOT_RETURNED_FROM_CLUSTER,
    runner_states.OUTPUT_SIZE_LIMIT,
    runner_states.TOOL_TIMELIMIT_REACHED,
)
_OUT_OF_TIME = (
    runner_states.GLOBAL_WALLTIME_REACHED,
    runner_states.TOOL_TIMELIMIT_REACHED,
    runner_states.WALLTIME_REACHED,
)


class ForeignLog(LifecycleError):
    """The store has another job under this id."""


class JobKey(NamedTuple):
    """Which of Galaxy's jobs a log is about. Unlike Galaxy's own object, any thread may hold it."""

    id: str
    tool: str
    labels: dict[str, str]

    @classmethod
    def of(cls, job: Any) -> Self:
        user = {} if job.user_id is None else {"galaxy_user": str(job.user_id)}
        if job.user and job.user.username:
            user["user"] = job.user.username
        return cls(str(job.id), job.tool_id or "", {_CREATED: job.create_time.isoformat(), **user})

    def owns(self, job: Job) -> bool:
        return job.created.labels.get(_CREATED) == self.labels[_CREATED]

    def find(self, journal: Journal) -> Job | None:
        try:
            job = journal.get(self.id)
        except UnknownJob:
            return None
        if not self.owns(job):
            raise ForeignLog(
                f"the lifecycle store's job {self.id} is not this Galaxy's job {self.id}. "
                "Give each Galaxy database a lifecycle_store of its own."
            )
        return job

    def find_or_observe(self, journal: Journal, input_size: Size | None = None) -> Job:
        return self.find(journal) or journal.observe(
            self.id, tool=self.tool, labels=self.labels, input_size=input_size
        )


@define
class WatchedAttempt:
    key: JobKey
    attempt: int
    token: str | None = None
    external_id: str | None = None
    exit_code: int | None = None
    stderr: str | None = None
    job_stderr: str = ""  # the script's own, to which the scheduler writes
    failed: bool = False
    runner_state: str | None = None
    message: str | None = None
    cause: Cause | None = None  # what we know and Galaxy has no word for
    remote_ending: events.Ending | None = None  # what Pulsar, or the scheduler behind it, says

    def note_output(
        self, exit_code: int | None, stderr: str | None, job_stderr: str | None
    ) -> None:
        self.exit_code = exit_code
        self.stderr = (stderr or "")[-_STDERR_TAIL:] or None
        self.job_stderr = (job_stderr or "")[-_STDERR_TAIL:]

    def note_failure(self, job_state: Any) -> None:
        self.failed = True
        self.runner_state = job_state.runner_state
        self.message = getattr(job_state, "fail_message", None)
        if not self.job_stderr and (path := getattr(job_state, "error_file", None)):
            with suppress(OSError), open(path, "rb") as file:
                file.seek(max(os.path.getsize(path) - _STDERR_TAIL, 0))
                self.job_stderr = file.read().decode(errors="replace")

    @property
    def ended_by_galaxy(self) -> bool:
        return self.runner_state in _GALAXYS_OWN

    def unrecorded(self, job: Job, mapped: events.Mapped) -> list[events.Event]:
        """Return *mapped*, unless the log has the destination that a restart stripped of rules."""
        attempt = job.attempt(self.attempt)
        return [] if self.external_id and attempt and attempt.destination else [mapped]

    def submission(self) -> list[events.Fact]:
        if self.external_id is None:
            return []
        return [
            events.Submitted(attempt=self.attempt, external_id=self.external_id, token=self.token)
        ]

    def failure(self) -> events.Ending:
        galaxys = self._as_galaxy_saw_it()
        return better_ending(galaxys, self.remote_ending) or galaxys

    def _as_galaxy_saw_it(self) -> events.Ending:
        evidence: dict[str, Any] = {
            "attempt": self.attempt,
            "exit_code": self.exit_code,
            "stderr": self.stderr,
            "message": self.message,
        }
        if self.runner_state == runner_states.MEMORY_LIMIT_REACHED:
            return events.OutOfMemory(**evidence)
        if self.runner_state in _OUT_OF_TIME:
            return events.WalltimeExceeded(**evidence)
        if self.runner_state == runner_states.TOOL_DETECT_ERROR:
            return events.Exited(ok=False, **evidence)
        if self.external_id is None and not self.message:
            evidence["message"] = "Galaxy could not submit it, and the handler's log says why"
        return events.Aborted(cause=self.cause or Cause.UNKNOWN, **evidence)
