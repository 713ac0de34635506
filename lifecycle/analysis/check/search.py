"""Every history of one tool's jobs, attempt by attempt.

Histories that lead to the same state have the same futures, so each state is visited once. It
keeps the first trail that reached it, which is a shortest, and the trails that cost the most.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from datetime import timedelta
from typing import NamedTuple

from attrs import define, field

from lifecycle.analysis.check.evidence import ANY_EVIDENCE, Evidence
from lifecycle.analysis.check.moves import (
    Answer,
    Arrival,
    Moves,
    Position,
    Retry,
    State,
    delay,
    spent_after,
)
from lifecycle.analysis.check.results import DOWN, History, Peak, Worst
from lifecycle.core.place import AskMapper
from lifecycle.core.reasons import Why, kind_of
from lifecycle.core.request import RESOURCES, Resources
from lifecycle.core.values import EMPTY
from lifecycle.core.vocabulary import Cause

# Sums are kept in whole microseconds, so that their order does not matter.
_TICK = timedelta(microseconds=1)
_HOUR = timedelta(hours=1) // _TICK


class Trail(NamedTuple):
    """A history, linked backwards so that each step shares what came before."""

    before: Trail | None
    cause: Cause | None
    down: tuple[str, ...] = ()
    evidence: Evidence = ANY_EVIDENCE

    def history(self) -> History:
        words: list[str] = []
        for step in self._steps():
            words += [step.evidence.word or step.cause.value] if step.cause else []
            words += [DOWN + name for name in step.down]
        return tuple(words)

    def assumptions(self) -> tuple[str, ...]:
        steps = enumerate(self._steps())
        return tuple(f"{what} at attempt {n}" for n, step in steps for what in step.evidence.needs)

    def is_playable(self) -> bool:
        return all(step.evidence.word or not step.evidence.needs for step in self._steps())

    def has(self, cause: Cause) -> bool:
        return any(step.cause is cause for step in self._steps())

    def _steps(self) -> list[Trail]:
        steps = [self]
        while before := steps[-1].before:
            steps.append(before)
        return steps[::-1]


class Total(NamedTuple):
    ticks: float  # infinite if nothing bounds it
    trail: Trail


@define
class Visited:
    state: State
    trail: Trail
    waited: Total
    reserved: Total  # cores times walltime, this attempt's included
    through: dict[Cause, Trail]  # for each cause, a way here that has it


class AnsweredFailure(NamedTuple):
    """The first time that a failure got a certain answer."""

    visit: Visited
    cause: Cause
    answer: Answer


class FirstArrival(NamedTuple):
    """The first time that a retry, or the first attempt, was placed in a certain way."""

    arrival: Arrival
    trail: Trail
    origin: Position | None = None
    retry: Retry | None = None


@define
class Search:
    moves: Moves
    outages: bool
    complete: bool = True
    visits: list[Visited] = field(factory=list)
    answered: dict[Answer, AnsweredFailure] = field(factory=dict)
    at_limit: dict[Answer, AnsweredFailure] = field(factory=dict)  # after the last attempt allowed
    first_arrivals: list[FirstArrival] = field(factory=list)
    delays: dict[tuple[str, bool], tuple[str, Trail]] = field(factory=dict)  # unknown or broken
    _waited: Total | None = None

    def run(self, max_effort: int) -> Search:
        layer = list(self._first_visits())
        while layer and self.complete:
            self.visits += layer
            following: dict[Hashable, Visited] = {}
            for visit in layer:
                if self.moves.effort > max_effort:
                    self.complete = False
                    break
                for cause in visit.state.position.rules:
                    self._fail(visit, cause, following)
            layer = list(following.values())
        return self

    def worst(self) -> Worst:
        limits = self.moves.policy.limits
        if any(isinstance(first.arrival.at, AskMapper) for first in self.first_arrivals):
            amounts = {name: Peak(getattr(limits, name)) for name in RESOURCES}
            ticks = limits.attempts * _reserved(limits) if limits.cores else math.inf
            hours = Peak(ticks / _HOUR if ticks < math.inf else None)
            waited = Peak(None if limits.attempts > 1 else timedelta(0))
            return Worst("limits", Peak(limits.attempts), **amounts, delay=waited, core_hours=hours)
        nothing = Total(0, Trail(None, None))
        last = max(self.visits, key=lambda visit: visit.state.attempt, default=None)
        wait = self._waited or nothing
        held = max((v.reserved for v in self.visits), key=lambda cost: cost.ticks, default=nothing)
        return Worst(
            "exact" if self.complete else "partial",
            Peak(last.state.attempt, last.trail.history()) if last else Peak(0, ()),
            **{name: self._largest(name) for name in RESOURCES},
            delay=Peak(wait.ticks * _TICK if wait.ticks < math.inf else None, wait.trail.history()),
            core_hours=Peak(
                held.ticks / _HOUR if held.ticks < math.inf else None, held.trail.history()
            ),
        )

    def _largest(self, resource: str) -> Peak:
        amounts = [
            (amount, first.trail)
            for first in self.first_arrivals
            if isinstance(at := first.arrival.at, Position)
            and (amount := getattr(at.destination.resources, resource)) is not None
        ]
        if not amounts:
            return Peak(None)
        amount, trail = max(amounts, key=lambda each: each[0])
        return Peak(amount, trail.history())

    def _first_visits(self) -> Iterator[Visited]:
        for arrival in self.moves.arrivals(self.moves.start, outages=self.outages):
            trail = Trail(None, None, arrival.down)
            self.first_arrivals.append(FirstArrival(arrival, trail))
            if isinstance(at := arrival.at, Position):
                reserved = Total(_reserved(at.destination.resources), trail)
                yield Visited(State(at, 1, EMPTY), trail, Total(0, trail), reserved, {})

    def _fail(self, visit: Visited, cause: Cause, following: dict[Hashable, Visited]) -> None:
        state = visit.state
        answer = self.moves.answer(state, cause)
        if state.attempt >= self.moves.policy.limits.attempts:
            self.at_limit.setdefault(answer, AnsweredFailure(visit, cause, answer))
            return
        if is_new := answer not in self.answered:
            self.answered[answer] = AnsweredFailure(visit, cause, answer)
        for retry in answer.retries:
            waited = visit.waited.ticks + self._wait(visit, cause, retry)
            spent = spent_after(state, retry)
            counts = frozenset(spent.items())
            for arrival in self.moves.arrivals(retry.placing, outages=self.outages):
                self.moves.effort += 1
                step = cause, arrival.down, retry.evidence
                if is_new:
                    trail = Trail(visit.trail, *step)
                    self.first_arrivals.append(FirstArrival(arrival, trail, state.position, retry))
                if waited > (self._waited.ticks if self._waited else 0):
                    self._waited = Total(waited, Trail(visit.waited.trail, *step))
                if not isinstance(at := arrival.at, Position):
                    continue
                if (there := following.get((at, counts))) is None:
                    trail = Trail(visit.trail, *step)
                    less = Total(-1, trail)
                    there = Visited(State(at, state.attempt + 1, spent), trail, less, less, {})
                    following[at, counts] = there
                if waited > there.waited.ticks:
                    there.waited = Total(waited, Trail(visit.waited.trail, *step))
                reserved = visit.reserved.ticks + _reserved(at.destination.resources)
                if reserved > there.reserved.ticks:
                    there.reserved = Total(reserved, Trail(visit.reserved.trail, *step))
                if "attempt" in self.moves.traits.conditions_read:
                    for each, trail in (*visit.through.items(), (cause, visit.trail)):
                        if each not in there.through:
                            there.through[each] = Trail(trail, *step)

    def _wait(self, visit: Visited, cause: Cause, retry: Retry) -> float:
        wait, words = delay(visit.state, retry)
        if wait is None or kind_of(words) is Why.NO_DELAY:
            trail = Trail(visit.trail, cause, evidence=retry.evidence)
            self.delays.setdefault((retry.listed.path, wait is None), (words, trail))
        return math.inf if wait is None else wait // _TICK


def _reserved(given: Resources) -> float:
    return (given.cores or 1) * (given.walltime // _TICK) if given.walltime else math.inf
