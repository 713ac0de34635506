"""Many jobs added up in one pass, in memory that does not grow with their number."""

from collections import Counter
from datetime import datetime

from lifecycle.analysis.summary.concerns import JobConcerns, Shortlist
from lifecycle.core.attempt import Attempt
from lifecycle.core.log import Log
from lifecycle.core.units import GIB
from lifecycle.core.vocabulary import Cause, Phase, Result

# Job names make as many "tools" as there are jobs. Names past this many share one row.
MAX_GROUPS = 10_000

_LATEST = 20


class Tally:
    """The attempts of some jobs, and what they cost. Hours are of what was asked for."""

    __slots__ = (
        *("attempts", "jobs", "failed_jobs", "outcomes"),
        *("core_hours", "core_hours_failed", "core_hours_unused"),
        *("gib_hours", "gib_hours_failed", "gib_hours_unused"),
    )

    def __init__(self) -> None:
        self.jobs = self.failed_jobs = self.attempts = 0
        self.outcomes: dict[str, int] = {}
        self.core_hours = self.core_hours_failed = self.core_hours_unused = 0.0
        self.gib_hours = self.gib_hours_failed = self.gib_hours_unused = 0.0

    @property
    def causes(self) -> dict[str, int]:
        """Return the failed attempts by cause, the commonest first."""
        by_count = sorted(self.outcomes.items(), key=lambda item: -item[1])
        return {outcome: n for outcome, n in by_count if isinstance(outcome, Cause)}

    @property
    def failed_attempts(self) -> int:
        return sum(self.causes.values())


class Groups(dict[str, Tally]):
    """Tallies by name. Each is exact, since a name is admitted when first seen or never."""

    def __init__(self) -> None:
        self.others = Tally()

    def __missing__(self, name: str) -> Tally:
        return self.others if len(self) >= MAX_GROUPS else self.setdefault(name, Tally())

    def ranked(self) -> list[tuple[str, Tally]]:
        """Return the groups with most failed attempts first."""
        return sorted(self.items(), key=lambda g: (-g[1].failed_attempts, -g[1].attempts, g[0]))


class Summary:
    def __init__(self, now: datetime | None = None) -> None:
        """Waits are measured up to *now*; with none, up to the latest time in the logs."""
        self.total = Tally()
        self.phases: Counter[Phase] = Counter()
        self.tools, self.destinations, self.nodes = Groups(), Groups(), Groups()
        self.by_cause = Groups()
        self.inferred = 0
        # How many attempts say enough for each figure.
        self.measured: Counter[str] = Counter()
        self.first_at: datetime | None = None
        self.last_at: datetime | None = None
        self.concerns = JobConcerns()
        self.latest, self.latest_failed = Shortlist(_LATEST), Shortlist(_LATEST)
        self._now = now

    @property
    def now(self) -> datetime | None:
        return self._now or self.last_at

    def add(self, log: Log) -> None:
        job = log.job
        self.phases[job.phase] += 1
        tool, failed = self.tools[job.tool], job.phase is Phase.FAILED
        for tally in (self.total, tool):
            tally.jobs += 1
            tally.failed_jobs += failed
        for attempt in job.attempts:
            self._add_attempt(attempt, tool)
        began, ended = job.created_at or job.updated_at, job.updated_at
        if began and (self.first_at is None or began < self.first_at):
            self.first_at = began
        if ended and (self.last_at is None or ended > self.last_at):
            self.last_at = ended
        if self.total.jobs <= _LATEST:
            self.latest.offer(-self.total.jobs, log)
        if failed:
            self.latest_failed.offer(ended.timestamp() if ended else self.total.jobs, log)
        self.concerns.add(log)

    def _add_attempt(self, attempt: Attempt, tool: Tally) -> None:
        outcome, ending = attempt.outcome, attempt.ending
        failed = isinstance(outcome, Cause)
        shares = [(self.total, 1.0), (tool, 1.0)]
        if attempt.destination and attempt.destination.id:
            shares.append((self.destinations[attempt.destination.id], 1.0))
        for node in attempt.nodes:
            shares.append((self.nodes[node], 1 / len(attempt.nodes)))
        if outcome and failed:
            shares.append((self.by_cause[outcome], 1.0))
            self.inferred += bool(attempt.classified or (ending and ending.inferred))
        cores, cores_unused, gib, gib_unused = self._cost(attempt)
        for tally, share in shares:
            tally.attempts += 1
            if outcome:
                tally.outcomes[outcome] = tally.outcomes.get(outcome, 0) + 1
            tally.core_hours += cores * share
            tally.gib_hours += gib * share
            if failed:
                tally.core_hours_failed += cores * share
                tally.gib_hours_failed += gib * share
            else:
                tally.core_hours_unused += cores_unused * share
                tally.gib_hours_unused += gib_unused * share

    def _cost(self, attempt: Attempt) -> tuple[float, float, float, float]:
        """Return core-hours and GiB-hours, each with the part that a success did not use."""
        if (ran := attempt.time_run) is None:
            return 0.0, 0.0, 0.0, 0.0
        hours, given, measured = ran.total_seconds() / 3_600, attempt.resources, self.measured
        success = attempt.ending if attempt.outcome is Result.SUCCEEDED else None
        cores = cores_unused = gib = gib_unused = 0.0
        measured["time"] += 1
        if given.cores:
            measured["cores"] += 1
            cores = given.cores * hours
            if success and success.cpu_time is not None:
                measured["cpu_time"] += 1
                cores_unused = max(cores - success.cpu_time.total_seconds() / 3_600, 0)
        if given.memory:
            measured["memory"] += 1
            gib = given.memory.bytes / GIB * hours
            if success and success.peak_memory:
                measured["peak"] += 1
                gib_unused = max(gib - success.peak_memory.bytes / GIB * hours, 0)
        return cores, cores_unused, gib, gib_unused
