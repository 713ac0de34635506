"""One history, played through the code that runs in production."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta

from lifecycle.analysis import imagined
from lifecycle.analysis.check.results import DOWN, EXIT
from lifecycle.core import events as e
from lifecycle.core.decide import Step, decide_placement
from lifecycle.core.errors import PolicyError, quoted, suggestion
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.place import Answer, AskMapper, NoAnswer
from lifecycle.core.policy import Policy
from lifecycle.core.units import Size
from lifecycle.core.values import member
from lifecycle.core.vocabulary import Cause, Phase

Failure = Cause | int  # a number is the status with which the tool exits


def walk(policy: Policy, tool: str, history: Sequence[str], input_size: Size | None = None) -> Log:
    """Fail a job as *history* says, and then let it succeed, if it gets that far."""
    attempts = _attempts(policy, history)
    stages = any(failure is Cause.STAGING for _, failure in attempts)
    job = imagined.new_job("check", tool, policy, input_size=input_size, stages=stages)
    steps = [Step(job, (job.created,))]
    try:
        for down, failure in attempts:
            now = job.wake_at or job.updated_at or imagined.START
            steps.append(_placed(job, now, down))
            if steps[-1].job.phase is not Phase.MAPPED:
                break
            steps += _failed(steps[-1].job, failure, now)
            job = steps[-1].job
    except OverflowError:
        raise PolicyError("this history would last beyond the year 9999. Shorten it.") from None
    timed = ((step.job.updated_at, event) for step in steps for event in step.events)
    entries = [e.Entry(job.id, n, at, "check", event) for n, (at, event) in enumerate(timed, 1)]
    return Log(steps[-1].job, entries)


def delays(log: Log) -> list[timedelta]:
    """Return the wait that each retry was given."""
    return [
        entry.event.not_before - entry.at
        for entry in log.entries
        if isinstance(entry.event, e.RetryScheduled) and entry.event.not_before and entry.at
    ]


def _attempts(policy: Policy, history: Sequence[str]) -> list[tuple[list[str], Failure]]:
    """Return, for each attempt, what is unavailable and how it ends."""
    attempts: list[tuple[list[str], Failure]] = []
    down: list[str] = []
    for word in history:
        if word.lower().startswith(DOWN):
            if policy.destination(name := word[len(DOWN) :]) is None:
                hint = suggestion(name, (d.id for d in policy.candidates(None)))
                raise PolicyError(f"{quoted(name)} is not a destination. {hint}")
            down.append(name)
        else:
            attempts.append((down, _failure(word)))
            down = []
    return [*attempts, (down, 0)]


def _failure(word: str) -> Failure:
    if not word.lower().startswith(EXIT):
        return member(Cause, word)
    if not re.fullmatch(r"[1-9][0-9]{0,2}", status := word[len(EXIT) :]):
        raise PolicyError(f'{quoted(word)} is not a failing status. Write it like "exit:137".')
    return int(status)


def _placed(job: Job, now: datetime, down: Sequence[str]) -> Step:
    unavailable = dict.fromkeys(down, "the history says so")
    answers: dict[str, Answer] = {}
    while isinstance(
        step := decide_placement(job, now, unavailable=unavailable, answers=answers), AskMapper
    ):
        answers[step.mapper] = NoAnswer(f"a check does not ask mapper {quoted(step.mapper)}")
    return step


def _failed(job: Job, failure: Failure, now: datetime) -> list[Step]:
    """Time passes only in the policy's waits, and in an attempt that runs out of it."""
    if not isinstance(failure, Cause):
        return imagined.run_attempt(job, e.Exited(attempt=1, exit_code=failure), None, 0, None, now)
    limit = job.attempts[-1].resources.walltime
    seconds = limit.total_seconds() if limit and failure is Cause.WALLTIME else 0
    return imagined.run_attempt(job, imagined.ending_by(failure), failure, seconds, None, now)
