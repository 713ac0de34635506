"""Format 1: how entries and policies are spelled on disk.

    B version | I crc | q microseconds since 1970, UTC | B length | writer | msgpack event

An event is ``[tag, name, value, name, value, ...]``, with the tag and the names as their numbers
in the lists below, and without the fields that are at their defaults. A request or a
destination is a msgpack of its own within it, spelled as in a policy file.

The CRC32 covers the job's id and the seq too, so a record is valid only in its own place. A policy
is stored once, and events name it by its digest.
"""

import hashlib
import struct
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from zlib import crc32

import msgpack

from lifecycle.core.errors import DamagedLog, DamagedPolicy, InvalidFact, PolicyError, quoted
from lifecycle.core.events import Created, Entry, Event, PolicyChanged
from lifecycle.core.policy import Policy
from lifecycle.core.spelling import spelled
from lifecycle.core.values import build
from lifecycle.store.plain import EPOCH, MICROSECOND, Plain, checked

FORMAT = 1
MAX_EVENT_BYTES = 16 * 2**20
MAX_POLICY_BYTES = 4 * 2**20
MAX_WRITER_BYTES = 255

# A word's place is its number on disk, so a new one goes at the end.
_TAGS = """
    submitted not_submitted pending started found_alive exited oom walltime aborted stopped
    declared staged stage_failed acquired released release_failed cancel_requested reopened
    policy_changed waived created request_revised mapped blocked submit_intended classified
    stage_abandoned retry_scheduled succeeded failed cancelled abandoned
"""
_NAMES = """
    attempt external_id token message reason nodes exit_code signal peak_memory elapsed stderr
    stderr_path inferred ok cause files direction optional last file try_number resource node who
    why policy tool asked request command directory inputs outputs optional_outputs open_files
    labels destination mapper by_host passed_over reasons host needed rule not_before outgrown to
    elsewhere steps cpu_time
    input_size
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
        content = msgpack.packb([FORMAT, spelled(policy)])
    except UnicodeEncodeError as error:
        raise PolicyError(f"{quoted(error.object)} is not valid Unicode") from None
    if len(content) > MAX_POLICY_BYTES:
        raise PolicyError("the policy is above the limit of 4 MiB")
    return _digest(content), content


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
            raise DamagedLog(job, f"record {seq} {_newer(version)}")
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
        if version > FORMAT:
            raise ValueError(f"its policy {_newer(version)}")
        return build(Policy, plain)


def _digest_of(policy: Policy) -> str:
    return pack_policy(policy)[0]


def _crc(job: str, seq: int, body: bytes) -> int:
    return crc32(body, crc32(job.encode(), seq))


def _newer(version: int) -> str:
    return f"is damaged or has format {version}; this release reads format {FORMAT}, so upgrade"
