from pathlib import Path

import pytest

from lifecycle import events
from lifecycle.core.units import Size


@pytest.fixture
def queued(site):
    site.create("42", outputs=["a,b=c"])
    site.queue("42")
    return site.journal


def test_a_fact_is_recorded_with_the_decisions_that_follow(run, queued):
    assert run("record", "42", "started", "attempt=1", "nodes=n1,n2").out == ""
    (job,) = run("record", "42", "oom", "attempt=1", "peak_memory=6G", "--json").objects
    assert job["phase"] == "backoff"
    assert queued.get("42").attempts[0].nodes == ("n1", "n2")
    assert queued.get("42").next_request.memory == Size.parse("12GiB")


def test_a_repeat_changes_nothing(run, queued):
    run("record", "42", "oom", "attempt=1")
    seq = queued.get("42").seq
    run("record", "42", "OutOfMemory", "attempt=1", "exit-code=137")
    assert queued.get("42").seq == seq


def test_values_are_read_by_their_fields_type(run, queued):
    pairs = ["attempt=1", "exit_code=-3", "ok=Yes", "message=007", "signal=", "stderr=a=\udcff"]
    run("record", "42", "exited", *pairs)
    expected = events.Exited(attempt=1, exit_code=-3, ok=True, message="007", stderr="a=\ufffd")
    assert queued.get("42").attempts[0].ending == expected
    run("record", "42", "staged", "attempt=1", "file=a,b=c")
    assert queued.get("42").phase == "succeeded"


def test_a_jobs_own_script_need_not_name_its_attempt(run, queued, monkeypatch):
    monkeypatch.setenv("LIFECYCLE_ATTEMPT", "1")
    monkeypatch.setenv("LIFECYCLE_JOB", "another")
    assert "say which attempt" in run("record", "42", "started", status=2).err
    monkeypatch.setenv("LIFECYCLE_JOB", "42")
    run("record", "42", "started")
    assert queued.get("42").phase == "running"


def test_a_script_can_report_all_of_an_observed_job(run):
    run("record", "7", "created", "tool=wrf", "cores=8", "labels.user=x")
    run("record", "7", "mapped", "attempt=1", "destination=q", "destination.memory=2G")
    run("record", "7", "aborted", "attempt=1", "cause=node_lost")
    run("record", "7", "retry_scheduled", "attempt=1", "cause=node_lost")
    run("record", "7", "mapped", "attempt=2", 'destination={"id": "big", "params": {"a": 1}}')
    (job,) = run("record", "7", "cancelled", "reason=deleted by a hook", "--json").objects
    assert job["headline"] == "Job 7 was deleted by a hook."
    assert job["labels"] == {"user": "x"}
    assert [(a["destination"], a["memory_bytes"], a["params"]) for a in job["attempts"]] == [
        ("q", 2**31, {}),
        ("big", None, {"a": 1}),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("43 oom attempt=1", 'has no job "43"'),
        ("42 omm attempt=1", 'Did you mean "oom"?'),
        ("42 oom attempt=2", "attempt 2 has not been mapped"),
        ("42 oom attempt=1.0", '"1.0" is not a whole number'),
        ("42 oom attempt=1 attempt=2", "attempt is given twice"),
        ("42 oom attempt=1 peak=1G", '"peak" is not one of its fields'),
        ("42 oom attempt=1 peak_memory=6", '"6" has no unit'),
        ("42 oom 1", '"1" is not KEY=VALUE'),
        ("42 acquired attempt=1", "it needs resource"),
        ("42 succeeded", "the library makes those for a governed job"),
        ("42 blocked reasons=[", "give a JSON object"),
        ("42 policy_changed policy=p.toml", "lifecycle set-policy"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, queued, arguments, message):
    seq = queued.get("42").seq
    assert message in run("record", *arguments.split(), status=2).err
    assert queued.get("42").seq == seq


def test_a_mistaken_creation_makes_no_store(run):
    assert "has no unit" in run("record", "7", "created", "memory=6", status=2).err
    assert list(Path().iterdir()) == []


def test_it_loads_nothing_that_it_does_not_need(cli, queued):
    ran = cli("record", "42", "oom", "attempt=1", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert (ran.returncode, "click" in loaded) == (0, True)
    assert not loaded & {"rich", "jinja2", "yaml", "tomlkit", "psutil", "psycopg"}
