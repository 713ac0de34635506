"""Deciding on a job and appending what follows: the interface for our own upper layers.

Hosts use `Journal`. Its recorder adds what only we need: the store's logs, and leases.
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import PurePath
from typing import Any

from attrs import evolve, fields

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
from lifecycle.core.values import EMPTY
from lifecycle.core.wording import with_words
from lifecycle.store import forks
from lifecycle.store.base import Conflict, Lease, Store

Path = str | os.PathLike[str]
Mapper = Callable[[Job], Destination | str]

MAPPER_ENTRY_POINTS = "lifecycle.mappers"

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
            from lifecycle.store.logs import Logs

        self.logs = Logs(store)
        self.store = self.logs.store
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
        given = self._checked(id, event)
        assert isinstance(given, Created)
        check_creation(id, given)
        created = _anchored(id, given)
        now = self.now()
        job = begin(id, created, now)
        entries = self._entries(Step(job, (created,)), now)
        try:
            return self.logs.commit(self.logs.prepare(None, job, entries, holder=holder), job)
        except Conflict:
            job = self.logs.current(id)
        if differences := _differences(job.created, given):
            raise InvalidFact(f"job {quoted(id)} already exists, and differs in its {differences}")
        return job

    def map(
        self,
        id: str,
        *,
        unavailable: Mapping[str, str] | None = None,
        destination: Destination | str | None = None,
        lease: Lease | None = None,
    ) -> Job:
        if not isinstance(unavailable, Mapping | None):
            raise InvalidFact(f'job {quoted(id)}: give unavailable as {{"name": "why"}}')
        answers: dict[tuple[datetime | None, int], dict[str, Answer]] = {}

        def placing(job: Job, now: datetime) -> Step:
            choice = _choice(job, destination)
            known = answers.setdefault((job.created_at, job.standing.attempt), {})
            while True:
                step = decide_placement(
                    job, now, unavailable=unavailable or EMPTY, answers=known, choice=choice
                )
                if not isinstance(step, AskMapper):
                    return step
                if not known and not _is_same(self.logs.current(id), job):
                    raise Conflict  # a mapper must not be asked about a job that has moved on
                known[step.mapper] = self._ask(step.mapper, job)

        return self._change(id, placing, lease)

    def begin_submit(self, id: str, *, host: str | None = None, lease: Lease | None = None) -> str:
        token = f"lc-{os.urandom(12).hex()}"
        self._change(id, lambda job, now: decide_submission(job, now, token, host), lease)
        return token

    def record(self, id: str, *facts: Event, lease: Lease | None = None) -> Job:
        checked = [self._checked(id, fact) for fact in facts]

        def deciding(job: Job, now: datetime) -> Step:
            appended: tuple[Event, ...] = ()
            for fact in checked:
                job, new = decide(job, fact, now)
                appended += new
            return Step(job, appended)

        return self._change(id, deciding, lease)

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
        self, id: str, deciding: Callable[[Job, datetime], Step], lease: Lease | None = None
    ) -> Job:
        """Decide on the cached job, and again on the stored one if the cache proves stale."""
        check_job_id(id)
        head = self.logs.cached(id)
        while True:
            fresh = head is None
            job, last_record = head or self.logs.head(id)
            now = self.now()
            try:
                step = deciding(job, now)
                if step.events:
                    entries = self._entries(step, now)
                    append = self.logs.prepare(
                        job, step.job, entries, lease=lease, previous=last_record
                    )
                    self.logs.commit(append, step.job)
                    _announce(step)
                if step.events or fresh:
                    return step.job
            except Conflict:
                pass
            except InvalidFact:
                if fresh:
                    raise
            head = None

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


def creation(
    policy: Policy,
    *,
    tool: str = "",
    command: Sequence[Path] = (),
    directory: Path | None = None,
    inputs: Sequence[Path] = (),
    outputs: Sequence[Path] = (),
    optional_outputs: Sequence[Path] = (),
    open_files: bool = False,
    labels: Mapping[str, str] = EMPTY,
    **request: Any,
) -> Created:
    """Return the event that begins a governed job, from the arguments of ``Journal.create``."""
    if not isinstance(policy, Policy):
        raise PolicyError(f"{quoted(policy)} is not a Policy. Read one with load_policy().")
    asked = Request(**request)
    policy.check_request(asked)
    details: dict[str, Any] = {
        "command": _as_text(command),
        "directory": _as_text(directory),
        "inputs": _as_text(inputs),
        "outputs": _as_text(outputs),
        "optional_outputs": _as_text(optional_outputs),
    }
    return Created(
        tool=tool,
        policy=policy,
        asked=asked,
        request=policy.request_for(str(tool), asked),
        open_files=open_files,
        labels=labels,
        **details,
    )


def _is_same(stored: Job, cached: Job) -> bool:
    return stored.seq == cached.seq and stored.created == cached.created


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


def _anchored(id: str, created: Created) -> Created:
    """Give a job its creator's directory, unless it names an absolute one or runs no command."""
    named = created.directory
    if os.path.isabs(named) if named else not created.command:
        return created
    try:
        directory = str(PurePath(os.getcwd(), named or ""))
        directory.encode()
    except (FileNotFoundError, UnicodeEncodeError):
        why = f"job {quoted(id)}: the current directory has been removed, or its name is not UTF-8"
        if named:
            raise InvalidFact(f"{why}, so give an absolute directory") from None
        log.warning("%s, so it runs in scratch", why)
        return created
    return evolve(created, directory=directory, directory_implied=not named)


def _differences(stored: Created, given: Created) -> str:
    if _is_same_directory(stored, given.directory):
        given = evolve(given, directory=stored.directory)
    names = [f.name for f in fields(Created) if f.name not in ("asked", "directory_implied")]
    return " and ".join(name for name in names if getattr(stored, name) != getattr(given, name))


def _is_same_directory(stored: Created, named: str | None) -> bool:
    """A call may be repeated from another directory."""
    if not named:
        return stored.directory_implied
    parts, named_parts = PurePath(stored.directory or "").parts, PurePath(named).parts
    return parts[len(parts) - len(named_parts) :] == named_parts


def _announce(step: Step) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    for event in step.events:
        if isinstance(event, events.RetryScheduled):
            steps = "; ".join((f"retry after {event.cause}", *event.steps))
            log.info("job %s: attempt %d: %s", quoted(step.job.id), event.attempt, steps)
        elif isinstance(event, events.Verdict | events.Blocked):
            log.info("job %s: %s", quoted(step.job.id), with_words(event.tag, step.job.reason))
