"""Grid Engine's accounting, against what was really done to each job of a real cluster."""

from datetime import UTC, datetime, timedelta

import pytest

from lifecycle import Size
from tests.importers.records import GRID_ENGINE, Read, truth

FORMS = ["accounting", "qacct-j.txt"]
LINES = (GRID_ENGINE / "accounting").read_text().splitlines(keepends=True)

# Where the records cannot tell the true cause.
UNTOLD = {
    ("3", 1): "unknown",  # its own SIGKILL, and
    ("15", 1): "unknown",  # qdel, are written alike
    ("17", 1): "unknown",  # so are qmod -rj, and
    ("24", 1): "unknown",  # a lost host
    ("5", 1): "tool_error",  # one allocation above h_vmem shows only in stderr
}
NEVER_STARTED = {"16", "20"}  # qdel of a waiting job leaves no record


def record(**fields):
    """Return job 1's line with some fields replaced, which are named by their places."""
    cells = LINES[4].split(":")
    for name, value in fields.items():
        cells[PLACES[name]] = str(value)
    return ":".join(cells)


PLACES = {"owner": 3, "job": 5, "submit": 8, "start": 9, "end": 10, "failed": 11, "status": 12}
PLACES |= {"ran": 13, "pe": 33, "slots": 34, "category": 39, "pe_task": 41, "peak": 42}


@pytest.mark.parametrize("form", FORMS)
def test_every_attempt_has_its_true_cause_or_says_that_it_cannot_tell(form):
    found = Read(GRID_ENGINE / form)
    causes = {(id, it.number): it.outcome for id, job in found.jobs.items() for it in job.attempts}
    rows = [row for row in truth(GRID_ENGINE) if row["job_id"] not in NEVER_STARTED]
    assert causes == {(it["job_id"], int(it["attempt"])): it["cause"] for it in rows} | UNTOLD
    assert {id: job.tool for id, job in found.jobs.items()} == {
        row["job_id"]: row["scenario"] for row in rows
    }
    assert found.remarks == ""


@pytest.mark.parametrize("form", FORMS)
def test_memory_is_asked_for_each_slot(form):
    job = Read(GRID_ENGINE / form)["8"]
    [attempt] = job.attempts
    given, ending = attempt.resources, attempt.ending
    assert (given.memory, given.cores) == (Size.parse("400M"), 4)
    assert (given.walltime, attempt.destination.id) == (timedelta(minutes=1), "short.q")
    assert (ending.peak_memory.mib, ending.cpu_time) == (311, timedelta(seconds=0.328))
    assert attempt.started_at == datetime.fromtimestamp(1798217024, UTC)
    assert job.created.labels == {"user": "alice", "group": "alice", "account": "sge"}


def test_a_soft_limit_that_ended_a_job_is_what_it_had():
    found = Read(GRID_ENGINE / "accounting")
    assert found["7"].reason == "the tool ran out of memory at 150 MiB (inferred)"
    assert found["10"].reason == "the tool ran out of time at 5 s (inferred)"


def test_both_forms_together_tell_of_each_attempt_once():
    paths = [GRID_ENGINE / form for form in FORMS]
    assert Read(*paths).outcomes() == Read(*reversed(paths)).outcomes() == Read(paths[0]).outcomes()


@pytest.mark.parametrize("cut", range(5, len(LINES), 3))
def test_rotated_files_may_come_in_any_order(read, cut):
    found = read("".join(LINES[cut:]), "".join(LINES[:cut]))
    assert found.outcomes() == Read(GRID_ENGINE / "accounting").outcomes()


def test_two_requeues_are_two_attempts_although_their_records_are_alike(read):
    requeue = record(submit=0, start=0, end=0, failed=25)
    assert read(requeue * 2 + record()).outcomes() == {"1": ["unknown", "unknown", "succeeded"]}
    assert read(requeue)["1"].phase == "backoff"


def test_a_number_that_comes_again_is_another_job(read):
    later = record(submit=1799000000, start=1799000001, end=1799000002, status=3)
    assert list(read(record() + later).outcomes().values()) == [["succeeded"], ["tool_error"]]


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"failed": 37, "status": 137, "category": "NONE"}, "unknown"),
        ({"failed": 37, "status": 137, "category": "-l h_vmem=1G"}, "walltime"),
        ({"failed": 37, "status": 137, "category": "-l h_rt=600"}, "oom"),
        ({"failed": 37, "status": 137, "category": "-l h_rt=0:01:00 -q a", "ran": 60}, "walltime"),
        ({"failed": 100, "status": 139}, "tool_error"),
        ({"failed": 100, "status": 0}, "unknown"),
        ({"failed": 15, "status": 0}, "aborted"),
        ({"failed": 52, "status": 137}, "oom"),
    ],
)
def test_endings_that_the_capture_lacks(read, fields, outcome):
    assert read(record(**fields)).outcomes() == {"1": [outcome]}


@pytest.mark.parametrize("mark", ["1.head", "NONE"])
def test_a_parallel_jobs_subtask_is_no_attempt(read, mark):
    parallel = {"pe": "mpi", "slots": 2}
    [attempt] = read(record(**parallel, pe_task=mark) + record(**parallel, end=1798217019))[
        "1"
    ].attempts
    assert (attempt.outcome, attempt.ending.peak_memory) == ("succeeded", None)


def test_a_bad_line_costs_that_line_and_a_bad_value_that_value(read):
    found = read(record() + "oops\n" + record(job=2, peak="lots") + record(job=3, status="x"))
    assert (list(found.jobs), found.not_understood) == (["1", "2"], 2)
    assert 'line 3: maxvmem "lots" is not a size' in found.remarks
    assert 'line 4: exit_status "x" is not a whole number' in found.remarks
