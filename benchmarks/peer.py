"""The eventsourcing package storing our events, in two of the set-ups that its docs give.

It is handed every decision ready-made, and its aggregate keeps only a phase and a few fields.
Its writers keep their aggregates in memory, so an append reads nothing.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime
from functools import cache
from itertools import count
from typing import Any, ClassVar
from urllib.parse import urlsplit

import msgspec
from eventsourcing.application import Application
from eventsourcing.domain import BaseAggregate, CanInitAggregate, CanMutateAggregate
from eventsourcing.persistence import Mapper, Notification, StoredEvent
from eventsourcing.utils import get_topic, resolve_topic

from benchmarks import workload
from lifecycle.store.plain import MICROSECOND, Plain
from lifecycle.store.wire import pack_policy

Fields = dict[str, Any]

_PAGE = 2_000


@cache
def _model(attempts: int) -> list[list[tuple[str, Fields]]]:
    plain = Plain(readable=True, digest_of=lambda p: pack_policy(p)[0], policy_of=lambda _: None)
    return [
        [(e.event.tag, {**plain.fields_of(e.event), "writer": e.writer}) for e in call]
        for call in workload.transactions(attempts)
    ]


def _calls(number: int) -> Iterator[list[tuple[str, Fields]]]:
    for call in _model(workload.attempts_of(number)):
        (tag, fields), *decisions = call
        if tag == "created":
            fields = fields | {"tool": f"tool-{number % 40}"}
        elif tag != "mapped":
            its = workload.varying(number, fields["attempt"])
            its |= {"peak_memory": its["peak_memory"].bytes}
            its |= {"elapsed": its["elapsed"] // MICROSECOND}
            fields = {key: its.get(key, value) for key, value in fields.items()}
        yield [(tag, fields), *decisions]


_FIELDS = {tag: list(fields) for call in _model(2) for tag, fields in call}


class _Peer:
    env: ClassVar[dict[str, str]] = {}
    classes: ClassVar[dict[str, Any]]

    def __init__(self, url: str) -> None:
        env = {"ORIGINATOR_ID_TYPE": "text", **self.env}
        if "://" in url:
            parts = urlsplit(url)
            env |= {
                "PERSISTENCE_MODULE": "eventsourcing.postgres",
                "POSTGRES_DBNAME": parts.path[1:],
                "POSTGRES_HOST": str(parts.hostname),
                "POSTGRES_PORT": str(parts.port),
                "POSTGRES_USER": str(parts.username),
                "POSTGRES_PASSWORD": str(parts.password),
                "POSTGRES_ENABLE_DB_FUNCTIONS": "y",
            }
        else:
            env |= {
                "PERSISTENCE_MODULE": "eventsourcing.sqlite",
                "SQLITE_DBNAME": url,
                "SQLITE_LOCK_TIMEOUT": "600",
            }
        self.app: Application[str] = Application(env)

    def apply(self, job: Any, event: Any) -> Any:
        raise NotImplementedError

    def event(self, number: int, version: int, tag: str, fields: Fields) -> Any:
        header = {"originator_id": workload.name(number), "originator_version": version}
        return self.classes[tag](**header, timestamp=datetime.now(UTC), **fields)

    def run(self, number: int) -> Iterator[None]:
        job, version = None, 0
        for call in _calls(number):
            new = [self.event(number, n, *each) for n, each in enumerate(call, version + 1)]
            job, version = self.project(job, new), version + len(new)
            self.app.save(*new)
            yield

    def load(self, numbers: range, live_below: int) -> None:
        for start in range(0, len(numbers), 500):
            batch = []
            for number in numbers[start : start + 500]:
                calls = list(_calls(number))[: -1 if workload.is_live(number, live_below) else None]
                flat = (each for call in calls for each in call)
                batch += [self.event(number, n, *each) for n, each in enumerate(flat, 1)]
            self.app.save(*batch)

    def events_by_call(self, number: int) -> list[list[Any]]:
        versions = count(1)
        return [[self.event(number, next(versions), *e) for e in call] for call in _calls(number)]

    def project(self, job: Any, events: Iterable[Any]) -> Any:
        for event in events:
            job = self.apply(job, event)
        return job

    def restart(self) -> int:
        """It has no index of live jobs, so it reads just the beginnings and the verdicts."""
        begun, ended = (get_topic(self.classes[tag]) for tag in ("created", "succeeded"))
        live = set()
        for notification in self._log([begun, ended]):
            (live.add if notification.topic == begun else live.remove)(notification.originator_id)
        jobs = (self.app.repository.get(id, projector_func=self.project) for id in live)
        return sum(job.phase == "started" for job in jobs)

    def replay(self) -> int:
        """Read the whole log in pages, which is faster than asking for each aggregate."""
        jobs: dict[Any, Any] = {}
        to_event, apply = self.app.mapper.to_domain_event, self.apply
        for notification in self._log([]):
            id = notification.originator_id
            jobs[id] = apply(jobs.get(id), to_event(notification))
        return len(jobs)

    def _log(self, topics: list[str]) -> Iterator[Notification]:
        start = 1
        while page := self.app.recorder.select_notifications(start, _PAGE, topics=topics):
            yield from page
            start = page[-1].id + 1

    def close(self) -> None:
        self.app.close()


def _published(classes: dict[str, Any]) -> dict[str, Any]:
    """A stored event names its class, which must then be found in this module."""
    for cls in classes.values():
        cls.__module__ = __name__
        globals()[cls.__name__] = cls
    return classes


# The fastest documented set-up: immutable msgspec structs, with a mapper for them.


class _Struct(msgspec.Struct, frozen=True):
    originator_id: str
    originator_version: int
    timestamp: datetime


class _JobStruct(msgspec.Struct, frozen=True):
    phase: str
    attempt: int = 0
    destination: Any = None


class StructMapper(Mapper[str]):
    def to_stored_event(self, event: Any) -> StoredEvent:
        state = msgspec.json.encode(event)
        return StoredEvent(
            event.originator_id, event.originator_version, get_topic(type(event)), state
        )

    def to_domain_event(self, stored: StoredEvent) -> Any:
        return msgspec.json.decode(stored.state, type=resolve_topic(stored.topic))


class Fastest(_Peer):
    env: ClassVar = {"MAPPER_TOPIC": get_topic(StructMapper)}
    classes: ClassVar = _published(
        {tag: msgspec.defstruct(tag, names, bases=(_Struct,)) for tag, names in _FIELDS.items()}
    )

    def apply(self, job: Any, event: Any) -> Any:
        phase = type(event).__name__
        if phase == "mapped":
            return _JobStruct(phase, event.attempt, event.destination)
        return msgspec.structs.replace(job, phase=phase) if job else _JobStruct(phase)


# The set-up of its tutorial: a mutable Aggregate, and the default JSON transcoder.


class Job(BaseAggregate[str]):
    phase = "created"

    def __init__(self, tool: str, policy: str, request: Fields, writer: str) -> None:
        self.tool, self.policy, self.request = tool, policy, request


@dataclass(frozen=True)
class _Header(CanMutateAggregate[str]):
    originator_id: str
    originator_version: int
    timestamp: datetime


@dataclass(frozen=True)
class _Beginning(_Header, CanInitAggregate[str]):
    originator_topic: str


class _Change(_Header):
    def apply(self, job: Any) -> None:
        job.phase = type(self).__name__.lower()
        if job.phase == "mapped":
            job.attempt, job.destination = self.attempt, self.destination


class Usual(_Peer):
    classes: ClassVar = _published(
        {
            tag: make_dataclass(
                tag.title(),
                names,
                bases=(_Beginning if tag == "created" else _Change,),
                frozen=True,
            )
            for tag, names in _FIELDS.items()
        }
    )

    def event(self, number: int, version: int, tag: str, fields: Fields) -> Any:
        topic = {"originator_topic": get_topic(Job)} if tag == "created" else {}
        return super().event(number, version, tag, fields | topic)

    def apply(self, job: Any, event: Any) -> Any:
        return event.mutate(job)
