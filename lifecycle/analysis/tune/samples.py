"""What each recorded job is taken to need. A peak is evidence of that, and no more."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from statistics import median
from typing import NamedTuple

from lifecycle.analysis.efficiency import is_at_request
from lifecycle.core.rows import JobRow
from lifecycle.core.units import GIB, MIB
from lifecycle.core.vocabulary import Cause, Result

SHORT_SECONDS = 30  # schedulers commonly sample memory this often

_BEYOND_KILL = 1.5  # a job that never had enough is taken to need this times its last request
_MISLEADING_SHARE = 0.02
_SHORT_FACTOR = 1.25  # on top of the headroom
_START_UP = 64 * MIB  # a short job's sample below this may show only its shell or interpreter
_UNSEEN_SHARE = 0.25  # of its request, which such a job is taken to need if no longer one ran
_LEAST_HOURS = 1e-7


class Doubt(StrEnum):
    SHORT = "short"  # the job may have ended between two samples
    AT_REQUEST = "at_request"  # page cache and a JVM fill whatever they get
    KILLED_ABOVE_PEAK = "killed_above_peak"


class Sample(NamedTuple):
    """One job. Memory is in bytes."""

    created_us: int
    input_mib: float | None
    asked: int | None  # by its first attempt
    killed_at: int  # the most that proved too little, or 0
    enough: int | None  # what its success was given
    peak: int | None
    is_short: bool
    hours: float
    retries: int  # for want of memory
    reserved: float | None  # byte-hours of those attempts and the success
    need: float = 0


class EstimatedNeeds(NamedTuple):
    samples: list[Sample]  # each with its need
    headroom: float
    doubts: Counter[Doubt]


def sample_of(job: JobRow) -> Sample | None:
    """Return None if the job shows nothing about memory."""
    kills = [each for each in job.attempts if each.outcome == Cause.OOM]
    success = next((each for each in job.attempts if each.outcome == Result.SUCCEEDED), None)
    killed_at = max((each.memory_bytes or each.peak_bytes or 0 for each in kills), default=0)
    peak = success.peak_bytes if success else None
    if not (peak or killed_at):
        return None
    runs = [*kills, success] if success else kills
    seconds = runs[-1].run_seconds
    reserved = None
    if all(each.memory_bytes and each.run_seconds is not None for each in runs):
        reserved = sum((each.memory_bytes or 0) * _hours(each.run_seconds) for each in runs)
    return Sample(
        created_us=job.created_us or 0,
        input_mib=job.input_bytes / MIB if job.input_bytes else None,
        asked=runs[0].memory_bytes,
        killed_at=killed_at,
        enough=success.memory_bytes if success else None,
        peak=peak or None,
        is_short=seconds is not None and seconds < SHORT_SECONDS,
        hours=_hours(seconds),
        retries=len(kills),
        reserved=reserved,
    )


def _hours(seconds: float | None) -> float:
    return max((seconds or 0) / 3_600, _LEAST_HOURS)


def with_needs(samples: Sequence[Sample], headroom: float) -> EstimatedNeeds:
    """Estimate the needs of one tool's jobs. With no *headroom*, every peak is trusted."""
    doubts: Counter[Doubt] = Counter()
    if headroom:
        misled = [s.killed_at / s.peak for s in samples if s.peak and s.killed_at > s.peak]
        if misled and len(misled) >= _MISLEADING_SHARE * len(samples):
            doubts[Doubt.KILLED_ABOVE_PEAK] = len(misled)
            headroom = median(misled) * (1 + headroom) - 1
    trusted = [s.peak for s in samples if s.peak and not s.is_short]
    usual = median(trusted) if trusted else None
    estimated = []
    for sample in samples:
        peak, enough = sample.peak, sample.enough
        need = peak * (1 + headroom) if peak else sample.killed_at * _BEYOND_KILL
        if headroom and peak and enough and is_at_request(peak, enough):
            doubts[Doubt.AT_REQUEST] += 1
            need = enough
        elif headroom and peak and sample.is_short:
            doubts[Doubt.SHORT] += 1
            need *= _SHORT_FACTOR
            if enough and peak < _START_UP:
                need = max(need, usual or min(enough * _UNSEEN_SHARE, GIB))
        if enough and (peak or 0) <= enough:
            need = min(need, enough)
        estimated.append(sample._replace(need=max(need, sample.killed_at + 1)))
    return EstimatedNeeds(estimated, headroom, doubts)
