"""What some jobs cost and used, added up in memory that does not grow with their number."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from lifecycle.core.rows import AttemptRow
from lifecycle.core.units import GIB
from lifecycle.core.vocabulary import Cause, Result

CAUSES = frozenset(Cause)
SUCCEEDED = Result.SUCCEEDED

_SIGNIFICANT_BITS = 7  # rounding a peak up to so many adds less than 1/64


class Hours:
    """Core-hours or GiB-hours. Only a success shows what a job needs, so only its use counts."""

    __slots__ = ("asked", "failed", "measured", "unused", "used")

    def __init__(self) -> None:
        self.asked = 0.0
        self.failed = 0.0  # asked for by failed attempts
        self.measured = 0.0  # asked for by the successes whose use is known
        self.used = 0.0  # by those
        self.unused = 0.0  # by those; one that used more than it asked for offsets no other

    def add_use(self, asked: float, used: float) -> None:
        self.measured += asked
        self.used += used
        if asked > used:
            self.unused += asked - used

    @property
    def wasted(self) -> float:
        return self.failed + self.unused

    @property
    def efficiency(self) -> float | None:
        return self.used / self.measured if self.measured else None


class Tally:
    __slots__ = (
        *("jobs", "failed_jobs", "retried_jobs", "outcomes"),
        *("cores", "memory", "peaks", "largest_peak"),
    )

    def __init__(self) -> None:
        self.jobs = self.failed_jobs = self.retried_jobs = 0
        self.outcomes: defaultdict[str | None, int] = defaultdict(int)  # None: still open
        self.cores, self.memory = Hours(), Hours()
        self.peaks: defaultdict[int, int] = defaultdict(int)  # of successes, rounded up
        self.largest_peak = 0

    @property
    def attempts(self) -> int:
        return sum(self.outcomes.values())

    @property
    def causes(self) -> dict[str, int]:
        """Return the failed attempts by cause, the commonest first."""
        counts = [(cause, self.outcomes[cause]) for cause in Cause if cause in self.outcomes]
        return dict(sorted(counts, key=lambda item: -item[1]))

    @property
    def failed_attempts(self) -> int:
        return sum(n for outcome, n in self.outcomes.items() if outcome in CAUSES)

    def peak(self, percentile: int) -> int | None:
        """Return the nearest-rank percentile of the peaks, whatever order they came in."""
        count, seen = sum(self.peaks.values()), 0
        for size in sorted(self.peaks):
            if (seen := seen + self.peaks[size]) * 100 >= percentile * count:
                return min(size, self.largest_peak)
        return None


def charge(tallies: Sequence[Tally], attempt: AttemptRow, share: float = 1) -> float:
    """Add an attempt to each tally, with that share of its hours. Return the GiB-hours wasted."""
    outcome, peak, cpu = attempt.outcome, attempt.peak_bytes, attempt.cpu_seconds
    hours = (attempt.run_seconds or 0) * share / 3_600
    core_hours = (attempt.cores or 0) * hours
    gib_hours = (attempt.memory_bytes or 0) / GIB * hours
    for tally in tallies:
        tally.outcomes[outcome] += 1
        tally.cores.asked += core_hours
        tally.memory.asked += gib_hours
    if outcome in CAUSES:
        for tally in tallies:
            tally.cores.failed += core_hours
            tally.memory.failed += gib_hours
        return gib_hours
    if outcome != SUCCEEDED:
        return 0
    if cpu is not None and core_hours:
        for tally in tallies:
            tally.cores.add_use(core_hours, cpu * share / 3_600)
    if peak is None:
        return 0
    used = peak / GIB * hours
    shift = peak.bit_length() - _SIGNIFICANT_BITS
    rounded = -(-peak >> shift) << shift if shift > 0 else peak
    for tally in tallies:
        if gib_hours:
            tally.memory.add_use(gib_hours, used)
        tally.peaks[rounded] += 1
        if peak > tally.largest_peak:
            tally.largest_peak = peak
    return max(gib_hours - used, 0)


def merged(tallies: Iterable[Tally]) -> Tally:
    """Add up tallies that share no job."""
    total = Tally()
    for tally in tallies:
        total.jobs += tally.jobs
        total.failed_jobs += tally.failed_jobs
        total.retried_jobs += tally.retried_jobs
        total.largest_peak = max(total.largest_peak, tally.largest_peak)
        for outcome, count in tally.outcomes.items():
            total.outcomes[outcome] += count
        for size, count in tally.peaks.items():
            total.peaks[size] += count
        for whole, part in (total.cores, tally.cores), (total.memory, tally.memory):
            for name in Hours.__slots__:
                setattr(whole, name, getattr(whole, name) + getattr(part, name))
    return total
