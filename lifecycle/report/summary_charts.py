"""The geometry of the summary's charts. As in ``chart``, every position is a percentage."""

import math
from collections import Counter
from datetime import timedelta
from typing import NamedTuple

from lifecycle.analysis.efficiency import percent
from lifecycle.analysis.local_time import local
from lifecycle.analysis.summary import Summary
from lifecycle.analysis.summary.tally import Tally
from lifecycle.core.rows import from_us
from lifecycle.core.units import Size, show
from lifecycle.report.text import show_size

_MAX_TICKS = 6
_DAY_US = 86_400_000_000


class MemoryLane(NamedTuple):
    tool: str
    jobs: int
    asked: float | None
    peaks: list[float]  # the median, the 95th percentile and the largest; or none
    words: str


class MemoryChart(NamedTuple):
    lanes: list[MemoryLane]
    ticks: list[tuple[float, str]]


class Column(NamedTuple):
    parts: list[tuple[str, float]]  # a height for each cause
    words: str


class FailureChart(NamedTuple):
    columns: list[Column]
    ticks: list[tuple[float, str]]
    causes: list[str]
    step: str
    zone: str
    tallest: int


def memory_chart(summary: Summary, most: int) -> MemoryChart | None:
    """Lay each tool's usual first request against its peaks, on a logarithmic scale."""
    groups = summary.groups["tool"]
    tools: list[tuple[str, Tally, int | None, list[int]]] = []
    keys = {groups.title(key): key for key in groups}
    for name, tally in groups.ranked():
        asked = summary.concerns.requests.usual(keys[name])
        peaks = [peak for n in (50, 95, 100) if (peak := tally.peak(n)) is not None]
        if len(tools) < most and (asked or any(peaks)):
            tools.append((name, tally, asked, peaks))
    sizes = [size for *_, asked, peaks in tools for size in (asked, *peaks) if size]
    if not sizes:
        return None
    low = max((min(sizes) - 1).bit_length() - 2, 0)
    high = max((max(sizes) - 1).bit_length(), low + 1)

    def at(size: int) -> float:
        return max(100 * (math.log2(size or 1) - low) / (high - low), 0)

    lanes = [
        MemoryLane(
            name or "(none)",
            tally.jobs,
            at(asked) if asked else None,
            [at(peak) for peak in peaks],
            _memory_words(asked, peaks, tally.memory.efficiency),
        )
        for name, tally, asked, peaks in tools
    ]
    powers = range(low, high, math.ceil((high - low) / _MAX_TICKS))
    return MemoryChart(lanes, [(at(2**power), str(Size(2**power))) for power in powers])


def _memory_words(asked: int | None, peaks: list[int], efficiency: float | None) -> str:
    words = [f"asks for {show_size(asked)}"] if asked else []
    if peaks:
        median, _, largest = map(show_size, peaks)
        same = largest == median
        words.append(f"peak {median}" if same else f"median peak {median}, largest {largest}")
    if efficiency is not None:
        words.append(f"{percent(efficiency)} used")
    return "; ".join(words)


def failure_chart(summary: Summary) -> FailureChart | None:
    if summary.first_us is None or summary.last_us is None:
        return None
    if (series := summary.failures.series(summary.first_us, summary.last_us)) is None:
        return None
    start, step, counts = series
    causes = [cause for cause, _ in sum(counts, Counter()).most_common()]
    tallest = max(count.total() for count in counts)
    form = "%Y-%m-%d" if step >= _DAY_US else "%b %d %H:%M"
    # No step begins before year 1, though its start by a round number may.
    times = [local(from_us(max(start + n * step, summary.first_us))) for n in range(len(counts))]
    columns = [
        Column(
            [(cause, 100 * count[cause] / tallest) for cause in causes if cause in count],
            f"{time:{form}}: " + ", ".join(f"{cause} {n:,}" for cause, n in count.most_common()),
        )
        for time, count in zip(times, counts, strict=True)
    ]
    every = math.ceil(len(counts) / (_MAX_TICKS - 2))
    ticked = [n for n in range(0, len(counts), every) if n / len(counts) < 0.8]
    ticks = [(100 * n / len(counts), f"{times[n]:{form}}") for n in ticked]
    span = show(timedelta(microseconds=step))
    return FailureChart(columns, ticks, causes, span, f"{times[0]:%Z}", tallest)
