"""From the rows of jobs and a base policy to a proposal for each tool, and the tuned policy."""

import math
from collections.abc import Iterable, Sequence
from datetime import timedelta
from statistics import fmean
from typing import NamedTuple

from attrs import define, evolve, field

from lifecycle.analysis.efficiency import DEFAULT_HEADROOM
from lifecycle.analysis.names import Names
from lifecycle.analysis.tune.entries import widest_first, with_proposals
from lifecycle.analysis.tune.plans import Terms
from lifecycle.analysis.tune.proposals import HeldOut, Proposal, Walltime, choose, usual_request
from lifecycle.analysis.tune.samples import (
    EstimatedNeeds,
    Sample,
    sample_of,
    with_needs,
)
from lifecycle.core.fit import misfit, most_offered
from lifecycle.core.policy import Policy
from lifecycle.core.request import NOTHING, Request
from lifecycle.core.rows import JobRow
from lifecycle.core.units import GIB, MAX_BYTES, MAX_DURATION, MIB, Size
from lifecycle.core.vocabulary import Cause, Result

_RETRY_PRICE = 0.25  # in average jobs' GiB-hours, so only costly tools take risks
_MAX_PRICE = 10  # in the tool's own average jobs, so a cheap one's request stays credible
_SPARE_ATTEMPTS = 3  # that a ladder leaves for timeouts and other causes
_WALLTIME_FACTOR = 3  # over the longest run, and at least this at each timeout
_MAX_WALLTIME_FACTOR = 1_000
_ROUND_MINUTES = (10, 15, 20, 30, 45, *(60 * h for h in (1, 2, 3, 4, 6, 8, 12, 18, 24, 36)))


class Tuning(NamedTuple):
    policy: Policy
    proposals: list[Proposal]  # the largest saving first
    left_out: dict[str, str]  # the tools that get no proposal, and why
    jobs: int
    headroom: float
    assumed_limit: Size | None  # the top of the ladders that nothing in the policy bounds

    @property
    def changes(self) -> list[Proposal]:
        """Return the proposals that change a request, so that a later one wins where two match."""
        return sorted((each for each in self.proposals if not each.kept), key=widest_first)

    @property
    def held_out(self) -> HeldOut | None:
        """Add up the tools whose saving could be measured."""
        parts = [p.held_out for p in self.proposals if p.held_out and p.saved_gib_hours is not None]
        return HeldOut._make(map(sum, zip(*parts, strict=True))) if parts else None

    @property
    def destinations_first(self) -> list[str]:
        """Return the destinations whose own rules answer an OOM before a tool's can."""
        destinations = self.policy.destinations
        return [d.id for d in destinations if any(Cause.OOM in rule.cause for rule in d.rules)]


@define
class _Tool:
    """What is gathered about one tool, or one group of names."""

    id: str  # of one of its jobs
    key: str
    jobs: int = 0
    samples: list[Sample] = field(factory=list)
    asks_itself: bool = False
    longest_run: float = 0  # in seconds, of those that succeeded or timed out
    longest_request: float = 0

    def add(self, job: JobRow) -> None:
        self.jobs += 1
        if sample := sample_of(job):
            self.samples.append(sample)
        self.asks_itself |= job.own_memory
        for attempt in job.attempts:
            self.longest_request = max(self.longest_request, attempt.walltime_seconds or 0)
            if attempt.outcome in (Result.SUCCEEDED, Cause.WALLTIME):
                self.longest_run = max(self.longest_run, attempt.run_seconds or 0)


def tune(
    jobs: Iterable[JobRow],
    base: Policy,
    *,
    limit: Size | None = None,
    headroom: float = DEFAULT_HEADROOM,
    names: Names | None = None,
    override: bool = True,
) -> Tuning:
    """With *override*, a proposal replaces the requests of a tool whose jobs make their own."""
    names = Names() if names is None else names
    if limit:
        base = evolve(base, limits=evolve(base.limits, memory=limit))
    tools = _gather(jobs, names)
    count = sum(tool.jobs for tool in tools)
    samples = [sample for tool in tools for sample in tool.samples]
    if not any(sample.peak for sample in samples):
        return Tuning(base, [], {}, count, headroom, None)
    price = _RETRY_PRICE * _average(samples)
    largest = max(max(s.asked or 0, 2 * (s.peak or 0), 2 * s.killed_at) for s in samples)
    assumed = Size(min(2 ** math.ceil(math.log2(max(largest, GIB))), MAX_BYTES // 2 + 1))
    attempts = base.limits.attempts
    spare = min(_SPARE_ATTEMPTS, (attempts - 1) // 3)

    proposals, left_out, is_assumed = [], {}, False
    for tool in tools:
        title = names.title(tool.key)
        if not tool.id or not tool.samples:
            left_out[title] = "no peak on record" if tool.id else "the jobs name no tool"
        elif (most := _most_memory(base, tool)) is None:
            left_out[title] = "no destination takes its jobs"
        else:
            is_assumed |= (unbounded := most.bytes == MAX_BYTES)
            terms = Terms(
                (assumed if unbounded else most).bytes,
                attempts - spare,
                min(price, _MAX_PRICE * _average(tool.samples)),
                headroom,
            )
            evidence = with_needs(sorted(tool.samples, key=lambda s: s.created_us), headroom)
            proposal = _propose(base, tool, names, evidence, terms)
            proposals.append(proposal._replace(override=proposal.override and override))
    policy = with_proposals(base, proposals)
    proposals.sort(key=_rank)
    return Tuning(policy, proposals, left_out, count, headroom, assumed if is_assumed else None)


def _gather(jobs: Iterable[JobRow], names: Names) -> list[_Tool]:
    tools: dict[str, _Tool] = {}
    for job in jobs:
        key = names.key(job.tool)
        if (tool := tools.get(key.lower())) is None:  # an entry of tools ignores letter case
            tool = tools[key.lower()] = _Tool(job.tool, key)
        tool.add(job)
    return list(tools.values())


def _average(samples: Sequence[Sample]) -> float:
    """Return the byte-hours that a job uses."""
    return fmean((sample.peak or sample.killed_at) * sample.hours for sample in samples)


def _rank(proposal: Proposal) -> tuple[bool, float, float]:
    saved = proposal.saved_gib_hours
    return saved is None, -(saved or 0), -sum(s.need * s.hours for s in proposal.samples)


def _propose(
    base: Policy, tool: _Tool, names: Names, evidence: EstimatedNeeds, terms: Terms
) -> Proposal:
    plan, kept, held_out = choose(evidence, terms)
    walltime = _walltime(base, tool, terms)
    request = base.request_for(tool.id)
    request = evolve(request, walltime=walltime.first) if walltime else request
    ladder = sorted({_taken(base, request, rung) for rung in plan.ladder})
    if sized := plan.sized:
        floor = Size(_taken(base, request, int(sized.first.floor) * MIB)).mib
        plan = plan._replace(sized=sized._replace(first=sized.first._replace(floor=floor)))
    return Proposal(
        tool=names.title(tool.key),
        pattern=names.glob(tool.key),
        example=tool.id,
        jobs=tool.jobs,
        samples=evidence.samples,
        usual_request=usual_request(evidence.samples),
        plan=plan._replace(ladder=ladder),
        kept=kept,
        held_out=held_out,
        headroom=evidence.headroom,
        doubts=evidence.doubts,
        walltime=walltime,
        override=tool.asks_itself and not kept,
    )


def _most_memory(base: Policy, tool: _Tool) -> Size | None:
    """Return the most memory that a job as long as the tool's longest can get."""
    request, wanted = base.request_for(tool.id), base.limits.memory or Size(MAX_BYTES)
    long = evolve(request, walltime=_duration(tool.longest_run) or request.walltime)
    offers = (most_offered(base, each, NOTHING, "memory", wanted) for each in (long, request))
    return next(filter(None, offers), None)


def _taken(base: Policy, request: Request, rung: int) -> int:
    """Raise a rung that is below every destination's min to the nearest that one takes."""
    destinations = base.candidates(request.destination)
    larger = sorted(d.min.memory.bytes for d in destinations if d.min.memory)
    for amount in (rung, *(least for least in larger if least > rung)) if larger else ():
        asked = evolve(request, memory=Size(amount))
        if not all(misfit(each, asked, base.limits, NOTHING) for each in destinations):
            return amount
    return rung


def _walltime(base: Policy, tool: _Tool, terms: Terms) -> Walltime | None:
    """Only a kill costs, so be generous, and grow to at least what jobs were given before."""
    attempts = base.limits.attempts
    if not tool.longest_run or attempts == 1:
        return None
    minutes = tool.longest_run * _WALLTIME_FACTOR / 60
    minutes = next((n for n in _ROUND_MINUTES if n >= minutes), math.ceil(minutes / 1_440) * 1_440)
    request = evolve(base.request_for(tool.id), memory=Size(terms.limit))
    most = most_offered(base, request, NOTHING, "walltime", base.limits.walltime or MAX_DURATION)
    if most is None:
        return None
    wanted = min(_duration(minutes * 60), most)
    first = most_offered(base, request, NOTHING, "walltime", wanted) or most
    before = max(_duration(tool.longest_request), request.walltime or first, first)
    retries = max(attempts - terms.attempts, 1)
    factor = math.ceil((min(before, most) / first) ** (1 / retries))
    factor = min(max(factor, _WALLTIME_FACTOR), _MAX_WALLTIME_FACTOR)
    return Walltime(first, factor, retries if first < most else 0, most)


def _duration(seconds: float) -> timedelta:
    return timedelta(seconds=min(seconds, MAX_DURATION.total_seconds()))
