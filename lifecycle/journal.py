"""The embedding API: report what happened, and read what follows from it."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

from attrs import fields

from lifecycle.core import events
from lifecycle.core.admit import check_creation, check_job_id
from lifecycle.core.decide import Step, decide, decide_placement, decide_submission
from lifecycle.core.errors import InvalidFact, LifecycleError, PolicyError, quoted, suggestion
from lifecycle.core.events import Created, Entry, Event
from lifecycle.core.evolve import begin
from lifecycle.core.job import Job
from lifecycle.core.place import Answer, AskMapper, NoAnswer
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request
from lifecycle.core.units import Size
from lifecycle.core.values import EMPTY
from lifecycle.core.wording import with_words
from lifecycle.store import forks, open_store
from lifecycle.store.base import Conflict, Lease, Store

if TYPE_CHECKING:
    from lifecycle.store.logs import Logs

Path = str | os.PathLike[str]
Mapper = Callable[[Job], Destination | str]

MAPPER_ENTRY_POINTS = "lifecycle.mappers"

log = logging.getLogger("lifecycle")


def _system_clock() -> datetime:
    return datetime.now(UTC)


class Journal:
    """The logs of many jobs. Safe across threads and fork; a call returns once it is durable."""

    def __init__(
        self,
        store: Store,
        *,
        writer: str | None = None,
        clock: Callable[[], datetime] | None = None,
        mappers: Mapping[str, Mapper] | None = None,
    ) -> None:
        with forks.held_off():  # like the drivers, the codec comes with the first store
            from lifecycle.store.logs import Logs

        self._logs = Logs(store)
        self._writer = writer
        self._clock = clock or _system_clock
        self._mappers = EMPTY if mappers is None else mappers
        self._host = os.uname().nodename.partition(".")[0]

    @classmethod
    def open(
        cls,
        url: Path,
        *,
        writer: str | None = None,
        clock: Callable[[], datetime] | None = None,
        mappers: Mapping[str, Mapper] | None = None,
    ) -> Self:
        """Open or create a store: a path, ``postgresql://…`` or ``memory:``."""
        return cls(open_store(url), writer=writer, clock=clock, mappers=mappers)

    def close(self) -> None:
        self._logs.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def now(self) -> datetime:
        now = self._clock()
        if not isinstance(now, datetime) or now.utcoffset() is None:
            raise LifecycleError(f"clock() returned {quoted(now)}, not a datetime with a time zone")
        return now.astimezone(UTC)

    def create(
        self,
        id: str,
        policy: Policy,
        *,
        tool: str = "",
        memory: Size | str | None = None,
        walltime: timedelta | str | None = None,
        cores: int | None = None,
        gpus: int | None = None,
        preemptible: str | None = None,
        requires: Sequence[str] = (),
        destination: str | None = None,
        params: Mapping[str, Any] = EMPTY,
        env: Mapping[str, str] = EMPTY,
        command: Sequence[Path] = (),
        directory: Path | None = None,
        inputs: Sequence[Path] = (),
        outputs: Sequence[Path] = (),
        optional_outputs: Sequence[Path] = (),
        open_files: bool = False,
        labels: Mapping[str, str] = EMPTY,
        _holder: str | None = None,
    ) -> Job:
        """Begin a governed job. Repeating the call changes nothing."""
        if not isinstance(policy, Policy):
            raise PolicyError(f"{quoted(policy)} is not a Policy. Read one with load_policy().")
        asked = Request(
            memory=memory,
            walltime=walltime,
            cores=cores,
            gpus=gpus,
            preemptible=preemptible,
            requires=requires,
            destination=destination,
            params=params,
            env=env,
        )
        policy.check_request(asked)
        details: dict[str, Any] = {
            "command": _as_text(command),
            "directory": _as_text(directory),
            "inputs": _as_text(inputs),
            "outputs": _as_text(outputs),
            "optional_outputs": _as_text(optional_outputs),
        }
        created = Created(
            tool=tool,
            policy=policy,
            asked=asked,
            request=policy.request_for(str(tool), asked),
            open_files=open_files,
            labels=labels,
            **details,
        )
        return self._begin(id, created, _holder)

    def observe(
        self,
        id: str,
        *,
        tool: str = "",
        memory: Size | str | None = None,
        walltime: timedelta | str | None = None,
        cores: int | None = None,
        gpus: int | None = None,
        labels: Mapping[str, str] = EMPTY,
    ) -> Job:
        """Begin a job about which the host decides everything, and reports its decisions."""
        request = Request(memory=memory, walltime=walltime, cores=cores, gpus=gpus)
        return self._begin(id, Created(tool=tool, request=request, labels=labels))

    def map(
        self,
        id: str,
        *,
        unavailable: Mapping[str, str] | None = None,
        destination: Destination | str | None = None,
        _lease: Lease | None = None,
    ) -> Job:
        """Open the next attempt, or block or fail the job. Does nothing unless Map is due."""
        if not isinstance(unavailable, Mapping | None):
            raise InvalidFact(f'job {quoted(id)}: give unavailable as {{"name": "why"}}')
        answers: dict[int, dict[str, Answer]] = {}

        def placing(job: Job, now: datetime) -> Step:
            choice = _choice(job, destination)
            known = answers.setdefault(job.standing.attempt, {})
            while True:
                step = decide_placement(
                    job, now, unavailable=unavailable or EMPTY, answers=known, choice=choice
                )
                if not isinstance(step, AskMapper):
                    return step
                if not known and self._logs.current(id).seq != job.seq:
                    raise Conflict  # a mapper must not be asked about a job that has moved on
                known[step.mapper] = self._ask(step.mapper, job)

        return self._change(id, placing, _lease)

    def begin_submit(self, id: str, *, host: str | None = None, _lease: Lease | None = None) -> str:
        """Claim the submission that is due: one caller gets its token, any other InvalidFact.

        Give *host* if only that machine will be able to reach the attempt.
        """
        token = f"lc-{os.urandom(12).hex()}"
        self._change(id, lambda job, now: decide_submission(job, now, token, host), _lease)
        return token

    def record(self, id: str, *facts: Event, _lease: Lease | None = None) -> Job:
        """Append the facts that are news, and the decisions that follow, in one transaction."""
        checked = [self._checked(id, fact) for fact in facts]

        def deciding(job: Job, now: datetime) -> Step:
            appended: tuple[Event, ...] = ()
            for fact in checked:
                job, new = decide(job, fact, now)
                appended += new
            return Step(job, appended)

        return self._change(id, deciding, _lease)

    def get(self, id: str) -> Job:
        check_job_id(id)
        return self._logs.current(id)

    def history(self, id: str) -> Sequence[Entry]:
        check_job_id(id)
        return self._logs.read(id).entries

    def find(self, *, external_id: str) -> Job | None:
        """Return the job behind a scheduler's id; the latest, if the id was used again."""
        id = self._logs.behind(external_id)
        return None if id is None else self._logs.current(id)

    def unsettled(self) -> Iterator[Job]:
        """Yield the jobs with no verdict or with something owed. A damaged one is logged."""
        for job, _ in self._logs.scan(lambda damage: log.error("%s", damage), unsettled=True):
            yield job

    def _checked(self, id: str, event: Event) -> Event:
        try:
            return self._logs.wire.checked(event)
        except InvalidFact as error:
            raise InvalidFact(f"job {quoted(id)}: {error}") from None

    def _entries(self, step: Step, now: datetime) -> list[Entry]:
        job = step.job
        writer = self._writer or f"{self._host}:{os.getpid()}"
        numbered = enumerate(step.events, job.seq - len(step.events) + 1)
        return [Entry(job.id, seq, now, writer, event) for seq, event in numbered]

    def _begin(self, id: str, event: Created, holder: str | None = None) -> Job:
        created = self._checked(id, event)
        assert isinstance(created, Created)
        check_creation(id, created)
        now = self.now()
        job = begin(id, created, now)
        entries = self._entries(Step(job, (created,)), now)
        try:
            return self._logs.commit(self._logs.prepare(None, job, entries, holder=holder), job)
        except Conflict:
            job = self._logs.current(id)
        if differences := _differences(job.created, created):
            raise InvalidFact(f"job {quoted(id)} already exists, and differs in its {differences}")
        return job

    def _change(
        self, id: str, deciding: Callable[[Job, datetime], Step], lease: Lease | None = None
    ) -> Job:
        """Decide on the cached job, and again on the stored one if the cache proves stale."""
        check_job_id(id)
        job = self._logs.cached(id)
        while True:
            fresh, job = job is None, job or self._logs.current(id)
            now = self.now()
            try:
                step = deciding(job, now)
                if step.events:
                    append = self._logs.prepare(
                        job, step.job, self._entries(step, now), lease=lease
                    )
                    self._logs.commit(append, step.job)
                    _announce(step)
                if step.events or fresh:
                    return step.job
            except Conflict:
                pass
            except InvalidFact:
                if fresh:
                    raise
            job = None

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


def logs_of(journal: Journal) -> "Logs":
    """Give our own upper layers the store behind a journal. Hosts have no need of it."""
    return journal._logs


def _installed_mapper(name: str) -> Mapper | None:
    with forks.held_off():
        from importlib.metadata import entry_points

    return next(
        (point.load() for point in entry_points(group=MAPPER_ENTRY_POINTS, name=name)), None
    )


def _as_text(paths: object) -> object:
    if isinstance(paths, list | tuple):
        return [_as_text(path) for path in paths]
    return os.fspath(paths) if isinstance(paths, os.PathLike) else paths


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


def _differences(stored: Created, given: Created) -> str:
    names = [field.name for field in fields(Created) if field.name != "asked"]
    return " and ".join(name for name in names if getattr(stored, name) != getattr(given, name))


def _announce(step: Step) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    for event in step.events:
        if isinstance(event, events.RetryScheduled):
            steps = "; ".join((f"retry after {event.cause}", *event.steps))
            log.info("job %s: attempt %d: %s", quoted(step.job.id), event.attempt, steps)
        elif isinstance(event, events.Verdict | events.Blocked):
            log.info("job %s: %s", quoted(step.job.id), with_words(event.tag, step.job.reason))
