"""Moving a job that exists only in thought, with the real decide."""

from datetime import UTC, datetime, timedelta

import attrs

from lifecycle.core import events as e
from lifecycle.core.decide import decide
from lifecycle.core.evolve import begin
from lifecycle.core.job import Job
from lifecycle.core.policy import Policy
from lifecycle.core.request import Request
from lifecycle.core.vocabulary import Cause, Outcome, Phase, StageFault

START = datetime(2000, 1, 1, tzinfo=UTC)
WHEN_DUE = datetime(9000, 1, 1, tzinfo=UTC)

_OUTPUT = "output"  # stands for all of the job's files


def fresh(recorded: Job, policy: Policy, asked: Request) -> Job:
    tool = recorded.tool
    stages = any(attempt.outcome is Cause.STAGING for attempt in recorded.attempts)
    created = e.Created(
        tool=tool,
        policy=policy,
        asked=asked,
        request=policy.request_for(tool, asked),
        outputs=(_OUTPUT,) if stages else (),
    )
    return begin(recorded.id, created, START)


def ended(job: Job, ending: e.Ending, outcome: Outcome, run: float, queued: float = 0) -> Job:
    """End the job's open attempt in this way, after so many seconds."""
    number, elapsed = job.standing.attempt, timedelta(seconds=run)
    now = START + elapsed + timedelta(seconds=queued)
    job = decide(job, e.Submitted(attempt=number, external_id="rerun"), START).job
    ending = attrs.evolve(ending, attempt=number, elapsed=elapsed, external_id=None)
    job = decide(job, ending, now).job
    if job.phase is not Phase.STAGING_OUT:
        return job
    lost = e.StageFailed(attempt=number, file=_OUTPUT, reason=StageFault.REFUSED)
    staged = e.Staged(attempt=number, file=_OUTPUT)
    return decide(job, lost if outcome is Cause.STAGING else staged, now).job


def delay_seconds(job: Job) -> float:
    """Return the wait that a rule has put after the job's last attempt."""
    attempt = job.attempts[-1]
    if not (attempt.retry and attempt.retry.not_before and attempt.ended_at):
        return 0
    return (attempt.retry.not_before - attempt.ended_at).total_seconds()
