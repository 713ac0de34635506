"""What an embedding host does beside reporting: observing, handing over, giving up."""

from datetime import timedelta

import pytest

from lifecycle import Destination, InvalidFact, actions, events
from tests.scenarios.site import SiteJob, gib, policy

RULES = policy("""
    defaults = { memory = "2GiB", walltime = "1h" }
    limits.attempts = 5
    rules = [{ cause = "oom", memory = "x2" }, { cause = "walltime", walltime = "x2" }]
""")
THEIRS = Destination(id="theirs", resources={"memory": "8GiB"})


@pytest.fixture
def observed(site):
    site.journal.observe("7", tool="bwa")
    return SiteJob(site, "7")


def test_nothing_is_decided_about_an_observed_job(observed):
    observed.reports(events.OutOfMemory, attempt=2)
    assert observed.tags == ["created", "oom"]
    assert (observed.now_due(), observed.retries_left["oom"]) == ([], 0)
    assert observed.reports(events.Failed, reason="theirs").phase == "failed"


def test_the_host_may_not_report_decisions_about_a_governed_job(site):
    with pytest.raises(InvalidFact, match="the library makes those for a governed job"):
        site.running_job().reports(events.Succeeded)


def test_a_running_job_is_adopted_at_its_rung_with_its_attempts_counted(site, observed):
    observed.reports(events.Mapped, attempt=3, destination=THEIRS, by_host=True)
    observed.reports(events.Submitted, attempt=3, external_id="70")
    observed.reports(events.PolicyChanged, policy=RULES)
    site.jobs.append(observed)
    assert observed.now_due() == [actions.Watch(attempt=3, external_id="70")]
    observed.reports(events.Submitted, attempt=3, external_id="70")
    assert observed.tags.count("submitted") == 1
    assert observed.retries_left["oom"] == 2
    assert (observed.next_request.memory, observed.next_request.walltime) == (
        gib(8),
        timedelta(hours=1),
    )
    observed.reports(events.OutOfMemory, attempt=3).is_mapped()
    assert (observed.attempts[-1].number, observed.given("memory")[-1]) == (4, gib(16))


def test_a_job_that_has_not_been_placed_is_adopted_with_the_policys_request(observed):
    assert observed.reports(events.PolicyChanged, policy=RULES).runs().given("memory") == [gib(2)]


def test_a_job_that_has_ended_or_runs_who_knows_where_is_not_adopted(observed):
    observed.reports(events.Started, attempt=1)
    with pytest.raises(InvalidFact, match="no destination on record"):
        observed.reports(events.PolicyChanged, policy=RULES)
    with pytest.raises(InvalidFact, match="has ended"):
        observed.reports(events.Succeeded).reports(events.PolicyChanged, policy=RULES)


def test_a_job_that_the_host_abandons_fails_at_once_whatever_the_rules_say(site):
    rules = policy('rules = [{ cause = ["oom", "aborted"] }]')
    waiting = site.running_job(rules).runs_out_of_memory()
    staging = site.running_job(rules, outputs=["a"]).exits(0)
    for job in (site.job(rules), site.running_job(rules), waiting, staging):
        job.reports(events.Abandoned, reason="the template is broken")
        assert (job.phase, job.reason, job.settled) == ("failed", "the template is broken", True)


def test_an_abandoned_submission_that_turns_up_is_killed(site):
    job = site.job().is_mapped()
    token = site.journal.begin_submit(job.id)
    job.reports(events.Abandoned, reason="no").reports(
        events.Submitted, external_id="8", token=token
    )
    assert job.now_due(actions.Kill) == [actions.Kill(attempt=1, external_id="8")]


def test_abandoning_a_job_that_is_being_cancelled_completes_the_cancel(site):
    job = site.running_job().reports(events.CancelRequested)
    assert job.reports(events.Abandoned, reason="deleted").phase == "cancelled"
