"""One history, played through the code that runs in production."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from lifecycle.analysis.check.results import DOWN, EXIT
from lifecycle.core import events as e
from lifecycle.core.actions import Stage
from lifecycle.core.decide import Step, decide, decide_placement, decide_submission
from lifecycle.core.errors import PolicyError, quoted, suggestion
from lifecycle.core.evolve import begin
from lifecycle.core.log import Log
from lifecycle.core.place import Answer, AskMapper, NoAnswer
from lifecycle.core.policy import Policy
from lifecycle.core.values import member
from lifecycle.core.vocabulary import Cause, Phase, StageFault

_START = datetime(2000, 1, 1, tzinfo=UTC)
_OUTPUT = "result"
_MAX_TRIES = 200

Failure = Cause | int  # a number is the status with which the tool exits


def walk(policy: Policy, tool: str, history: Sequence[str]) -> Log:
    """Fail a job as *history* says, and then let it succeed, if it gets that far."""
    attempts = _attempts(policy, history)
    outputs = (_OUTPUT,) if any(failure is Cause.STAGING for _, failure in attempts) else ()
    request = policy.request_for(tool)
    walker = _Walker(e.Created(tool=tool, policy=policy, request=request, outputs=outputs))
    try:
        for down, failure in attempts:
            if not walker.place(down):
                break
            walker.run(failure)
    except OverflowError:
        raise PolicyError("this history would last beyond the year 9999. Shorten it.") from None
    return Log(walker.job, walker.entries)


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


class _Walker:
    """Time passes only in the policy's waits, and in an attempt that runs out of it."""

    def __init__(self, created: e.Created) -> None:
        self._now = _START
        self.job = begin("check", created, self._now)
        self.entries = [e.Entry(self.job.id, 1, self._now, "check", created)]

    def place(self, down: Sequence[str]) -> bool:
        if self.job.verdict:
            return False
        self._now = self.job.wake_at or self._now
        unavailable = dict.fromkeys(down, "the history says so")
        answers: dict[str, Answer] = {}
        while isinstance(
            step := decide_placement(self.job, self._now, unavailable=unavailable, answers=answers),
            AskMapper,
        ):
            answers[step.mapper] = NoAnswer(f"a check does not ask mapper {quoted(step.mapper)}")
        self._append(step)
        return self.job.phase is Phase.MAPPED

    def run(self, failure: Failure) -> None:
        attempt = self.job.attempts[-1]
        number = attempt.number
        self._append(decide_submission(self.job, self._now, f"check-{number}"))
        if failure is not Cause.REJECTED:
            self._record(e.Started(attempt=number))
        if failure is Cause.WALLTIME:
            self._now += attempt.resources.walltime or timedelta(0)
        self._record(_ending(failure, number))
        while self.job.phase is Phase.STAGING_OUT:
            self._now = self.job.wake_at or self._now
            (stage,) = self.job.due(self._now)
            assert isinstance(stage, Stage)
            self._record(_missed(stage) if failure is Cause.STAGING else _staged(stage))

    def _record(self, fact: e.Fact) -> None:
        self._append(decide(self.job, fact, self._now))

    def _append(self, step: Step) -> None:
        numbered = enumerate(step.events, self.job.seq + 1)
        self.entries += [
            e.Entry(self.job.id, n, self._now, "check", event) for n, event in numbered
        ]
        self.job = step.job


def _ending(failure: Failure, attempt: int) -> e.Ending:
    match failure:
        case Cause.OOM:
            return e.OutOfMemory(attempt=attempt)
        case Cause.WALLTIME:
            return e.WalltimeExceeded(attempt=attempt)
        case Cause.TOOL_ERROR:
            return e.Exited(attempt=attempt, ok=False)
        case Cause.STAGING:
            return e.Exited(attempt=attempt, exit_code=0)
        case Cause():
            return e.Aborted(attempt=attempt, cause=failure)
    return e.Exited(attempt=attempt, exit_code=failure)


def _staged(stage: Stage) -> e.Staged:
    return e.Staged(attempt=stage.attempt, file=stage.file)


def _missed(stage: Stage) -> e.StageFailed:
    """A budget may be of millions, so in the end the file is refused."""
    reason = StageFault.MISSING if stage.try_number < _MAX_TRIES else StageFault.REFUSED
    return e.StageFailed(
        attempt=stage.attempt, file=stage.file, reason=reason, try_number=stage.try_number
    )
