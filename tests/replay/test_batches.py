"""Arrays, order and unattended work, as ``status`` and ``replay`` tell them."""

import re

import pytest

from lifecycle import Policy, events


@pytest.fixture
def batch(site):
    """trim_1 succeeded, trim_2 failed, two run, four wait for a slot, and merge for them all."""
    details = {"tool": "trim", "array": "trim", "array_range": "1-8", "throttle": 2}
    site.journal.create_many(
        site.policy, {f"trim_{n}": details | {"index": n} for n in range(1, 9)}
    )
    site.create("merge", after="trim")
    site.attempt("trim_1", events.Exited, exit_code=0)
    site.attempt("trim_2", events.Exited, exit_code=3)
    site.start("trim_3", "n1")
    site.start("trim_4", "n2")
    for job in ("trim_5", "trim_6", "trim_7", "trim_8", "merge"):
        site.journal.map(job)


def test_tasks_that_wait_for_the_same_thing_share_a_row(run, batch):
    ran = run("status")
    assert re.findall(r"(?m)^(\w.*?)  ", ran.out)[1:] == [
        *("trim_3", "trim_4", "trim_5 to trim_8 (4)", "merge")
    ]
    assert 'a slot in "trim", which runs 2 at a time' in ran.text
    assert '"trim" to succeed, which needs "trim_2" to be reopened' in ran.text
    assert ran.text.endswith("7 live jobs: 5 blocked, 2 running.")


def test_the_status_of_an_array_is_that_of_its_jobs(run, batch):
    text = run("status", "trim").text
    assert text.endswith("Array trim has 8 jobs: 4 blocked, 2 running, 1 succeeded and 1 failed.")
    assert "failed: the tool exited with status 3" in text
    assert "merge" not in text
    assert [job["index"] for job in run("status", "trim", "--json").objects] == [*range(1, 9)]


def test_the_replay_of_an_array_is_the_summary_of_its_jobs(run, batch):
    assert run("replay", "lifecycle.db", "trim").out.startswith("8 jobs: 1 succeeded, 1 failed")
    failed = run("replay", "lifecycle.db", "trim", "--phase", "failed", "--json").objects
    assert [job["job"] for job in failed] == ["trim_2"]
    assert "has no job" in run("replay", "lifecycle.db", "tri", status=2).err


def test_an_export_is_filtered_by_array(run, batch):
    run("export", "-o", "jobs.jsonl")
    assert run("replay", "jobs.jsonl", "--array", "trim").out.startswith("8 jobs")


def test_only_a_wait_behind_a_failure_needs_a_look(run, batch):
    (total,) = run("replay", "--summary", "--json").objects
    assert [case["job"] for case in total["needs_a_look"]["waiting"]["worst"]] == ["merge"]


def test_a_postmortem_tells_a_jobs_place_in_the_batch(run, batch):
    assert (
        "array trim, index 5 of 1-8, at most 2 at a time"
        in run("replay", "lifecycle.db", "trim_5").text
    )
    (merge,) = run("replay", "lifecycle.db", "merge", "--json").objects
    assert merge["blocked_by"] == {"awaited": ["trim"], "failed": ["trim_2"], "throttled": False}


def test_a_postmortem_tells_of_deadlines_notices_and_what_was_kept(run, site):
    policy = Policy(
        destinations={"busy": {"max_wait": "1h"}}, cleanup={"keep_on_failure": "scratch"}
    )
    site.create("a", policy, env={"LIFECYCLE_ENVIRONMENT": "/private/file", "A": "1"})
    site.queue("a")
    site.wait(hours=1)
    failed = site.journal.record(
        "a",
        events.Subscribed(),
        events.Acquired(attempt=1, resource="scratch:/tmp/a", node="n1"),
        events.Expired(attempt=1, message="it did not start"),
    )
    site.journal.record("a", events.NotifyFailed(seq=failed.notices[0].seq, message="no route"))
    text = run("replay", "lifecycle.db", "a").text
    assert "the notice of its verdict could not be delivered yet." in text
    assert "Given up at its deadline" in text
    assert "after 1 failed try: no route Kept: scratch:/tmp/a on n1" in text
    assert "env A=1 " in text
    assert "/private/file" not in text
