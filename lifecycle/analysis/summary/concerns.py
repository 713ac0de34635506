"""The jobs that need a look. All are counted, and the worst of each kind are kept."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from lifecycle.analysis.explain import failure_of, listed, owed_words
from lifecycle.analysis.explain_amounts import jumps, times
from lifecycle.analysis.secrets import masked
from lifecycle.core.attempt import Attempt
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.rows import waiting_since
from lifecycle.core.units import Size, show
from lifecycle.core.vocabulary import Cause, Phase
from lifecycle.core.wording import by_reason, with_words

KEPT = 100
LONG_WAIT = timedelta(hours=1)  # for a job that is waiting still
LONG_QUEUE = timedelta(hours=24)  # for an attempt that has left the queue
FAR_OFF = 10
MIN_JOBS_FOR_USUAL = 5

_MAX_TOOLS = 10_000
_EXAMPLES = 3
# These strike by chance, so the same request may well do next time.
_BY_CHANCE = (Cause.PREEMPTED, Cause.NODE_LOST)


class Concern(NamedTuple):
    job: str
    tool: str
    text: str
    log: Log | None = None


class ConcernKind(NamedTuple):
    key: str
    title: str
    jobs: int
    worst: list[Concern]


class Shortlist:
    """The heaviest of the logs offered."""

    def __init__(self, size: int = KEPT) -> None:
        self.offered = 0
        self._size = size
        self._heap: list[tuple[float, int, Log]] = []

    def offer(self, weight: float, log: Log) -> None:
        self.offered += 1
        push = heapq.heappush if len(self._heap) < self._size else heapq.heappushpop
        push(self._heap, (weight, -self.offered, log))

    def logs(self, *, secrets: bool = False) -> list[Log]:
        return [log if secrets else masked(log) for *_, log in sorted(self._heap, reverse=True)]


class _SimilarRequests:
    """Jobs of one tool whose first requests are within an eighth of each other."""

    __slots__ = ("count", "examples")

    def __init__(self) -> None:
        self.count = 0
        self.examples: list[tuple[str, Size]] = []


class JobConcerns:
    def __init__(self) -> None:
        self._jumped, self._repeated, self._owing = Shortlist(), Shortlist(), Shortlist()
        self._waiting, self._queued = Shortlist(), Shortlist()
        # What "now" is may be known only at the end, so the waits are counted by their minute.
        self._waits_by_minute: Counter[int] = Counter()
        self._requests: dict[str, dict[int, _SimilarRequests]] = {}

    def add(self, log: Log) -> None:
        job = log.job
        attempts = job.attempts
        memory = attempts[0].resources.memory if attempts else None
        if len(attempts) > 1 or memory is not job.created.request.memory:
            if factors := [jump.factor for jump in jumps(job)]:
                self._jumped.offer(max(factors), log)
            if repeats := _repeats(job):
                self._repeated.offer(len(repeats), log)
        if job.ledger.open and (owed := job.cleanup_owed):
            self._owing.offer(len(owed), log)
        if not job.verdict and job.phase is not Phase.BACKOFF and (since := waiting_since(job)):
            self._waits_by_minute[int(since.timestamp() // 60)] += 1
            self._waiting.offer(-since.timestamp(), log)
        for attempt in attempts:
            if (queued := attempt.time_queued) and queued >= LONG_QUEUE:
                self._queued.offer(_longest_queued(job)[0].total_seconds(), log)
                break
        if (memory := memory or job.created.request.memory) and memory.bytes and job.tool:
            self._note_request(job, memory)

    def _note_request(self, job: Job, memory: Size) -> None:
        if (requests := self._requests.get(job.tool)) is None:
            if len(self._requests) >= _MAX_TOOLS:
                return
            requests = self._requests[job.tool] = {}
        shift = max(memory.bytes.bit_length() - 4, 0)
        if (alike := requests.get(rounded := memory.bytes >> shift << shift)) is None:
            alike = requests[rounded] = _SimilarRequests()
        alike.count += 1
        if alike.count <= _EXAMPLES:
            alike.examples.append((job.id, memory))

    def kinds(self, now: datetime | None, *, secrets: bool = False) -> list[ConcernKind]:
        """Return each kind of concern, whether or not any job has it."""

        def kind(key: str, title: str, kept: Shortlist, say: Callable[[Job], str]) -> ConcernKind:
            logs = kept.logs(secrets=secrets)
            worst = [Concern(log.job.id, log.job.tool, say(log.job), log) for log in logs]
            return ConcernKind(key, title, kept.offered, worst)

        waiting = kind(
            "waiting", "Blocked or queued for long", self._waiting, lambda job: _wait(job, now)
        )
        latest = (now - LONG_WAIT).timestamp() // 60 if now else 0
        overdue = sum(n for minute, n in self._waits_by_minute.items() if minute <= latest)
        return [
            kind("jumped", "Memory jumped", self._jumped, _jump),
            self._unusual(),
            kind("repeated", "Failed again with the same resources", self._repeated, _repeat),
            waiting._replace(jobs=overdue, worst=waiting.worst[:overdue]),
            kind("queued", "Had been queued for long", self._queued, _queue),
            kind("owed", "Clean-up still owed", self._owing, _debts),
        ]

    def _unusual(self) -> ConcernKind:
        jobs, found = 0, []
        for tool, usual, alike in self._far_off():
            jobs += alike.count
            for job, memory in alike.examples:
                factor = memory.bytes / usual.bytes
                how = times(factor) if factor > 1 else times(1 / factor).replace("x ", "1/")
                text = f"asked for {memory}, where {usual} is usual ({how})"
                found.append((max(factor, 1 / factor), Concern(job, tool, text)))
        worst = heapq.nlargest(KEPT, found, key=lambda item: item[0])
        return ConcernKind("unusual", "Far off their tool's usual", jobs, [f for _, f in worst])

    def _far_off(self) -> Iterator[tuple[str, Size, _SimilarRequests]]:
        for tool, requests in self._requests.items():
            ordered = [requests[rounded] for rounded in sorted(requests)]
            total, below = sum(alike.count for alike in ordered), 0
            if total < MIN_JOBS_FOR_USUAL:
                continue
            for median in ordered:
                if (below := below + median.count) * 2 >= total:
                    break
            usual = median.examples[0][1]
            for alike in ordered:
                if not 1 / FAR_OFF < alike.examples[0][1].bytes / usual.bytes < FAR_OFF:
                    yield tool, usual, alike


def _repeats(job: Job) -> list[tuple[Attempt, Attempt]]:
    return [pair for pair in pairwise(job.attempts) if _failed_alike(*pair)]


def _failed_alike(first: Attempt, second: Attempt) -> bool:
    cause, given = first.outcome, first.resources
    if not isinstance(cause, Cause) or cause in _BY_CHANCE or second.outcome is not cause:
        return False
    # More time is no cure for an OOM, nor more memory for a time-out.
    if resource := {Cause.OOM: "memory", Cause.WALLTIME: "walltime"}.get(cause):
        amount = getattr(given, resource)
        return amount is not None and amount == getattr(second.resources, resource)
    codes = {attempt.ending and attempt.ending.exit_code for attempt in (first, second)}
    return len(codes) == 1 and given == second.resources and any(given.amounts())


def _repeat(job: Job) -> str:
    pairs = _repeats(job)
    alike = [pair for pair in pairs if failure_of(pair[0]) == failure_of(pairs[0][0])]
    numbers = listed([str(attempt.number) for pair in alike for attempt in pair], 6)
    return f"in attempts {numbers} {failure_of(pairs[0][0])}"


def _jump(job: Job) -> str:
    first, *later = jumps(job)
    return f"at attempt {first.attempt}, {first}" + (
        f", and on to {later[-1].after}" if later else ""
    )


def _wait(job: Job, now: datetime | None) -> str:
    since = waiting_since(job)
    span = show(max(now - since, timedelta(0))) if now and since else "long"
    why = by_reason(job.blocked.reasons) if job.blocked else job.reason
    return with_words(f"{job.phase} for {span}", why)


def _longest_queued(job: Job) -> tuple[timedelta, int]:
    return max((attempt.time_queued or timedelta(0), attempt.number) for attempt in job.attempts)


def _queue(job: Job) -> str:
    span, number = _longest_queued(job)
    return f"attempt {number} was queued for {show(span)}"


def _debts(job: Job) -> str:
    return listed([owed_words(debt) for debt in job.cleanup_owed])
