import io
import json
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lifecycle import Journal, LifecycleError, events
from lifecycle.admin import export
from lifecycle.admin.export import import_export, is_export, read_export, write_export
from lifecycle.core.evolve import fold
from lifecycle.report.as_json import job_to_json
from lifecycle.testing.strategies import histories
from tests.store import site

# Written by the first release. Never write it again: every later one has to read it as it is.
FORMAT_1 = Path(__file__).with_name("export_format_1.jsonl").read_bytes()
LINES = FORMAT_1.decode().splitlines(keepends=True)


def read(data):
    data = data if isinstance(data, bytes) else "".join(data).encode(errors="surrogateescape")
    return list(read_export(io.BytesIO(data), "old.jsonl"))


def test_format_1_means_what_it_did():
    done, retrying, owing, observed, _ = (log.job for log in read(FORMAT_1))
    assert (done.phase, done.settled, done.created_at) == ("succeeded", True, site.OLD)
    assert (retrying.next_request.memory.bytes, retrying.retries_left["oom"]) == (4 << 30, 2)
    assert [(debt.node, debt.resource) for debt in owing.cleanup_owed] == [("n1", "scratch")]
    assert (observed.observed, observed.attempts[-1].number) == (True, 2)


@settings(max_examples=settings().max_examples // 3)
@given(histories())
def test_any_history_comes_back_equal(history):
    log = (fold(history), list(history))
    assert read(site.exported([log])) == [log]


def test_any_text_comes_back_and_is_harmless_in_a_terminal():
    text = 'é "\\u" \x1b[2J \x9b \u2028 \u202e \ufeff \r\n \U000e0001'
    with Journal.open("memory:", writer=text) as journal:
        journal.observe(text, tool=text, labels={"note": text})
        journal.record(text, events.Exited(attempt=1, exit_code=1, stderr=text))
        logs = site.logs_in(journal)
    data = site.exported(logs)
    assert read(data) == logs
    assert data.decode().replace("\n", "").isprintable()
    assert "é" in data.decode()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("\n" + text.replace("\n", " \n\n").rstrip()).encode(),
        lambda text: "\n".join(
            json.dumps(json.loads(line), sort_keys=True, separators=(",", ":"))
            for line in text.splitlines()
        ).encode(),
    ],
)
def test_an_export_reads_the_same_however_it_was_saved(saved):
    data = saved(FORMAT_1.decode())
    assert is_export(data[:101])
    assert read(data) == read(FORMAT_1)


@pytest.mark.parametrize("head", [b"", b"\xff", b"JobID|State", b'{"job": "lifecycle_export"}'])
def test_other_files_are_not_exports(head):
    assert not is_export(head)


def test_jobs_may_be_filtered_out_and_exports_joined():
    some = [line for line in LINES if '"job": "done"' not in line]
    assert [log.job.id for log in read(some + LINES)] == site.JOBS[1:] + site.JOBS


def test_an_export_cut_anywhere_is_refused_and_no_part_of_a_log_is_imported():
    whole = [tuple(log) for log in read(FORMAT_1)]
    ends = [len("".join(LINES[:count]).encode()) for count in range(1, len(LINES))]
    for end in ends + [end - 9 for end in ends]:
        with Journal.open("memory:") as journal:
            with pytest.raises(LifecycleError, match="cut short"):
                import_export(journal, io.BytesIO(FORMAT_1[:end]), "old.jsonl")
            kept = site.logs_in(journal)
            assert kept == whole[: len(kept)]
            assert len(kept) == 5 or end != ends[-1]


def edited(number, old, new):
    assert old in LINES[number - 1]
    return [line.replace(old, new) if n == number else line for n, line in enumerate(LINES, 1)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "it is empty"),
        (LINES[1:], "line 1: an export begins with"),
        (edited(1, "1", "2"), "line 1: the export has format 2, .* Upgrade"),
        (LINES[:1] + LINES[2:], "line 2: created: policy: no earlier line has the policy"),
        (edited(2, '"x2"', '"twice"'), r"line 2: content\.rules\[0\]\.memory"),
        (LINES[:2] + LINES[3:], 'line 3: the log of job "done" lacks its "created"'),
        (LINES[:4] + LINES[5:], 'line 5: entry 3 of job "done" belongs here'),
        (LINES[:4] + LINES[-1:], 'line 5: entry 3 of job "done" belongs here'),
        (LINES[:4] + LINES, "line 5: another export begins here"),
        (edited(5, '"attempt": 1', '"attempt": 2'), "line 5: .* attempt 2 has not been mapped"),
        (edited(5, '"attempt": 1', '"attempt": "1"'), "line 5: .* not a whole number"),
        (edited(5, "submit_intended", "submit_intend"), 'Did you mean "submit_intended"'),
        (edited(5, "+00:00", ""), "line 5: at: .* not a time with a zone"),
        (edited(5, '"seq": 3', '"seq": true'), 'line 5: an entry needs "seq"'),
        (edited(3, "bwa", "\\ud800"), "line 3: it is not valid Unicode"),
        (edited(3, "bwa", "\udce9"), "line 3: it is not valid Unicode"),
        ([*LINES[:2], "[" * 100_000 + "\n"], "line 3: .* is not a JSON object"),
    ],
)
def test_a_fault_is_named_with_its_line(lines, message):
    with pytest.raises(LifecycleError, match=rf"^old\.jsonl: .*{message}"):
        read(lines)


def test_a_line_above_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(export, "MAX_LINE_LENGTH", 100)
    with pytest.raises(LifecycleError, match=r"line 2: .* limit"):
        read(FORMAT_1)


VALUES = st.sampled_from(
    [None, True, 0, 1, 2, -1, 2**64, 1.5, float("nan"), "", "1", "oom", [], [1], {}, {"a": {}}]
) | st.sampled_from(sorted(events.__all__)).map(str.lower)


@settings(max_examples=settings().max_examples * 3)
@given(st.data())
def test_an_edited_export_gives_usable_jobs_or_one_of_our_errors(data):
    lines = [json.loads(line) for line in LINES]
    table, other = (data.draw(st.sampled_from(lines[1:-1])) for _ in range(2))
    if "event" in other and data.draw(st.booleans()):
        table.update(event=other["event"], fields=other["fields"])
    else:
        key = data.draw(st.sampled_from(list(table)))
        while isinstance(table[key], dict) and table[key] and data.draw(st.booleans()):
            table = table[key]
            key = data.draw(st.sampled_from(list(table)))
        table[key] = data.draw(VALUES)
    with Journal.open("memory:") as journal:
        try:
            import_export(journal, io.BytesIO("\n".join(map(json.dumps, lines)).encode()), "x")
        except LifecycleError as error:
            assert str(error).startswith("x: ")
        for log in journal.recorder.logs.scan(pytest.fail):
            log.job.due(datetime.now(UTC))
            assert job_to_json(log)["job"] == log.job.id


def test_memory_does_not_grow_with_the_number_of_jobs(tmp_path):
    def peak_bytes(count):
        with Journal.open("memory:") as journal:
            journal.observe("0")
            [(job, [entry])] = site.logs_in(journal)
        tracemalloc.start()
        with (tmp_path / "export").open("w+b") as file:
            write_export(((job, [entry._replace(job=str(n))]) for n in range(count)), file)
            file.seek(0)
            assert sum(1 for _ in read_export(file, "export")) == count
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(5_000) < 1_000_000  # the logs would take five times as much
