"""What a hook can do on its node: note an attempt, set up for it, and clean up after it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from random import shuffle
from time import monotonic
from typing import NamedTuple

from lifecycle.core import events as e
from lifecycle.core.actions import Release
from lifecycle.core.errors import LifecycleError
from lifecycle.core.vocabulary import Cause
from lifecycle.hooks import shell
from lifecycle.hooks.settings import OnFailure, Settings, SetUpEvent
from lifecycle.hooks.spool import Busy, JobRecord, Spool, Visit

# Among a destination's params, it tells every node that the job ends with this attempt.
NOT_RERUNNABLE = {"rerunnable": False}


class Refusal(NamedTuple):
    """A set-up failed, so the attempt should not run."""

    why: str
    then: OnFailure


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Node:
    """Serves one hook, which must have ended by *deadline* on the monotonic clock."""

    def __init__(self, settings: Settings, name: str, deadline: float) -> None:
        self.settings = settings
        self.name = name
        self.deadline = deadline
        self.spool = Spool(settings.spool, name)
        self.warnings: list[str] = []  # for the scheduler's log
        self._began = monotonic()

    def open(self, id: str) -> AbstractContextManager[JobRecord]:
        return self.spool.open(id, self.deadline)

    def add_attempt(self, record: JobRecord, run: int, variables: Mapping[str, str]) -> Visit:
        """Note a new attempt. A node has one at a time, so the job's earlier ones have left."""
        for earlier in record.visits:
            earlier.left = True
        attempt = max(run, record.visits[-1].attempt + 1 if record.visits else 1)
        ours = {
            "LIFECYCLE_JOB": record.id,
            "LIFECYCLE_ATTEMPT": str(attempt),
            "LIFECYCLE_NODE": self.name,
        }
        visit = Visit(
            attempt=attempt,
            run=run,
            variables={**variables, **ours},
            boot=boot_id(),
            heard=monotonic(),
        )
        record.visits.append(visit)
        return visit

    def set_up(self, record: JobRecord, visit: Visit, *moments: SetUpEvent) -> Refusal | None:
        """Run the set-ups of these moments that the attempt still lacks, until one fails."""
        # What an earlier attempt left goes first, and must leave time for the rest.
        self.clean_up(record, deadline=(monotonic() + self.deadline) / 2, at_once=True)
        for moment in moments:
            for name, pair in self.settings.pairs.items():
                if pair.at is not moment or name in visit.ready:
                    continue
                if name not in visit.clean_ups:
                    visit.clean_ups[name] = pair.clean_up
                    record.report(e.Acquired(attempt=visit.attempt, resource=name, node=self.name))
                    self.spool.save(record)
                if failure := shell.run(pair.set_up, visit.variables, self.deadline).failure:
                    why = f"the set-up of {name} failed on {self.name}: {failure}"
                    if pair.on_failure is not OnFailure.IGNORE:
                        return Refusal(why, pair.on_failure)
                    self.warnings.append(f"job {record.id}: {why}")
                visit.ready.append(name)
        visit.heard = monotonic()
        return None

    def clean_up(
        self, record: JobRecord, *, deadline: float | None = None, at_once: bool = False
    ) -> None:
        """Run what is due for the attempts that have left; *at_once* cuts a back-off short."""
        deadline = deadline or self.deadline
        now = datetime.max.replace(tzinfo=UTC) if at_once else datetime.now(UTC)
        visits = {visit.attempt: visit for visit in record.visits}
        for due in record.job().due(now):
            if isinstance(due, Release) and monotonic() < deadline:
                record.report(self._release(record, visits[due.attempt], due, deadline))

    def is_overdue(self, visit: Visit) -> bool:
        """Tell whether a list of jobs that lacks this one can be believed.

        A scheduler lists a job only some time after its first hook, and the list may be older
        than that hook.
        """
        grace = self.settings.grace.total_seconds()
        return visit.boot != boot_id() or visit.heard + grace <= self._began

    def sweep(self, check: Callable[[JobRecord], None]) -> None:
        """Let the scheduler say which attempts have left, and clean up, job by job."""
        ids = self.spool.ids()
        shuffle(ids)  # so that sweeps which run out of time do not always miss the same jobs
        for id in ids:
            if monotonic() >= self.deadline:
                self.warnings.append("the sweep ran out of time, and the next will go on")
                return
            try:
                with self.spool.open(id, deadline=0) as record:
                    check(record)
                    self.clean_up(record)
            except Busy:
                continue
            except (LifecycleError, OSError) as error:
                self.warnings.append(str(error))

    def _release(self, record: JobRecord, visit: Visit, due: Release, deadline: float) -> e.Event:
        command = visit.clean_ups[due.resource]
        if due.try_number > 1 and (pair := self.settings.pairs.get(due.resource)):
            command = pair.clean_up  # the site may have mended it
        if (failure := shell.run(command, visit.variables, deadline).failure) is None:
            return e.Released(attempt=due.attempt, resource=due.resource, node=self.name)
        self.warnings.append(f"job {record.id}: the clean-up of {due.resource} failed: {failure}")
        return e.ReleaseFailed(
            attempt=due.attempt,
            resource=due.resource,
            node=self.name,
            try_number=due.try_number,
            message=failure,
        )


def requeue(ending: e.Ending, why: str) -> e.RetryScheduled:
    """Return the scheduler's decision to run the job again."""
    cause = ending.outcome if isinstance(ending.outcome, Cause) else Cause.ABORTED
    return e.RetryScheduled(attempt=ending.attempt, cause=cause, steps=(why,))
