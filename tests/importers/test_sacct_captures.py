"""Each form of a real sacct's output, against what was really done to the jobs."""

from datetime import UTC, datetime, timedelta

import pytest

from lifecycle.core.units import Size
from tests.importers.records import SLURM, Read, truth

TRUTH = {(row["job_id"], int(row["attempt"])): row for row in truth(SLURM)}
REQUEUED = {"1025", "1026", "1029"}

# Without NodeList, a job that sbatch refused looks like one that exited with 1.
NO_NODES = {"1034": "tool_error", "1035": "tool_error"}
# These rows show an OOM, or a step's own time limit, only on a step.
NO_STEPS = {"1013": "tool_error"}

# file: its jobs, whether it has earlier attempts, and what it cannot tell
FILES = {
    "sacct-wide.txt": (48, True, {}),
    "sacct-p.txt": (48, True, {}),
    "sacct-n.txt": (48, True, {}),
    "sacct-units-G.txt": (48, True, {}),
    "sacct-noconvert.txt": (48, True, {}),
    "sacct-epoch-delimiter.txt": (48, True, {}),
    "sacct-no-duplicates.txt": (48, False, {}),
    "sacct-X.txt": (48, True, NO_STEPS),
    "sacct-fixed-wide.txt": (48, True, NO_NODES),
    "sacct-default.txt": (48, False, NO_NODES),
    "sacct.json": (12, True, {}),
    "sacct-never-eligible.txt": (3, True, {}),
    "sacct-over-memory-kill.txt": (3, True, {}),
}


def test_every_capture_is_listed():
    assert set(FILES) == {path.name for path in SLURM.glob("sacct*")}


@pytest.mark.parametrize("name", FILES)
def test_a_capture_matches_the_truth_attempt_by_attempt(name):
    jobs, has_earlier, blind = FILES[name]
    found = Read(SLURM / name)
    assert (len(found.jobs), found.not_understood) == (jobs, 0)
    for id, outcomes in found.outcomes().items():
        whole = "1041_[1-5,9%2]" if id.startswith("1041_") else id
        rows = [row for (job, _), row in TRUTH.items() if job == whole]
        for row, outcome in zip(rows if has_earlier else rows[-1:], outcomes, strict=True):
            allowed = [row["cause"], *row["arguable"].split(",")]
            if row["ended"] == "no":
                assert outcome is None, id
            else:
                assert outcome == blind[id] if id in blind else outcome in allowed, id


def test_with_every_field_only_two_answers_are_second_best():
    found = Read(SLURM / "sacct-wide.txt")
    second_best = {
        id: attempt.outcome
        for id, job in found.jobs.items()
        for attempt in job.attempts
        if (attempt.outcome or "unknown") != TRUTH[id, attempt.number]["cause"]
    }
    assert second_best.pop("1016") == second_best.pop("1017") == "cancelled"
    assert "ran out of memory" in found["1016"].reason
    assert second_best == {}


@pytest.mark.parametrize("name", ["sacct-wide.txt", "sacct-noconvert.txt", "sacct.json"])
def test_the_evidence_is_carried(name):
    [attempt] = Read(SLURM / name)["1001"].attempts
    assert (attempt.destination.id, attempt.external_id, attempt.nodes) == (
        "short",
        "1001",
        ("n1",),
    )
    given = attempt.resources
    assert (given.memory, given.walltime, given.cores) == (
        Size.parse("200M"),
        timedelta(minutes=2),
        1,
    )
    assert attempt.ending.peak_memory == Size.parse("91272K")
    assert attempt.submitted_at == datetime(2026, 12, 25, 4, 29, 28, tzinfo=UTC)
    assert (attempt.time_queued, attempt.time_run) == (timedelta(seconds=1), timedelta(seconds=12))


def test_what_else_the_wide_capture_tells():
    found = Read(SLURM / "sacct-wide.txt")
    assert found["1001"].attempts[0].ending.cpu_time == timedelta(seconds=0.111)
    assert found["1001"].created.labels["user"] == "alice"
    assert (found["1043"].tool, found["1044"].tool) == ("cat a|sort", "größe 配列 ✓")
    assert (found["1045"].phase, found["1039"].phase) == ("running", "queued")
    assert not found["1034"].attempts[0].started
    assert found["1035"].attempts[0].resources.memory == Size.parse("12P")
    assert all(found[id].attempts[0].retry for id in REQUEUED)
    assert found.remarks == ""


def test_a_pending_job_gives_its_reason():
    assert Read(SLURM / "sacct-never-eligible.txt")["1032"].reason == "DependencyNeverSatisfied"


def test_a_kill_by_polling_is_marked_as_inferred():
    job = Read(SLURM / "sacct-over-memory-kill.txt")["2001"]
    assert job.attempts[0].ending.inferred
    assert "309.37 MiB of 64 MiB" in job.attempts[0].ending.message
    assert job.reason.endswith("(inferred)")


@pytest.mark.parametrize("path", sorted((SLURM / "forms").iterdir()), ids=lambda path: path.name)
def test_more_forms(path):
    found = Read(path)
    assert found.outcomes() == {
        "1": ["oom"],
        "2": ["succeeded"],
        "3_0": ["succeeded"],
        "3_1": ["tool_error"],
    }
    assert found["1"].tool == "a|b"


def test_all_forms_at_once_give_each_attempt_once():
    names = [name for name, (jobs, _, _) in FILES.items() if jobs in (12, 48)]
    names.remove("sacct-default.txt")  # which cuts one id
    together = Read(*(SLURM / name for name in names))
    assert together.outcomes() == Read(SLURM / "sacct-wide.txt").outcomes()
