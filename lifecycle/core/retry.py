"""Which rule answers a failure, and what the next attempt asks for."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

import attrs

from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.events import RetryScheduled
from lifecycle.core.fit import most_offered
from lifecycle.core.policy import Policy
from lifecycle.core.reasons import Reason, Why
from lifecycle.core.request import NOTHING, Request, Resources
from lifecycle.core.rules import Amount, Growth, Rule
from lifecycle.core.standing import Standing, placement_variables
from lifecycle.core.units import MAX_DURATION, show, show_duration
from lifecycle.core.values import replace
from lifecycle.core.vocabulary import MAX_ATTEMPTS, SYSTEM_CAUSES, Cause
from lifecycle.core.wording import counted

# What only a real ending can tell an expression.
EVIDENCE = ("exit_code", "signal", "expired", "seconds_running", "seconds_since_queued")


class GiveUp(NamedTuple):
    why: str | None  # None if no rule even names the cause
    passed_over: Mapping[str, str]


class Considered(NamedTuple):
    """One rule's answer to a failure: the retry that it grants, or why it does not apply."""

    name: str
    rule: Rule
    answer: RetryScheduled | Reason
    certain: bool = True  # False if its condition needs evidence that was not given


def choose_retry(
    policy: Policy, standing: Standing, cause: Cause, evidence: Mapping[str, object], now: datetime
) -> RetryScheduled | GiveUp:
    """Let the first rule that applies decide, and keep why the earlier ones did not."""
    passed_over: dict[str, str] = {}
    for name, rule, answer, _ in consider(policy, standing, cause, evidence):
        if isinstance(answer, str):
            passed_over[name] = answer
            continue
        if attempts_left(policy, standing) == 0:
            return GiveUp(_at_limit(policy, standing), passed_over)
        delay, steps = delay_of(rule, name, standing, cause, evidence)
        return attrs.evolve(
            answer, not_before=now + delay, steps=answer.steps + steps, passed_over=passed_over
        )
    return GiveUp("; ".join(f"{n} {why}" for n, why in passed_over.items()) or None, passed_over)


def attempts_left(policy: Policy, standing: Standing) -> int:
    return max(min(policy.limits.attempts - standing.used, MAX_ATTEMPTS - standing.attempt), 0)


def consider(
    policy: Policy, standing: Standing, cause: Cause, evidence: Mapping[str, object]
) -> Iterator[Considered]:
    """Yield the answer of each rule that names *cause*, in the order in which they are tried."""
    assert standing.last is not None
    for path, rule in policy.rules_for(standing.tool, standing.last):
        if cause not in rule.cause:
            continue
        name = rule.name or path
        if rule.retries is not None and standing.spent.get(name, 0) >= rule.retries:
            used = Why.RETRIES_USED.of(retries=counted(rule.retries, "retry", "retries"))
            yield Considered(name, rule, used if rule.retries else Why.NO_RETRIES.of())
            continue
        holds: bool | None = True
        if rule.when:
            when = quoted(rule.when.text)
            try:
                holds = rule.when.holds(_variables(standing, cause, evidence, name))
            except PolicyError as error:
                yield Considered(name, rule, Why.WHEN_FAILED.of(when=when, error=error))
                continue
            if holds is False:
                yield Considered(name, rule, Why.WHEN_FALSE.of(when=when))
                continue
        yield Considered(name, rule, _apply(policy, standing, cause, name, rule), holds is True)


def _at_limit(policy: Policy, standing: Standing) -> str:
    if standing.used >= policy.limits.attempts:
        return f"the job has reached limits.attempts ({policy.limits.attempts})"
    return f"the job has had {MAX_ATTEMPTS} attempts, the most that any job may"


def _variables(
    standing: Standing, cause: Cause, evidence: Mapping[str, object], rule: str
) -> dict[str, object]:
    assert standing.last is not None
    return {
        **placement_variables(standing.tool, standing.attempt, standing.last, standing.input_size),
        **evidence,
        **cause_variables(cause),
        "retry": standing.spent.get(rule, 0) + 1,
    }


def cause_variables(cause: Cause) -> dict[str, bool]:
    """Return Galaxy's names for the kind of a failure."""
    return {
        "memory_limit_reached": cause is Cause.OOM,
        "walltime_reached": cause is Cause.WALLTIME,
        "tool_detected_failure": cause is Cause.TOOL_ERROR,
        "unknown_error": cause in SYSTEM_CAUSES,
        "tool_timelimit_reached": False,
        "any_failure": True,
        "any_potential_job_failure": True,
    }


def _apply(
    policy: Policy, standing: Standing, cause: Cause, name: str, rule: Rule
) -> RetryScheduled | Reason:
    """Change what the rule names, and nothing else."""
    assert standing.last is not None
    request, steps = standing.request, []
    if rule.to:
        request = replace(request, destination=rule.to)
        steps.append(Why.TO.of(destination=rule.to))
    if rule.preemptible:
        request = replace(request, preemptible=rule.preemptible)
        steps.append(Why.PREEMPTIBLE.of(choice=rule.preemptible))
    if rule.elsewhere:
        steps.append(Why.ELSEWHERE.of())

    outgrown, stuck = NOTHING, []
    for resource, growth in rule.growths():
        had = getattr(standing.last.resources, resource)
        failed = replace(outgrown, **{resource: had})
        floor = failed if rule.to else standing.outgrown.under(failed)
        amount, step = _grow(policy, request, floor, resource, had, growth, standing.by_host)
        if amount is None:
            stuck.append(step)
        else:
            request, outgrown = replace(request, **{resource: amount}), failed
            steps.append(step)
    if stuck and len(stuck) == len(rule.growths()):
        return Why.CANNOT_GROW.of(what=" and cannot grow ".join(s.details["what"] for s in stuck))
    return RetryScheduled(
        attempt=standing.attempt,
        cause=cause,
        rule=name,
        request=request,
        outgrown=outgrown,
        to=rule.to,
        elsewhere=rule.elsewhere,
        steps=(*steps, *stuck),
    )


def _grow(
    policy: Policy,
    request: Request,
    floor: Resources,
    resource: str,
    had: Amount | None,
    growth: Growth,
    by_host: bool,
) -> tuple[Amount | None, Reason]:
    """Return the new amount and its arithmetic; or None, and why there is none."""
    if (wanted := growth.after(had)) is None:
        what = f"{resource} beyond {show(had)}: its ladder has no higher rung"
        if had is None:
            what = f"{resource}: the attempt had no amount to start from"
        return None, Why.CANNOT_GROW.of(what=what)
    amount, bound = wanted, "the most that can be asked"
    if (limit := getattr(policy.limits, resource)) is not None and amount > limit:
        amount, bound = limit, f"limits.{resource}"
    # A host has destinations that the policy has never heard of.
    if not by_host or policy.candidates(request.destination):
        offered = most_offered(policy, request, floor, resource, amount)
        if offered != amount:
            amount, bound = offered, "the most on a destination that fits the job"
    if amount is None or (had is not None and amount <= had):
        return None, Why.CANNOT_GROW.of(what=f"{resource} beyond {show(had)}, {bound}")
    grown = {"resource": resource, "arithmetic": f"{show(had)} {growth} = {show(wanted)}"}
    if amount == wanted:
        return amount, Why.GROWN.of(**grown)
    return amount, Why.GROWN_AND_CUT.of(**grown, amount=show(amount), bound=bound)


def delay_of(
    rule: Rule, name: str, standing: Standing, cause: Cause, evidence: Mapping[str, object]
) -> tuple[timedelta, tuple[Reason, ...]]:
    """Return the wait before the retry that the rule grants, and its arithmetic."""
    if rule.delay is None:
        return timedelta(0), ()
    if isinstance(rule.delay, timedelta):
        return rule.delay, (Why.DELAY.of(arithmetic=show_duration(rule.delay)),)
    # A mistake in a delay is no reason to lose a job that the rule wants retried.
    try:
        seconds = rule.delay.evaluate(_variables(standing, cause, evidence, name))
    except PolicyError as error:
        return timedelta(0), (Why.NO_DELAY.of(problem=f"{rule.delay} failed: {error}"),)
    if not isinstance(seconds, int | float) or seconds != seconds:
        return timedelta(0), (Why.NO_DELAY.of(problem=f"{rule.delay} is not a number of seconds"),)
    delay = timedelta(seconds=min(max(seconds, 0), MAX_DURATION.total_seconds()))
    return delay, (Why.DELAY.of(arithmetic=f"{rule.delay} = {show_duration(delay)}"),)
