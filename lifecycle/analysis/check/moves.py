"""One step of a job's future: the rules answer a failure, and the retry is placed.

Nothing is decided here. Core's `consider` and `place` are asked, and each answer is remembered
under what it can depend on. Counters multiply the states of a search, but they seldom change an
answer: a rule knows only whether its budget is spent, unless an expression reads a count.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from attrs import define, frozen

from lifecycle.analysis.check.evidence import Evidence, evidence_for
from lifecycle.analysis.check.subjects import first_request, names_read, names_rendered
from lifecycle.core.errors import quoted
from lifecycle.core.events import Blocked, Failed, Mapped, RetryScheduled
from lifecycle.core.fit import misfit
from lifecycle.core.place import AskMapper, place
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request, Resources
from lifecycle.core.retry import EVIDENCE, consider, delay_of
from lifecycle.core.rules import Rule
from lifecycle.core.standing import Standing
from lifecycle.core.units import Size
from lifecycle.core.values import EMPTY, FrozenMap, replace
from lifecycle.core.vocabulary import Cause

# Effort is counted in steps from memory. Asking core costs about this many.
_ASKING = 20


class ListedRule(NamedTuple):
    path: str
    name: str
    rule: Rule


@frozen(eq=False)
class Position:
    """A placed attempt, without its counters. There is one object for each."""

    tool: str
    input_size: Size | None
    request: Request
    destination: Destination
    outgrown: Resources
    rules: Mapping[Cause, Sequence[ListedRule]]  # in the order in which they are tried


class State(NamedTuple):
    position: Position
    attempt: int
    spent: FrozenMap[int]  # only of the rules to which it matters

    def standing(self) -> Standing:
        at = self.position
        return Standing(
            tool=at.tool,
            input_size=at.input_size,
            request=at.request,
            attempt=self.attempt,
            used=self.attempt,
            spent=self.spent,
            last=at.destination,
            outgrown=at.outgrown,
        )


class Arrival(NamedTuple):
    at: Position | Failed | AskMapper
    down: tuple[str, ...] = ()  # the destinations that have to be unavailable


@define(eq=False)
class Placing:
    standing: Standing
    first: Arrival
    fallbacks: list[Arrival] | None = None  # found when needed


@frozen(eq=False)
class Retry:
    listed: ListedRule
    event: RetryScheduled
    placing: Placing
    evidence: Evidence
    certain: bool
    counted: bool  # how often the rule has applied matters later


@frozen(eq=False)
class Answer:
    """What the rules may say to one failure. Evidence chooses among several retries."""

    retries: Sequence[Retry]
    refusals: Sequence[tuple[ListedRule, str]]


class PolicyTraits:
    """What the searches of all a policy's tools share."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        conditions = (rule.when for _, rule in policy.all_rules() if rule.when)
        self.conditions_read = frozenset(name for when in conditions for name in when.names)
        named = any("destination" in names_read(rule) for _, rule in policy.all_rules())
        rendered = {d.id: names_rendered(d.params, d.env) for d in policy.candidates(None)}
        self.rendered = frozenset(name for names in rendered.values() for name in names)
        # A job has the same futures on all destinations of one kind.
        self.kinds: dict[str, Hashable] = {
            d.id: d.id if named or d.rules or d.mapper else (d.resources, rendered[d.id])
            for d in policy.candidates(None)
        }
        self.is_varied = len(set(self.kinds.values())) > 1


class Moves:
    """The steps open to the jobs of one tool."""

    def __init__(self, traits: PolicyTraits, tool: str, input_size: Size | None) -> None:
        self.policy = traits.policy
        self.effort = 0
        self.placings: dict[Hashable, Placing] = {}
        self.traits = traits
        self._positions: dict[Hashable, Position] = {}
        self._answers: dict[Hashable, Answer] = {}
        self._rules: dict[str | None, dict[Cause, list[ListedRule]]] = {}
        request = first_request(self.policy, tool, input_size)
        self.rendered = traits.rendered | names_rendered(request.params, request.env)
        self.start = self._placing(Standing(tool=tool, input_size=input_size, request=request))

    def answer(self, state: State, cause: Cause) -> Answer:
        self.effort += 1
        key: list[Hashable] = [state.position, cause]
        for _, name, rule in state.position.rules.get(cause, ()):
            read = rule.when.names | self.rendered if rule.when else self.rendered
            spent = state.spent.get(name, 0)
            key.append(spent if "retry" in read else spent == rule.retries)
            if "attempt" in read:
                key.append(state.attempt)
        if (answer := self._answers.get(known := tuple(key))) is None:
            answer = self._answers[known] = self._ask(state, cause)
        return answer

    def arrivals(self, placing: Placing, *, outages: bool) -> Sequence[Arrival]:
        if not (outages and self.traits.is_varied):
            return (placing.first,)
        if placing.fallbacks is None:
            placing.fallbacks = list(self._fallbacks(placing.standing))
        return (placing.first, *placing.fallbacks)

    def _ask(self, state: State, cause: Cause) -> Answer:
        self.effort += _ASKING
        standing = state.standing()
        retries, refusals = [], []
        assuming: tuple[str, ...] = ()
        tried: list[Rule] = []
        answers = consider(self.policy, standing, cause, evidence={})
        for listed, (_, rule, answer, certain) in zip(
            state.position.rules.get(cause, ()), answers, strict=True
        ):
            tried.append(rule)
            if isinstance(answer, str):
                refusals.append((listed, answer))
                continue
            holds = () if certain else (f"{quoted(str(rule.when))} is true",)
            counted = rule.retries is not None or "retry" in names_read(rule) | self.rendered
            placing = self._placing(standing.after_retry(answer))
            evidence = evidence_for(self.policy, standing, cause, tried, assuming + holds)
            retries.append(Retry(listed, answer, placing, evidence, certain, counted))
            if certain:
                break
            assuming += (f"{quoted(str(rule.when))} is false",)
        return Answer(retries, refusals)

    def _placing(self, standing: Standing) -> Placing:
        key = (
            standing.request,
            standing.outgrown,
            standing.elsewhere and standing.last and standing.last.id,
            "attempt" in self.rendered and standing.attempt,
            "retry" in self.rendered and standing.retry,
        )
        if (placing := self.placings.get(key)) is None:
            standing = replace(standing, used=0)  # the attempt limit is the search's business
            placing = self.placings[key] = Placing(standing, self._arrival(standing, ()))
        return placing

    def _arrival(self, standing: Standing, down: tuple[str, ...]) -> Arrival:
        self.effort += _ASKING
        placed = place(self.policy, standing, unavailable=dict.fromkeys(down, ""))
        assert not isinstance(placed, Blocked)  # one that fits is always left available
        if not isinstance(placed, Mapped):
            return Arrival(placed, down)
        given = placed.destination
        key = standing.request, given.id, standing.outgrown
        if (position := self._positions.get(key)) is None:
            position = self._positions[key] = Position(
                standing.tool,
                standing.input_size,
                standing.request,
                replace(given, params=EMPTY, env=EMPTY),
                standing.outgrown,
                self._rules_at(standing.tool, given),
            )
        return Arrival(position, down)

    def _fallbacks(self, standing: Standing) -> Iterator[Arrival]:
        """Yield where outages can send the job: the first destination of each other kind."""
        shunned = standing.elsewhere and standing.last and standing.last.id
        order = sorted((d.id for d in fitting(self.policy, standing)), key=lambda n: n == shunned)
        self.effort += _ASKING
        seen = set()
        for index, name in enumerate(order):
            if (kind := self.traits.kinds[name]) not in seen and index:
                yield self._arrival(standing, tuple(order[:index]))
            seen.add(kind)

    def _rules_at(self, tool: str, destination: Destination) -> dict[Cause, list[ListedRule]]:
        key = destination.id if destination.rules else None
        if key not in self._rules:
            rules = self.policy.rules_for(tool, destination)
            listed = [ListedRule(path, rule.name or path, rule) for path, rule in rules]
            by_cause = {c: [each for each in listed if c in each.rule.cause] for c in Cause}
            self._rules[key] = {cause: named for cause, named in by_cause.items() if named}
        return self._rules[key]


def fitting(policy: Policy, standing: Standing) -> Iterator[Destination]:
    for destination in policy.candidates(standing.request.destination):
        if not misfit(destination, standing.request, policy.limits, standing.outgrown):
            yield destination


def mappers_destination(policy: Policy, standing: Standing, asked: AskMapper) -> str:
    return next(d.id for d in fitting(policy, standing) if d.mapper == asked.mapper)


def spent_after(state: State, retry: Retry) -> FrozenMap[int]:
    if not retry.counted:
        return state.spent
    name = retry.listed.name
    return FrozenMap(state.spent | {name: state.spent.get(name, 0) + 1})


def delay(state: State, retry: Retry) -> tuple[timedelta | None, str]:
    """Return the wait before a retry, None if evidence decides it, and core's words for it."""
    _, name, rule = retry.listed
    if rule.delay is None or isinstance(rule.delay, timedelta):
        return rule.delay or timedelta(0), ""
    if not rule.delay.names.isdisjoint(EVIDENCE):
        return None, ""
    wait, (words,) = delay_of(rule, name, state.standing(), Cause(retry.event.cause), {})
    return wait, words
