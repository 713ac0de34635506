"""The jobs that need a look. All are counted, and the worst of each kind are kept."""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from lifecycle.analysis.explain import failure_of, owed_words
from lifecycle.analysis.explain_amounts import jumps, jumps_in, times
from lifecycle.analysis.summary.requests import FirstRequests
from lifecycle.analysis.summary.shortlist import KEPT, LogOrId, Reader, Shortlist
from lifecycle.analysis.summary.tally import CAUSES
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.rows import AttemptRow, JobRow, row_of, waiting_since
from lifecycle.core.units import Size, show
from lifecycle.core.vocabulary import Cause, Phase
from lifecycle.core.wording import by_reason, listed, with_words

LONG_WAIT = timedelta(hours=1)  # for a job that is waiting still
LONG_QUEUE_SECONDS = 24 * 3_600  # for an attempt that has left the queue

# The other causes strike by chance, so the same request may well do next time.
_REPEATABLE = CAUSES - {Cause.PREEMPTED, Cause.NODE_LOST}
_MINUTE_US = 60_000_000


class Concern(NamedTuple):
    name: str  # of the job, user, tool or node
    text: str
    tool: str = ""  # of a job
    log: Log | None = None


class ConcernKind(NamedTuple):
    key: str
    title: str
    noun: str  # job, user, tool or node
    found: int
    jobs: int  # that it is about
    worst: list[Concern]


class JobConcerns:
    def __init__(self) -> None:
        self.requests = FirstRequests()
        self._jumped, self._repeated, self._owing = Shortlist(), Shortlist(), Shortlist()
        self._waiting, self._queued = Shortlist(), Shortlist()
        # What "now" is may be known only at the end, so the waits are counted by their minute.
        self._waits_by_minute: Counter[int] = Counter()

    def add(self, row: JobRow, tool: str, job: LogOrId) -> None:
        attempts = row.attempts
        memory = attempts[0].memory_bytes if attempts else None
        if len(attempts) > 1 or memory != row.first_memory_bytes:
            if factors := [jump.factor for jump in jumps_in(row)]:
                self._jumped.offer(max(factors), job)
            if repeats := _repeats(attempts):
                self._repeated.offer(len(repeats), job)
        if row.cleanup_owed:
            self._owing.offer(row.cleanup_owed, job)
        if (since := row.waiting_since_us) is not None and row.phase != Phase.BACKOFF:
            self._waits_by_minute[since // _MINUTE_US] += 1
            self._waiting.offer(-since, job)
        for attempt in attempts:
            if (attempt.queued_seconds or 0) >= LONG_QUEUE_SECONDS:
                self._queued.offer(max(a.queued_seconds or 0 for a in attempts), job)
                break
        if memory := memory or row.first_memory_bytes:
            self.requests.add(tool, row.id, row.tool, memory)

    def kinds(self, now: datetime | None, read: Reader, most: int = KEPT) -> list[ConcernKind]:
        """Return each kind, whether or not any job is of it, with its *most* worst jobs."""

        def kind(key: str, title: str, kept: Shortlist, say: Callable[[Job], str]) -> ConcernKind:
            logs = kept.logs(read, most)
            worst = [Concern(log.job.id, say(log.job), log.job.tool, log) for log in logs]
            return ConcernKind(key, title, "job", kept.offered, kept.offered, worst)

        waiting = kind(
            "waiting", "Blocked or queued for long", self._waiting, lambda job: _wait(job, now)
        )
        latest = (now - LONG_WAIT).timestamp() // 60 if now else 0
        overdue = sum(n for minute, n in self._waits_by_minute.items() if minute <= latest)
        return [
            kind("jumped", "Memory jumped", self._jumped, _jump),
            self._unusual(most),
            kind("repeated", "Failed again with the same resources", self._repeated, _repeat),
            waiting._replace(found=overdue, jobs=overdue, worst=waiting.worst[:overdue]),
            kind("queued", "Had been queued for long", self._queued, _queue),
            kind("owed", "Clean-up still owed", self._owing, _debts),
        ]

    def _unusual(self, most: int) -> ConcernKind:
        jobs, found = 0, []
        for usual, similar in self.requests.far_off():
            jobs += similar.count
            for job, tool, memory in similar.examples:
                factor = memory / usual
                how = times(factor) if factor > 1 else times(1 / factor).replace("x ", "1/")
                text = f"asked for {Size(memory)}, where {Size(usual)} is usual ({how})"
                found.append((max(factor, 1 / factor), Concern(job, text, tool)))
        worst = [concern for _, concern in heapq.nlargest(most, found, key=lambda item: item[0])]
        return ConcernKind("unusual", "Far off their tool's usual", "job", jobs, jobs, worst)


def _repeats(attempts: Sequence[AttemptRow]) -> list[tuple[int, int]]:
    """Return the numbers of each two attempts in a row that failed in the same way."""
    return [
        (first.number, second.number)
        for first, second in pairwise(attempts)
        if first.outcome == second.outcome and _failed_alike(first, second)
    ]


def _failed_alike(first: AttemptRow, second: AttemptRow) -> bool:
    if first.outcome not in _REPEATABLE:
        return False
    # More time is no cure for an OOM, nor more memory for a time-out.
    if first.outcome == Cause.OOM:
        return first.memory_bytes is not None and first.memory_bytes == second.memory_bytes
    if first.outcome == Cause.WALLTIME:
        limit = first.walltime_seconds
        return limit is not None and limit == second.walltime_seconds
    given, again = ((a.memory_bytes, a.walltime_seconds, a.cores, a.gpus) for a in (first, second))
    is_known = any(amount is not None for amount in given)
    return first.exit_code == second.exit_code and given == again and is_known


def _repeat(job: Job) -> str:
    failures = {attempt.number: failure_of(attempt) for attempt in job.attempts}
    pairs = _repeats(row_of(job).attempts)
    failure = failures[pairs[0][0]]
    numbers = [str(number) for pair in pairs if failures[pair[0]] == failure for number in pair]
    return f"in attempts {listed(numbers, 6)} {failure}"


def _jump(job: Job) -> str:
    first, *later = jumps(job)
    return f"at attempt {first.attempt}, {first}" + (
        f", and on to {later[-1].after}" if later else ""
    )


def _wait(job: Job, now: datetime | None) -> str:
    since = waiting_since(job)
    span = show(max(now - since, timedelta(0))) if now and since else "long"
    why = job.blocked and by_reason(job.blocked.reasons)
    return with_words(f"{job.phase} for {span}", why or job.reason)


def _queue(job: Job) -> str:
    span, number = max((a.time_queued or timedelta(0), a.number) for a in job.attempts)
    return f"attempt {number} was queued for {show(span)}"


def _debts(job: Job) -> str:
    return listed([owed_words(debt) for debt in job.cleanup_owed])
