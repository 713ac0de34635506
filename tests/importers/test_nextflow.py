from datetime import timedelta

import pytest

from lifecycle.core.units import Size
from lifecycle.importers import UnreadableInput
from tests.importers.records import SAMPLES, Read

TRACE = SAMPLES / "trace.txt"


def trace(*rows):
    return "".join("\t".join(row.split()) + "\n" for row in rows)


def test_the_attempts_of_a_task_are_one_job():
    found = Read(TRACE)
    assert found.outcomes() == {
        "QC (a)": ["succeeded"],
        "ALIGN (a)": ["oom", "oom", "succeeded"],
        "ALIGN (b, größe)": ["walltime", "succeeded"],
        "REPORT": ["tool_error"],
        "PLOT (1)": ["cancelled"],
    }
    job = found["ALIGN (a)"]
    assert (job.tool, [a.external_id for a in job.attempts]) == ("ALIGN", ["703", "704", "705"])
    assert [attempt.resources.memory.mib for attempt in job.attempts] == [2048, 4096, 8192]
    last = job.attempts[-1]
    assert last.ending.peak_memory == Size.parse("6.5G")
    assert (last.time_run, last.ending.cpu_time) == (timedelta(minutes=30), timedelta(minutes=45))
    assert (last.time_queued, found.remarks) == (timedelta(seconds=100), "")


def test_a_raw_trace_reads_like_one_for_people():
    assert Read(SAMPLES / "trace-raw.txt").jobs == Read(TRACE).jobs


def test_a_guess_is_marked_with_its_evidence():
    found = Read(TRACE)
    killed, late = (found[id].attempts[0].ending for id in ("ALIGN (a)", "ALIGN (b, größe)"))
    assert killed.inferred and killed.message.startswith("exit 137")
    assert late.inferred and late.message == "no exit status after 1 h of 1 h"
    assert not found["REPORT"].attempts[0].ending.inferred


@pytest.mark.parametrize(
    ("code", "outcome"),
    [("-", "unknown"), ("2147483647", "unknown"), ("143", "unknown"), ("140", "walltime"),
     ("139", "tool_error"), ("0", "tool_error"), ("50001", "preempted"), ("50002", "node_lost"),
     ("50005", "walltime"), ("50000", "tool_error")],
)  # fmt: skip
def test_with_no_limit_in_the_file_no_timeout_is_made_up(read, code, outcome):
    found = read(trace("name status exit realtime", f"A FAILED {code} 1h"))
    assert found.outcomes() == {"A": [outcome]}
    assert found["A"].destination is None
    assert "trace.fields" in found.remarks


def test_tasks_that_share_a_name_stay_apart(read):
    found = read(
        trace(
            "task_id name status exit submit duration",
            "1 A FAILED 137 1700000000000 600000",
            "2 A COMPLETED 0 1700000001000 600000",
            "3 A COMPLETED 0 1700000601000 600000",
        )
    )
    assert found.outcomes() == {"A": ["oom", "succeeded"], "A@20231114T221321Z": ["succeeded"]}
    assert "share a name" in found.remarks


def test_the_attempt_and_the_error_action_are_believed(read):
    found = read(
        trace(
            "task_id process tag status exit attempt error_action",
            "1 A x FAILED 1 1 RETRY",
            "2 A x FAILED 1 1 IGNORE",
            "3 A x FAILED 1 2 RETRY",
        )
    )
    assert [(len(job.attempts), job.phase) for job in found.jobs.values()] == [
        (2, "backoff"),
        (1, "failed"),
    ]


def test_a_retry_that_nextflow_does_not_count_joins_its_task(read):
    found = read(
        trace(
            "task_id name status exit attempt submit duration error_action",
            "1 A FAILED - 1 1700000000000 600000 RETRY",
            "2 A FAILED 137 1 1700000600000 600000 RETRY",
            "3 A FAILED - 2 1700001200000 600000 RETRY",
            "4 A COMPLETED 0 2 1700001800000 600000 -",
            "5 B FAILED - 1 1700000000000 600000 RETRY",
            "6 B COMPLETED 0 1 1700000001000 600000 -",
        )
    )
    assert list(found.outcomes().values()) == [
        *(["unknown", "oom", "unknown", "succeeded"], ["unknown"], ["succeeded"])
    ]


def test_a_negative_duration_costs_that_cell(read):
    found = read(trace("name status exit duration realtime", "A COMPLETED 0 -420 35"))
    assert found["A"].attempts[0].ending.elapsed == timedelta(milliseconds=35)
    assert (found["A"].phase, found.not_understood) == ("succeeded", 0)


def test_an_input_size_is_read_where_a_trace_has_one(read):
    rows = (f"A{n} COMPLETED 0 {size}" for n, size in enumerate(["2048", "1.5GB", "0", "-", "x"]))
    found = read(trace("name status exit input_size", *rows))
    sizes = [job.created.input_size for job in found.jobs.values()]
    assert sizes == [Size(2048), Size.parse("1.5G"), None, None, None]
    assert 'input_size "x" is not a size' in found.remarks


def test_a_resumed_run_adds_only_what_it_ran(read):
    header = "task_id hash name status exit submit"
    first = trace(header, "1 aa/1 A COMPLETED 0 1700000000000", "2 bb/1 B FAILED 1 1700000001000")
    second = trace(header, "2 aa/1 A CACHED 0 1700000000000", "1 bb/2 B COMPLETED 0 1700009000000")
    assert read(second, first).outcomes() == {"A": ["succeeded"], "B": ["tool_error", "succeeded"]}


def test_a_name_beyond_the_limit_of_an_id_is_shortened_and_stays_distinct(read):
    names = ["A" * 300 + end for end in "xy"]
    found = read(trace("name status exit", *(f"{name} COMPLETED 0" for name in names)))
    assert [len(id) for id in found.jobs] == [256, 256]


def test_a_trace_without_a_status_is_refused_with_the_setting(read):
    with pytest.raises(UnreadableInput, match=r'(?s)no "status" column.*trace\.fields'):
        read(trace("task_id name exit", "1 A 0"))


def test_an_ambiguous_number_is_not_read(read):
    found = read(trace("name status peak_rss", "A COMPLETED 1,5GB", "B COMPLETED 1,024MB"))
    assert found["A"].attempts[0].ending.peak_memory == Size.parse("1.5G")
    assert 'line 3: peak_rss "1,024MB" is not a size' in found.remarks
