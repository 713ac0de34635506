import csv
import io
import os
import pty
import sqlite3
import tracemalloc
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from lifecycle import Destination, Policy, events
from lifecycle.analysis.summary import Summary, groups, needs_a_look, requests, timeline
from lifecycle.core.events import Entry
from lifecycle.core.evolve import fold
from lifecycle.core.log import Log
from tests.replay.site import START

SACCT = """\
JobID|JobName|Partition|State|ExitCode|ReqMem|AllocCPUS|Submit|Start|End|Elapsed|NodeList
1|bwa|short|OUT_OF_MEMORY|0:125|4G|2|2026-01-12T10:00:00|2026-01-12T10:00:00|2026-01-12T11:00:00|01:00:00|n1
2|bwa|short|COMPLETED|0:0|8G|2|2026-01-12T11:00:00|2026-01-12T11:00:00|2026-01-12T13:00:00|02:00:00|n2
"""


def summarised(run, *arguments):
    (described,) = run("replay", *arguments, "--summary", "--json").objects
    return described


def looks(run, kind, *arguments):
    found = summarised(run, *arguments)["needs_a_look"][kind]
    return found["jobs"], {concern["job"]: concern["text"] for concern in found["worst"]}


def test_outcomes_and_causes_by_tool_destination_and_node(run, store):
    total = summarised(run, store)
    assert total["phases"] == {"succeeded": 1, "failed": 3, "blocked": 1, "backoff": 1}
    assert [tool["tool"] for tool in total["by_tool"]][:3] == ["hifiasm", "bwa", "alphafold"]
    bwa, spot, n1 = total["by_tool"][1], total["by_destination"][1], total["by_node"][0]
    assert (bwa["tool"], bwa["jobs"], bwa["failed_jobs"]) == ("bwa", 2, 1)
    assert bwa["outcomes"] == {"succeeded": 1, "oom": 2, "preempted": 4}
    assert (spot["destination"], spot["attempts"]) == ("spot", 7)
    assert (n1["node"], n1["outcomes"]) == ("n1", {"oom": 5, "tool_error": 1})
    text = run("replay", store).text
    assert text.startswith("6 jobs: 1 succeeded, 3 failed, 1 blocked and 1 in backoff.")
    assert "preempted 4, oom 2" in text


def test_hours_lost_to_failures_and_to_over_asking(run, site):
    site.create("a", memory="4GiB", cores=2)
    site.attempt("a", events.OutOfMemory, ran=3_600, peak_memory="1GiB")
    site.attempt("a", events.Exited, ran=7_200, exit_code=0, peak_memory="5GiB", cpu_time="3h")
    total = summarised(run)
    assert [total[f"core_hours{part}"] for part in ("", "_failed", "_unused")] == [6, 2, 1]
    assert [total[f"gib_hours{part}"] for part in ("", "_failed", "_unused")] == [20, 4, 6]
    assert "lost to over-asking 1.0 (17%) 6.0 (30%)" in run("replay").text


def test_a_cost_that_the_records_do_not_give_is_not_zero(run, site):
    site.create("a", Policy())
    site.attempt("a", events.OutOfMemory)
    assert summarised(run)["gib_hours_failed"] is None
    assert "the records do not say what attempts asked for" in run("replay").text


def test_an_attempt_on_two_nodes_costs_each_half(run, site):
    site.create("a", memory="4GiB")
    site.queue("a")
    site.journal.record("a", events.Aborted(attempt=1, nodes=["n1", "n2"], elapsed="1h"))
    assert [node["gib_hours_failed"] for node in summarised(run)["by_node"]] == [2, 2]


def test_jumps_waits_and_debts_need_a_look(run, store):
    jump = "at attempt 3, from 12 GiB to 48 GiB (x 4), and on to 384 GiB"
    assert looks(run, "jumped") == (1, {"petabytes": jump})
    assert looks(run, "owed") == (1, {"7.pbs": "scratch on n5"})
    count, waiting = looks(run, "waiting", "--at", "2026-01-13T01:00:00.0Z")
    assert count == 1
    assert waiting["idle"].startswith("blocked for 3 h: spot: it is preemptible")
    assert looks(run, "waiting", "--at", "2026-01-12 22:30") == (0, {})


def test_a_request_far_off_its_tools_usual_needs_a_look(run, site):
    asked = {"a": "6GiB", "b": "6GiB", "c": "6GiB", "d": "24GiB", "big": "12PiB", "tiny": "6MiB"}
    for job, memory in asked.items():
        site.journal.observe(job, tool="bwa", memory=memory)
    site.journal.observe("other", tool="trinity", memory="1TiB")
    assert looks(run, "unusual") == (
        2,
        {
            "big": "asked for 12 PiB, where 6 GiB is usual (x 2,097,152)",
            "tiny": "asked for 6 MiB, where 6 GiB is usual (1/1,024)",
        },
    )


def test_only_a_futile_rerun_needs_a_look(run, site):
    same = Policy(defaults={"memory": "2GiB"}, rules=[{"cause": ["oom", "preempted"]}])
    site.create("futile", same)
    site.create("unlucky", same)
    site.create("growing")
    for _ in range(3):
        site.attempt("futile", events.OutOfMemory)
        site.attempt("unlucky", events.Aborted, cause="preempted")
        site.attempt("growing", events.OutOfMemory)
    words = "in attempts 1, 2 and 3 the tool ran out of memory at 2 GiB"
    assert looks(run, "repeated") == (1, {"futile": words})


def test_a_long_time_in_the_queue_needs_a_look(run, site):
    site.create("a")
    site.attempt("a", events.Exited, queued=30 * 3_600, exit_code=0)
    assert looks(run, "queued") == (1, {"a": "attempt 1 was queued for 1 day 6 h"})


@pytest.mark.parametrize(
    ("filters", "jobs"),
    [
        ("--tool BW*", "align spot"),
        ("--tool wrf --tool cactus", "idle 7.pbs"),
        ("--phase blocked,backoff", "idle 7.pbs"),
        ("--cause oom", "align petabytes"),
        ("--cause oom --phase failed", "petabytes"),
        ("--destination long", "spot"),
        ("--node n5", "7.pbs"),
        ("--node n2 --cause oom", "align"),
        ("--cause oom --node n2 --min-memory 24GiB", ""),  # no one attempt had all three
        ("--min-memory 64GiB", "petabytes 7.pbs"),
        ("--since 2026-01-12T22:25Z", "petabytes spot idle 7.pbs"),
        ("--until 2026-01-11", ""),
        ("--until 2026-01-12 --tool wrf", "7.pbs"),
        ("--at 2026-01-12T22:02Z --phase running --tool bwa", "align spot"),
    ],
)
def test_filters(run, store, filters, jobs):
    chosen = run("replay", store, "--json", *filters.split()).objects
    assert [job["job"] for job in chosen] == jobs.split()


def test_csv_has_a_row_for_each_attempt_and_for_a_job_with_none(run, store):
    rows = list(csv.DictReader(io.StringIO(run("replay", store, "--csv").out)))
    align = [(r["attempt"], r["outcome"], r["memory_bytes"]) for r in rows if r["job"] == "align"]
    assert align[:2] == [("1", "oom", str(6 * 2**30)), ("2", "oom", str(12 * 2**30))]
    assert [row["attempt"] for row in rows if row["job"] == "idle"] == [""]
    assert len(rows) == 14


def test_a_damaged_log_costs_that_job_alone(run, store):
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("UPDATE records SET data = x'00' WHERE key = (2 << 32) + 3")
    ran = run("replay", store, "--list")
    assert 'the log of job "petabytes" cannot be read' in ran.err
    assert "petabytes" not in ran.out
    assert "align" in ran.out
    assert "lifecycle_damaged_logs 1\n" in run("status", "--prometheus").out


def test_others_records_are_summarised_and_bad_lines_are_named(run):
    Path("sacct.txt").write_text(SACCT + "not a row\n")
    ran = run("replay", "sacct.txt")
    assert ran.text.startswith("2 jobs: 1 succeeded and 1 failed.")
    assert "lost to failed attempts 2.0 (33%) 4.0 (20%)" in ran.text
    assert "line 4" in ran.err
    assert "Job 1 failed" in run("replay", "sacct.txt", "1").out


def test_several_files_are_one_source(run):
    header, first, second = SACCT.splitlines(keepends=True)
    Path("a.txt").write_text(header + first)
    Path("b.txt").write_text(header + second)
    assert summarised(run, "a.txt", "b.txt")["jobs"] == 2
    Path("2").write_text("#!/bin/sh\n")
    assert run("replay", "a.txt", "b.txt", "2").out.startswith("Job 2 succeeded")


def test_a_progress_bar_is_shown_only_on_a_terminal(cli):
    Path("sacct.txt").write_text(SACCT)
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        options = {"capture_output": False, "stdout": -1, "stderr": terminal}
        assert cli("replay", "sacct.txt", env={"TERM": "xterm"}, **options).stdout[:6] == "2 jobs"
        assert b"Reading" in os.read(screen.fileno(), 65_536)
    assert "Reading" not in cli("replay", "sacct.txt").stderr


def troubled(number):
    """A job that needs every kind of look, with a tool and a node of its own."""
    happened = [events.Created(tool=f"t{number}")]
    for attempt, memory in enumerate(["1GiB", "8GiB", "8GiB"], 1):
        where = Destination(id=f"d{number}", resources={"memory": memory})
        happened.append(events.Mapped(attempt=attempt, destination=where))
        happened.append(events.OutOfMemory(attempt=attempt, nodes=[f"n{number}"]))
    happened += [events.Acquired(attempt=3, resource="tmp"), events.Failed()]
    at = START + timedelta(minutes=number)
    entries = [Entry(str(number), n, at, "", e) for n, e in enumerate(happened, 1)]
    return Log(fold(entries), entries)


def test_memory_does_not_grow_with_the_number_of_jobs(monkeypatch):
    monkeypatch.setattr(groups, "MAX_GROUPS", 50)
    monkeypatch.setattr(requests, "_MAX_TOOLS", 50)
    monkeypatch.setattr(timeline, "_MAX_COUNTS", 50)
    total, held = Summary(), []
    tracemalloc.start()
    try:
        for numbers in (range(300), range(300, 900)):
            for number in numbers:
                total.add(troubled(number))
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 100 * 600  # bytes a job; a tally alone is several hundred
    assert total.total().jobs == 900
    found = {kind.key: kind.jobs for kind in needs_a_look(total) if kind.noun == "job"}
    assert list(found.values()) == [900, 0, 900, 0, 0, 900]
