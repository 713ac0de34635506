"""Classification, against what really happened to the jobs in the captures of Slurm 22.05."""

import csv
import re
from collections import Counter
from pathlib import Path

import pytest

from lifecycle.systems.slurm import Row, ending, expand_nodes, parse_memory, parse_seconds
from lifecycle.systems.slurm.endings import ending_in_output, state_in_output
from lifecycle.systems.slurm.flags import gpus_in, long_name
from tests.slurm.site import NO_ACCOUNTS

CAPTURES = Path(__file__).with_name("captures")


def table(name, delimiter="|"):
    lines = (CAPTURES / name).read_text().splitlines()
    return list(csv.DictReader(lines, delimiter=delimiter, quoting=csv.QUOTE_NONE))


def truth(row):
    # Both ran out of memory first, but someone then cancelled them.
    if row["job_id"] in ("1016", "1017"):
        return "cancelled"
    return row["cause"] if row["ended"] == "yes" else None


TRUTH = {(row["job_id"], int(row["attempt"])): truth(row) for row in table("truth.tsv", "\t")}
TAILS = dict(
    re.findall(
        r"(?s)slurm-(\d+)\.out <==\n(.*?)(?===>|\Z)",
        (CAPTURES / "job-output-tails.txt").read_text()
        + (CAPTURES / "over-memory-kill.txt").read_text(),
    )
)


def test_every_row_of_the_accounts_gets_its_true_cause():
    found, attempts = {}, Counter()
    for name in ("wide", "never-eligible", "over-memory-kill"):
        for line in table(f"sacct-{name}.txt"):
            job, _, step = line["JobID"].partition(".")
            sizes = parse_memory(line["MaxRSS"]), parse_memory(line["ReqMem"])
            times = parse_seconds(line["Elapsed"]), parse_seconds(line["Timelimit"])
            row = Row(line["State"], line["ExitCode"], step, line["NodeList"], *sizes, *times)
            attempts[job] += not step
            found.setdefault((job, attempts[job]), []).append(row)
    endings = {key: ending(job, steps, attempt=1) for key, (job, *steps) in found.items()}
    assert {key: it and it.outcome for key, it in endings.items()} == TRUTH
    assert {job for (job, _), it in endings.items() if it and it.inferred} == {
        "1020",
        "2001",
        "2002",
    }


def test_squeue_and_stderr_tell_nearly_as_much(site):
    site.slurm.fails("sacct", NO_ACCOUNTS)
    watched, lines = [], []
    for line in (CAPTURES / "squeue.txt").read_text().splitlines():
        id, state, reason, status, restarts = line.split("|")[:5]
        if (id, 1) not in TRUTH or restarts != "0":
            continue
        site.slurm.answers("sbatch", id)
        job, action, token = site.begin(id)
        job = site.journal.record(id, site.runner.submit(job, action, token))
        files = site.runner.files(job, 1)
        files.stderr.write_text(TAILS.get(id, ""))
        files.claim(token).symlink_to(id)
        nodes = "" if reason == "BadConstraints" else "n1"
        lines.append(
            site.queued(state, id=id, reason=reason, status=status, nodes=nodes, name=token)
        )
        watched += [(job, watch) for watch in job.due(site.journal.now())]
    site.slurm.answers("squeue", *lines)
    told = {id: getattr(fact, "outcome", None) for id, fact in site.runner.poll(watched)}
    assert len(told) == len(watched) == 43
    assert {id: outcome for id, outcome in told.items() if outcome != TRUTH[id, 1]} == {
        "1021": "tool_error",  # a step's own time limit
        "1031": "cancelled",  # by Slurm, but squeue does not say by whom
    }


@pytest.mark.parametrize(
    ("job", "state"),
    [("1018", "TIMEOUT"), ("1027", "PREEMPTED"), ("1028", "NODE_FAIL"), ("1023", "CANCELLED")],
)
def test_slurm_announces_a_kill_in_the_jobs_output(job, state):
    assert state_in_output(TAILS[job], job) == state
    assert state_in_output(TAILS[job], "999") is None


@pytest.mark.parametrize("job", ["1010", "1015", "1018", "1023", "1027", "1028", "2001"])
def test_a_jobs_own_output_is_read_without_its_id(job):
    assert ending_in_output(TAILS[job], attempt=1).outcome == TRUTH[job, 1]
    assert ending_in_output("out of memory", attempt=1) is None


@pytest.mark.parametrize(
    "line",
    [
        "slurmstepd: error: Detected 1 oom_kill event in StepId=7.batch. Some of the step tasks",
        "[2026-01-02T03:04:05.678] error: Detected 2 oom_kill events in StepId=7.0. Some of",
        "slurmstepd-n1: error: StepId=7.batch exceeded memory limit (324 > 67), being killed",
    ],
)
def test_a_line_about_memory_counts_only_for_the_job_that_it_names(line):
    failed = Row("FAILED", "1:0")
    assert ending(failed, attempt=1, external_id="7", stderr=line).outcome == "oom"
    assert ending(failed, attempt=1, external_id="8", stderr=line).outcome == "tool_error"


@pytest.mark.parametrize(
    ("state", "outcome"),
    [("OUT_OF_ME+", "oom"), ("CANCELLED+", "cancelled"), ("to", "walltime"), ("NEW_FLAG", None)],
)
def test_states_may_be_cut_short_or_unknown(state, outcome):
    found = ending(Row(state, nodes="None assigned"), attempt=1)
    assert (found and found.outcome) == outcome


def test_a_preemption_stands_though_a_step_ran_out_of_memory():
    assert ending(Row("PREEMPTED"), [Row("OUT_OF_MEMORY")], attempt=1).outcome == "preempted"


@pytest.mark.parametrize(
    ("job", "step", "outcome"),
    [
        ("COMPLETED", "CANCELLED by 0", "oom"),
        ("COMPLETED", "COMPLETED", "succeeded"),
        ("TIMEOUT", "CANCELLED", "walltime"),
        ("CANCELLED by 4001", "CANCELLED", "cancelled"),
        ("CANCELLED by 0", "CANCELLED", "cancelled"),
        ("CANCELLED by 0", "CANCELLED by 0", "cancelled"),
        ("FAILED", "CANCELLED", "tool_error"),
        ("FAILED", "CANCELLED by 4001", "tool_error"),
    ],
)
def test_a_peak_over_the_limit_counts_only_if_the_step_was_killed_for_it(job, step, outcome):
    found = ending(Row(job, memory_bytes=64), [Row(step, peak_bytes=65)], attempt=1)
    assert found.outcome == outcome


@pytest.mark.parametrize(
    ("state", "steps", "outcome"),
    [
        ("COMPLETED", ["extern"], "succeeded"),
        ("COMPLETED", ["extern", "0"], "oom"),
        ("FAILED", ["extern"], "oom"),
    ],
)
def test_an_oom_outside_the_script_does_not_undo_a_success(state, steps, outcome):
    lines = "".join(f"error: Detected 1 oom-kill event(s) in StepId=7.{it}.\n" for it in steps)
    by_rows = ending(Row(state), [Row("OUT_OF_MEMORY", step=it) for it in steps], attempt=1)
    by_lines = ending(Row(state), attempt=1, external_id="7", stderr=lines)
    assert by_rows.outcome == by_lines.outcome == outcome
    assert ("only its extern step" in by_rows.message) == (outcome == "succeeded")


def test_a_warning_signal_long_before_the_limit_is_no_timeout():
    row = Row("FAILED", "0:10", elapsed_seconds=60, limit_seconds=86_400)
    assert ending(row, attempt=1).outcome == "tool_error"


def test_fields():
    times = ["90", "1:30", "1:30:00", "1-2", "1-0:5", "05:00.123", "UNLIMITED", "1h"]
    assert list(map(parse_seconds, times)) == [5400, 90, 5400, 93_600, 86_700, 300, None, None]
    sizes = [parse_memory(text, nodes=2, cpus=8) for text in ("1.50G", "1Gn", "1Mc", "12", "x")]
    assert sizes == [3 << 29, 2 << 30, 8 << 20, 12, None]
    assert expand_nodes("r[1-2]n[08-09],x") == ("r1n08", "r1n09", "r2n08", "r2n09", "x")
    for whole in ("n[1-999999999]", "n[1-200][1-200]", "n[001-00+"):
        assert expand_nodes(whole) == (whole,)
    lists = ["gpu", "gpu:2", "gpu:a100:4(S:0-1),gpu:2080ti:1", "gpu:3g.20gb", "gpumem:8", "(null)"]
    assert list(map(gpus_in, lists)) == [1, 2, 5, 1, 0, 0]
    flags = ["-p", "--part", "--mem", "--time-min", "--arr"]
    assert list(map(long_name, flags)) == ["partition", "partition", "mem", "time-min", "array"]
