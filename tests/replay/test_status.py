import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from lifecycle import Policy, events
from lifecycle.handler.process import new_holder
from lifecycle.store.base import Holder
from tests.replay.site import START


def waits_for(run):
    return {job["job"]: job["waits_for"] for job in run("status", "--json").objects}


def test_only_live_jobs_are_listed(run, store):
    ran = run("status")
    assert [line.split()[0] for line in ran.out.splitlines()[1:-1] if line[:1].strip()] == [
        "idle",
        "7.pbs",
    ]
    assert "it is unavailable (no node is up)" in ran.text
    assert ran.text.endswith("2 live jobs: 1 blocked, 1 in backoff.")


def test_each_job_says_what_it_waits_for(run, site):
    for job in ("new", "doubt", "held", "running", "cancelling", "owing"):
        site.create(job, command=["true"])
    site.create("staging", outputs=["a", "b"])
    site.journal.map("doubt")
    site.journal.begin_submit("doubt")
    site.queue("held")
    site.journal.record("held", events.Pending(attempt=1, reason="QOSMaxJobsPerUserLimit"))
    site.start("running", "n7")
    site.start("cancelling")
    site.journal.record("cancelling", events.CancelRequested())
    site.attempt("staging", events.Exited, exit_code=0)
    site.journal.record("staging", events.StageFailed(attempt=1, file="a", reason="transfer"))
    site.attempt("owing", events.Exited, exit_code=0)
    site.journal.record("owing", events.Acquired(attempt=1, resource="scratch", node="n1"))
    assert waits_for(run) == {
        "new": "a handler to map it",
        "doubt": "word of whether its submission arrived",
        "held": "the scheduler to start 9001: QOSMaxJobsPerUserLimit",
        "running": "the tool to end on n7",
        "cancelling": "its attempt to stop",
        "staging": 'the output "a" and 1 more, after 1 failed try: transfer',
        "owing": "the clean-up of scratch on n1",
    }
    assert "No handler is running" in run("status").out


def test_a_backoff_says_when_it_ends(run, site):
    rule = {"cause": "oom", "memory": "x2", "delay": "36h10min"}
    site.create("a", Policy(rules=[rule]), memory="1GiB")
    site.now = datetime.now(UTC)
    site.attempt("a", events.OutOfMemory, queued=0, ran=0)
    assert waits_for(run) == {"a": "attempt 2 with 2 GiB, due in 1 day 12 h"}


def test_one_job_need_not_be_live(run, store):
    assert run("status", "9012").out == "Job fold failed: the tool exited with status 2.\n"


def metrics(run, *flags):
    families = text_string_to_metric_families(run("status", "--prometheus", *flags).out)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_prometheus_reads_the_metrics(run, store):
    read = metrics(run)
    waited = timedelta(seconds=read.pop(("lifecycle_oldest_wait_seconds",)))
    assert abs(datetime.now(UTC) - START - waited) < timedelta(minutes=10)
    assert read["lifecycle_jobs", "running"] == 0
    assert {key: value for key, value in read.items() if value} == {
        ("lifecycle_jobs", "succeeded"): 1,
        ("lifecycle_jobs", "failed"): 3,
        ("lifecycle_jobs", "blocked"): 1,
        ("lifecycle_jobs", "backoff"): 1,
        ("lifecycle_retries", "oom"): 6,
        ("lifecycle_retries", "preempted"): 3,
        ("lifecycle_retries", "aborted"): 1,
        ("lifecycle_cleanup_owed",): 1,
    }


def test_live_metrics_leave_settled_jobs_out(run, store):
    read = metrics(run, "--live")
    assert (read["lifecycle_jobs", "failed"], read["lifecycle_jobs", "blocked"]) == (0, 1)


@pytest.mark.parametrize("command", ["status", "replay", "cancel a", "record a oom attempt=1"])
def test_a_missing_store_is_not_created(run, command):
    assert "lifecycle.db" in run(*command.split(), status=2).err
    assert list(Path().iterdir()) == []


def handler_on(site, host, process="elsewhere 1 1"):
    site.store.heartbeat(Holder(f"{host}:{process}", host, process), timedelta(minutes=5))


def attendance(run):
    read = metrics(run)
    return read["lifecycle_handlers",], read["lifecycle_unattended_jobs",]


def test_a_handler_that_died_is_missed_before_its_lease_ends(run, site):
    site.create("a", command=["true"])
    site.create("embedded")
    space, pid, started = new_holder("head").process.split()
    handler_on(site, "head", f"{space} {pid} {int(started) - 1}")  # its pid is another's by now
    assert attendance(run) == (0, 1)
    assert "No handler is running. To start one" in run("status", "a").out
    assert "No handler" not in run("status", "embedded").out
    assert [job["unattended"] for job in run("status", "--json").objects] == [True, False]
    handler_on(site, "head", f"{space} {pid} {started}")
    assert attendance(run) == (1, 0)
    assert "No handler" not in run("status", "a").out + run("status").out


def test_a_job_on_a_machine_of_its_own_needs_a_handler_there(run, site):
    site.create("a", command=["true"])
    site.journal.map("a")
    site.journal.begin_submit("a", host="ws7")
    handler_on(site, "head")
    assert attendance(run) == (1, 1)
    assert "No handler is running on ws7." in run("status", "a").text


def test_with_no_live_jobs_the_last_ones_are_told(run, site):
    assert run("status").out.endswith("has no live jobs.\n")
    for number in range(12):
        site.create(job := f"j{number}")
        site.attempt(job, events.Exited, ran=60 * number, exit_code=3 if number == 1 else 0)
    ran = run("status")
    assert "Of the last 12 jobs to end, 11 succeeded and 1 failed." in ran.text
    assert re.findall(r"(?m)^j\d+", ran.out) == ["j11", "j10", "j9", "j8", "j7", "j1"]
    assert "failed: the tool exited with status 3" in ran.text
