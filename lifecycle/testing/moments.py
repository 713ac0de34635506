"""A history as the moments that an invariant looks at, and futures played out from them."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from lifecycle.core import events as e
from lifecycle.core.actions import Action, Find, Kill, Map, Stage, Submit, Watch
from lifecycle.core.decide import Step, decide, decide_placement, decide_submission
from lifecycle.core.evolve import evolve, fold
from lifecycle.core.job import Job
from lifecycle.core.machine import UNPLACED
from lifecycle.core.policy import Policy
from lifecycle.core.values import EMPTY
from lifecycle.core.vocabulary import Cause, Direction, StageFault

History = Sequence[e.Entry]

FAR_FUTURE = datetime(9000, 1, 1, tzinfo=UTC)


class Moment(NamedTuple):
    before: Job
    event: e.Event
    after: Job
    at: datetime
    follows_a_fact: bool  # it was decided in one transaction with the fact before it

    @property
    def policy(self) -> Policy:
        assert self.before.policy is not None
        return self.before.policy


def moments(history: History) -> Iterator[Moment]:
    """Yield each event that came while the job was governed."""
    job = fold(history[:1])
    for last, entry in pairwise(history):
        before, job = job, evolve(job, entry.event, entry.at)
        if before.policy:
            follows = _follows(before, last.event, entry.event)
            yield Moment(before, entry.event, job, entry.at or FAR_FUTURE, follows)


def _follows(job: Job, last: e.Event, event: e.Event) -> bool:
    if isinstance(event, e.Failed) and job.phase in UNPLACED:
        return isinstance(last, e.Abandoned)
    asked_for = isinstance(event, e.Mapped | e.Blocked | e.SubmitIntended)
    return isinstance(event, e.Decision) and not asked_for


def at_rest(history: History) -> Iterator[Job]:
    """Yield the job as it stood between each two transactions, which is all that anyone saw."""
    yield from (moment.before for moment in moments(history) if not moment.follows_a_fact)
    yield fold(history)


def require(holds: object, job: Job, otherwise: str) -> None:
    if not holds:
        raise AssertionError(f"job {job.id!r}, at seq {job.seq}: {otherwise}")


def ending_by(cause: Cause, attempt: int) -> e.Ending:
    """Return an ending with no evidence. Staging fails an attempt whose tool has succeeded."""
    if cause is Cause.OOM:
        return e.OutOfMemory(attempt=attempt)
    if cause is Cause.WALLTIME:
        return e.WalltimeExceeded(attempt=attempt)
    if cause in (Cause.TOOL_ERROR, Cause.STAGING):
        return e.Exited(attempt=attempt, ok=cause is Cause.STAGING)
    return e.Aborted(attempt=attempt, cause=cause)


def retries_granted(job: Job, cause: Cause) -> int | None:
    """End every attempt by *cause* and count the retries; None if the job comes to a mapper."""
    granted = 0
    while job.verdict is None:
        steps = (_answer(job, action, cause) for action in job.due(FAR_FUTURE))
        if (step := next((step for step in steps if step and step.events), None)) is None:
            return None
        job = step.job
        granted += any(isinstance(event, e.RetryScheduled) for event in step.events)
    return granted


def _answer(job: Job, action: Action, cause: Cause) -> Step | None:
    now, number = job.updated_at or FAR_FUTURE, action.attempt
    fact: e.Fact
    match action:
        case Map():
            step = decide_placement(job, FAR_FUTURE, earlier=dict.fromkeys(job.awaits, EMPTY))
            return step if isinstance(step, Step) else None
        case Submit():
            return decide_submission(job, FAR_FUTURE, f"token-{job.seq}")
        case Kill():
            fact = e.Stopped(attempt=number, external_id=action.external_id)
        case Find() | Watch():
            fact = ending_by(cause, number)
        case Stage(file=file, direction=Direction.OUT) if cause is Cause.STAGING:
            reason = StageFault.REFUSED
            fact = e.StageFailed(
                attempt=number, file=file, reason=reason, try_number=action.try_number
            )
        case Stage():
            fact = e.Staged(attempt=number, file=action.file, direction=action.direction)
        case _:
            return None
    return decide(job, fact, now)
