"""Exports: whole logs as JSON Lines, with the policies that they name.

    {"lifecycle_export": 1}
    {"policy": DIGEST, "content": {...}}                    before the first entry that names it
    {"job": "42", "seq": 1, "of": 9, "at": ..., "writer": ..., "event": TAG, "fields": {...}}
    {"end_of_export": true}

A log that was cut short would pass for a live job, and be run again. So each entry says how many
its log has, and the last line shows that no log is missing. Exports may be joined with `cat`.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import IO, Any

from lifecycle.admin.load import Imported, import_logs
from lifecycle.core import events
from lifecycle.core.admit import check_creation
from lifecycle.core.errors import InvalidFact, LifecycleError, PolicyError, quoted
from lifecycle.core.escaping import escaped
from lifecycle.core.events import Entry, Event
from lifecycle.core.evolve import begin, evolve
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.policy import Policy
from lifecycle.core.spelling import spelled
from lifecycle.core.values import build
from lifecycle.core.vocabulary import MAX_ATTEMPTS
from lifecycle.journal import Journal
from lifecycle.store.plain import Plain
from lifecycle.store.wire import pack_policy

FORMAT = 1
# JSON spends up to six characters on a byte of an event, which has at most 16 MiB.
MAX_LINE_LENGTH = 100 * 2**20

_BEGIN, _END = "lifecycle_export", "end_of_export"
_ENTRY_KEYS = {"job": str, "seq": int, "of": int, "writer": str, "event": str, "fields": dict}
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def is_export(head: bytes) -> bool:
    """Tell from the first bytes of a file whether it is an export."""
    text = head.decode(json.detect_encoding(head), errors="ignore")
    return re.match(rf'\s*\{{\s*"{_BEGIN}"\s*:', text) is not None


def write_export(logs: Iterable[Log], stream: IO[bytes]) -> int:
    """Write the logs, holding one at a time, and return how many there were."""
    written: set[str] = set()

    def named(policy: Policy) -> str:
        digest, _ = pack_policy(policy)
        if digest not in written:
            written.add(digest)
            stream.write(_line({"policy": digest, "content": spelled(policy)}))
        return digest

    plain = Plain(readable=True, digest_of=named, policy_of=_Policies().named)
    stream.write(_line({_BEGIN: FORMAT}))
    count = 0
    for _, entries in logs:
        stream.write(b"".join([_entry_line(entry, len(entries), plain) for entry in entries]))
        count += 1
    stream.write(_line({_END: True}))
    return count


def read_export(stream: IO[bytes], name: str) -> Iterator[Log]:
    """Yield each whole log of an export. Messages call the stream *name*."""
    reader = _Reader()
    for number, line in enumerate(_lines(stream, name), 1):
        try:
            log = reader.take(_parsed(line)) if line.strip() else None
        except LifecycleError as error:
            raise LifecycleError(f"{name}: line {number}: {error}") from None
        if log:
            yield log
    if problem := reader.unfinished():
        raise LifecycleError(f"{name}: {problem}")


def import_export(journal: Journal, stream: IO[bytes], name: str) -> Imported:
    """Add what the export has and the store lacks. Doing it again changes nothing."""
    return import_logs(journal, read_export(stream, name))


def _entry_line(entry: Entry, length: int, plain: Plain) -> bytes:
    return _line(
        {
            "job": entry.job,
            "seq": entry.seq,
            "of": length,
            "at": entry.at and entry.at.isoformat(),
            "writer": entry.writer,
            "event": entry.event.tag,
            "fields": plain.fields_of(entry.event),
        }
    )


def _line(value: object) -> bytes:
    # JSON lets through some characters that a terminal would obey.
    text = escaped(_to_json(value), lambda char: json.dumps(char)[1:-1])
    return f"{text}\n".encode()


def _lines(stream: Any, name: str) -> Iterator[str]:
    buffered = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
    text = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), "surrogateescape")
    try:
        while line := text.readline(MAX_LINE_LENGTH + 1):
            yield line
    except UnicodeError:
        raise LifecycleError(f"{name}: it is cut short, or is not valid Unicode.") from None
    finally:
        if not stream.closed:  # or else the wrappers would close the caller's stream
            text.detach()
            if buffered is not stream:
                buffered.detach()


def _parsed(line: str) -> dict[str, Any]:
    if len(line) > MAX_LINE_LENGTH:
        raise LifecycleError("it is above a line's limit of 100 MiB.")
    try:
        value = json.loads(line.lstrip("\ufeff"))
        if not line.isascii() or "\\u" in line:
            _to_json(value).encode()
    except UnicodeError:
        raise LifecycleError("it is not valid Unicode. An export is in UTF-8.") from None
    except (ValueError, RecursionError):
        if not line.endswith("\n") and line.startswith("{"):
            raise LifecycleError("the export is cut short. Make or copy it again.") from None
        value = None
    if not isinstance(value, dict):
        raise LifecycleError(f"{quoted(line.strip())} is not a JSON object on one line.")
    return value


class _Policies(dict[str, Policy]):
    def named(self, digest: str) -> Policy:
        if digest not in self:
            raise PolicyError(f"no earlier line has the policy {quoted(digest)}.")
        return self[digest]


class _Reader:
    """Takes an export line by line, and gives each log once it is whole."""

    def __init__(self) -> None:
        self._policies = _Policies()
        self._plain = Plain(
            readable=True, digest_of=lambda p: pack_policy(p)[0], policy_of=self._policies.named
        )
        self._begun = self._ended = False
        self._job: Job | None = None
        self._entries: list[Entry] = []

    def take(self, line: dict[str, Any]) -> Log | None:
        if _BEGIN in line:
            if self._begun and not self._ended:
                raise LifecycleError("another export begins here, so the one before is cut short.")
            _check_format(line[_BEGIN])
            self._begun, self._ended = True, False
        elif not self._begun or self._ended:
            raise LifecycleError(f'an export begins with the line {{"{_BEGIN}": {FORMAT}}}.')
        elif _END in line:
            if self._job:
                raise self._gap(self._job)
            self._ended = True
        elif isinstance(line.get("policy"), str):
            try:
                self._policies[line["policy"]] = build(Policy, line.get("content"))
            except PolicyError as error:
                raise error.within("content") from None
        else:
            return self._take_entry(line)
        return None

    def unfinished(self) -> str | None:
        if not self._begun:
            return "it is empty, and so not an export."
        if self._ended:
            return None
        where = f"in the log of job {quoted(self._job.id)}" if self._job else "before its last line"
        return f"the export is cut short {where}. Make or copy it again."

    def _take_entry(self, line: dict[str, Any]) -> Log | None:
        for key, kind in _ENTRY_KEYS.items():
            if type(line.get(key)) is not kind:
                wanted = {str: "text", int: "a whole number", dict: "an object"}[kind]
                raise LifecycleError(f'an entry needs "{key}", which is {wanted}.')
        event = self._plain.event(line["event"], line["fields"])
        entry = Entry(line["job"], line["seq"], _time(line.get("at")), line["writer"], event)
        if self._job is None:
            if entry.seq != 1 or not isinstance(event, events.Created):
                raise LifecycleError(f'the log of job {quoted(entry.job)} lacks its "created".')
            check_creation(entry.job, event)
            job = begin(entry.job, event, entry.at)
        elif (entry.job, entry.seq) == (self._job.id, self._job.seq + 1):
            _check_place(self._job, event)
            job = evolve(self._job, event, entry.at)
        else:
            raise self._gap(self._job)
        self._entries.append(entry)
        if entry.seq != line["of"]:
            self._job = job
            return None
        log, self._job, self._entries = Log(job, self._entries), None, []
        return log

    @staticmethod
    def _gap(job: Job) -> LifecycleError:
        return LifecycleError(
            f"entry {job.seq + 1} of job {quoted(job.id)} belongs here. "
            "A log's lines must stay whole and in order."
        )


def _check_format(version: object) -> None:
    if type(version) is not int or version < 1:
        raise LifecycleError(f"{quoted(version)} is not the number of a format.")
    if version > FORMAT:
        raise LifecycleError(
            f"the export has format {version}, and this release reads format {FORMAT}. "
            "Upgrade job-lifecycle."
        )


def _check_place(job: Job, event: Event) -> None:
    """Refuse what the journal could never have written here, and so no fold expects."""
    number = getattr(event, "attempt", None)
    if isinstance(event, events.Created):
        problem = "it was created already"
    elif isinstance(event, events.PolicyChanged) and job.observed:
        problem = "it is only observed, and has no policy to change"
    elif number is None or isinstance(event, events.Waived):
        return
    elif not 1 <= number <= MAX_ATTEMPTS:
        problem = f"attempts run from 1 to {MAX_ATTEMPTS:,}"
    elif job.observed:
        return
    elif isinstance(event, events.Mapped):
        if number == len(job.attempts) + 1:
            return
        problem = f"the next attempt is {len(job.attempts) + 1}"
    elif job.attempt(number):
        return
    else:
        problem = f"attempt {number} has not been mapped"
    raise InvalidFact(f"job {quoted(job.id)}: {event.tag}: {problem}.")


def _time(value: Any) -> datetime | None:
    if value is None:
        return None
    try:
        at = datetime.fromisoformat(value)
        if at.tzinfo is not None:
            return at.astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        pass
    raise LifecycleError(
        f'at: {quoted(value)} is not a time with a zone, like "2026-01-31T09:00Z".'
    )
