"""Playing an imaginary job through the code that decides in production."""

from datetime import UTC, datetime, timedelta

import attrs

from lifecycle.core import events as e
from lifecycle.core.actions import Stage
from lifecycle.core.decide import Step, decide, decide_submission
from lifecycle.core.evolve import begin
from lifecycle.core.job import Job
from lifecycle.core.policy import Policy
from lifecycle.core.request import NO_REQUEST, Request
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Cause, Outcome, Phase, StageFault

START = datetime(2000, 1, 1, tzinfo=UTC)
WHEN_DUE = datetime(9000, 1, 1, tzinfo=UTC)

_OUTPUT = "result"  # stands for all of the job's files
_MAX_TRIES = 200  # a staging budget may be of millions, so in the end the file is refused


def new_job(
    id: str,
    tool: str,
    policy: Policy,
    asked: Request = NO_REQUEST,
    *,
    input_size: Size | None,
    stages: bool,
) -> Job:
    created = e.Created(
        tool=tool,
        policy=policy,
        asked=asked,
        request=policy.request_for(tool, asked, input_size),
        input_size=input_size,
        outputs=(_OUTPUT,) if stages else (),
    )
    return begin(id, created, START)


def ending_by(outcome: Outcome | None) -> e.Ending:
    """Return an ending that shows nothing but its outcome."""
    match outcome:
        case Cause.OOM:
            return e.OutOfMemory(attempt=1)
        case Cause.WALLTIME:
            return e.WalltimeExceeded(attempt=1)
        case Cause.TOOL_ERROR:
            return e.Exited(attempt=1, ok=False)
        case Cause() if outcome is not Cause.STAGING:
            return e.Aborted(attempt=1, cause=outcome)
    return e.Exited(attempt=1, exit_code=0)


def run_attempt(
    job: Job,
    ending: e.Ending,
    outcome: Outcome | None,
    seconds: float,
    queued_seconds: float | None = 0,
    now: datetime = START,
) -> list[Step]:
    """Begin the job's open attempt *now*, and end it in this way. The last step has the job.

    With no *queued_seconds*, the attempt starts without any report of its submission.
    """
    number, elapsed = job.standing.attempt, timedelta(seconds=seconds)
    if queued_seconds is not None:
        steps = [decide(job, e.Submitted(attempt=number, external_id="imagined"), now)]
    else:
        steps = [decide_submission(job, now, f"check-{number}")]
        if outcome is not Cause.REJECTED:
            steps.append(decide(steps[0].job, e.Started(attempt=number), now))
    now += elapsed + timedelta(seconds=queued_seconds or 0)
    ending = attrs.evolve(ending, attempt=number, elapsed=elapsed, external_id=None)
    steps.append(decide(steps[-1].job, ending, now))
    for _, stray in steps[-1].job.strays:  # what has expired is killed at once
        steps.append(decide(steps[-1].job, e.Stopped(attempt=number, external_id=stray), now))
    while (job := steps[-1].job).phase is Phase.STAGING_OUT:
        (stage,) = job.due(now := job.wake_at or now)
        assert isinstance(stage, Stage)
        fact: e.Fact = e.Staged(attempt=number, file=_OUTPUT)
        if outcome is Cause.STAGING:
            tries = stage.try_number
            reason = StageFault.MISSING if tries < _MAX_TRIES else StageFault.REFUSED
            fact = e.StageFailed(attempt=number, file=_OUTPUT, reason=reason, try_number=tries)
        steps.append(decide(job, fact, now))
    return steps


def delay_seconds(job: Job) -> float:
    """Return the wait that a rule has just put after the job's last attempt."""
    retry = job.attempts[-1].retry
    if not (retry and retry.not_before and job.updated_at):
        return 0
    return (retry.not_before - job.updated_at).total_seconds()
