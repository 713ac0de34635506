"""How entries and policies are spelled on disk.

    B version | I crc | q microseconds since 1970, UTC | B length | writer | msgpack event

An event is ``[tag, name, value, name, value, ...]``, with the tag and the names as their numbers
in the lists below, and without the fields that are at their defaults. A request or a
destination is a msgpack of its own within it, spelled as in a policy file.

The CRC32 covers the job's id and the seq too, so a record is valid only in its own place. A policy
is stored once, and events name it by its digest.

Format 2 only adds: words to the lists, and keys to a policy. What uses none keeps format 1's bytes.
Release 0.1 asks to be upgraded when it meets a word that it lacks, or a policy marked 2.
"""

import hashlib
import struct
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from zlib import crc32

import msgpack

from lifecycle.core.by_input import NO_FORMULAS
from lifecycle.core.errors import DamagedLog, DamagedPolicy, InvalidFact, PolicyError, quoted
from lifecycle.core.events import Created, Entry, Event, PolicyChanged
from lifecycle.core.expressions import Expression
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request
from lifecycle.core.spelling import spelled
from lifecycle.core.templates import names_in
from lifecycle.core.values import build
from lifecycle.store.plain import EPOCH, MICROSECOND, Plain, checked

FORMAT = 1  # of a record's frame
POLICY_FORMAT = 2
MAX_EVENT_BYTES = 16 * 2**20
MAX_POLICY_BYTES = 4 * 2**20
MAX_WRITER_BYTES = 255

# A word's place is its number on disk, so a new one goes at the end.
_TAGS = """
    submitted not_submitted pending started found_alive exited oom walltime aborted stopped
    declared staged stage_failed acquired released release_failed cancel_requested reopened
    policy_changed waived created request_revised mapped blocked submit_intended classified
    stage_abandoned retry_scheduled succeeded failed cancelled abandoned
    unrecognized expired subscribed notified notify_failed kept
"""
_NAMES = """
    attempt external_id token message reason nodes exit_code signal peak_memory elapsed stderr
    stderr_path inferred ok cause files direction optional last file try_number resource node who
    why policy tool asked request command directory inputs outputs optional_outputs open_files
    labels destination mapper by_host passed_over reasons host needed rule not_before outgrown to
    elsewhere steps cpu_time
    input_size array index array_range throttle after after_any failed throttled memory walltime
    state seq
"""
_TAG_NUMBER = {tag: number for number, tag in enumerate(_TAGS.split())}
_TAG_OF = dict(enumerate(_TAGS.split()))
_NAME_OF = dict(enumerate(_NAMES.split()))
_NAME_NUMBER = {name: number for number, name in _NAME_OF.items()}

_HEAD = struct.Struct(">BIqB")
_CHECKED_FROM = 5
_NO_TIME = -(2**63)
_SHARED_BYTES = 2_048


def pack_policy(policy: Policy) -> tuple[str, bytes]:
    """Return a policy's digest and content."""
    return _pack_policy(id(policy), policy)  # comparing two equal policies is slower than a commit


@lru_cache(maxsize=64)
def _pack_policy(_: int, policy: Policy) -> tuple[str, bytes]:
    try:
        content = msgpack.packb([_format_of(policy), spelled(policy)])
    except UnicodeEncodeError as error:
        raise PolicyError(f"{quoted(error.object)} is not valid Unicode") from None
    if len(content) > MAX_POLICY_BYTES:
        raise PolicyError("the policy is above the limit of 4 MiB")
    return _digest(content), content


def _format_of(policy: Policy) -> int:
    """Return the earliest format that has all the policy's keys, and its expressions' names."""
    rules = [rule for _, rule in policy.all_rules()]
    owners: list[Request | Destination] = [
        policy.defaults,
        *(tool.request for tool in policy.tools),
        *policy.destinations,
    ]
    texts = [text for owner in owners for text in (*owner.params.values(), *owner.env.values())]
    names = [
        *(
            it.names
            for rule in rules
            for it in (rule.when, rule.delay)
            if isinstance(it, Expression)
        ),
        *(names_in(text) for text in texts if isinstance(text, str)),
    ]
    uses_format_2 = (
        policy.cleanup.keep_on_failure
        or any(destination.max_wait for destination in policy.destinations)
        or any(tool.override or tool.by_input != NO_FORMULAS for tool in policy.tools)
        or any(used & {"input_mib", "expired"} for used in names)
    )
    return 2 if uses_format_2 else 1


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def policy_named_by(event: Event) -> Policy | None:
    return event.policy if isinstance(event, Created | PolicyChanged) else None


class _NoPolicy(ValueError):
    pass


class Wire:
    """Encodes and decodes the records of one store, from which *stored_policy* reads."""

    def __init__(self, stored_policy: Callable[[str], bytes | None]) -> None:
        self._stored_policy = stored_policy
        self._policy = lru_cache(maxsize=64)(self._load_policy)
        self._plain = Plain(readable=False, digest_of=_digest_of, policy_of=self._policy)
        # Most events are spelled alike in many jobs, and being immutable they can be shared.
        self._shared_event = lru_cache(maxsize=4_096)(self._event)

    checked = staticmethod(checked)

    def encode(self, entry: Entry) -> bytes:
        job, seq, at, writer, event = entry
        words: list[object] = [_TAG_NUMBER[event.tag]]
        for field, value in self._plain.fields_of(event).items():
            words += _NAME_NUMBER[field], value
        try:
            payload = msgpack.packb(words)
            name = writer.encode()[:MAX_WRITER_BYTES].decode(errors="ignore").encode()
        except UnicodeEncodeError as error:
            raise InvalidFact(
                f"job {quoted(job)}: {event.tag}: {quoted(error.object)} is not valid Unicode"
            ) from None
        if len(payload) > MAX_EVENT_BYTES:
            raise InvalidFact(f"job {quoted(job)}: {event.tag}: above an event's limit of 16 MiB")
        time = _NO_TIME if at is None else (at - EPOCH) // MICROSECOND
        body = struct.pack(">qB", time, len(name)) + name + payload
        return struct.pack(">BI", FORMAT, _crc(job, seq, body)) + body

    def decode(self, job: str, seq: int, record: bytes) -> Entry:
        try:
            version, crc, time, length = _HEAD.unpack_from(record)
        except (struct.error, TypeError):
            raise DamagedLog(job, f"record {seq} is cut short") from None
        if version > FORMAT:
            raise DamagedLog(job, f"record {seq} {_newer(version, FORMAT)}")
        if version != FORMAT or crc != _crc(job, seq, record[_CHECKED_FROM:]):
            raise DamagedLog(job, f"record {seq} does not match its checksum")
        start = _HEAD.size + length
        payload = record[start:]
        try:
            event = (self._event if len(payload) > _SHARED_BYTES else self._shared_event)(payload)
            at = None if time == _NO_TIME else EPOCH + timedelta(0, 0, time)
        except (ValueError, TypeError, OverflowError) as error:
            damage = DamagedPolicy if isinstance(error, _NoPolicy) else DamagedLog
            raise damage(job, f"record {seq}: {error}") from None
        return Entry(job, seq, at, record[_HEAD.size : start].decode(errors="replace"), event)

    def _event(self, payload: bytes) -> Event:
        words = msgpack.unpackb(payload)
        if type(words) is not list or len(words) % 2 == 0:
            raise ValueError("it is not an event")
        try:
            tag, names = _TAG_OF[words[0]], [_NAME_OF[number] for number in words[1::2]]
        except KeyError:
            raise ValueError("a later release wrote it, so upgrade") from None
        return self._plain.event(tag, dict(zip(names, words[2::2], strict=False)))

    def _load_policy(self, digest: str) -> Policy:
        content = self._stored_policy(digest)
        if content is None or _digest(content) != digest:
            raise _NoPolicy(f"its policy {digest} is {'damaged' if content else 'missing'}")
        version, plain = msgpack.unpackb(content)
        if version > POLICY_FORMAT:
            raise ValueError(f"its policy {_newer(version, POLICY_FORMAT)}")
        return build(Policy, plain)


def _digest_of(policy: Policy) -> str:
    return pack_policy(policy)[0]


def _crc(job: str, seq: int, body: bytes) -> int:
    return crc32(body, crc32(job.encode(), seq))


def _newer(version: int, known: int) -> str:
    return f"is damaged or has format {version}; this release reads format {known}, so upgrade"
