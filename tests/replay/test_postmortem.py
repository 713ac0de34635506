import subprocess
import sys
import time
from pathlib import Path

import pytest

from lifecycle import Destination, Policy, events
from tests.replay.site import Site, escalating

JOBS = ["align", "petabytes", "spot", "fold", "idle", "7.pbs"]


def opening(ran):
    return " ".join(ran.out.split("\n\n")[0].split())


@pytest.mark.parametrize(
    ("job", "sentence"),
    [
        ("align", "succeeded on attempt 3 with 24 GiB, after running out of memory twice."),
        ("fold", "failed: the tool exited with status 2."),
        ("spot", "failed after 4 attempts: the attempt was preempted, and rules[2] has used its"),
        ("idle", "is blocked, since no destination can take it now (spot: it is preemptible"),
        (
            "7.pbs",
            "was requeued after attempt 1, since the attempt was aborted: n6 failed to join "
            "(an abort is requeued); clean-up is still owed on n5.",
        ),
    ],
)
def test_it_opens_with_what_became_of_the_job_and_why(run, store, job, sentence):
    assert opening(run("replay", store, job)).startswith(f"Job {job} {sentence}")


def test_each_attempt_has_its_resources_times_outcome_and_stderr(run, store):
    text = run("replay", store, "align").text
    assert "1 spot 6 GiB 6 GiB 10 min 1m 2m 30s oom" in text
    assert "2 spot 12 GiB 11.2 GiB 10 min 1m 40s 4m 50s oom (inferred)" in text
    assert "stderr /scratch/align/1/stderr | [bwa] reading the index | [bwa] 1,200,000" in text


def test_a_decision_has_its_rule_and_arithmetic(run, store):
    assert (
        "Retry 2 of 3 by rules[0], for oom memory 12 GiB x 2 = 24 GiB delay attempt * 30 = 1 min"
        in run("replay", store, "align").text
    )


def test_rules_that_did_not_apply_say_why_not(run, store):
    text = run("replay", store, "spot").text
    assert (
        'Retry 1 of 1 by rules[3], for preempted request preemptible = "never" '
        "not by rules[2], which has used its 2 retries "
        "not by rules[0] and rules[1], which are for other causes"
    ) in text
    assert "not on spot: it is preemptible" in text
    assert "no rule names tool_error, only oom, walltime" in run("replay", store, "fold").text


def test_what_is_left_and_what_is_owed(run, store):
    assert "Retries left: oom 3, walltime 2, preempted 3" in run("replay", store, "idle").text
    assert run("replay", store, "7.pbs").text.endswith("scratch n5 1 1 try: device busy")


def test_restarts_and_late_facts_are_visible(run, store):
    text = run("replay", store, "align").text
    assert text.count("Restart") == 1
    assert "Restart: head:4377 takes over from head:4101 13 22:10:30 Exited" in text
    assert "Attempt 1: exited with status 137 (late: oom stands)" in text


def test_a_submitter_a_script_and_an_operator_are_no_restarts(run, site):
    site.create("a")
    site.restart("handler:1")
    site.queue("a")
    run("record", "a", "started", "attempt=1")
    run("cancel", "a")
    site.journal.record("a", events.Stopped(attempt=1))
    assert "Restart" not in run("replay", "lifecycle.db", "a").out


def test_a_stray_submission_is_shown_with_the_kill_that_it_is_owed(run, site):
    site.create("a")
    site.queue("a")
    site.journal.record("a", events.Submitted(attempt=1, external_id="77"))
    text = run("replay", "lifecycle.db", "a").text
    assert "Submitted as 77 (a stray, owed a kill)" in text
    assert "Kill owed: the stray submission 77" in text


def memory_of(run, job):
    (described,) = run("replay", "lifecycle.db", job, "--json").objects
    return [(a["memory_origin"], a["memory_jump"]) for a in described["attempts"]]


def test_memory_is_derived_step_by_step_and_the_jump_is_marked(run, store):
    assert memory_of(run, "petabytes") == [
        ("as the job asked", None),
        ('set by mapper "tpv": attempt 1\'s 6 GiB x 2', None),
        ('set by mapper "tpv": attempt 2\'s 12 GiB x 4', 4),
        ('set by mapper "tpv": attempt 3\'s 48 GiB x 8', 8),
    ]
    text = run("replay", store, "petabytes").text
    assert "JUMP memory jumped here, from 12 GiB to 48 GiB (x 4)" in text
    assert "jump" not in run("replay", store, "align").out.lower()


def test_memory_names_the_part_of_the_policy_that_set_it(run, site):
    policy = Policy(
        defaults={"memory": "1GiB"},
        tools={"big*": {"memory": "2GiB"}},
        rules=[{"name": "grow", "cause": "oom", "memory": "x4"}, {"cause": "aborted"}],
    )
    site.create("a", policy, tool="bigger")
    site.attempt("a", events.OutOfMemory)
    site.attempt("a", events.Aborted)
    site.queue("a")
    assert memory_of(run, "a") == [
        ('from the policy\'s tools."big*"', None),
        ("by grow: 2 GiB x 4 = 8 GiB", None),  # the rule meant it
        ("unchanged", None),
    ]


def test_a_first_attempt_can_jump_from_what_was_asked(run, site):
    site.create("a", Policy(), memory="6GiB")
    site.journal.map("a", destination=Destination(id="x", resources={"memory": "12PiB"}))
    assert memory_of(run, "a") == [("set by the host in place of the 6 GiB requested", 2**21)]


def test_at_shows_the_job_as_it_stood(run, store):
    by_seq = run("replay", store, "align", "--at", "7")
    assert opening(by_seq) == (
        "Job align waits for attempt 2 with 12 GiB, since the tool ran out of memory at 6 GiB. "
        "This is how it stood after entry 7 of 21, at 2026-01-12 22:03:30 UTC."
    )
    assert "Retries left: oom 2," in by_seq.text
    for moment in ("2026-01-12 22:03:30", "2026-01-12T23:03+01:00", "2026-01-12 22:03:59 UTC"):
        assert run("replay", store, "align", "--at", moment).out == by_seq.out


def test_times_are_local_both_ways(run, store, monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    text = run("replay", store, "align", "--at", "2026-01-13 07:03:30").text
    assert "after entry 7 of 21, at 2026-01-13 07:03:30 JST" in text


def test_a_job_is_found_by_a_schedulers_id(run, store):
    assert run("replay", store, "9002").out == run("replay", store, "align").out


def test_an_export_replays_like_its_store(run, store, cli):
    Path("jobs.jsonl").write_text(exported := cli("export").stdout)
    for arguments in (["9002"], ["7.pbs", "--json"], ["--csv"]):
        assert run("replay", "jobs.jsonl", *arguments).out == run("replay", store, *arguments).out
    assert cli("replay", "-", "fold", input=exported).stdout == run("replay", store, "fold").out


def test_json_has_the_designed_keys(run, store):
    (job,) = run("replay", store, "align", "--at", "7", "--json").objects
    assert {key: job[key] for key in ("job", "phase", "reason", "destination")} == {
        "job": "align",
        "phase": "backoff",
        "reason": None,
        "destination": "spot",
    }
    assert job["retries_left"]["oom"] == 2
    assert list(job["attempts"][0].items())[:6] == [
        ("number", 1),
        ("destination", "spot"),
        ("external_id", "9001"),
        ("memory_bytes", 6442450944),
        ("walltime_seconds", 600),
        ("outcome", "oom"),
    ]


def test_json_is_null_where_the_source_does_not_say(run, store):
    (job,) = run("replay", store, "7.pbs", "--json").objects
    assert job["retries_left"] is job["destination"] is job["attempts"][0]["memory_bytes"] is None
    assert job["cleanup_owed"] == [{"attempt": 1, "node": "n5", "resource": "scratch"}]


@pytest.mark.parametrize("columns", [40, 60, 80])
def test_it_fits_the_terminal(run, store, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    for arguments in [*(["replay", store, job] for job in JOBS), ["replay", store], ["status"]]:
        for line in run(*arguments).out.splitlines():
            assert line == line.rstrip()
            assert len(line) <= columns or len(line.split()) <= 2, line  # paths stay whole


def test_many_files_are_abridged(run, site):
    files = [f"out{n}" for n in range(50)]
    site.create("a", outputs=files)
    site.attempt("a", events.Exited, exit_code=0)
    site.journal.record("a", *(events.Staged(attempt=1, file=file) for file in files))
    assert "out2 ... 44 more entries: 44 staged 54" in run("replay", "lifecycle.db", "a").text


def test_colour_is_for_terminals_and_yields_to_no_color(run, store, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b" not in run("replay", store, "align").out
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[31m" in run("replay", store, "align").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[31m" not in run("replay", store, "align").out


def test_a_closed_pipe_is_no_error_and_no_failed_job(store):
    command = [sys.executable, "-m", "lifecycle", "replay", store, "align"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lifecycle.db algin", 'has no job "algin", by its own id or a scheduler\'s. Did you mean'),
        ("align", "name its store first: lifecycle replay lifecycle.db align"),
        ("typo.db align", '"typo.db": there is no such file'),
        ("lifecycle.db align --at 22", "has entries 1 to 21"),
        ("lifecycle.db align --at 2020-01-01", "did not exist yet. It began at 2026-01-12 22:00"),
        ("lifecycle.db align --at 10:00", '"10:00" is not a time. Write'),
        ("lifecycle.db --at 3", "--at SEQ needs a job"),
        ("lifecycle.db align --tool x", "a job or filters, not both"),
        ("lifecycle.db --json --csv", "Choose one of"),
        ("lifecycle.db --cause omm", 'Did you mean "oom"?'),
        ("lifecycle.db --min-memory 6", '"6" has no unit'),
        ("lifecycle.db --since 1h --until 2h", "--since is after --until"),
        ("lifecycle.db --html lifecycle.db", "would overwrite the records"),
        ("lifecycle.db --html /dev/full", "/dev/full: the page cannot be written: No space"),
        ("lifecycle.db --html no/page.html", "there is no folder no"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_nothing(run, store, arguments, message):
    before = Path(store).read_bytes()
    assert message in run("replay", *arguments.split(), status=2).err
    assert Path(store).read_bytes() == before
    assert not Path("typo.db").exists()


def test_a_store_that_is_being_written_can_be_replayed(run):
    site = Site("lifecycle.db")
    escalating(site)
    assert run("replay").out.startswith("1 job: 1 succeeded.")
    site.store.close()
