"""The geometry of a job's attempts: on a time axis, and memory asked against memory used.

Every position is a percentage, so that the page scales without a script.
"""

import math
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from lifecycle.analysis.explain import why_ended
from lifecycle.analysis.explain_amounts import jumps
from lifecycle.core.attempt import Attempt
from lifecycle.core.job import Job
from lifecycle.core.wording import with_words
from lifecycle.report import views
from lifecycle.report.text import brief

_STEPS = [1, 2, 5, 10, 15, 30]
_TICKS = [*_STEPS, *(60 * n for n in _STEPS), *(3_600 * n for n in (1, 2, 3, 6, 12))]
_MAX_TICKS = 5
_MAX_LINEAR_RANGE = 100


class Bar(NamedTuple):
    kind: str  # queued, ran or backoff
    start: float
    length: float


class Lane(NamedTuple):
    attempt: Attempt
    outcome: str
    bars: list[Bar]
    times: str
    memory: list[float | None]  # asked, and used
    jump: str | None
    decisions: list[str]


class Chart(NamedTuple):
    lanes: list[Lane]
    ticks: list[tuple[float, str]]
    origin: datetime | None  # None if there are only durations, which are then laid end to end
    logarithmic: bool


def chart(job: Job) -> Chart:
    known = [at for attempt in job.attempts for at in _instants(attempt) if at]
    timed = all(any(_instants(attempt)) for attempt in job.attempts if attempt.time_run)
    origin = min(known) if known and timed else None
    spans = list(_on_the_clock(job, origin) if origin else _end_to_end(job))
    first = min((bar.start for bars in spans for bar in bars), default=0)
    whole = max((bar.start + bar.length for bars in spans for bar in bars), default=0) - first
    scale, logarithmic = _memory_scale(job)
    jumped = {jump.attempt: str(jump) for jump in jumps(job)}
    percent = 100 / whole if whole else 0
    lanes = [
        Lane(
            attempt,
            views.outcome(job, attempt),
            [Bar(bar.kind, (bar.start - first) * percent, bar.length * percent) for bar in bars],
            _times(attempt),
            [scale(size) if size else None for size in _memory(attempt)],
            jumped.get(attempt.number),
            list(_decisions(job, attempt)),
        )
        for attempt, bars in zip(job.attempts, spans, strict=True)
    ]
    return Chart(lanes, _ticks(whole), origin and origin + timedelta(seconds=first), logarithmic)


def _instants(attempt: Attempt) -> tuple[datetime | None, ...]:
    return attempt.submitted_at, attempt.started_at, attempt.ended_at


def _on_the_clock(job: Job, origin: datetime) -> Iterator[list[Bar]]:
    def offset(at: datetime | None) -> float | None:
        return None if at is None else (at - origin).total_seconds()

    for attempt in job.attempts:
        submitted, started, ended = map(offset, _instants(attempt))
        ran = None if attempt.time_run is None else attempt.time_run.total_seconds()
        if started is None and ran is not None:
            started = submitted if ended is None else ended - ran
        if started is not None and ran is not None:
            ended = started + ran
        if ended is None and not attempt.is_over:
            ended = offset(job.updated_at)
        due = offset(attempt.retry.not_before) if attempt.retry else None
        stretches = [
            ("queued", submitted, ended if started is None else started),
            ("ran", ended if started is None and attempt.is_over else started, ended),
            ("backoff", ended, due),
        ]
        yield [
            Bar(kind, start, max(end - start, 0))
            for kind, start, end in stretches
            if start is not None and end is not None and (end > start or kind == "ran")
        ]


def _end_to_end(job: Job) -> Iterator[list[Bar]]:
    clock = 0.0
    for attempt in job.attempts:
        ran = attempt.time_run.total_seconds() if attempt.time_run else 0
        yield [Bar("ran", clock, ran)] if ran else []
        clock += ran


def _ticks(seconds: float) -> list[tuple[float, str]]:
    if seconds <= 0:
        return []
    days = 86_400 * math.ceil(seconds / 86_400 / _MAX_TICKS)
    step = next((step for step in _TICKS if seconds / step <= _MAX_TICKS), days)
    marks = range(0, int(seconds * 0.93) + 1, step)  # a label needs room on its right
    return [(100 * at / seconds, brief(timedelta(seconds=at)) if at else "0") for at in marks]


def _memory(attempt: Attempt) -> tuple[int, int]:
    sizes = attempt.resources.memory, attempt.ending.peak_memory if attempt.ending else None
    asked, used = (size.bytes if size else 0 for size in sizes)
    return asked, used


def _memory_scale(job: Job) -> tuple[Callable[[int], float], bool]:
    sizes = [_memory(attempt) for attempt in job.attempts]
    most = max((size for pair in sizes for size in pair), default=0)
    least = min((asked for asked, _ in sizes if asked), default=most)
    if most <= least * _MAX_LINEAR_RANGE:
        return lambda size: 100 * size / most, False
    floor = least / 4
    return lambda size: max(100 * math.log(size / floor) / math.log(most / floor), 0), True


def _times(attempt: Attempt) -> str:
    spans = {"queued": attempt.time_queued, "ran": attempt.time_run}
    words = [f"{what} {brief(span)}" for what, span in spans.items() if span is not None]
    if limit := attempt.resources.walltime:
        words.append(f"limit {brief(limit)}")
    return ", ".join(words)


def _decisions(job: Job, attempt: Attempt) -> Iterator[str]:
    if retry := attempt.retry:
        by = f"Retry by {retry.rule}" if retry.rule else "Requeued"
        yield with_words(by, "; ".join(retry.steps))
    if job.verdict and attempt is job.attempts[-1] and (why := why_ended(job)):
        yield with_words(job.phase.capitalize(), why)
