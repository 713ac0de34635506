"""Choosing the destination of a job's next attempt."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from lifecycle.core.errors import PolicyError, quoted, suggestion
from lifecycle.core.events import Blocked, Failed, Mapped
from lifecycle.core.fit import excess, is_open_to, misfit, wrong_kind
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.reasons import Reason, Why
from lifecycle.core.request import NOTHING, Resources, refuse_zero
from lifecycle.core.standing import Standing, placement_variables
from lifecycle.core.templates import render
from lifecycle.core.units import show
from lifecycle.core.values import EMPTY, FrozenMap, key_path, replace
from lifecycle.core.wording import by_reason


class AskMapper(NamedTuple):
    """Placement needs this mapper's answer. Get it, and place again."""

    mapper: str


class NoAnswer(NamedTuple):
    """A mapper is absent, or raised."""

    why: str


# A mapper may also answer with the name or tag of one of the policy's destinations.
Answer = Destination | str | NoAnswer
Placement = Mapped | Blocked | Failed | AskMapper


def place(
    policy: Policy,
    standing: Standing,
    *,
    unavailable: Mapping[str, str] = EMPTY,
    answers: Mapping[str, Answer] = EMPTY,
    choice: Destination | None = None,
) -> Placement:
    """Take the host's *choice*, or else the first destination that fits and is available."""
    if standing.used >= policy.limits.attempts:
        return Failed(reason=f"the job has reached limits.attempts ({policy.limits.attempts})")
    if choice is not None:
        return _hosts_choice(policy, standing, choice, unavailable)
    name = standing.request.destination
    asked: list[str] = []
    while True:
        found = _first_fit(policy, standing, name, unavailable)
        if not isinstance(found, tuple):
            return _naming_mapper(found, asked)
        destination, passed_over = found
        if (mapper := destination.mapper) is None:
            return _open(standing, destination, passed_over, mapper=asked[-1] if asked else None)
        if mapper in asked:
            return Failed(reason=f"mappers send the job in a circle: {', '.join([*asked, mapper])}")
        asked.append(mapper)
        match answers.get(mapper):
            case None:
                return AskMapper(mapper)
            case NoAnswer(why):
                return Blocked(reasons={**passed_over, destination.id: why})
            case Destination() as answer:
                answer = _completed(answer, destination)
                who = f"mapper {quoted(mapper)}"
                refusal = _refusal(policy, standing, answer, unavailable, who)
                return refusal or _open(standing, answer, passed_over, mapper=mapper, strict=False)
            case str() as answered:
                name = answered


def _first_fit(
    policy: Policy, standing: Standing, name: str | None, unavailable: Mapping[str, str]
) -> tuple[Destination, dict[str, str]] | Blocked | Failed:
    if not (candidates := policy.candidates(name)):
        hint = suggestion(name, (d.id for d in policy.candidates(None)))
        return Failed(reason=f"{quoted(name)} is neither a destination nor a tag. {hint}")
    request = replace(standing.request, destination=name)
    # Reserved destinations are worth a reason only if there is no other.
    candidates = [d for d in candidates if is_open_to(d, request)] or candidates
    reasons: dict[str, str] = {}
    shunned = None
    can_change = False
    for destination in candidates:
        if why := misfit(destination, request, policy.limits, standing.outgrown):
            reasons[destination.id] = why
        elif destination.id in unavailable:
            reasons[destination.id] = Why.UNAVAILABLE.of(why=unavailable[destination.id])
            can_change = True
        elif standing.elsewhere and standing.last and destination.id == standing.last.id:
            shunned = destination
            reasons[destination.id] = Why.SHUNNED.of()
        else:
            return destination, reasons
    if shunned:
        return shunned, {name: why for name, why in reasons.items() if name != shunned.id}
    if can_change:
        return Blocked(reasons=reasons)
    return Failed(reason=f"no destination can take the job: {by_reason(reasons)}")


def outages_at(mapped: Mapped) -> dict[str, str]:
    """Return what was unavailable when this attempt was placed, as far as that mattered."""
    return {
        name: why.details["why"]
        for name, why in mapped.passed_over.items()
        if isinstance(why, Reason) and why.kind is Why.UNAVAILABLE
    }


def _naming_mapper(refusal: Blocked | Failed, asked: list[str]) -> Blocked | Failed:
    if asked and isinstance(refusal, Failed):
        return Failed(reason=f"by the answer of mapper {quoted(asked[-1])}, {refusal.reason}")
    return refusal


def _completed(answer: Destination, declared: Destination) -> Destination:
    """Add what the policy declares to what a mapper or a host answered."""
    return replace(
        answer,
        runner=answer.runner or declared.runner,
        resources=declared.resources.under(answer.resources),
        params=FrozenMap(declared.params | answer.params),
        env=FrozenMap(declared.env | answer.env),
        rules=answer.rules + tuple(rule for rule in declared.rules if rule not in answer.rules),
        preemptible=answer.preemptible or declared.preemptible,
        max=_tighter(answer.max, declared.max),
        max_wait=answer.max_wait or declared.max_wait,
        mapper=None,
    )


def _tighter(one: Resources, other: Resources) -> Resources:
    both = one.under(other)
    return replace(both, **{name: min(most, getattr(both, name)) for name, most in one.amounts()})


def _hosts_choice(
    policy: Policy, standing: Standing, choice: Destination, unavailable: Mapping[str, str]
) -> Placement:
    own = replace(choice, params=EMPTY, env=EMPTY, mapper=None)
    declared = policy.destination(choice.id)
    chosen = _completed(own, declared) if declared else own
    opened = _refusal(policy, standing, chosen, unavailable, "the host") or _open(standing, chosen)
    if not isinstance(opened, Mapped):
        return opened
    # The host's own params and env are its text, and no templates of ours.
    placed = opened.destination
    params, env = FrozenMap(placed.params | choice.params), FrozenMap(placed.env | choice.env)
    destination = replace(placed, params=params, env=env)
    return Mapped(attempt=opened.attempt, destination=destination, by_host=True)


def _refusal(
    policy: Policy, standing: Standing, answer: Destination, down: Mapping[str, str], who: str
) -> Blocked | Failed | None:
    """Hold an outside answer to the limits, and to the rule that granted this attempt."""
    given = standing.request.under(answer.resources)
    why = (
        excess(given, policy.limits, Why.ABOVE_LIMIT)
        or excess(given, answer.max, Why.ABOVE_MAX)
        or wrong_kind(answer, standing.request)
        or _futile(standing, answer)
    )
    try:
        refuse_zero(given)
    except PolicyError as error:
        why = f"{error.path} is zero"
    if why:
        return Failed(reason=f"{who} chose {quoted(answer.id)}, but {why}")
    if answer.id in down:
        return Blocked(reasons={answer.id: Why.UNAVAILABLE.of(why=down[answer.id])})
    return None


def _futile(standing: Standing, answer: Destination) -> str | None:
    given = standing.request.under(answer.resources)
    failed = list(standing.just_outgrown.amounts())
    if not failed or any(getattr(given, name) > amount for name, amount in failed):
        return None
    name, amount = failed[0]
    return f"{name} {show(getattr(given, name))} is no more than the {show(amount)} that failed"


def _open(
    standing: Standing,
    destination: Destination,
    passed_over: Mapping[str, str] = EMPTY,
    *,
    mapper: str | None = None,
    strict: bool = True,
) -> Mapped | Failed:
    """Derive the attempt's params and env afresh, so that nothing leaks from the last one."""
    request, attempt = standing.request, standing.attempt + 1
    placed = replace(
        destination,
        resources=request.under(destination.resources),
        min=NOTHING,
        max=NOTHING,
        tags=(),
        reserved=False,
    )
    variables = placement_variables(standing.tool, attempt, placed, standing.input_size)
    variables["retry"] = standing.retry
    try:
        params = _rendered("params", request.params | destination.params, variables, strict)
        env = _rendered("env", request.env | destination.env, variables, strict)
    except PolicyError as error:
        where = {"destination": destination.id, "quoted": quoted(destination.id), "key": error.path}
        return Failed(reason=Why.BROKEN_TEMPLATE.of(**where, problem=error.problem))
    placed = replace(placed, params=params, env=env)
    return Mapped(attempt=attempt, destination=placed, mapper=mapper, passed_over=passed_over)


def _rendered(
    name: str, table: dict[str, Any], variables: Mapping[str, object], strict: bool
) -> FrozenMap[Any]:
    for key, value in table.items():
        try:
            table[key] = render(value, variables) if isinstance(value, str) else value
        except PolicyError as error:
            # A mapper may pass on text that it did not write, such as JSON in an earlier param.
            if strict:
                raise error.within(f"{name}.{key_path(key)}") from None
    return FrozenMap(table)
