"""The embedding API: report what happened, and read what follows from it."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Self

from lifecycle.core.admit import check_job_id
from lifecycle.core.errors import (
    DamagedLog,
    LifecycleError,
    PolicyError,
    quoted,
    suggestion,
)
from lifecycle.core.events import Created, Entry, Event
from lifecycle.core.filters import Filters
from lifecycle.core.job import Job
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request
from lifecycle.core.units import Size
from lifecycle.core.values import EMPTY, at, text_table
from lifecycle.core.vocabulary import Cause, Phase, Result
from lifecycle.new_jobs import Path, creation
from lifecycle.recorder import Mapper, Recorder
from lifecycle.store import forks, open_store
from lifecycle.store.base import Store

log = logging.getLogger("lifecycle")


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
        self.recorder = Recorder(store, writer, clock, mappers)
        """Internal."""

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
        self.recorder.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def now(self) -> datetime:
        return self.recorder.now()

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
        literal_env: Mapping[str, str] = EMPTY,
        command: Sequence[Path] = (),
        directory: Path | None = None,
        inputs: Sequence[Path] = (),
        outputs: Sequence[Path] = (),
        optional_outputs: Sequence[Path] = (),
        open_files: bool = False,
        labels: Mapping[str, str] = EMPTY,
        input_size: Size | str | None = None,
        after: str | Sequence[str] = (),
        after_any: str | Sequence[str] = (),
    ) -> Job:
        """Begin a governed job. Repeating the call changes nothing."""
        created = creation(
            policy,
            tool=tool,
            memory=memory,
            walltime=walltime,
            cores=cores,
            gpus=gpus,
            preemptible=preemptible,
            requires=requires,
            destination=destination,
            params=params,
            env=env,
            literal_env=literal_env,
            command=command,
            directory=directory,
            inputs=inputs,
            outputs=outputs,
            optional_outputs=optional_outputs,
            open_files=open_files,
            labels=labels,
            input_size=input_size,
            after=after,
            after_any=after_any,
        )
        return self.recorder.create(id, created)

    def create_many(self, policy: Policy, jobs: Mapping[str, Mapping[str, Any]]) -> dict[str, Job]:
        """Begin jobs in one transaction: all, or none. Each id has its keywords of ``create``."""
        created = {}
        for id, details in jobs.items():
            try:
                created[id] = creation(policy, **details)
            except PolicyError as error:
                raise PolicyError(f"job {quoted(id)}: {error}") from None
        return self.recorder.create_all(created)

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
        input_size: Size | str | None = None,
    ) -> Job:
        """Begin a job about which the host decides everything, and reports its decisions."""
        request = Request(memory=memory, walltime=walltime, cores=cores, gpus=gpus)
        size = None if input_size is None else at("input_size", Size.parse, input_size)
        created = Created(tool=tool, request=request, labels=labels, input_size=size)
        return self.recorder.create(id, created)

    def map(
        self,
        id: str,
        *,
        unavailable: Mapping[str, str] | None = None,
        destination: Destination | str | None = None,
    ) -> Job:
        """Open the next attempt, or block or fail the job. Does nothing unless Map is due."""
        return self.recorder.map(id, unavailable=unavailable, destination=destination)

    def begin_submit(self, id: str, *, host: str | None = None) -> str:
        """Claim the submission that is due: one caller gets its token, any other InvalidFact.

        Give *host* if only that machine will be able to reach the attempt.
        """
        return self.recorder.begin_submit(id, host=host)

    def record(self, id: str, *facts: Event) -> Job:
        """Append the facts that are news, and the decisions that follow, in one transaction."""
        return self.recorder.record(id, *facts)

    def record_many(self, facts: Iterable[tuple[str, Event]]) -> dict[str, Job]:
        """Record each (job's id, fact) in one transaction: all, or none. Return the jobs by id."""
        by_job: dict[str, list[Event]] = {}
        for id, fact in facts:
            check_job_id(id)
            by_job.setdefault(id, []).append(fact)
        return self.recorder.record_all(by_job)

    def get(self, id: str) -> Job:
        check_job_id(id)
        return self.recorder.logs.current(id)

    def history(self, id: str) -> Sequence[Entry]:
        check_job_id(id)
        return self.recorder.logs.read(id).entries

    def find(self, *, external_id: str) -> Job | None:
        """Return the job behind a scheduler's id; the latest, if the id was used again."""
        id = self.recorder.logs.behind(external_id)
        return None if id is None else self.recorder.logs.current(id)

    def unsettled(self) -> Iterator[Job]:
        """Yield the jobs with no verdict or with something owed. A damaged one is logged."""
        for job, _ in self.recorder.logs.scan(_log_damage, unsettled=True):
            yield job

    def jobs(
        self,
        *,
        tool: str | Collection[str] = (),
        phase: str | Collection[str] = (),
        labels: Mapping[str, str] = EMPTY,
        array: str | Collection[str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        cause: str | Collection[str] = (),
        destination: str | Collection[str] = (),
        node: str | Collection[str] = (),
        min_memory: Size | str | None = None,
    ) -> Iterator[Job]:
        """Yield the jobs that pass every filter, oldest first. They are the filters of replay."""
        with forks.held_off():
            from lifecycle.store.queries import Queries

        filters = Filters(
            tools=_words("tool", tool),
            phases=_words("phase", phase, list(Phase)),
            labels=tuple(at("labels", text_table, labels).items()),
            arrays=_words("array", array),
            since=_time("since", since),
            until=_time("until", until),
            causes=_words("cause", cause, [*Cause, *Result]),
            destinations=_words("destination", destination),
            nodes=_words("node", node),
            min_memory=Request(memory=min_memory).memory,
        )
        return (job for job, _ in Queries(self.recorder.logs, _log_damage).logs(filters))


def _log_damage(damage: DamagedLog) -> None:
    log.error("%s", damage)


def _words(name: str, given: str | Collection[str], known: Collection[str] = ()) -> tuple[str, ...]:
    words = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for word in words:
        if not isinstance(word, str):
            raise LifecycleError(f"{name}: {quoted(word)} is not text")
        if known and word not in known:
            raise LifecycleError(f"{name}: {quoted(word)} is unknown. {suggestion(word, known)}")
    return words


def _time(name: str, given: datetime | None) -> datetime | None:
    if given is not None and (not isinstance(given, datetime) or given.utcoffset() is None):
        raise LifecycleError(f"{name}: {quoted(given)} is not a datetime with a time zone")
    return given
