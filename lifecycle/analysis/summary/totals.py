"""Many jobs added up in one pass, in memory that does not grow with their number."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from lifecycle.analysis.efficiency import is_at_request
from lifecycle.analysis.names import Names
from lifecycle.analysis.secrets import masked, masked_label
from lifecycle.analysis.summary.concerns import JobConcerns
from lifecycle.analysis.summary.groups import ALWAYS, Groups, label_of, namer
from lifecycle.analysis.summary.nodes import NodeEvidence
from lifecycle.analysis.summary.shortlist import LogOrId, Shortlist
from lifecycle.analysis.summary.tally import CAUSES, SUCCEEDED, Tally, charge, merged
from lifecycle.analysis.summary.timeline import Timeline
from lifecycle.core.errors import UnknownJob
from lifecycle.core.log import Log
from lifecycle.core.rows import AttemptRow, JobRow, from_us, row_of
from lifecycle.core.vocabulary import Phase

_FAILED = Phase.FAILED
_NAMED = 20
_MAX_LABEL_KEYS = 100


class Coverage:
    """How many attempts say enough for each figure."""

    def __init__(self) -> None:
        self.time = self.cores = self.memory = 0
        self.cpu_time = self.peak = self.peak_at_request = 0  # of successes
        self.inferred = 0  # of failures, whose cause nobody reported

    def add(self, attempt: AttemptRow) -> None:
        if attempt.run_seconds is None:
            return
        succeeded = attempt.outcome == SUCCEEDED
        self.time += 1
        if attempt.cores:
            self.cores += 1
            self.cpu_time += succeeded and attempt.cpu_seconds is not None
        if attempt.memory_bytes is not None:
            self.memory += 1
            if succeeded and attempt.peak_bytes is not None:
                self.peak += 1
                self.peak_at_request += is_at_request(attempt.peak_bytes, attempt.memory_bytes)


class Summary:
    def __init__(
        self,
        now: datetime | None = None,
        *,
        by: Sequence[str] = (),
        names: Names | None = None,
        find: Callable[[str], Log] | None = None,
        secrets: bool = False,
    ) -> None:
        """Waits are measured up to *now*; with none, up to the latest time in the logs.

        *find* reads the log of a job that was added as a row alone, should that be shown.
        """
        self.by = list(dict.fromkeys(by))
        self.groups = {key: Groups() for key in (*ALWAYS, *by)}
        self.causes, self.users = Groups(), Groups()
        self.phases: defaultdict[str, int] = defaultdict(int)
        self.label_keys: set[str] = set()
        self.known = Coverage()
        self.first_us: int | None = None
        self.last_us: int | None = None
        self.concerns, self.nodes, self.failures = JobConcerns(), NodeEvidence(), Timeline()
        self.first, self.latest_failed = Shortlist(_NAMED), Shortlist(_NAMED)
        self.worst = Shortlist(_NAMED)  # by the memory that they wasted, then by failed attempts
        self.jobs = 0
        self._total = Tally()
        self._now, self._find, self._secrets = now, find, secrets
        self._names = names or None
        self._tools, self._destinations, self._nodes = (self.groups[key] for key in ALWAYS)
        self._by_job = [(self.groups[key], namer(key)) for key in self.groups if key not in ALWAYS]
        self._nodes.failures_first = "node" not in by  # what jobs over-ask is not a node's doing
        if names:
            self._tools.title = names.title
        for key, groups in self.groups.items():
            if not secrets and (label := label_of(key)):
                groups.title = partial(masked_label, label)

    @property
    def now(self) -> datetime | None:
        return self._now or (None if self.last_us is None else from_us(self.last_us))

    def total(self) -> Tally:
        if self._total.jobs != self.jobs:
            self._total = merged([*self._tools.values(), self._tools.others])
        return self._total

    def read(self, job: LogOrId) -> Log:
        """Return a shortlisted job's log, fit to be shown."""
        if isinstance(job, str):
            if self._find is None:
                raise UnknownJob(f"there is no log of job {job}")
            job = self._find(job)
        return job if self._secrets else masked(job)

    def add(self, log: Log) -> None:
        self.add_row(row_of(log.job), log)

    def add_row(self, row: JobRow, log: Log | None = None) -> None:
        self.jobs += 1
        self.phases[row.phase] += 1
        job = log or row.id
        tool = self._names.key(row.tool) if self._names else row.tool
        tallies = [self._tools[tool]]
        if user := row.labels.get("user"):
            tallies.append(self.users[user])
        for groups, name_of in self._by_job:
            tallies.append(groups[name_of(row)])
            if len(self.label_keys) < _MAX_LABEL_KEYS:
                self.label_keys.update(row.labels)
        self._add_attempts(row, job, tallies)

        began, ended = row.created_us, row.updated_us
        if began is not None and (self.first_us is None or began < self.first_us):
            self.first_us = began
        if ended is not None and (self.last_us is None or ended > self.last_us):
            self.last_us = ended
        if self.jobs <= _NAMED:
            self.first.offer(0, job)
        if row.phase == _FAILED:
            self.latest_failed.offer(self.jobs if ended is None else ended, job, self.jobs)
        self.concerns.add(row, tool, job)
        self.nodes.add(row, tool)

    def _add_attempts(self, row: JobRow, job: LogOrId, of_job: list[Tally]) -> None:
        touched, wasted, failures = set(of_job), 0.0, 0
        for attempt in row.attempts:
            tallies, nodes = of_job.copy(), attempt.nodes
            if attempt.destination:
                tallies.append(self._destinations[attempt.destination])
            if len(nodes) == 1:
                tallies.append(self._nodes[nodes[0]])
            elif nodes:
                touched.update(sharing := [self._nodes[node] for node in nodes])
                charge(sharing, attempt, 1 / len(nodes))
            touched.update(tallies)
            if (cause := attempt.outcome) in CAUSES:
                failures += 1
                tallies.append(self.causes[cause])
                self.failures.add(attempt.ended_us, cause)
                self.known.inferred += attempt.inferred
            wasted += charge(tallies, attempt)
            self.known.add(attempt)
        failed, retried = row.phase == _FAILED, len(row.attempts) > 1
        for tally in touched:
            tally.jobs += 1
            tally.failed_jobs += failed
            tally.retried_jobs += retried
        if wasted or failures:
            self.worst.offer(wasted, job, tiebreak=failures)
