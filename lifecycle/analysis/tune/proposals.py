"""One tool's proposal, with what it would have saved on the tool's latest jobs."""

import fnmatch
import glob
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from lifecycle.analysis.tune.ladders import FIRST_FIT, up_to
from lifecycle.analysis.tune.plans import FEW_JOBS, MIN_SIZES, Plan, Terms, fit, score
from lifecycle.analysis.tune.samples import Doubt, EstimatedNeeds, Sample, with_needs
from lifecycle.core.units import GIB, MIB, Size

_WORTH_A_CHANGE = 0.1  # the share of the reserved GiB-hours that a change must save
_MAX_OUTGROWN = 0.1  # the share of jobs that may outgrow a request that is kept


class HeldOut(NamedTuple):
    """The latest jobs, under a plan that was fitted without them."""

    jobs: int
    recorded_retried: int
    proposed_retried: int
    recorded_gib_hours: float | None  # None if the records lack requests or run times
    proposed_gib_hours: float

    @property
    def saved_gib_hours(self) -> float | None:
        recorded = self.recorded_gib_hours
        return None if recorded is None else recorded - self.proposed_gib_hours


class Walltime(NamedTuple):
    first: timedelta
    factor: int
    retries: int  # 0 if it is already the most that can be had
    most: timedelta

    @property
    def rungs(self) -> list[timedelta]:
        rungs = [self.first]
        while len(rungs) <= self.retries and rungs[-1] < self.most:
            rungs.append(min(rungs[-1] * self.factor, self.most))
        return rungs


class Proposal(NamedTuple):
    tool: str  # or a group's name
    pattern: str  # the key of its entry
    example: str  # the id of one tool that it matches
    jobs: int
    samples: Sequence[Sample]  # of the jobs that show something about memory
    usual_request: int | None
    plan: Plan
    kept: bool  # it already asks well
    held_out: HeldOut | None
    headroom: float
    doubts: Mapping[Doubt, int]
    walltime: Walltime | None
    override: bool

    @property
    def is_group(self) -> bool:
        return self.pattern != glob.escape(self.example)

    @property
    def regex(self) -> str:
        """Return the pattern as a regular expression, for a match from the start of an id."""
        return fnmatch.translate(self.pattern) if self.is_group else re.escape(self.example) + "$"

    @property
    def peaks(self) -> list[int]:
        return sorted(sample.peak for sample in self.samples if sample.peak)

    @property
    def cautious(self) -> bool:
        return len(self.samples) < FEW_JOBS

    @property
    def saved_gib_hours(self) -> float | None:
        return self.held_out.saved_gib_hours if self.held_out else None

    @property
    def above_limit(self) -> int:
        """Count the jobs that are known to need more than the ladder's top."""
        limit = self.plan.ladder[-1]
        return sum(max(s.peak or 0, s.killed_at + 1) > limit for s in self.samples)


class Choice(NamedTuple):
    plan: Plan
    kept: bool
    held_out: HeldOut | None


def usual_request(samples: Sequence[Sample]) -> int | None:
    """Return the commonest first request; of equally common ones, the latest."""
    counts = Counter(sample.asked for sample in reversed(samples) if sample.asked)
    return counts.most_common(1)[0][0] if counts else None


def choose(evidence: EstimatedNeeds, terms: Terms) -> Choice:
    """Fit without the latest jobs to learn what a change is worth, and then fit to them all."""
    samples = evidence.samples
    cut = int(len(samples) * FIRST_FIT)
    if not cut:
        return _or_keep(fit(samples, terms), None, samples, terms)
    # The earlier jobs' needs are estimated afresh, so that the latest jobs' kills do not leak in.
    first, latest = fit(with_needs(samples[:cut], terms.headroom).samples, terms), samples[cut:]
    plain = first._replace(sized=None)
    with_size, without = (score(plan, latest).cost(terms) for plan in (first, plain))
    size_hurts = len(latest) >= MIN_SIZES and with_size > without * (1 + _WORTH_A_CHANGE)
    held_out = _held_out(plain if size_hurts else first, latest)
    return _or_keep(fit(samples, terms, by_size=not size_hurts), held_out, samples, terms)


def _held_out(plan: Plan, latest: Sequence[Sample]) -> HeldOut:
    jobs = [sample for sample in latest if sample.reserved is not None]
    recorded = sum(sample.reserved or 0 for sample in jobs) / GIB if jobs else None
    result = score(plan, jobs := jobs or list(latest))
    retried = sum(bool(sample.retries) for sample in jobs)
    return HeldOut(len(jobs), retried, result.retried, recorded, result.reserved / GIB)


def _or_keep(
    plan: Plan, held_out: HeldOut | None, samples: Sequence[Sample], terms: Terms
) -> Choice:
    """Keep a request that few jobs outgrow, unless a change clearly saves."""
    usual, trial = usual_request(samples), held_out or _held_out(plan, samples)
    asked = [sample for sample in samples if sample.asked]
    outgrown = sum(sample.need > (sample.asked or 0) for sample in asked) / max(len(asked), 1)
    recorded = trial.recorded_gib_hours
    if not (usual and recorded) or usual > terms.limit or outgrown > _MAX_OUTGROWN:
        return Choice(plan, False, held_out)
    if trial.proposed_gib_hours < (1 - _WORTH_A_CHANGE) * recorded:
        return Choice(plan, False, held_out)
    usual = Size(usual).mib * MIB
    rungs = [usual, *(rung for rung in plan.ladder if rung > usual * (1 + _WORTH_A_CHANGE))]
    if held_out:
        retried = held_out.recorded_retried
        held_out = held_out._replace(proposed_retried=retried, proposed_gib_hours=recorded)
    return Choice(Plan(up_to(terms.limit, rungs, terms.attempts), outgrown), True, held_out)
