"""PBS: set-up with no clean-up. tests/pbs has the hooks, and what is requeued or deleted."""

from datetime import timedelta

import pytest

from lifecycle import actions, events
from tests.scenarios.site import SiteJob, policy

REQUEUE = policy('rules = [{ cause = "aborted", retries = 1 }]')


def sets_up(job, *nodes, **fields):
    for node in nodes:
        job.reports(events.Acquired, resource="scratch", node=node, **fields)
    return job


def cleans_up(job, node, attempt):
    return job.reports(events.Released, resource="scratch", node=node, attempt=attempt)


@pytest.mark.parametrize("fate", ["ended", "requeued", "deleted"])
def test_what_each_node_acquired_is_owed_until_that_node_releases_it(site, fate):
    job = sets_up(site.running_job(REQUEUE), "primary", "sister")
    assert job.owed == []
    if fate == "ended":
        job.exits(0)
    elif fate == "requeued":
        job.is_aborted().runs().exits(0)
    else:
        job.reports(events.Stopped)
    assert job.owed == [(1, "sister", "scratch"), (1, "primary", "scratch")]
    assert cleans_up(job, "primary", 1).owed == [(1, "sister", "scratch")]
    assert [unsettled.id for unsettled in site.journal.unsettled()] == [job.id]
    assert cleans_up(job, "sister", 1).owed == []
    assert not list(site.journal.unsettled())


def test_it_is_owed_too_where_the_server_decides_and_we_only_observe(site):
    site.journal.observe("7.server")
    job = sets_up(SiteJob(site, "7.server"), "primary", "sister", attempt=1)
    cleans_up(job, "primary", 1).is_aborted()
    job.reports(events.RetryScheduled, attempt=1, cause="aborted")
    assert job.phase == "backoff"
    assert job.now_due() == [
        actions.Release(attempt=1, resource="scratch", node="sister", try_number=1)
    ]


def test_late_clean_up_of_attempt_1_never_touches_what_attempt_2_acquired(site):
    job = sets_up(site.running_job(REQUEUE), "n1").is_aborted()
    sets_up(job.runs(), "n1")
    assert job.now_due(actions.Release) == []
    cleans_up(job, "n1", attempt=1)
    assert job.exits(0).owed == [(2, "n1", "scratch")]


def test_what_is_reported_after_the_verdict_is_owed(site):
    job = site.running_job().exits(0)
    assert job.settled
    assert sets_up(job, "n2").owed == [(1, "n2", "scratch")]
    assert [unsettled.id for unsettled in site.journal.unsettled()] == [job.id]


def test_a_release_counts_in_whichever_order_the_two_arrive(site):
    job = site.running_job().exits(0)
    assert sets_up(cleans_up(job, "n1", 1), "n1").settled


def test_a_failed_release_backs_off_until_it_is_waived(site):
    job = sets_up(site.running_job(), "n1").exits(0)
    waits = []
    for _ in range(12):
        [due] = job.now_due()
        job.reports(events.ReleaseFailed, resource="scratch", node="n1", try_number=due.try_number)
        waits.append(job.sleeps())
    assert waits[:3] == [timedelta(seconds=seconds) for seconds in (5, 10, 20)]
    assert waits[-1] == timedelta(hours=1)
    assert job.reports(events.Waived, node="n2").owed == [(1, "n1", "scratch")]
    assert job.reports(events.Waived, node="n1", why="the node was reinstalled").settled


def test_leftovers_on_one_machine_tie_the_job_to_it(site):
    job = sets_up(site.job().is_mapped(), "n1", host="n1")
    assert job.reports(events.CancelRequested).host == "n1"
    assert cleans_up(job, "n1", 1).host is None
