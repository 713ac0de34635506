"""The faults that one history shows."""

from collections.abc import Iterator

from attrs import evolve

from lifecycle.analysis.check.moves import (
    ListedRule,
    Moves,
    Position,
    Retry,
    fitting,
    mappers_destination,
)
from lifecycle.analysis.check.results import DOWN, Finding, Kind
from lifecycle.analysis.check.search import AnsweredFailure, FirstArrival, Search, Trail
from lifecycle.core.errors import quoted
from lifecycle.core.events import Failed
from lifecycle.core.fit import misfit
from lifecycle.core.place import AskMapper
from lifecycle.core.policy import Policy
from lifecycle.core.reasons import Reason, Why, kind_of
from lifecycle.core.standing import Standing
from lifecycle.core.units import show
from lifecycle.core.values import key_path, replace
from lifecycle.core.vocabulary import Cause
from lifecycle.core.wording import by_reason

_LACKED = {Cause.OOM: "memory", Cause.WALLTIME: "walltime"}
_MAX_REASONS = 4


def finding(kind: Kind, path: str, message: str, trail: Trail) -> Finding:
    return Finding(
        kind, path, message, trail.history(), trail.assumptions(), playable=trail.is_playable()
    )


def merged(known: Finding | None, new: Finding) -> Finding:
    """Join two sightings of one fault, keeping the simpler history."""
    if known is None:
        return new
    first, second = sorted((known, new), key=_complexity)
    return evolve(first, tools=tuple(dict.fromkeys(first.tools + second.tools)))


def _complexity(found: Finding) -> tuple[bool, bool, bool, bool, int]:
    history = found.history or ()
    is_sized = found.input_size is not None
    has_outage = any(word.startswith(DOWN) for word in history)
    return found.history is None, not found.playable, has_outage, is_sized, len(history)


def destination_path(name: str) -> str:
    return f"destinations.{key_path(name)}"


def faults_in(search: Search) -> Iterator[Finding]:
    """Yield findings, the shorter histories of each first. The tool's own have no path yet."""
    for first in search.first_arrivals:
        yield from _on_arrival(search.moves, first)
    for failure in search.answered.values():
        yield from _on_failure(search.moves.policy, failure)
    yield from _shared_attempts(search)
    for (path, unknown), (words, trail) in search.delays.items():
        if unknown:
            message = "this depends on how the attempt ended, so the total delay is not known."
            yield finding(Kind.EVIDENCE, f"{path}.delay", message, trail)
        else:
            yield finding(Kind.BROKEN_EXPRESSION, f"{path}.delay", _sentence(words), trail)


def _on_arrival(moves: Moves, first: FirstArrival) -> Iterator[Finding]:
    at, trail, retry = first.arrival.at, first.trail, first.retry
    policy, standing = moves.policy, (retry.placing if retry else moves.start).standing
    if isinstance(at, AskMapper):
        name = mappers_destination(policy, standing, at)
        message = (
            f"mapper {quoted(at.mapper)} chooses the destination, resources and rules, and is not "
            "asked here. From there on only the limits are sure."
        )
        yield finding(Kind.MAPPER, f"{destination_path(name)}.mapper", message, trail)
    elif isinstance(at, Failed):
        yield _unplaced(policy, standing, first, at.reason)
    else:
        if at.destination.preemptible and not any(
            listed.rule.retries != 0 for listed in at.rules.get(Cause.PREEMPTED, ())
        ):
            message = (
                "jobs run here, and fail when they are preempted. "
                'Add a rule with cause = "preempted".'
            )
            path = destination_path(at.destination.id)
            yield finding(Kind.NO_PREEMPTION_RULE, path, message, Trail(trail, Cause.PREEMPTED))
        if at.destination.max_wait and Cause.ABORTED not in at.rules:
            message = 'a job that waits longer here fails. Add a rule with cause = "aborted".'
            path = f"{destination_path(at.destination.id)}.max_wait"
            yield finding(Kind.NO_EXPIRY_RULE, path, message, Trail(trail, Cause.ABORTED))
        if retry and first.origin and (futile := _futility(moves, first.origin, retry, at)):
            yield finding(Kind.FUTILE_RETRY, retry.listed.path, futile, trail)


def _unplaced(policy: Policy, standing: Standing, first: FirstArrival, reason: object) -> Finding:
    trail, retry = first.trail, first.retry
    if isinstance(reason, Reason) and reason.kind is Why.BROKEN_TEMPLATE:
        at, key = policy.destination(reason.details["destination"]), reason.details["key"]
        assert at is not None
        own = [f"params.{key_path(k)}" for k in at.params] + [f"env.{key_path(k)}" for k in at.env]
        path = f"{destination_path(at.id)}.{key}" if key in own else ""
        return finding(Kind.BROKEN_TEMPLATE, path, _sentence(f"the job fails {reason}"), trail)
    why = _why_not(policy, standing, to=retry.listed.rule.to if retry else None)
    if retry is None:
        return finding(Kind.NO_DESTINATION, "", f"no destination can take the job: {why}.", trail)
    if retry.listed.rule.to:
        return _impossible_to(retry.listed, why, trail)
    message = f"it grants a retry that no destination can take: {why}."
    return finding(Kind.DEAD_END, retry.listed.path, message, trail)


def _impossible_to(listed: ListedRule, why: str, trail: Trail) -> Finding:
    message = f"the job does not fit {quoted(listed.rule.to)}: {why}."
    return finding(Kind.IMPOSSIBLE_TO, f"{listed.path}.to", message, trail)


def _why_not(policy: Policy, standing: Standing, to: str | None) -> str:
    request = standing.request
    candidates = sorted(policy.candidates(request.destination), key=lambda d: d.reserved)
    reasons = {
        d.id: str(misfit(d, request, policy.limits, standing.outgrown))
        for d in candidates[:_MAX_REASONS]
    }
    more = len(candidates) - len(reasons)
    return reasons.get(to or "") or by_reason(reasons) + (f"; and {more:,} more" if more else "")


def _futility(moves: Moves, origin: Position, retry: Retry, there: Position) -> str | None:
    if (resource := _LACKED.get(Cause(retry.event.cause))) is None:
        return None
    had, has = (getattr(at.destination.resources, resource) for at in (origin, there))
    if had is None:
        # With no amount, the difference may lie in the params, which we cannot read.
        moved = origin.destination.id != there.destination.id
        if has is not None or moved or not moves.rendered.isdisjoint(("attempt", "retry")):
            return None
        again = "the same request, in the same place"
    elif has is None or has > had:
        return None
    else:
        again = f"the same {show(had)}" if has == had else f"{show(has)}, where it had {show(had)}"
    advice = f'Grow it, as with {resource} = "x2", or send it where it gets more.'
    return f"a job that ran out of {resource} is run again with {again}. {advice}"


def _on_failure(policy: Policy, failure: AnsweredFailure) -> Iterator[Finding]:
    visit, cause, answer = failure
    trail = Trail(visit.trail, cause)
    for retry in answer.retries:
        if not retry.certain:
            message = (
                f"{quoted(str(retry.listed.rule.when))} depends on how the attempt ended. It was "
                "taken both ways each time, so some histories may never happen."
            )
            granted = Trail(visit.trail, cause, evidence=retry.evidence)
            yield finding(Kind.EVIDENCE, f"{retry.listed.path}.when", message, granted)
    at = visit.state.position.destination
    is_preempted = cause is Cause.PREEMPTED and at.preemptible
    if is_preempted and not answer.retries and not visit.trail.has(cause):
        why = "; ".join(f"{listed.path} {why.rstrip('.')}" for listed, why in answer.refusals)
        message = f"jobs run here, and can fail at their first preemption: {why}."
        yield finding(Kind.NO_PREEMPTION_RULE, destination_path(at.id), message, trail)
    for listed, why in answer.refusals:
        if isinstance(why, Reason) and why.kind is Why.WHEN_FAILED:
            message = _sentence(f"the rule is passed over: {why.details['error']}")
            yield finding(Kind.BROKEN_EXPRESSION, f"{listed.path}.when", message, trail)
        elif kind_of(why) is Why.CANNOT_GROW and (reason := misdirected(policy, failure, listed)):
            yield _impossible_to(listed, reason, trail)


def misdirected(policy: Policy, failure: AnsweredFailure, listed: ListedRule) -> str | None:
    """Say why a rule's `to` takes the job neither as it is nor as the rule would grow it."""
    rule, at = listed.rule, failure.visit.state.position
    if not rule.to:
        return None
    wanted = {n: growth.after(getattr(at.destination.resources, n)) for n, growth in rule.growths()}
    grown = {name: amount for name, amount in wanted.items() if amount is not None}
    kind = rule.preemptible or at.request.preemptible
    sent = Standing(
        tool=at.tool, request=replace(at.request, destination=rule.to, preemptible=kind)
    )
    if not grown or any(fitting(policy, sent)):
        return None
    larger = replace(sent, request=replace(sent.request, **grown))
    return None if any(fitting(policy, larger)) else _why_not(policy, larger, rule.to)


def _shared_attempts(search: Search) -> Iterator[Finding]:
    """Find a rule that would have applied if one failure of another cause had not been counted."""
    moves, found = search.moves, set()
    for visit in search.visits:
        state = visit.state
        for cause in state.position.rules if visit.through else ():
            answer = moves.answer(state, cause)
            for listed, why in answer.refusals:
                path, _, rule = listed
                if (
                    path in found
                    or kind_of(why) not in (Why.WHEN_FALSE, Why.WHEN_FAILED)
                    or not rule.when
                ):
                    continue
                other = next((each for each in visit.through if each not in rule.cause), None)
                if other is None or "attempt" not in rule.when.names:
                    continue
                sooner = moves.answer(state._replace(attempt=state.attempt - 1), cause)
                if any(retry.listed.path == path for retry in sooner.retries):
                    found.add(path)
                    message = (
                        f"attempt counts every cause, so a failure by {other} uses up a retry that "
                        f"{quoted(rule.when.text)} keeps for {cause}. Count with retries instead."
                    )
                    trail = Trail(visit.through[other], cause)
                    yield finding(Kind.SHARED_ATTEMPTS, f"{path}.when", message, trail)


def _sentence(words: str) -> str:
    return words if words.endswith((".", "?")) else f"{words}."
