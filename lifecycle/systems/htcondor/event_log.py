"""The job event log, which the submit file's `log` names.

An execution's end may take several events: an eviction, say, and then the hold that caused it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from sys import intern
from typing import NamedTuple

from lifecycle.core.errors import quoted
from lifecycle.core.units import MIB, Size
from lifecycle.core.vocabulary import Cause
from lifecycle.importers.history import At
from lifecycle.importers.remarks import NotUnderstood, Remarks, bad
from lifecycle.importers.times import moment
from lifecycle.systems.htcondor.executions import (
    Execution,
    ExecutionEnd,
    host_of,
    is_a_fault,
    removed,
    stopped,
)

SUBMIT, EXECUTE, EVICTED, TERMINATED, IMAGE_SIZE, SHADOW_EXCEPTION = 0, 1, 4, 5, 6, 7
ABORTED, HELD, RELEASED, REMOTE_ERROR, RECONNECT_FAILED = 9, 12, 13, 21, 24

HEAD = re.compile(
    r"\s*([0-9]{3}) \(([0-9]{1,10})\.([0-9]{1,10})\.[0-9]{1,10}\) "
    r"([0-9]{4}-[0-9-]{5}|[0-9]{2}/[0-9]{2}(?:/[0-9]{2,4})?)[ T](\S+) ?(.*)"
)

_USED = (
    *range(SUBMIT, SHADOW_EXCEPTION + 1),
    ABORTED,
    HELD,
    RELEASED,
    REMOTE_ERROR,
    RECONNECT_FAILED,
)
_MAX_LINES = 200  # of one event; a job's ad in one may have more, and is of no use here
_SAME_END = timedelta(minutes=1)  # a hold or a removal so soon after an eviction was its cause
_NOT_WORDS = re.compile(
    r"\([01]\) |Usr |[0-9.-]+ +- |Code [0-9]|Partitionable|[\w ()/]+ :|Job terminated|\w+ = |\S+: <"
)


class LogEvent(NamedTuple):
    at: datetime
    kind: int
    words: str = ""  # the reason; or the host of an execution; or a submission's DAG node
    code: int = 0
    exit: ExecutionEnd | None = None
    memory: Size | None = None
    cores: int | None = None
    gpus: int | None = None
    peak: Size | None = None
    cpu_time: timedelta | None = None


def events_in(lines: Iterable[tuple[int, str]], remarks: Remarks) -> Iterator[tuple[str, LogEvent]]:
    """Yield each event that bears on an attempt, after its job's id."""
    for number, head, body in _blocks(lines, remarks):
        try:
            at = _time(head[4], head[5], remarks)
            event = _event(at, int(head[1]), head[6], body) if int(head[1]) in _USED else None
        except NotUnderstood as fault:
            remarks.pass_over(number, fault)
            continue
        remarks.understood += 1
        if event:
            yield f"{int(head[2])}.{int(head[3])}", event


def _blocks(
    lines: Iterable[tuple[int, str]], remarks: Remarks
) -> Iterator[tuple[int, re.Match[str], list[str]]]:
    block: tuple[int, re.Match[str], list[str]] | None = None
    for number, line in lines:
        head, text = HEAD.match(line), line.strip()
        if block and (head or text == "..."):
            yield block
            block = None
        if head:
            block = number, head, []
        elif block and text and len(block[2]) < _MAX_LINES:
            block[2].append(text[:2_000])
        elif not block and text not in ("", "..."):
            remarks.pass_over(number, f"{quoted(text)} is not part of an event")
    if block:
        yield block


def _time(day: str, clock: str, remarks: Remarks) -> datetime:
    if "/" in day:
        month, date, *year = day.split("/")
        if not year:
            remarks.note("its dates have no year, so each is taken for the latest that has been.")
            now = datetime.now(UTC) + timedelta(days=1)
            year = [str(now.year - (day > f"{now:%m/%d}"))]
        day = f"{'20' * (len(year[0]) == 2)}{year[0]}-{month}-{date}"
    if (at := moment(f"{day}T{clock}", "the time")) is None:
        raise bad("the time", clock, "a time of day")
    return at


def _event(at: datetime, kind: int, title: str, body: list[str]) -> LogEvent:
    text = "\n".join([title, *body])

    def number(pattern: str) -> int | None:
        found = re.search(pattern.replace("N", "([0-9]{1,12})", 1), text, re.MULTILINE)
        return int(found[1]) if found else None

    def allocated(name: str) -> int | None:
        return number(rf"^{name} = N$") or number(rf"^{name}\b.*:.* N$")

    if kind == SUBMIT:
        node = re.search(r"^DAG Node: (.*)", text, re.MULTILINE)
        return LogEvent(at, kind, node[1] if node else "")
    if kind == EXECUTE:
        slot = re.search(r"^SlotName: (\S+)", text, re.MULTILINE)
        host = slot or re.search(r"alias=([^&>]+)", title) or re.search(r"<(\[.*?\]|[^:>]+)", title)
        words = host_of(host[1]) or "" if host else ""
    else:
        words = next((line for line in body if not _NOT_WORDS.match(line)), "")
    status, signal = number(r"\(return value N\)"), number(r"\(signal N\)")
    if kind == TERMINATED and status is None and signal is None:
        raise NotUnderstood("the event of a job's end has no status")
    memory = allocated("Memory")
    peak = 1024 * (number(r"^N +- +ResidentSetSize") or 0) or MIB * (
        number(r"^N +- +MemoryUsage") or 0
    )
    return LogEvent(
        at,
        kind,
        intern(words),
        number(r"\bCode N Subcode") or 0,
        None
        if status is None and signal is None
        else ExecutionEnd(None, exit_code=status, signal=signal),
        Size(memory * MIB) if memory else None,
        allocated("Cpus"),
        allocated("GPUs"),
        Size(peak) if peak else None,
        _cpu_time(text),
    )


def _cpu_time(text: str) -> timedelta | None:
    clock = r"([0-9]{1,5}) ([0-9]{2}):([0-9]{2}):([0-9]{2})"
    if not (found := re.search(rf"Usr {clock}, Sys {clock} +- +Run Remote", text)):
        return None
    units = (86_400, 3_600, 60, 1) * 2
    seconds = sum(int(part) * unit for part, unit in zip(found.groups(), units, strict=True))
    return timedelta(seconds=seconds) or None


class LoggedJob:
    """Follows one job through its events, in their order."""

    def __init__(self) -> None:
        self.submitted: LogEvent | None = None
        self.executions: list[Execution] = []
        self.removed: tuple[At, str] | None = None  # as it waited to run again
        self._error: ExecutionEnd | None = None

    def take(self, event: LogEvent) -> None:
        if event.kind == SUBMIT:
            self.submitted = event
            self.executions.append(Execution())
        elif event.kind == EXECUTE:
            self._execute(event)
        elif event.kind in (REMOTE_ERROR, RECONNECT_FAILED):
            lost = ExecutionEnd(Cause.NODE_LOST, event.words)
            self._error = stopped(event.code, event.words) if event.kind == REMOTE_ERROR else lost
            if event.kind == RECONNECT_FAILED:  # older releases write no eviction after it
                self._evict(event)
        elif event.kind == IMAGE_SIZE:
            self._measure(event)
        elif event.kind == TERMINATED:
            self._measure(event)
            self._change(started=True, end=event.exit, ended_at=event.at, requeued=False)
        elif event.kind in (EVICTED, SHADOW_EXCEPTION):
            self._evict(event)
        elif event.kind == HELD:
            self._hold(event)
        elif event.kind == RELEASED:
            self._change(held=None, requeued=self._last.end is not None)
        elif event.kind == ABORTED:
            self._remove(event)

    @property
    def _last(self) -> Execution:
        if not self.executions:  # the log was rotated after the job began
            self.executions.append(Execution(started=True))
        return self.executions[-1]

    def _change(self, **fields: object) -> None:
        self.executions[-1:] = [self._last._replace(**fields)]  # type: ignore[arg-type]

    def _execute(self, event: LogEvent) -> None:
        if self.executions and not self._last.started:
            self.executions.pop()
        elif self.executions and not self._last.end:
            self._change(end=ExecutionEnd(Cause.UNKNOWN, "the log does not say how it ended"))
        self.executions.append(Execution(True, event.at, node=event.words or None))
        self._error = None
        self._measure(event)

    def _measure(self, event: LogEvent) -> None:
        last = self._last
        self._change(
            memory=last.memory or event.memory,
            cores=last.cores or event.cores,
            gpus=last.gpus or event.gpus,
            peak=max(filter(None, (last.peak, event.peak)), default=None),
            cpu_time=event.cpu_time or last.cpu_time,
        )

    def _evict(self, event: LogEvent) -> None:
        if not self._last.started:
            return
        self._measure(event)
        if self._last.end:
            return
        if event.kind == SHADOW_EXCEPTION:
            told = ExecutionEnd(Cause.ABORTED, event.words)
        else:
            told = stopped(event.code or 1005, event.words)
        error = self._error if self._error and self._error.outcome is not Cause.UNKNOWN else None
        self._change(end=event.exit or error or told, ended_at=event.at, requeued=True)

    def _is_ended_by(self, event: LogEvent) -> bool:
        """Tell whether a hold or a removal is what ended the last execution."""
        last = self._last
        if not last.started or not last.end:
            return last.started
        evicted = last.requeued and last.end.outcome is not None
        return evicted and last.ended_at is not None and event.at - last.ended_at <= _SAME_END

    def _hold(self, event: LogEvent) -> None:
        last = self._last
        if self._is_ended_by(event) or (not last.started and is_a_fault(event.code)):
            end = stopped(event.code, event.words)
            self._change(end=end, ended_at=last.ended_at or event.at, requeued=False)
        elif not last.started:
            self._change(held=event.words or "it is held")

    def _remove(self, event: LogEvent) -> None:
        last = self._last
        guessed = not last.end or last.end.inferred
        if guessed and (self._is_ended_by(event) or not (last.started or last.end)):
            end = removed(event.words, running=last.started)
            self._change(end=end, ended_at=last.ended_at or event.at, requeued=False)
        elif last.requeued:
            self.removed = event.at, event.words


def jobs_in(events: Sequence[LogEvent]) -> Iterator[LoggedJob]:
    """Given the events of one id. A second submission is another job, as of another schedd."""
    job = LoggedJob()
    for event in events:
        if event.kind == SUBMIT and job.executions:
            yield job
            job = LoggedJob()
        job.take(event)
    if job.executions:
        yield job
