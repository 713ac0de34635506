"""Records with all that format 2 adds. Every later release must read them, and write them alike."""

import json
from collections import defaultdict
from pathlib import Path

from lifecycle.core.events import BY_TAG
from lifecycle.core.evolve import fold
from lifecycle.core.spelling import spelled
from lifecycle.store import wire
from lifecycle.store.plain import Plain
from tests.journal.test_format_1 import EXPECTED as FORMAT_1

SAMPLE = Path(__file__).parent / "format-2/records.jsonl"
POLICY, *RECORDS = map(json.loads, SAMPLE.read_text().splitlines())
WIRE = wire.Wire({POLICY["policy"]: bytes.fromhex(POLICY["content"])}.get)
PLAIN = Plain(readable=True, digest_of=spelled, policy_of=None)


def decoded(line):
    return WIRE.decode(line["job"], line["seq"], bytes.fromhex(line["record"]))


def test_each_record_is_read_as_it_was_meant_and_written_again_byte_for_byte():
    for line in RECORDS:
        entry = decoded(line)
        fields = json.loads(json.dumps(PLAIN.fields_of(entry.event)))
        assert (entry.event.tag, fields) == (line["tag"], line["fields"])
        assert WIRE.encode(entry).hex() == line["record"]


def test_the_logs_fold_to_the_same_jobs():
    logs = defaultdict(list)
    for line in RECORDS:
        logs[line["job"]].append(decoded(line))
    first, second, merge = map(fold, logs.values())
    assert (first.phase, str(first.next_request.memory), first.notices) == ("new", "8 GiB", ())
    assert [attempt.outcome for attempt in first.attempts] == ["aborted", "oom"]
    assert ([kept.resource for kept in first.kept], first.cleanup_owed) == (["scratch:/s"], ())
    assert (second.blocked.throttled, str(second.input_size)) == (True, "1 GiB")
    assert (merge.blocked.after, merge.blocked.failed) == (("trim_1", "trim"), ("trim_1",))


def test_with_format_1s_sample_it_has_every_event_and_field():
    events = [entry[2:] for job in FORMAT_1.values() for entry in job["entries"]]
    events += [(line["tag"], line["fields"]) for line in RECORDS]
    assert {tag for tag, _ in events} == set(BY_TAG)
    assert {name for _, fields in events for name in fields} == set(wire._NAME_NUMBER)
