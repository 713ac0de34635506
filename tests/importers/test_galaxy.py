import re

import pytest

from lifecycle.core.units import Size
from tests.importers.records import GALAXY, Read, truth

LADDER = GALAXY / "ladder/handler.log"

# (job, attempt): what the log says where it cannot tell the truth
BLIND = {
    "drmaa-synthetic": {},
    # On a last attempt, the tool's own exit code for an OOM looks like any other error.
    "ladder": {("3", 3): "tool_error"},
    "faults": {
        **dict.fromkeys([("2", 2), ("3", 1), ("4", 2)], "tool_error"),
        ("12", 1): "succeeded",  # Galaxy never learned of the kill
        ("16", 1): "aborted",  # Galaxy failed it as it restarted, and the process ran on
        **dict.fromkeys([("17", 1), ("18", 1)], "unknown"),  # Galaxy died inside sbatch
    },
}
# A static destination is named only when a job leaves it, and some ids never reached the log.
NO_DESTINATION = {"ladder": {"1", "4"}, "faults": {"1", "12"}, "drmaa-synthetic": set()}
NO_ID = {("16", 1), ("17", 1), ("18", 1)}


@pytest.mark.parametrize("name", BLIND)
def test_a_capture_matches_the_truth_attempt_by_attempt(name):
    found, rows = Read(GALAXY / name / "handler.log"), truth(GALAXY / name)
    assert sum(len(job.attempts) for job in found.jobs.values()) == len(rows)
    assert found.not_understood == 0
    for row in rows:
        key = id, number = row["job_id"], int(row["attempt"])
        attempt = found[id].attempt(number)
        assert attempt.outcome == BLIND[name].get(key, row["cause"]), key
        assert attempt.destination.id == ("" if id in NO_DESTINATION[name] else row["destination"])
        assert (attempt.external_id or "") == ("" if key in NO_ID else row["external_id"])
        # The log does not have what the CLI runner asked for.
        memory = attempt.resources.memory
        assert (memory and str(memory.mib)) == (row["memory_mb"] if "drmaa" in name else None)


def test_verdicts_and_reasons():
    found = Read(GALAXY / "faults/handler.log")
    assert (found["10"].phase, found["13"].phase, found["15"].phase) == (
        "cancelled",
        "failed",
        "succeeded",
    )
    assert "Memory specification can not be satisfied" in found["7"].reason
    assert found["6"].attempts[0].retry.to == "tpv_dispatcher"
    assert 'a resubmit rule raised "Exception: Invalid expression [memory_limit' in found.remarks


def test_tpv_gives_the_request_where_there_is_no_native_specification(read):
    text = (GALAXY / "drmaa-synthetic/handler.log").read_text()
    assert "value out of range: 6442450944" in read(text)["412093"].reason
    job = read(re.sub(".*native specification.*\n", "", text))["412087"]
    assert job.tool == "sort_reads"
    assert [attempt.resources.memory for attempt in job.attempts] == [Size(3 << 30), Size(6 << 30)]


def test_several_handlers_files_may_overlap_and_come_in_any_order(read):
    lines = LADDER.read_text().splitlines(keepends=True)
    web = [line for line in lines if "web_stack" in line]
    rest = [line for line in lines if "web_stack" not in line and line.startswith("galaxy")]
    parts = rest[150:], rest[:200], web
    assert read(*map("".join, parts)).jobs == Read(LADDER).jobs


def test_a_log_that_begins_in_the_middle_of_a_job(read):
    text = LADDER.read_text()
    rest = text[text.rindex("\n", 0, text.index("(7/5015) is still in")) + 1 :]
    assert read(rest).outcomes() == {"7": ["oom", "succeeded"]}


def test_journalctl_may_put_its_own_words_first(read):
    lines = LADDER.read_text().splitlines(keepends=True)
    found = read("".join(f"Dec 25 04:30:51 head galaxyctl[812]: {line}" for line in lines))
    assert (found.jobs, found.not_understood) == (Read(LADDER).jobs, 0)


def log(*messages, level="DEBUG"):
    return "".join(
        f"galaxy.jobs {level} 2026-01-05 10:00:{n:02},000 [pN:h,p:1,tN:t] {message}\n"
        for n, message in enumerate(messages)
    )


SENT = ("(1) Dispatching to slurm runner", "(1) queued as 50")
FAILED = "(1/50) state change: job finished, but failed"
STATE = "(1/50) Job failed due to unknown reasons, job state in SLURM was:"
FINISHED = "job_wrapper.finish for job 1 executed (1 ms)"


@pytest.mark.parametrize(
    ("then", "outcomes", "phase"),
    [
        ([FAILED], ["unknown"], "failed"),
        ([FAILED, f"{STATE} PREEMPTED"], ["preempted"], "failed"),
        ([FAILED, f"{STATE} FAILED"], ["tool_error"], "failed"),
        (
            [FAILED, "(1/50) Job was cancelled via SLURM (e.g. with scancel(1))"],
            ["cancelled"],
            None,
        ),
        ([FAILED, "(1/50) Job not found, assuming it is done", FINISHED], ["succeeded"], None),
        ([FAILED, "(1/50) Job failed due to node failure, attempting"], ["node_lost"], "backoff"),
        (["(1/50) state change: job finished normally"], [None], "queued"),
    ],
)
def test_the_endings_of_the_drmaa_runner(read, then, outcomes, phase):
    found = read(log(*SENT, *then))
    assert (found.outcomes()["1"], found["1"].phase) == (outcomes, phase or outcomes[0])


def test_a_job_that_drmaa_runs_as_its_owner_has_that_user(read):
    found = read(log(SENT[0], "(1) submitting with credentials: alice [uid: 4001]", SENT[1]))
    assert (found["1"].created.labels["user"], len(found["1"].attempts)) == ("alice", 1)


def test_tpvs_entry_for_a_user_is_not_taken_for_the_tool(read):
    ranking = "Ranking destinations: [] for entity: id='User: a@b.org, Tool: bwa' cores=1 mem=2 "
    assert read(log(ranking, "(1) Mapped job to destination id: d", *SENT))["1"].tool == "bwa"


def test_a_job_that_never_left_the_handler_had_no_attempt(read):
    found = read(log("(1) Job unable to run: one or more inputs deleted"))
    assert (found["1"].phase, found["1"].attempts) == ("failed", ())
    lost = "(1) Job runner assigned but no external ID recorded, adding to the job handler queue"
    assert len(read(log(SENT[0], lost, *SENT))["1"].attempts) == 1


def test_a_line_that_can_belong_to_no_record_is_counted(read):
    found = read(log(*SENT) + "half a li\n" + log("(1) command is: cd x") + "more of it\n")
    assert found.not_understood == 1
    assert 'line 3: "half a li"' in found.remarks


def test_a_log_without_debug_lines_says_what_it_lacks(read):
    assert "no DEBUG lines" in read(log(SENT[1], level="INFO")).remarks
