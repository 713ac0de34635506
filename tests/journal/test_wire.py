"""Records: what was written is read back, and nothing else is ever read."""

import random
import struct
import zlib
from contextlib import suppress
from datetime import UTC, datetime

import attrs
import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lifecycle import Size, StoreError, events
from lifecycle.core.events import BY_TAG, Entry
from lifecycle.core.evolve import fold
from lifecycle.store import wire
from lifecycle.store.logs import Logs
from lifecycle.store.memory import MemoryStore

WIRE = wire.Wire({}.get)
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
RECORD = WIRE.encode(Entry("42", 7, NOON, "host:1", events.Submitted(attempt=1, external_id="9")))


def sealed(payload, *, seq=7, time=0):
    """Return a record whose checksum is right, whatever it holds."""
    body = struct.pack(">qB", time, 0) + payload
    return struct.pack(">BI", 1, zlib.crc32(body, zlib.crc32(b"42", seq))) + body


def test_every_tag_and_field_has_a_number():
    assert set(wire._TAG_NUMBER) == set(BY_TAG)
    fields = {f.name for cls in BY_TAG.values() for f in attrs.fields(cls)}
    assert set(wire._NAME_NUMBER) == fields - {"directory_implied"}  # spelled within directory


def test_no_flipped_bit_and_no_truncation_decodes():
    number = int.from_bytes(RECORD)
    flipped = [(number ^ 1 << bit).to_bytes(len(RECORD)) for bit in range(8 * len(RECORD))]
    for damaged in (*flipped, *(RECORD[:length] for length in range(len(RECORD)))):
        with pytest.raises(StoreError, match='the log of job "42" cannot be read: record 7'):
            WIRE.decode("42", 7, damaged)


@pytest.mark.parametrize(("job", "seq"), [("43", 7), ("42", 8)])
def test_a_record_is_valid_only_in_its_own_place(job, seq):
    assert WIRE.decode("42", 7, RECORD).event.external_id == "9"
    with pytest.raises(StoreError, match="checksum"):
        WIRE.decode(job, seq, RECORD)


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(StoreError, match="has format 2; this release reads format 1, so upgrade"):
        WIRE.decode("42", 7, b"\x02" + RECORD[1:])
    with pytest.raises(StoreError, match="a later release wrote it, so upgrade"):
        WIRE.decode("42", 7, sealed(msgpack.packb([120])))


@pytest.mark.parametrize(
    ("keys", "format"),
    [
        ({"tools": {"bwa": {"memory": "1GiB", "env": {"A": "input_mib {cores}"}}}}, 1),
        ({"tools": {"bwa": {"override": True}}}, 2),
        ({"tools": {"bwa": {"by_input": {"memory_mib": "input_mib"}}}}, 2),
        ({"destinations": {"a": {"max_wait": "1h"}}}, 2),
        ({"cleanup": {"keep_on_failure": "scratch"}}, 2),
        ({"rules": [{"cause": "aborted", "when": "expired"}]}, 2),
        ({"defaults": {"env": {"A": "{input_mib}"}}}, 2),
    ],
)
def test_a_policy_is_marked_with_the_earliest_format_that_can_read_it(keys, format):
    policy = wire.Policy(**keys)
    digest, content = wire.pack_policy(policy)
    assert msgpack.unpackb(content)[0] == format
    codec = wire.Wire({digest: content}.get)
    record = codec.encode(Entry("42", 1, NOON, "", events.Created(policy=policy)))
    assert codec.decode("42", 1, record).event.policy == policy


def test_a_time_out_of_range_is_damage():
    with pytest.raises(StoreError, match=r"record 7: .*out of range"):
        WIRE.decode("42", 7, sealed(RECORD[20:], time=2**62))


def test_news_of_an_attempt_that_never_began_is_damage():
    entries = [events.Created(policy=wire.Policy()), events.Started(attempt=1)]
    with pytest.raises(StoreError, match="record 2 names attempt 1, which never began"):
        fold(Entry("42", seq, NOON, "", event) for seq, event in enumerate(entries, 1))


DATA = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(
    st.integers(0, len(BY_TAG) + 1),
    st.lists(st.tuples(st.integers(0, len(wire._NAME_OF) + 1), DATA)),
    st.integers(-(2**63), 2**63 - 1),
)
def test_any_content_under_a_right_checksum_gives_an_event_or_our_error(tag, fields, time):
    payload = msgpack.packb([tag, *(word for field in fields for word in field)])
    with suppress(StoreError):
        assert isinstance(WIRE.decode("42", 7, sealed(payload, time=time)).event, events.Event)


def test_mangled_payloads_give_a_job_or_our_error():
    dice, logs = random.Random(1), Logs(MemoryStore())
    samples = [
        events.Mapped(attempt=1, destination=wire.Policy().candidates(None)[0]),
        events.RetryScheduled(attempt=1, cause="oom", not_before=NOON, steps=("x",)),
        events.OutOfMemory(attempt=1, peak_memory="1GiB", elapsed="1min", nodes=["n1"]),
        events.StageFailed(attempt=1, file="a", reason="missing"),
    ]
    payloads = [WIRE.encode(Entry("42", 2, NOON, "", WIRE.checked(e)))[14:] for e in samples]
    created = WIRE.encode(Entry("42", 1, NOON, "", events.Created()))
    folded = 0
    for _ in range(10_000):
        payload = bytearray(dice.choice(payloads))
        for _ in range(dice.randint(1, 3)):
            payload[dice.randrange(len(payload))] = dice.choice([dice.randrange(256), 0xDD, 0x91])
        with suppress(StoreError):
            folded += logs.fold("42", [(1, created), (2, sealed(payload, seq=2))]).job.seq == 2
    assert 0 < folded < 10_000


@pytest.mark.parametrize("labels", [{}, {"user": "ann"}])
def test_an_input_size_is_spelled_as_a_label_that_format_1_can_hold(labels):
    sized = events.Created(labels=labels, input_size=Size(5))
    labelled = events.Created(labels=labels | {"lifecycle:input_bytes": "5"})
    record = WIRE.encode(Entry("42", 1, NOON, "", sized))
    assert record == WIRE.encode(Entry("42", 1, NOON, "", labelled))
    assert WIRE.decode("42", 1, record).event == sized
