"""sacct --json, a job at a time. Its shape has changed with nearly every release."""

import json
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from sys import intern
from typing import Any

from lifecycle.core.units import MAX_BYTES, MIB
from lifecycle.importers.history import labelled, place
from lifecycle.importers.inputs import Input, UnreadableInput
from lifecycle.importers.remarks import NotUnderstood, bad
from lifecycle.importers.times import moment
from lifecycle.systems.slurm import expand_nodes
from lifecycle.systems.slurm.sacct.rows import COMMAND, LABELS, AnyRow, SacctJobRow, StepRow

_MAX_VALUE_CHARACTERS = 256 * 2**20
_LONGEST_TOKEN = 16  # an error this near the end of what has been read may be for want of the rest
_SPACE = re.compile(r"\s*")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_NO_VALUE = 2**32 - 2  # and one more is INFINITE
_MAX_COUNT = 10**9


class _Document:
    """Walks JSON that is too large to load, decoding one inner value at a time."""

    def __init__(self, source: Input) -> None:
        self._name = source.name
        self._chunks = source.chunks()
        self._text, self._at = "", 0
        self._decoder = json.JSONDecoder()
        self.line = 1

    def peek(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._at)
            self._move(space.end() if space else self._at)
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def take(self, token: str) -> bool:
        found = self.peek() == token
        self._at += found
        return found

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise self._broken(f'expected "{token}"' if self.peek() else "it is cut short")

    def each(self, opening: str, closing: str) -> Iterator[None]:
        """Stop before each member of an object or an array, for the caller to read it."""
        self.expect(opening)
        while not self.take(closing):
            yield
            if self.peek() != closing:
                self.expect(",")

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                open_ended = len(self._text) - error.pos < _LONGEST_TOKEN
                if not (open_ended or error.msg.startswith("Unterminated")):
                    self._move(error.pos)
                    raise self._broken(error.msg.lower()) from None
                if not self._more():
                    raise self._broken("it is cut short") from None
            except (ValueError, RecursionError):
                raise self._broken("a value is too long or too deep") from None
            else:
                if end < len(self._text) or not self._more():
                    self._move(end)
                    return value

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self._at = to

    def _more(self) -> bool:
        """At least double what is in hand, so that a long value is decoded few times."""
        held = len(self._text) - self._at
        if held > _MAX_VALUE_CHARACTERS:
            raise self._broken("one job is above the limit of 256 MiB")
        pieces, gained = [], 0
        while gained <= held and (chunk := next(self._chunks, None)) is not None:
            pieces.append(chunk)
            gained += len(chunk)
        if gained:
            self._text, self._at = self._text[self._at :] + "".join(pieces), 0
        return gained > 0

    def _broken(self, problem: str) -> UnreadableInput:
        return UnreadableInput(
            f"{self._name}: line {self.line}: this is not the JSON that sacct prints: {problem}. "
            f"Run it again, or run:\n  {COMMAND}"
        )


def jobs_in(source: Input) -> Iterator[tuple[int, object]]:
    """Yield each member of "jobs" with its line. Several documents may follow each other."""
    document = _Document(source)
    while document.peek():
        for _ in document.each("{", "}"):
            key = document.value()
            document.expect(":")
            if key != "jobs":
                document.value()
                continue
            for _ in document.each("[", "]"):
                document.peek()
                yield document.line, document.value()


def rows_of(job: object, table: int, line: int) -> tuple[str, list[AnyRow]]:
    """Return a job's id, its row and its steps' rows."""
    if not isinstance(job, dict) or not _number(job, "job_id") or not _state(job):
        raise NotUnderstood('a job has no "job_id" or no "state"')
    tres = _tres(job, "tres", "requested") | _tres(job, "tres", "allocated")
    minutes = _number(job, "time", "limit", below=_MAX_COUNT // 60) or 0
    memory = min(tres.get("mem", 0) * MIB, MAX_BYTES)
    cpus, gpus = (tres.get(name, 0) % _MAX_COUNT for name in ("cpu", "gres/gpu"))
    row = SacctJobRow(
        _text(job, "name"),
        _text(job, "submit_line"),
        labelled(LABELS, tuple(_text(job, name) for name in LABELS)),
        place(_text(job, "partition"), memory, timedelta(minutes=minutes), cpus, gpus),
        _state(job),
        _exit_code(job.get("exit_code")),
        _exit_code(job.get("derived_exit_code")),
        _text(job, "state", "reason"),
        _text(job, "nodes"),
        _time(job, "submission"),
        _time(job, "start"),
        _time(job, "end"),
        _number(job, "time", "elapsed"),
        _cpu_seconds(job) or sum(map(_cpu_seconds, _list(job, "steps"))) or None,
        tres.get("node") or len(expand_nodes(_text(job, "nodes"))),
        table,
    )
    return _id(job), [row, *(_step(step, table, line) for step in _list(job, "steps"))]


def _step(step: object, table: int, line: int) -> StepRow:
    name = _at(step, "step", "id", "step_id") or _at(step, "step", "id")
    most, total = (_tres(step, "tres", "requested", key).get("mem") for key in ("max", "total"))
    return StepRow(
        _clean(str(name).rpartition(".")[2]),
        _state(step),
        _time(step, "start"),
        max(most or 0, total or 0) or None,
        not total and (_number(step, "tasks", "count") or 1) > 1,
        _number(step, "nodes", "count") or 0,
        table,
        line,
    )


def _cpu_seconds(record: object) -> float:
    whole, part = (_number(record, "time", "total", unit) for unit in ("seconds", "microseconds"))
    return (whole or 0) + (part or 0) / 1e6


def _id(job: object) -> str:
    array, task = _number(job, "array", "job_id"), _number(job, "array", "task_id")
    if array and task is not None:
        return f"{array}_{task}"
    if array and (tasks := _text(job, "array", "task")):
        return f"{array}_[{tasks}]"
    leader, offset = _number(job, "het", "job_id"), _number(job, "het", "job_offset")
    return f"{leader}+{offset}" if leader and offset is not None else str(_number(job, "job_id"))


def _state(record: object) -> str:
    state = _at(record, "state", "current") or _at(record, "state")
    if isinstance(state, list) and state:
        # Flags follow the state, and the text shows them in its place.
        state = next((flag for flag in ("REQUEUED", "RESIZING") if flag in state), state[0])
    if not isinstance(state, str):
        return ""
    by = _text(record, "kill_request_user")
    return _clean(f"{state} by {by}" if by and state == "CANCELLED" else state)


def _exit_code(code: object) -> str:
    """22.05 says SUCCESS and 0 of a job that exited with 3, so a zero is no evidence."""
    signal = _number(code, "signal", "signal_id") or _number(code, "signal", "id") or 0
    return intern(f"{0 if signal else _number(code, 'return_code') or 0}:{signal}")


def _tres(record: object, *path: str) -> dict[str, int]:
    return {
        "/".join(filter(None, (_text(item, "type"), _text(item, "name")))): count
        for item in _list(record, *path)
        if (count := _number(item, "count", below=MAX_BYTES))
    }


def _time(record: object, name: str) -> datetime | None:
    value = _at(record, "time", name)
    if isinstance(value, str):
        raise bad(f"time.{name}", value, "a count of seconds")
    return moment(str(_number(record, "time", name) or 0), f"time.{name}")


def _at(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _list(record: object, *path: str) -> list[object]:
    return value if isinstance(value := _at(record, *path), list) else []


def _text(record: object, *path: str) -> str:
    return _clean(value) if isinstance(value := _at(record, *path), str) else ""


def _clean(text: str) -> str:
    return intern(text if text.isprintable() else _UNSTORABLE.sub("\ufffd", text))


def _number(record: object, *path: str, below: int = _NO_VALUE) -> int | None:
    """Read 3, or the {"set": true, "infinite": false, "number": 3} of 23.02 and later."""
    value = _at(record, *path)
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    return value if type(value) is int and 0 <= value < below else None
