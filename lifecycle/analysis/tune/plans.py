"""What a tool's jobs ask for at each attempt, fitted to some jobs and scored on others."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from lifecycle.analysis.tune.ladders import (
    FACTORS,
    SIZES,
    Need,
    Solution,
    cheapest,
    expected,
    round_up,
    up_to,
)
from lifecycle.analysis.tune.samples import Sample
from lifecycle.analysis.tune.trends import Trend, trends
from lifecycle.core.units import MIB

FEW_JOBS = 10

MIN_SIZES = 6
_TREND_WASTE = 0.9  # a trend must cut the waste to this share
_MAX_FACTOR = 1_000  # that a rule may have


class Terms(NamedTuple):
    limit: int  # bytes
    attempts: int  # that the ladder may take
    price: float  # of a retry, in byte-hours
    headroom: float


class Sized(NamedTuple):
    """The first request follows the input's size, and each retry multiplies it."""

    first: Trend
    factors: list[float]


class Plan(NamedTuple):
    ladder: list[int]  # the first request too; for jobs of unknown size, if there is *sized*
    retried: float  # the share of jobs that are expected to outgrow their first request
    sized: Sized | None = None

    def ladder_for(self, input_mib: float | None) -> list[int]:
        if self.sized is None or input_mib is None:
            return self.ladder
        limit = self.ladder[-1]
        rungs = [min(math.ceil(self.sized.first.at(input_mib)) * MIB, limit)]
        for factor in self.sized.factors:
            if rungs[-1] < limit:
                rungs.append(min(round(rungs[-1] * factor), limit))
        return rungs


class Score(NamedTuple):
    reserved: float  # byte-hours
    retries: int
    retried: int  # jobs

    def cost(self, terms: Terms) -> float:
        return self.reserved + terms.price * self.retries


def score(plan: Plan, samples: Sequence[Sample]) -> Score:
    reserved, retries, retried = 0.0, 0, 0
    for sample in samples:
        ladder = plan.ladder_for(sample.input_mib)
        failed = sum(rung < sample.need for rung in ladder)
        reserved += sum(ladder[: failed + 1]) * sample.hours
        retries, retried = retries + failed, retried + bool(failed)
    return Score(reserved, retries, retried)


def fit(samples: Sequence[Sample], terms: Terms, *, by_size: bool = True) -> Plan:
    # A request that every job was content with is a rung worth having before any above it.
    is_content = all(sample.need <= (sample.asked or 0) for sample in samples)
    most = max(sample.asked or 0 for sample in samples) if is_content else math.inf
    plain = _solve([Need(sample.need, sample.hours) for sample in samples], SIZES, terms, most)
    rungs = (
        [min(rung, -(-most // MIB) * MIB) for rung in plain.rungs] if is_content else plain.rungs
    )
    plan = Plan(up_to(terms.limit, rungs, terms.attempts), plain.retried)
    return _with_trend(plan, plain.waste, samples, terms) if by_size else plan


def _solve(
    seen: Sequence[Need], grid: Sequence[float], terms: Terms, most: float = math.inf
) -> Solution:
    """With few jobs, start at the largest need; and the fewer they are, the further above it."""
    margin = 1 + 1 / len(seen) if terms.headroom else 1
    least = max(seen).amount * margin if len(seen) < FEW_JOBS else 0
    return cheapest(expected(seen), grid, terms.price, least, most)


def _with_trend(plan: Plan, waste: float, samples: Sequence[Sample], terms: Terms) -> Plan:
    """Add the trend that wastes least on jobs left out of its fit, if it clearly beats *waste*."""
    known = [sample for sample in samples if sample.input_mib and sample.peak]
    if len(known) < MIN_SIZES or terms.attempts < 2:
        return plan
    if len(known) < len(samples):
        waste = _solve([Need(sample.need, sample.hours) for sample in known], SIZES, terms).waste
    to_beat = _TREND_WASTE * waste
    sizes, needs = [s.input_mib or 0 for s in known], [s.need / MIB for s in known]
    for trend, guesses in trends(sizes, needs, [math.sqrt(sample.hours) for sample in known]):
        ratios = [
            Need(need / guess, sample.hours * guess * MIB)
            for sample, need, guess in zip(known, needs, guesses, strict=True)
        ]
        solution = _solve(ratios, FACTORS, terms)
        if solution.waste < to_beat and (sized := _sized(trend, solution.rungs, terms)):
            to_beat, plan = solution.waste, Plan(plan.ladder, solution.retried, sized)
    return plan


def _sized(trend: Trend, ratios: Sequence[float], terms: Terms) -> Sized | None:
    """Add steps that take even the smallest job to the limit, if a rule's factor can."""
    first, learnt = trend.times(ratios[0]), ratios[: (terms.attempts + 1) // 2]
    factors = [round_up(higher / lower, FACTORS) for lower, higher in pairwise(learnt)]
    rest = terms.limit / (first.floor * MIB * math.prod(factors))
    if rest > 1:
        growth = max(2, math.ceil(rest ** (1 / (terms.attempts - len(learnt))) + 1e-6))
        factors += [growth] * math.ceil(math.log(rest, growth) + 1e-9)
    return Sized(first, factors) if max(factors, default=0) <= _MAX_FACTOR else None
