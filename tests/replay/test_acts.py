from pathlib import Path

import pytest

from lifecycle import Journal, events


@pytest.fixture
def journal(store):
    Path("more.toml").write_text('[[rules]]\ncause = "tool_error"\nretries = 2\n')
    with Journal.open(store) as journal:
        yield journal


def lengths(run):
    return {job["job"]: job["seq"] for job in run("replay", "--json").objects}


def changed_by(run, *arguments):
    before = lengths(run)
    run(*arguments)
    return [job for job, seq in lengths(run).items() if seq != before[job]]


def test_cancel_records_who_and_why(run, journal):
    assert run("cancel", "idle", "--who", "ops", "--why", "typo").out == (
        "idle: blocked -> cancelled\n"
    )
    assert journal.get("idle").reason == "cancelled by ops: typo"
    assert run("cancel", "idle").out == "idle: unchanged, since it is already cancelled\n"


def test_a_live_attempt_must_be_stopped_first(run, site):
    site.create("a")
    site.start("a")
    assert "running -> cancelling, until its attempt is stopped" in run("cancel", "9001").out


def test_a_new_policy_and_a_reopening_give_new_budgets(run, journal):
    assert "stays failed until it is reopened" in run("set-policy", "fold", "more.toml").out
    assert run("reopen", "fold").out == "fold: failed -> new\n"
    assert journal.get("fold").retries_left["tool_error"] == 2
    assert "has that policy already" in run("set-policy", "fold", "--policy", "more.toml").out


@pytest.mark.parametrize(
    ("command", "jobs"),
    [
        ("cancel --all", "idle"),  # not 7.pbs, whose host decides
        ("reopen --tool bwa", "spot"),  # not align, which succeeded
        ("reopen --tool bwa --phase succeeded", "align"),
        ("reopen --cause oom", "petabytes"),
        ("reopen spot fold --tool bwa", "spot"),
        ("set-policy --all more.toml", "petabytes spot fold idle"),
        ("waive --node n5", "7.pbs"),
        ("waive --node n4", ""),
    ],
)
def test_filters_choose_the_jobs_and_a_dry_run_changes_none(run, journal, command, jobs):
    assert changed_by(run, *command.split(), "--dry-run") == []
    foreseen = run(*command.split(), "--dry-run", "--json").objects
    assert [job["job"] for job in foreseen if job["changed"]] == jobs.split()
    assert changed_by(run, *command.split()) == jobs.split()


def test_waiving_on_one_node_leaves_the_others_owed(run, site):
    site.create("a")
    site.attempt("a", events.Exited, exit_code=0)
    for node, resource in [("n1", "tmp"), ("n2", "tmp"), ("n2", "gpu"), ("n3", "tmp")]:
        site.journal.record("a", events.Acquired(attempt=1, resource=resource, node=node))
    assert run("waive", "a", "--node", "n[12]", "--resource", "tmp").out == (
        "a: waived tmp on n1 and tmp on n2\n"
    )
    owed = site.journal.get("a").cleanup_owed
    assert [(debt.node, debt.resource) for debt in owed] == [("n3", "tmp"), ("n2", "gpu")]
    run("waive", "a")
    assert site.journal.get("a").settled
    assert "Clean-up of tmp on n3 and gpu on n2 waived" in run("replay", "lifecycle.db", "a").text


def test_a_resource_can_be_named_by_its_kind(run, site):
    site.create("a")
    site.attempt("a", events.Exited, exit_code=0)
    for resource in ("scratch:/work/a/1", "cgroup:/sys/a"):
        site.journal.record("a", events.Acquired(attempt=1, resource=resource))
    assert run("waive", "a", "--resource", "scratch").out == "a: waived scratch:/work/a/1\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cancel", "Name a job, or give a filter"),
        ("cancel idle --all", "not both"),
        ("cancel idle idel", 'has no job "idel"'),
        ("set-policy more.toml idle", "The policy comes after the jobs"),
        ("set-policy more.toml", "Name a job, or give a filter"),
        ("set-policy idle bad.toml", "has no unit"),
    ],
)
def test_a_mistake_changes_no_job(run, journal, command, message):
    Path("bad.toml").write_text('[defaults]\nmemory = "6"\n')
    before = lengths(run)
    assert message in run(*command.split(), status=2).err
    assert lengths(run) == before
