"""What a node keeps on its own disk: a file for each job, until it owes nothing and has sent all.

A file holds both the debts and their reports, and is replaced whole. So after a crash the store
never hears of a set-up that the node has forgotten.
"""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic, sleep
from typing import Any, NamedTuple, NoReturn
from urllib.parse import quote, unquote
from zlib import crc32

from attrs import Factory, asdict, define

from lifecycle.core import events as e
from lifecycle.core.errors import LifecycleError, quoted
from lifecycle.core.evolve import begin, evolve
from lifecycle.core.job import Job
from lifecycle.store.durable import sync_directory
from lifecycle.store.plain import Plain

_FORMAT = 1
_SUFFIX = ".json"
_POLL_SECONDS = 0.05


class Busy(LifecycleError):
    """Another hook is at work on the job."""


class Report(NamedTuple):
    at: datetime
    event: e.Event
    guess: bool = False  # it gives way to what any other node has reported


@define(kw_only=True)
class Visit:
    """One attempt's stay on this node."""

    attempt: int
    run: int  # the scheduler's number, which is the attempt's unless the scheduler repeats one
    variables: dict[str, str]  # kept, so that a sweep's clean-up sees what the set-up saw
    boot: str
    heard: float  # when a hook last spoke of it, by that boot's monotonic clock
    clean_ups: dict[str, str] = Factory(dict)
    ready: list[str] = Factory(list)  # the pairs that need no more setting up
    left: bool = False
    to_report: bool = False  # this node has yet to say how the attempt ended
    notes: dict[str, Any] = Factory(dict)  # what the scheduler's earlier hooks told


@define
class JobRecord:
    """All that the node knows of one job."""

    id: str
    visits: list[Visit] = Factory(list)
    reports: list[Report] = Factory(list)
    sent: int = 0  # how many of the reports the store has

    def report(self, *events: e.Event, guess: bool = False) -> None:
        now = datetime.now(UTC)
        self.reports += (Report(now, event, guess) for event in events)

    def visit(self, run: int) -> Visit | None:
        return next((visit for visit in reversed(self.visits) if visit.run == run), None)

    def job(self) -> Job:
        """Return the job as this node sees it: an attempt is over when it has left here."""
        job = begin(self.id, e.Created(), None)
        for at, event, _ in self.reports:
            if isinstance(event, e.ResourceFact | e.Waived):
                job = evolve(job, event, at)
        for visit in self.visits:
            if visit.left:
                job = evolve(job, e.Aborted(attempt=visit.attempt), None)
        return job

    def is_finished(self) -> bool:
        return (
            self.sent == len(self.reports)
            and all(visit.left and not visit.to_report for visit in self.visits)
            and not self.job().ledger.open
        )


class Spool:
    def __init__(self, root: Path, node: str) -> None:
        self.node = node
        self.directory = root / quote(node, safe="")
        for directory in (root, self.directory):
            _make_private(directory)

    @classmethod
    def all_under(cls, root: Path) -> list["Spool"]:
        return [cls(root, unquote(lock.parent.name)) for lock in sorted(root.glob("*/jobs.lock"))]

    def ids(self) -> list[str]:
        return sorted(unquote(path.stem) for path in self.directory.glob(f"*{_SUFFIX}"))

    def read(self, id: str) -> JobRecord:
        path = self._path(id)
        try:
            return _decode(id, json.loads(path.read_bytes()))
        except FileNotFoundError:
            return JobRecord(id)
        except (ValueError, TypeError, KeyError) as error:
            raise LifecycleError(
                f"{path} cannot be read: {error}. "
                f"Clean up after job {quoted(id)} by hand, and remove that file."
            ) from None

    @contextmanager
    def open(self, id: str, deadline: float) -> Iterator[JobRecord]:
        """Lock a job against this node's other hooks, and save what has changed afterwards."""
        with (self.directory / "jobs.lock").open("a") as locks:
            # A byte of one file for each job, so that no lock file has to be removed.
            while not _lock(locks.fileno(), crc32(id.encode()) >> 1):
                if monotonic() >= deadline:
                    raise Busy(f"another hook on {self.node} is still at work on job {quoted(id)}")
                sleep(_POLL_SECONDS)
            record = self.read(id)
            before = _encode(record)
            yield record
            if record.is_finished():
                self._path(id).unlink(missing_ok=True)
            elif _encode(record) != before:
                self.save(record)

    def save(self, record: JobRecord) -> None:
        """Return once the record would survive a power cut."""
        path = self._path(record.id)
        draft = path.with_suffix(".draft")
        try:
            with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(_encode(record))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
            sync_directory(self.directory)
        except OSError as error:
            raise LifecycleError(f"{path} cannot be written: {error.strerror}.") from None

    def _path(self, id: str) -> Path:
        return self.directory / f"{quote(id, safe='[]')}{_SUFFIX}"


def _make_private(directory: Path) -> None:
    with suppress(FileExistsError):
        directory.mkdir(mode=0o700, parents=True)
        sync_directory(directory.parent)
    status = directory.stat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise LifecycleError(
            f"{directory} holds commands that the hooks run, and another user can write to it. "
            "Give it to the hooks' user, with mode 700, and run this as that user."
        )


def _lock(descriptor: int, byte: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _no_policy(_: object) -> NoReturn:
    raise ValueError("an observed job has no policy")


_PLAIN = Plain(readable=True, digest_of=_no_policy, policy_of=_no_policy)


def _encode(record: JobRecord) -> str:
    news = [
        [at.isoformat(), event.tag, _PLAIN.fields_of(event), guess]
        for at, event, guess in record.reports
    ]
    visits = [asdict(visit) for visit in record.visits]
    return json.dumps({"format": _FORMAT, "visits": visits, "news": news, "sent": record.sent})


def _decode(id: str, plain: Any) -> JobRecord:
    if plain["format"] != _FORMAT:
        raise ValueError(f"it has format {plain['format']}, which a later release wrote")
    news = [
        Report(datetime.fromisoformat(at), _PLAIN.event(tag, fields), guess)
        for at, tag, fields, guess in plain["news"]
    ]
    return JobRecord(id, [Visit(**visit) for visit in plain["visits"]], news, plain["sent"])
