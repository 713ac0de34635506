"""The jobs that one handler holds leases on, and what it remembers of each between rounds."""

from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future
from datetime import UTC, datetime, timedelta

from lifecycle.core.actions import Action, Expire, Kill, Notify, Release, Watch
from lifecycle.core.errors import DamagedLog, UnknownJob
from lifecycle.core.job import Job
from lifecycle.core.values import EMPTY
from lifecycle.handler.waiting import Backoff, Span, log
from lifecycle.journal import Journal
from lifecycle.store.base import Holder, Lease

_FEWEST_CLAIMS = 8
_MOST_CLAIMS = 512


class Held:
    """Nothing here is needed after a restart: it only saves work, and spaces out what fails."""

    def __init__(self, lease: Lease, job: Job) -> None:
        self.lease = lease
        self.lost = False
        self.told_seq = 0  # where the log ended when the host was last told of the job
        self.chore: Future[list[Release]] | None = None
        self.not_ours: frozenset[Release] = frozenset()
        self.trouble = Backoff()
        self.killing = Backoff()
        self._due: tuple[Action, ...] | None = None
        self._asked_at = datetime.min.replace(tzinfo=UTC)
        self._take(job)

    @property
    def is_for_others(self) -> bool:
        return self.stranded or (self.job.verdict is not None and not self.may_notify)

    def update(self, job: Job) -> None:
        if job.seq != self.job.seq:
            self._take(job)

    def due(self, now: datetime) -> tuple[Action, ...]:
        # A clock that is set back ends a wait too.
        if self._due is None or (self.wake_at and not self._asked_at <= now < self.wake_at):
            self._due = self.job.due(now)
        self._asked_at = now
        return self._due

    def to_do(self, now: datetime) -> list[Action]:
        """Return what is due and worth trying now. Watching is done for all jobs at once."""
        if self.trouble.holds(now):
            return []
        if self.chore:  # what comes next may depend on it, but a kill never does
            may_kill = self.job.strays and not self.killing.holds(now)
            return (
                [action for action in self.due(now) if isinstance(action, Kill)] if may_kill else []
            )
        passed_over: tuple[type, ...] = (
            (Watch, Expire) if self.may_notify else (Watch, Expire, Notify)
        )
        if self.killing.holds(now):
            passed_over += (Kill,)
        return [
            action
            for action in self.due(now)
            if not isinstance(action, passed_over)
            and not (isinstance(action, Release) and action in self.not_ours)
        ]

    def _take(self, job: Job) -> None:
        self.job = job
        self.wake_at = job.wake_at
        self.in_line = False  # it waits for room on this machine, or to be sent with others
        self.stranded = False  # we cannot move it, though another handler might
        self.may_notify = True  # until we find that we have no means to
        self._due = None
        self.trouble.reset()


class Holdings:
    def __init__(
        self,
        journal: Journal,
        holder: Holder,
        term: timedelta,
        is_gone: Callable[[Holder], bool],
        only: str | None = None,
        labels: Mapping[str, str] = EMPTY,
    ) -> None:
        self.holder = holder
        self.only = only  # the one job that it may hold
        self.others: list[Holder] = []
        self.dropped: list[Held] = []  # since the last round
        self._journal = journal
        self._store = journal.recorder.store
        self._labels = labels
        self._term = term
        self._is_gone = is_gone
        self._jobs: dict[str, Held] = {}
        self._unreadable: dict[str, Backoff] = {}
        self._claim_size = _FEWEST_CLAIMS
        self._beat()

    def __iter__(self) -> Iterator[Held]:
        return iter(self._jobs.values())

    def get(self, job_id: str) -> Held | None:
        return self._jobs.get(job_id)

    def are_fresh(self) -> bool:
        """Tell whether the leases have time left. If not, the process may have been paused."""
        return Span(self._beaten_at, self._term / 2).covers(self._journal.now())

    def renew(self) -> bool:
        """Free the jobs of dead neighbours, and extend our leases if it is time. Tell if it was."""
        holders = self._store.holders()
        self.others = []
        for other in holders:
            if other.id == self.holder.id:
                continue
            if other.host == self.holder.host and self._is_gone(other):
                log.info("taking over from handler %s, which has died", other.id)
                self._store.hand_back(other.id)
            else:
                self.others.append(other)
        recent = Span(self._beaten_at, self._term / 4).covers(self._journal.now())
        if recent and self.holder in holders:
            return False
        self._beat()
        return True

    def claim(self) -> bool:
        """Claim a few jobs, and twice as many each time there prove to be more."""
        if self.only in self._jobs:
            return False
        leases = self._journal.recorder.claim(
            self.holder, self._claim_size, self.only, self._labels
        )
        for lease in leases:
            if lease.job in self._jobs:  # the id may have been archived, and be another job's now
                self._read(lease)
        more = len(leases) == self._claim_size
        self._claim_size = min(self._claim_size * 2, _MOST_CLAIMS) if more else _FEWEST_CLAIMS
        return bool(leases)

    @property
    def has_more_to_claim(self) -> bool:
        return self._claim_size > _FEWEST_CLAIMS

    def refresh(self) -> bool:
        """Learn what we still hold, and read only the logs that have grown. Tell if any has."""
        leases = self._store.held(self.holder.id)
        still_held = {lease.job for lease, _ in leases}
        self._drop(self._jobs.keys() - still_held)
        self._unreadable = {k: v for k, v in self._unreadable.items() if k in still_held}
        changed = False
        for lease, seq in leases:
            held = self._jobs.get(lease.job)
            if held is None or held.job.seq != seq or held.lease != lease:
                changed |= self._read(lease)
        return changed

    def hand_back(self, job_ids: Collection[str] | None = None) -> None:
        self._store.hand_back(self.holder.id, job_ids)
        self._drop(list(self._jobs) if job_ids is None else job_ids)
        self._claim_size = _FEWEST_CLAIMS

    def _beat(self) -> None:
        now = self._journal.now()
        self._store.heartbeat(self.holder, self._term)
        self._beaten_at = now

    def _read(self, lease: Lease) -> bool:
        now = self._journal.now()
        backoff = self._unreadable.get(lease.job) or Backoff()
        if backoff.holds(now):
            return False
        try:
            job = self._journal.get(lease.job)
        except (DamagedLog, UnknownJob) as error:
            backoff.after_failure(now, "a job is left aside", error)
            self._unreadable[lease.job] = backoff
            self._drop([lease.job])
            return False
        if (known := self._jobs.get(job.id)) and known.job.created_at != job.created_at:
            self._drop([job.id])
        held = self._jobs.setdefault(lease.job, Held(lease, job))
        held.lease = lease
        held.update(job)
        return True

    def _drop(self, job_ids: Collection[str]) -> None:
        for job_id in job_ids:
            if held := self._jobs.pop(job_id, None):
                held.lost = True
                self.dropped.append(held)
