"""Deciding on a job and appending what follows: the interface for our own upper layers.

Hosts use `Journal`. Its recorder adds what only we need: the store's logs, and leases.
"""

import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from lifecycle.core import events
from lifecycle.core.admit import check_creation, check_job_id
from lifecycle.core.decide import Step, decide, decide_placement, decide_submission
from lifecycle.core.errors import (
    DamagedLog,
    InvalidFact,
    JobExists,
    LifecycleError,
    quoted,
    suggestion,
)
from lifecycle.core.events import Created, Entry, Event
from lifecycle.core.evolve import begin
from lifecycle.core.job import Job
from lifecycle.core.place import Answer, AskMapper, NoAnswer
from lifecycle.core.policy import Destination
from lifecycle.core.values import EMPTY
from lifecycle.core.wording import with_words
from lifecycle.new_jobs import completed, creation, differences
from lifecycle.store import forks
from lifecycle.store.base import Append, Conflict, Holder, Lease, Store

if TYPE_CHECKING:
    from lifecycle.store.logs import Head
    from lifecycle.store.order import Others

__all__ = ["MAPPER_ENTRY_POINTS", "Mapper", "Recorder", "creation"]

Mapper = Callable[[Job], Destination | str]
Deciding = Callable[[Job, datetime], Step]
Amend = Callable[[Step, Append], list[Append]]

MAPPER_ENTRY_POINTS = "lifecycle.mappers"
MAX_BATCH_JOBS = 100_000

log = logging.getLogger("lifecycle")


def _system_clock() -> datetime:
    return datetime.now(UTC)


class Recorder:
    def __init__(
        self,
        store: Store,
        writer: str | None,
        clock: Callable[[], datetime] | None,
        mappers: Mapping[str, Mapper] | None,
    ) -> None:
        with forks.held_off():  # like the drivers, the codec comes with the first store
            from lifecycle.store.filling import RowFiller
            from lifecycle.store.logs import Logs
            from lifecycle.store.order import Order

        self.logs = Logs(store)
        self.store = self.logs.store
        self.order = Order(self.logs)
        self.row_filler = RowFiller(self.logs)
        self._writer = writer
        self._clock = clock or _system_clock
        self._mappers = EMPTY if mappers is None else mappers
        self._host = os.uname().nodename.partition(".")[0]

    def now(self) -> datetime:
        now = self._clock()
        if not isinstance(now, datetime) or now.utcoffset() is None:
            raise LifecycleError(f"clock() returned {quoted(now)}, not a datetime with a time zone")
        return now.astimezone(UTC)

    def create(self, id: str, event: Created, *, holder: str | None = None) -> Job:
        """With a *holder*, a new job is leased to it from the start."""
        check_job_id(id)
        return self.create_all({id: event}, holder=holder)[id]

    def create_all(
        self, jobs: Mapping[str, Created], *, holder: str | None = None
    ) -> dict[str, Job]:
        """Create all that do not exist yet in one transaction, or none."""
        _require_small(jobs)
        now = self.now()
        given = {id: self._checked_creation(id, event) for id, event in jobs.items()}
        self.order.check_new(given)
        created = {id: begin(id, completed(id, event), now) for id, event in given.items()}
        new = {
            id: self.logs.prepare(
                None, job, self._entries(Step(job, (job.created,)), now), holder=holder
            )
            for id, job in created.items()
        }
        while new:
            try:
                self.logs.commit(list(new.values()), [created[id] for id in new])
                break
            except Conflict:
                existing = self.store.existing(list(new))
                if not (taken := [id for id in new if id in existing]):
                    raise
            for id in taken:
                created[id] = self._existing(id, given[id])
                del new[id]
        return created

    def _checked_creation(self, id: str, event: Created) -> Created:
        checked = self._checked(id, event)
        assert isinstance(checked, Created)
        check_creation(id, checked)
        return checked

    def _existing(self, id: str, given: Created) -> Job:
        job = self.logs.current(id)
        if found := differences(job.created, given):
            raise JobExists(id, found)
        return job

    def map(
        self,
        id: str,
        *,
        unavailable: Mapping[str, str] | None = None,
        destination: Destination | str | None = None,
        lease: Lease | None = None,
    ) -> Job:
        check_job_id(id)
        if not isinstance(unavailable, Mapping | None):
            raise InvalidFact(f'job {quoted(id)}: give unavailable as {{"name": "why"}}')
        answers: dict[tuple[datetime | None, int], dict[str, Answer]] = {}

        others: Others

        def placing(job: Job, now: datetime) -> Step:
            nonlocal others
            others = self.order.others(job)
            choice = _choice(job, destination)
            known = answers.setdefault((job.created_at, job.standing.attempt), {})
            while True:
                step = decide_placement(
                    job,
                    now,
                    unavailable=unavailable or EMPTY,
                    answers=known,
                    choice=choice,
                    earlier=others.earlier,
                    running=others.running,
                )
                if not isinstance(step, AskMapper):
                    return step
                if not known and not _is_same(self.logs.current(id), job):
                    raise Conflict  # a mapper must not be asked about a job that has moved on
                known[step.mapper] = self._ask(step.mapper, job)

        def in_order(step: Step, append: Append) -> list[Append]:
            if lease and _waits(step.job):
                return self.order.setting_aside(step.job, others, append)
            if append.slot and append.slot.held:
                return [append._replace(slot=append.slot._replace(must_fit=True))]
            return [append]

        return self._change({id: placing}, lease, in_order)[id]

    def begin_submit(self, id: str, *, host: str | None = None, lease: Lease | None = None) -> str:
        check_job_id(id)
        token = f"lc-{os.urandom(12).hex()}"
        self._change({id: lambda job, now: decide_submission(job, now, token, host)}, lease)
        return token

    def record(self, id: str, *facts: Event, lease: Lease | None = None) -> Job:
        check_job_id(id)
        return self._change({id: self._deciding_on(id, facts)}, lease)[id]

    def record_all(self, facts: Mapping[str, Sequence[Event]]) -> dict[str, Job]:
        """Record the facts of every job in one transaction, or none."""
        _require_small(facts)
        return self._change({id: self._deciding_on(id, own) for id, own in facts.items()})

    def claim(
        self, holder: Holder, limit: int, job: str | None = None, labels: Mapping[str, str] = EMPTY
    ) -> Sequence[Lease]:
        """Claim as the store does, but only jobs that have all the *labels*."""
        if not labels:
            return self.store.claim(holder, limit, job)
        leases: list[Lease] = []
        for id, first_record in self.store.unclaimed(holder):
            if len(leases) >= limit:
                break
            with suppress(DamagedLog):
                created = self.logs.wire.decode(id, 1, first_record).event
                its = created.labels if isinstance(created, Created) else EMPTY
                if job in (None, id) and labels.items() <= its.items():
                    leases += self.store.claim(holder, 1, id)
        return leases

    def _deciding_on(self, id: str, facts: Sequence[Event]) -> Deciding:
        checked = [self._checked(id, fact) for fact in facts]

        def deciding(job: Job, now: datetime) -> Step:
            appended: tuple[Event, ...] = ()
            for fact in checked:
                job, new = decide(job, fact, now)
                appended += new
            return Step(job, appended)

        return deciding

    def _checked(self, id: str, event: Event) -> Event:
        try:
            return self.logs.wire.checked(event)
        except InvalidFact as error:
            raise InvalidFact(f"job {quoted(id)}: {error}") from None

    def _entries(self, step: Step, now: datetime) -> list[Entry]:
        job = step.job
        writer = self._writer or f"{self._host}:{os.getpid()}"
        numbered = enumerate(step.events, job.seq - len(step.events) + 1)
        return [Entry(job.id, seq, now, writer, event) for seq, event in numbered]

    def _change(
        self, jobs: Mapping[str, Deciding], lease: Lease | None = None, amend: Amend | None = None
    ) -> dict[str, Job]:
        """Decide on the cached jobs, and again on the stored ones if the cache proves stale."""
        trust_cache = True
        while True:
            steps, appends = [], []
            try:
                for id, deciding in jobs.items():
                    (before, last_record), step, now = self._decide(id, deciding, trust_cache)
                    steps.append(step)
                    if step.events or (amend and lease and _waits(step.job)):
                        entries = self._entries(step, now)
                        append = self.logs.prepare(
                            before, step.job, entries, lease=lease, previous=last_record
                        )
                        appends += amend(step, append) if amend else [append]
                if appends:
                    self.logs.commit(appends, [step.job for step in steps if step.events])
                break
            except Conflict:
                trust_cache = False
        for step in steps:
            _announce(step)
        return {step.job.id: step.job for step in steps}

    def _decide(
        self, id: str, deciding: Deciding, trust_cache: bool
    ) -> "tuple[Head, Step, datetime]":
        """Only an append tests the cache, so what would append nothing is decided afresh."""
        if trust_cache and (head := self.logs.cached(id)):
            with suppress(InvalidFact):
                step = deciding(head.job, now := self.now())
                if step.events:
                    return head, step, now
        head, now = self.logs.head(id), self.now()
        return head, deciding(head.job, now), now

    def _ask(self, name: str, job: Job) -> Answer:
        who = f"mapper {quoted(name)}"
        try:
            mapper = self._mappers.get(name) or _installed_mapper(name)
            if mapper is None:
                return NoAnswer(f"{who} is not registered in this process")
            answer = mapper(job)
        except Exception as error:
            words = str(error).encode(errors="replace").decode()
            if isinstance(error, LifecycleError):  # how a mapper says "not yet"
                return NoAnswer(with_words(f"{who} has no answer", words))
            log.debug("%s raised for job %s", who, quoted(job.id), exc_info=True)
            return NoAnswer(with_words(f"{who} raised {type(error).__name__}", words))
        if not isinstance(answer, Destination | str):
            return NoAnswer(f"{who} returned a {type(answer).__name__}, not a Destination")
        return answer


def _require_small(jobs: Collection[str]) -> None:
    if len(jobs) > MAX_BATCH_JOBS:
        raise InvalidFact(f"{len(jobs):,} jobs are above one call's limit of {MAX_BATCH_JOBS:,}")


def _waits(job: Job) -> bool:
    return job.blocked is not None and job.blocked.for_jobs


def _is_same(stored: Job, cached: Job) -> bool:
    return stored.seq == cached.seq and stored.created == cached.created


def _installed_mapper(name: str) -> Mapper | None:
    with forks.held_off():
        from importlib.metadata import entry_points

    return next(
        (point.load() for point in entry_points(group=MAPPER_ENTRY_POINTS, name=name)), None
    )


def _choice(job: Job, destination: Destination | str | None) -> Destination | None:
    if isinstance(destination, str):
        if job.policy and not job.policy.destination(destination):
            hint = suggestion(destination, (d.id for d in job.policy.candidates(None)))
            raise InvalidFact(
                f"job {quoted(job.id)}: its policy has no destination {quoted(destination)}. "
                f"{hint} For one of your own, give a Destination."
            )
        return Destination(id=destination)
    if destination is None or isinstance(destination, Destination):
        return destination
    raise InvalidFact(f"job {quoted(job.id)}: {quoted(destination)} is not a Destination or a name")


def _announce(step: Step) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    for event in step.events:
        if isinstance(event, events.RetryScheduled):
            steps = "; ".join((f"retry after {event.cause}", *event.steps))
            log.info("job %s: attempt %d: %s", quoted(step.job.id), event.attempt, steps)
        elif isinstance(event, events.Blocked) and event.for_jobs and not event.failed:
            continue  # every task of a batch waits for its turn
        elif isinstance(event, events.Verdict | events.Blocked):
            log.info("job %s: %s", quoted(step.job.id), with_words(event.tag, step.job.reason))
