"""Nextflow's trace files, raw or for people.

A row is an attempt. Nothing but its name ties it to the task's other attempts, and a pipeline
may give several tasks one name.
"""

import re
from collections.abc import Iterator
from datetime import timedelta
from functools import lru_cache
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

from lifecycle.core import events as e
from lifecycle.core.errors import PolicyError
from lifecycle.core.policy import Destination
from lifecycle.core.units import MAX_DURATION, Size, parse_duration, show
from lifecycle.core.vocabulary import MAX_ATTEMPTS, Cause
from lifecycle.importers.history import At, History, Run, place
from lifecycle.importers.inputs import Input, UnreadableInput
from lifecycle.importers.remarks import NotUnderstood, Remarks, bad
from lifecycle.importers.table import RowReader, TableReader, Vocabulary, header_in
from lifecycle.importers.times import moment

_TELLING = frozenset({"taskid", "nativeid", "realtime", "peakrss", "hash", "exit"})
_OTHERS = {"name", "status", "process", "tag", "submit", "duration", "attempt", "memory", "cpus"}
_VOCABULARY = Vocabulary(_TELLING, _TELLING | _OTHERS, ("name", "tag", "script", "env"))

_FIELDS = (
    "task_id,hash,native_id,name,status,exit,attempt,queue,cpus,memory,time,submit,start,complete,"
    "realtime,%cpu,peak_rss,error_action"
)
_SETTING = f"In nextflow.config, set:\n  trace.fields = '{_FIELDS}'"

_LIVE = ("NEW", "SUBMITTED", "RUNNING")
_STATUSES = (*_LIVE, "COMPLETED", "CACHED", "FAILED", "ABORTED")
_NO_EXIT = 2**31 - 1
_SIGKILL, _SIGUSR2, _SIGTERM = 137, 140, 143
# The exit codes that Google Batch keeps for itself.
_GOOGLE_BATCH = {
    50001: (Cause.PREEMPTED, "its spot VM was preempted"),
    50002: (Cause.NODE_LOST, "its VM stopped reporting"),
    50003: (Cause.NODE_LOST, "its VM was rebooted"),
    50004: (Cause.NODE_LOST, "its VM stopped responding"),
    50005: (Cause.WALLTIME, "it ran over its maximum run time"),
    50006: (Cause.NODE_LOST, "its VM was recreated"),
}
_NEAR_LIMIT = 0.98  # realtime leaves out the start of the job, and is rounded
_ROUNDING = timedelta(minutes=1)  # of the times for people, from which an end is worked out


class _Row(NamedTuple):
    order: tuple[int, int]  # the file, and the task's id in it
    process: str
    status: str
    exit_code: int | None
    attempt: int | None
    native_id: str | None
    destination: Destination | None
    host: str
    submit: At
    start: At
    end: At
    elapsed: timedelta | None
    peak: Size | None
    cpu_time: timedelta | None
    action: str
    input_size: Size | None


class Nextflow:
    advice = f"Nextflow writes a trace if it is run with -with-trace. {_SETTING}"

    def __init__(self) -> None:
        # By name, and then by what tells an attempt from a copy of its row in another file.
        self._rows: dict[str, dict[object, _Row]] = {}
        self._files: list[Remarks] = []

    def __len__(self) -> int:
        return len(self._rows)

    @staticmethod
    def recognises(lines: list[str]) -> bool:
        return any(header_in(line, _VOCABULARY) for line in lines[:200])

    def read(self, source: Input, remarks: Remarks) -> None:
        TableReader(_VOCABULARY, lambda names: self._bind(names, remarks), remarks).read(source)

    def histories(self) -> Iterator[History]:
        for name in list(self._rows):
            rows = list(self._rows.pop(name).values())
            timed = all(row.submit for row in rows)
            rows.sort(key=attrgetter("submit", "order") if timed else attrgetter("order"))
            tasks = _tasks(rows)
            if len(tasks) > 1 and len(rows) > len(tasks):
                self._files[rows[0].order[0]].note(
                    "some tasks share a name, so retries were joined to them in order of time."
                )
            for task in tasks:
                size = next(filter(None, (row.input_size for row in task)), None)
                yield History(name, task[0].process, list(_runs(task)), input_size=size)

    def _bind(self, names: list[str], remarks: Remarks) -> RowReader:
        for needed in (["name", "process"], ["status"]):
            if not set(needed) & set(names):
                raise UnreadableInput(f'{remarks.name} has no "{needed[0]}" column. {_SETTING}')
        if "memory" not in names:
            remarks.note(f"it does not say what its tasks asked for. {_SETTING}")
        file = len(self._files)
        self._files.append(remarks)

        def read(line: int, cells: list[str]) -> None:
            pairs = zip(names, map(str.strip, cells), strict=False)
            values = {name: value for name, value in pairs if value not in ("", "-")}
            name, row = _parse(values, file, line)
            marks = values.get("hash"), row.native_id, row.submit
            key = marks[0] or (*marks, row.order[1] if any(marks) else row.order)
            rows = self._rows.setdefault(name, {})
            # A resumed run lists again, as CACHED, what an earlier one completed.
            if key not in rows or rows[key].status in _LIVE:
                rows[key] = row
            elif row.status != "CACHED" and rows[key].submit != row.submit:
                rows[key, row.submit] = row

        return read


def _parse(values: dict[str, str], file: int, line: int) -> tuple[str, _Row]:
    tag = f" ({values['tag']})" if "tag" in values else ""
    name = values.get("name") or ("process" in values and values["process"] + tag)
    if (status := values.get("status", "").upper()) not in _STATUSES:
        raise bad("status", values.get("status", ""), "a task's status")
    if not name:
        raise NotUnderstood("the task has no name")
    submit, start, end = (moment(values.get(k, ""), k) for k in ("submit", "start", "complete"))
    duration, elapsed, limit = (
        _duration(values.get(k), k) for k in ("duration", "realtime", "time")
    )
    memory, peak, inputs = (_size(values.get(k), k) for k in ("memory", "peakrss", "inputsize"))
    id, code, attempt, cpus = (
        _integer(values.get(k), k) for k in ("taskid", "exit", "attempt", "cpus")
    )
    if submit and duration is not None and not end:
        end = submit + duration
    return name, _Row(
        (file, line if id is None else id),
        values.get("process") or re.split(r"\s\(", name, maxsplit=1)[0],
        status,
        None if code == _NO_EXIT else code,
        attempt,
        values.get("nativeid"),
        place(values.get("queue", ""), memory, limit, cpus),
        values.get("hostname", ""),
        submit,
        start,
        end,
        elapsed,
        peak if peak and peak.bytes else None,
        _cpu_time(values.get("%cpu"), elapsed),
        values.get("erroraction", "").upper(),
        inputs if inputs and inputs.bytes else None,
    )


def _cpu_time(percent: str | None, elapsed: timedelta | None) -> timedelta | None:
    if percent is None or elapsed is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,6})(?:[.,]([0-9]{1,20}))? ?%?", percent)):
        raise bad("%cpu", percent, "a percentage like 46.6%")
    return min(elapsed * (float(f"{match[1]}.{match[2] or 0}") / 100), MAX_DURATION)


def _integer(text: str | None, name: str) -> int | None:
    if text is None:
        return None
    # A table with gaps in a column of numbers is written back by pandas and R as 137.0.
    if not (match := re.fullmatch(r"([0-9]{1,10})(?:\.0+)?", text)) or int(match[1]) > _NO_EXIT:
        raise bad(_spelled(name), text, "a whole number")
    return int(match[1])


@lru_cache(maxsize=4096)
def _duration(text: str | None, name: str) -> timedelta | None:
    try:
        return parse_duration(_with_unit(text, "ms")) if text else None
    except PolicyError:
        raise bad(name, text, "a duration like 5m 18s, or milliseconds") from None


@lru_cache(maxsize=4096)
def _size(text: str | None, name: str) -> Size | None:
    try:
        return Size.parse(_with_unit(text, "B")) if text else None
    except PolicyError:
        raise bad(_spelled(name), text, "a size like 201.2 MB, or bytes") from None


def _with_unit(text: str, raw_unit: str) -> str:
    # Nextflow prints one decimal, with a comma where that is the custom.
    text = re.sub(r"(?<=[0-9]),(?=[0-9](?![0-9]))", ".", text)
    return text + raw_unit if re.fullmatch(r"[0-9]+(\.0)?", text) else text


def _spelled(name: str) -> str:
    return {"taskid": "task_id", "peakrss": "peak_rss", "inputsize": "input_size"}.get(name, name)


def _tasks(rows: list[_Row]) -> list[list[_Row]]:
    """Join each row to the task that failed first among those that it could be a retry of."""
    tasks: list[list[_Row]] = []
    failed: dict[int | None, list[tuple[float, int, list[_Row]]]] = {}  # by their last attempt
    serial = count()
    for row in rows:
        after, again = failed.get(row.attempt and row.attempt - 1), failed.get(row.attempt)
        if after and (row.attempt or _follows(after[0][2][-1], row)):
            task = heappop(after)[2]
        elif again and row.attempt and _keeps_its_attempt(again[0][2][-1], row):
            task = heappop(again)[2]
        else:
            tasks.append(task := [])
        task.append(row)
        if row.status == "FAILED" and row.action in ("", "RETRY"):
            entry = row.end.timestamp() if row.end else 0.0, next(serial), task
            heappush(failed.setdefault(row.attempt, []), entry)
    return tasks


def _keeps_its_attempt(failure: _Row, row: _Row) -> bool:
    """Nextflow does not count a try that lost its node or found none. Such a try has no exit."""
    return failure.exit_code is None and _follows(failure, row)


def _follows(failure: _Row, row: _Row) -> bool:
    if not (failure.end and failure.submit and row.submit):
        return True
    slack = min(_ROUNDING, (failure.end - failure.submit) / 10)
    return row.submit >= failure.end - slack


def _runs(task: list[_Row]) -> Iterator[Run]:
    first = task[0].attempt or 1
    for number, row in enumerate(task, first if first <= MAX_ATTEMPTS else 1):
        ending = _ending(row, number)
        ran = row.status in ("RUNNING", "COMPLETED", "CACHED") or row.exit_code is not None
        yield Run(
            number,
            row.destination,
            row.native_id,
            row.submit,
            started=ran or bool(row.start or row.elapsed),
            started_at=row.start,
            nodes=(row.host,) if row.host else (),
            ending=ending,
            ended_at=row.end if ending else None,
            retried=row.status == "FAILED" and row.action == "RETRY",
            mapped_at=row.submit,
        )


def _ending(row: _Row, number: int) -> e.Ending | None:
    if row.status in _LIVE:
        return None
    code = row.exit_code
    evidence: dict[str, Any] = {
        "attempt": number,
        "exit_code": code,
        "elapsed": row.elapsed,
        "peak_memory": row.peak,
        "cpu_time": row.cpu_time,
    }
    if row.status == "ABORTED":
        return e.Stopped(message="Nextflow stopped it as the run ended", **evidence)
    if row.status != "FAILED":
        return e.Exited(ok=None if code == 0 else True, **evidence)
    said = "no exit status" if code is None else f"exit {code}"
    if code in _GOOGLE_BATCH:
        cause, meaning = _GOOGLE_BATCH[code]
        evidence["message"] = f"{said}: {meaning}"
        if cause is Cause.WALLTIME:
            return e.WalltimeExceeded(**evidence)
        return e.Aborted(cause=cause, **evidence)
    limit = row.destination and row.destination.resources.walltime
    killed = code in (None, _SIGKILL, _SIGUSR2, _SIGTERM)
    if killed and limit and row.elapsed and row.elapsed >= limit * _NEAR_LIMIT:
        why = f"{said} after {show(row.elapsed)} of {show(limit)}"
        return e.WalltimeExceeded(message=why, inferred=True, **evidence)
    if code == _SIGKILL:
        why = f"{said} (SIGKILL), and the trace does not say who sent it"
        return e.OutOfMemory(message=why, inferred=True, **evidence)
    if code == _SIGUSR2:
        why = f"{said} (SIGUSR2), which Nextflow has the scheduler send before the time limit"
        return e.WalltimeExceeded(message=why, inferred=True, **evidence)
    if killed:
        why = said if code is None else f"{said} (SIGTERM)"
        return e.Aborted(cause=Cause.UNKNOWN, message=why, **evidence)
    # With exit 0, an output was missing.
    return e.Exited(ok=False, message=said if code else "FAILED with exit 0", **evidence)
