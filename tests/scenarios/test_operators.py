"""Cancelling, reopening and changing the policy."""

from lifecycle import actions, events
from tests.scenarios.site import gib, policy

DOUBLING = """
    defaults = { memory = "2GiB", walltime = "1h", env.SITE = "old" }
    rules = [{ name = "more", cause = "oom", retries = 1, memory = "x2" }]
"""


def test_a_cancel_is_immediate_if_nothing_can_be_alive(site):
    waiting = site.running_job(policy(DOUBLING)).runs_out_of_memory()
    for job in (site.job(), site.job().is_mapped(), waiting):
        job.reports(events.CancelRequested, who="operator", why="wrong input")
        assert (job.phase, job.reason) == ("cancelled", "cancelled by operator: wrong input")


def test_a_cancel_waits_for_the_kill_and_beats_the_ending_that_races_it(site):
    job = site.running_job(policy(DOUBLING)).reports(events.CancelRequested)
    assert job.phase == "cancelling"
    assert [kill.external_id for kill in job.now_due(actions.Kill)] == ["9001"]
    assert job.runs_out_of_memory().phase == "cancelled"


def test_a_cancel_first_settles_a_submission_in_doubt(site):
    job = site.job().is_mapped()
    token = site.journal.begin_submit(job.id)
    assert job.reports(events.CancelRequested).now_due() == [actions.Find(attempt=1, token=token)]
    assert job.reports(events.NotSubmitted, token=token).phase == "cancelled"


def test_a_cancel_stops_staging(site):
    job = site.running_job(outputs=["a"]).exits(0).reports(events.CancelRequested)
    assert (job.phase, job.now_due()) == ("cancelled", [])


def test_a_cancel_after_the_verdict_changes_nothing(site):
    job = site.running_job().exits(0)
    assert job.reports(events.CancelRequested).tags[-1] == "succeeded"


def test_a_submission_stopped_from_outside_cancels_the_job(site):
    job = site.running_job(policy(DOUBLING)).reports(events.Stopped, message="CANCELLED by 0")
    assert job.reason == "cancelled from outside: CANCELLED by 0"


def test_reopening_renews_the_budgets_and_keeps_the_request_and_the_numbering(site):
    job = site.job(policy(DOUBLING))
    job.always(events.OutOfMemory)
    assert job.reason == "the tool ran out of memory at 4 GiB, and more has used its 1 retry"
    job.reports(events.Reopened).always(events.OutOfMemory)
    assert job.given("memory") == [gib(2), gib(4), gib(4), gib(8)]
    assert [attempt.number for attempt in job.attempts] == [1, 2, 3, 4]


def test_a_new_policy_affects_later_decisions_and_what_is_spent_stays_spent(site):
    job = site.running_job(policy(DOUBLING)).runs_out_of_memory().runs()
    generous = DOUBLING.replace("retries = 1", "retries = 3").replace("old", "new")
    job.reports(events.PolicyChanged, policy=policy(generous.replace("1h", "5h")))
    assert job.retries_left["oom"] == 2
    job.always(events.OutOfMemory)
    assert job.given("memory") == [gib(2), gib(4), gib(8), gib(16)]
    assert len(set(job.given("walltime"))) == 1
    assert [a.destination.env["SITE"] for a in job.attempts] == ["old", "old", "new", "new"]


def test_a_job_that_has_not_run_takes_the_new_defaults_but_keeps_what_it_asked(site):
    job = site.job(policy(DOUBLING), walltime="2h")
    changed = policy('defaults = { memory = "8GiB", walltime = "5h" }')
    job.reports(events.PolicyChanged, policy=changed).runs()
    assert job.given("memory") == [gib(8)]
    assert job.given("walltime")[0].total_seconds() == 7200


def test_rules_under_long_patterns_that_begin_alike_have_a_budget_each(site):
    shed = "toolshed.example.org/repos/" + "long/" * 20
    rules = 'rules = [{ cause = "aborted", retries = 1 }]'
    job = site.job(policy(f'tools."{shed}*".{rules}\ntools."{shed}b*".{rules}'), tool=f"{shed}bwa")
    assert job.retries_left["aborted"] == 2
