"""The accounting logs of OpenPBS, PBS Professional and Torque.

The type of a record, and not its exit status, says whether the job goes on.
"""

import re
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import lru_cache, partial
from operator import attrgetter
from sys import intern
from typing import NamedTuple, TypeVar

from lifecycle.core.errors import quoted
from lifecycle.core.events import Aborted, Ending, Stopped
from lifecycle.core.policy import Destination
from lifecycle.core.request import NOTHING
from lifecycle.core.units import Size
from lifecycle.core.values import EMPTY, FrozenMap
from lifecycle.core.vocabulary import MAX_ATTEMPTS, Cause
from lifecycle.importers.history import At, History, Run, labelled, place
from lifecycle.importers.inputs import Input
from lifecycle.importers.remarks import BadCell, NotUnderstood, Remarks, bad
from lifecycle.importers.times import moment
from lifecycle.systems.pbs import flags
from lifecycle.systems.pbs import statuses as pbs

_T = TypeVar("_T")

# What may come first is the name of a file, as grep prints it.
_RECORD = re.compile(
    r"\s*(?:[^\s;:]++:)?(\d\d)/(\d\d)/(\d{4}) (\d\d:\d\d:\d\d)(?:\.\d+)?;(\w);([^;]*);(.*)"
)
_PAIR = re.compile(r"""(?<!\S)([\w.]++)=("[^"]*+"|'[^']*+'|\S*+)""")
_NAME = re.compile(r"(?<!\S)jobname=(.*?)(?: [\w.]++=|$)")  # it is never quoted
_TASKS = re.compile(r"(?<!\S)(?:Resource_Request_2\.0=)?-L ?(tasks=\S++)")
_OF_JOBS = "QSREDA"
_OTHERS = "CTzraMsuceLUYBFKkPpG"  # checkpoints, moves, licences, reservations, provisioning
_LABELS = ("user", "group", "account")
_ASKED = ("mem", "vmem", "pmem", "pvmem", "walltime", "ncpus", "procs", "ngpus", "select", "nodes")

_TORQUE_KEYS = {"owner", "total_execution_slots", "Resource_List.neednodes"}
_A_DURATION = "a duration like 02:03:04"
_NO_END = "no start or end is recorded, as for a job that PBS holds or a routing queue drops"


class _Record(NamedTuple):
    stamp: datetime  # in the server's zone, so it only orders the records and fills gaps
    kind: str
    text: str = ""  # the job's name; or in D and A, the whole text
    labels: FrozenMap[str] = EMPTY
    destination: Destination | None = None
    created: At = None
    start: At = None
    end: At = None
    nodes: tuple[str, ...] = ()
    status: int | None = None
    run_count: int | None = None
    peak: Size | None = None
    elapsed: timedelta | None = None
    cpu_time: timedelta | None = None
    cpu_limit: timedelta | None = None
    torque: bool = False


class Pbs:
    advice = "PBS keeps its accounting logs in $PBS_HOME/server_priv/accounting, a file a day."

    def __init__(self) -> None:
        self._records: dict[str, list[_Record]] = {}

    def __len__(self) -> int:
        return len(self._records)

    @staticmethod
    def recognises(lines: list[str]) -> bool:
        return any(_RECORD.match(line) for line in lines[:200])

    def read(self, source: Input, remarks: Remarks) -> None:
        for number, line in source.lines():
            if not line.strip():
                continue
            try:
                id, record = _parse(line, partial(remarks.leave_out, number))
            except NotUnderstood as fault:
                remarks.pass_over(number, fault)
                continue
            remarks.understood += 1
            if record:
                self._records.setdefault(id, []).append(record)

    def histories(self) -> Iterator[History]:
        # An array's own records only sum up those of its subjobs.
        arrays = {re.sub(r"\[\d+\]", "[]", id) for id in self._records if re.search(r"\d\]", id)}
        for id in list(self._records):
            records = self._records.pop(id)
            if id in arrays and "[]" in id:
                continue
            job = _Job(id)
            for record in sorted(dict.fromkeys(records), key=attrgetter("stamp")):
                if job.created and record.created and record.created != job.created:
                    yield job.history()
                    job = _Job(id)
                job.take(record)
            yield job.history()


def _parse(line: str, leave_out: Callable[[BadCell], None]) -> tuple[str, _Record | None]:
    if not (match := _RECORD.match(line)):
        raise NotUnderstood(f"{quoted(line)} is not like 01/31/2026 14:05:09;E;7.server;...")
    month, day, year, clock, kind, id, text = match.groups()
    if kind in _OTHERS:
        return id, None
    if kind not in _OF_JOBS:
        raise bad("the type", kind, "one that PBS writes")
    if not (id := id.strip())[:1].isdigit():
        raise bad("the id", id, "a job's")
    stamp = moment(f"{year}-{month}-{day}T{clock}", "the date")
    assert stamp is not None
    if kind in "DA":
        return id, _Record(stamp, kind, text.strip())
    pairs = dict(_PAIR.findall(text))
    name = _NAME.search(text)

    def read(key: str, parse: Callable[[str], _T], expected: str = "") -> _T | None:
        try:
            return parse(pairs[key]) if key in pairs else None
        except BadCell as fault:
            leave_out(fault)
        except ValueError:
            leave_out(BadCell(key, pairs[key], expected))
        return None

    created, start, end = (read(k, partial(moment, name=k)) for k in ("ctime", "start", "end"))
    tasks = " ".join(_TASKS.findall(text)) if flags.TASKS in pairs else None
    asked = (pairs.get(f"Resource_List.{key}") for key in _ASKED)
    destination, faults = _destination(pairs.get("queue", ""), tasks, *asked)
    for fault in faults:
        leave_out(fault)
    return id, _Record(
        stamp,
        kind,
        intern(name[1].strip()) if name else "",
        labelled(_LABELS, tuple(pairs.get(key, "").strip("\"'") for key in _LABELS)),
        destination,
        created,
        start,
        end,
        _hosts(pairs.get("exec_host", "")),
        read("Exit_status", flags.parse_integer, "a number"),
        read("run_count", flags.parse_integer, "a number"),
        read("resources_used.mem", flags.parse_size, "a size like 756960kb"),
        read("resources_used.walltime", flags.parse_time, _A_DURATION),
        read("resources_used.cput", flags.parse_time, _A_DURATION),
        read("Resource_List.cput", flags.parse_time, _A_DURATION)
        or read("Resource_List.pcput", flags.parse_time, _A_DURATION),
        torque="exec_vnode" not in pairs and not _TORQUE_KEYS.isdisjoint(pairs),
    )


_hosts = lru_cache(maxsize=4096)(flags.hosts)


@lru_cache(maxsize=4096)
def _destination(queue: str, *values: str | None) -> tuple[Destination | None, list[BadCell]]:
    asked = {key: text for key, text in zip((flags.TASKS, *_ASKED), values, strict=True) if text}
    if flags.TASKS in asked or ("ppn=" in asked.get("nodes", "") and "select" not in asked):
        asked.pop("ncpus", None)  # Torque leaves it at its default
    memory, walltime, cores, gpus, unread = flags.read_amounts(asked)
    faults = [
        BadCell(key if key == flags.TASKS else f"Resource_List.{key}", asked[key], "an amount")
        for key in unread
    ]
    return place(queue, memory, walltime, cores, gpus), faults


class _Job:
    """Follows one job through its records, of which a day's file may have only some."""

    def __init__(self, id: str) -> None:
        self._id = id
        self._runs: list[Run] = []
        self._name = ""
        self._labels: FrozenMap[str] = EMPTY
        self._deleted_by: str | None = None
        self._deleted_at: At = None
        self._zone = timedelta(0)  # how far the server's stamps are ahead of our reading of them
        self.created: At = None

    def take(self, record: _Record) -> None:
        if record.kind in "DA":
            self._removed(record)
            return
        self._name, self._labels = record.text or self._name, record.labels or self._labels
        self.created = self.created or record.created
        if exact := record.end or record.start or record.created:
            quarters = round((record.stamp - exact) / timedelta(minutes=15))
            self._zone = quarters * timedelta(minutes=15) if abs(quarters) < 105 else self._zone
        if record.kind == "Q":
            if not self._is_over():
                run = self._open(None)
                self._runs[-1] = run._replace(destination=record.destination or run.destination)
        elif record.kind == "S":
            self._start(record)
        else:
            self._end(record)

    def history(self) -> History:
        if self._deleted_at and not self._is_over() and not self._open(None).started:
            message = f"deleted by {self._deleted_by or 'request'}"
            self._close(Stopped(attempt=self._runs[-1].number, message=message), self._deleted_at)
        last = self._runs[-1] if self._runs else None
        if last and last.number == 1 and not (last.started or last.ending):
            self._runs[-1] = last._replace(pending=_NO_END)
        return History(self._id, self._name, self._runs, self._labels, self.created)

    def _is_over(self) -> bool:
        return bool(self._runs and self._runs[-1].ending and not self._runs[-1].retried)

    def _open(self, start: At) -> Run:
        """Return the attempt that began at *start*, or that is live; or else open the next."""
        last = self._runs[-1] if self._runs else None
        if last is None:
            self._runs.append(Run(1, None, self._id, self.created))
        elif last.ending or (start and last.started_at and start != last.started_at):
            self._runs.append(Run(last.number + 1, last.destination, self._id, last.ended_at))
        return self._runs[-1]

    def _start(self, record: _Record) -> Run:
        run = self._open(record.start)
        self._runs[-1] = run._replace(
            destination=record.destination or run.destination,
            submitted_at=run.submitted_at or (self.created if run.number == 1 else None),
            started=run.started or bool(record.kind == "S" or record.start or record.nodes),
            started_at=record.start or run.started_at,
            nodes=record.nodes or run.nodes,
        )
        return self._runs[-1]

    def _end(self, record: _Record) -> None:
        last = self._runs[-1] if self._runs else None
        if last and last.ending and record.start in (None, last.started_at):
            # A second record of an attempt that has ended: after an A, or when the job was
            # removed as it waited to run again.
            if last.retried:
                self._runs[-1] = last._replace(retried=record.kind == "R" or bool(self._deleted_at))
            if last.retried or last.ending.elapsed is not None or record.status is None:
                return
            self._runs[-1] = last._replace(ending=None)
        run = self._start(record)
        if record.run_count and run.number < record.run_count <= MAX_ATTEMPTS:
            # Earlier runs are in earlier files, and so is the time when this one was queued.
            run = self._runs[-1] = run._replace(number=record.run_count, submitted_at=None)
        given = run.destination.resources if run.destination else NOTHING
        ending = pbs.ending(
            record.status,
            attempt=run.number,
            requeued=record.kind == "R",
            deleted_by=self._deleted_by,
            limits=pbs.PbsLimits(given.memory, given.walltime, record.cpu_limit),
            torque=record.torque,
            nodes=run.nodes,
            peak_memory=record.peak if record.peak and record.peak.bytes else None,
            elapsed=record.elapsed,
            cpu_time=record.cpu_time or None,  # zero where the processes were out of its sight
        )
        self._close(ending, record.end or record.stamp - self._zone, retried=record.kind == "R")
        if record.kind == "R":  # it has outlived any request to delete it
            self._deleted_by = self._deleted_at = None

    def _removed(self, record: _Record) -> None:
        at = record.stamp - self._zone
        if self._is_over():
            return
        if record.text.startswith("requestor="):
            # If the job is running, an E will follow.
            self._deleted_by, self._deleted_at = record.text.split()[0].partition("=")[2], at
            return
        lost = "execution node" in record.text
        ending = Aborted(
            attempt=self._open(None).number,
            cause=Cause.NODE_LOST if lost else Cause.ABORTED,
            message=record.text or "the server aborted it",
        )
        self._close(ending, at)

    def _close(self, ending: Ending, at: At, *, retried: bool = False) -> None:
        self._runs[-1] = self._runs[-1]._replace(ending=ending, ended_at=at, retried=retried)
