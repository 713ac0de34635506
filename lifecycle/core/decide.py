"""From a fact to the decisions that follow from it."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from attrs import fields

from lifecycle.core import events as e
from lifecycle.core.actions import Map, Submit
from lifecycle.core.admit import admit
from lifecycle.core.attempt import Attempt
from lifecycle.core.errors import NotDue, quoted
from lifecycle.core.evolve import evolve
from lifecycle.core.job import Job
from lifecycle.core.machine import STAGING, UNPLACED
from lifecycle.core.order import Earlier, held_back
from lifecycle.core.place import Answer, AskMapper, place
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import NOTHING, RESOURCES, Request
from lifecycle.core.retry import GiveUp, choose_retry
from lifecycle.core.staging import Transfer, abandonment
from lifecycle.core.values import EMPTY, replace
from lifecycle.core.vocabulary import Cause, Direction, Phase, Result
from lifecycle.core.wording import describe_failure, with_words


class Step(NamedTuple):
    """The events to append, in one transaction, and the job once they are."""

    job: Job
    events: tuple[e.Event, ...] = ()

    def then(self, event: e.Event | None, now: datetime) -> "Step":
        return self if event is None else Step(evolve(self.job, event, now), (*self.events, event))


def decide(job: Job, fact: e.Event, now: datetime) -> Step:
    """Admit a fact and add what follows from it. A repeat gives no events."""
    if not admit(job, fact):
        return Step(job)
    step = Step(job).then(fact, now)
    if (policy := step.job.policy) is None:
        return step
    if isinstance(fact, e.Abandoned) and job.phase is not Phase.CANCELLING:
        return _concluded(step, e.Failed(reason=fact.reason), policy, now)
    if isinstance(fact, e.PolicyChanged):
        step = step.then(_revision(step.job, job.policy, policy), now)
    if isinstance(fact, e.Exited):
        step = step.then(_classification(step.job, policy, fact), now)
    for abandoned in _abandonments(step.job, policy, fact):
        step = step.then(abandoned, now)
    return _concluded(step, _conclusion(step.job, policy, now), policy, now)


def _concluded(step: Step, conclusion: e.Decision | None, policy: Policy, now: datetime) -> Step:
    """Add the conclusion, and keep what the policy keeps of a failed job's last attempt."""
    step = step.then(conclusion, now)
    if isinstance(conclusion, e.Failed) and policy.cleanup.keep_on_failure:
        for debt in step.job.cleanup_owed:
            if debt.attempt == step.job.standing.attempt and policy.cleanup.keeps(debt.resource):
                kept = e.Kept(attempt=debt.attempt, resource=debt.resource, node=debt.node)
                step = step.then(kept, now)
    return step


def decide_placement(
    job: Job,
    now: datetime,
    *,
    unavailable: Mapping[str, str] = EMPTY,
    answers: Mapping[str, Answer] = EMPTY,
    choice: Destination | None = None,
    earlier: Earlier = EMPTY,
    running: int = 0,
) -> Step | AskMapper:
    """Map the job, block it or fail it, if Map is due."""
    if job.policy is None or job.phase not in UNPLACED or not _is_due(job, Map, now):
        return Step(job)
    placement = held_back(job, earlier, running) or place(
        job.policy, job.standing, unavailable=unavailable, answers=answers, choice=choice
    )
    if isinstance(placement, AskMapper):
        return placement
    return Step(job) if placement == job.blocked else Step(job).then(placement, now)


def decide_submission(job: Job, now: datetime, token: str, host: str | None = None) -> Step:
    """Claim the one submission of the job's current attempt."""
    if job.phase is not Phase.MAPPED or not _is_due(job, Submit, now):
        raise NotDue(f"job {quoted(job.id)}: no submission is due: {_why_not_due(job)}")
    return Step(job).then(
        e.SubmitIntended(attempt=job.standing.attempt, token=token, host=host), now
    )


def _is_due(job: Job, kind: type, now: datetime) -> bool:
    return any(isinstance(action, kind) for action in job.due(now))


def _why_not_due(job: Job) -> str:
    if job.observed:
        return "the job is only observed"
    if job.phase is Phase.SUBMITTING:
        return "another caller has claimed it"
    if job.phase is not Phase.MAPPED:
        return f"its phase is {job.phase}"
    return "a stray submission must be killed first" if job.strays else "it waits to be sent again"


def _revision(job: Job, old: Policy | None, new: Policy) -> e.RequestRevised | None:
    """Follow the new defaults wherever the request still has the old ones.

    Amounts are kept once an attempt has run, since they are then the rung that the job reached.
    """
    asked = job.created.asked if job.created.policy else job.created.request
    will_be = new.request_for(job.tool, asked, job.input_size)
    if old is None:
        reached = job.attempts[-1].resources if job.attempts else NOTHING
        return e.RequestRevised(request=replace(will_be, **dict(reached.amounts())))
    was = old.request_for(job.tool, asked, job.input_size)
    changes = {
        name: getattr(will_be, name)
        for name in (field.name for field in fields(Request))
        if getattr(job.next_request, name) == getattr(was, name)
        and not (job.attempts and name in RESOURCES)
    }
    revised = replace(job.next_request, **changes)
    return None if revised == job.next_request else e.RequestRevised(request=revised)


def _classification(job: Job, policy: Policy, exited: e.Exited) -> e.Classified | None:
    attempt = job.attempts[-1]
    if attempt.ending is exited and attempt.outcome is Cause.TOOL_ERROR:
        for index, classifier in enumerate(policy.classify):
            if signs := classifier.signs(exited.exit_code, exited.stderr, exited.signal):
                reason = f"{signs} (classify[{index}])"
                return e.Classified(attempt=attempt.number, cause=classifier.cause, reason=reason)
    return None


def _abandonments(job: Job, policy: Policy, fact: e.Event) -> list[e.StageAbandoned]:
    if (direction := STAGING.get(job.phase)) is None:
        return []
    attempt = job.attempts[-1]
    suspects: Iterable[Transfer] = ()
    if isinstance(fact, e.StageFailed):
        suspects = [attempt.staging.transfer(direction, fact.file)]
    elif attempt.staging.transfers and isinstance(fact, e.Ending | e.PolicyChanged):
        # Failures were reported ahead of the ending, or the budgets have changed under them.
        suspects = [transfer for _, transfer in attempt.staging.unfinished(job.files, direction)]
    tool_failed = attempt.ending is not None and attempt.ending.outcome is not Result.SUCCEEDED
    found = (abandonment(t, job.files, policy.staging, tool_failed=tool_failed) for t in suspects)
    return [abandoned for abandoned in found if abandoned]


def _conclusion(job: Job, policy: Policy, now: datetime) -> e.Decision | None:
    """Retry the job or give its verdict, if nothing is left to wait for."""
    if job.phase is Phase.CANCELLING:
        alive = job.strays or (job.attempts and job.attempts[-1].may_be_alive)
        return None if alive else e.Cancelled(reason=_why_cancelled(job))
    if job.phase is not Phase.STAGING_OUT:
        return None
    attempt = job.attempts[-1]
    staged = not _ran(attempt) or attempt.staging.is_complete(job.files, Direction.OUT)
    if not isinstance(cause := attempt.outcome, Cause):
        return e.Succeeded() if staged else None
    answer = choose_retry(policy, job.standing, cause, attempt.evidence(), now)
    if not isinstance(answer, GiveUp):
        return answer
    if not staged:
        return None
    if cause is Cause.STAGING and attempt.staging.lost:
        what = attempt.staging.lost.reason
    else:
        what = describe_failure(cause, attempt.ending, attempt.resources)
    reason = f"{what}, and {answer.why}" if answer.why else what
    return e.Failed(reason=reason, cause=cause, passed_over=answer.passed_over)


def _ran(attempt: Attempt) -> bool:
    """An attempt that lacked an input, or was refused, has written no outputs."""
    return attempt.ending is not None and attempt.ending.outcome is not Cause.REJECTED


def _why_cancelled(job: Job) -> str:
    if job.cancel is None:
        ending = job.attempts[-1].ending
        return with_words("cancelled from outside", ending.message if ending else None)
    by = f" by {job.cancel.who}" if job.cancel.who else " on request"
    return with_words(f"cancelled{by}", job.cancel.why)
