"""The smaller cases from the same field, as the journal sees them."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

from lifecycle import InvalidFact, Journal, StoreError, actions, events
from lifecycle.config import builtin_policy
from tests.scenarios.site import policy

RETRY = policy('rules = [{ cause = ["aborted", "oom"], retries = 3, delay = "1min" }]')


def test_two_handlers_that_race_to_submit_give_one_submission(site):
    job = site.job().is_mapped()

    def submit(_):
        with Journal.open(site.path) as journal:
            try:
                return journal.begin_submit(job.id)
            except InvalidFact:
                return None

    with ThreadPoolExecutor(8) as pool:
        tokens = list(filter(None, pool.map(submit, range(8))))
    assert tokens == [job.attempts[0].token]


def test_a_submission_that_timed_out_is_found_by_its_token_and_adopted(site):
    job = site.job().is_mapped()
    token = site.journal.begin_submit(job.id)
    assert job.now_due() == [actions.Find(attempt=1, token=token)]
    job.reports(events.Submitted, external_id="77", token=token)
    assert job.now_due() == [actions.Watch(attempt=1, external_id="77", token=token)]
    assert site.journal.find(external_id="77").id == job.id


def test_one_that_never_arrived_is_sent_again_under_a_new_token_and_spends_nothing(site):
    job = site.job(RETRY).is_mapped()
    lost = site.journal.begin_submit(job.id)
    job.reports(events.NotSubmitted, token=lost, message="the controller is down")
    assert job.reason == "the controller is down"
    assert job.now_due() == []
    job.sleeps()
    assert job.runs().attempts[0].token != lost
    assert (job.number, job.retries_left["oom"]) == (1, 3)

    job.reports(events.Submitted, external_id="ghost", token=lost)
    assert job.now_due(actions.Kill) == [actions.Kill(attempt=1, external_id="ghost")]
    assert job.reports(events.Stopped, external_id="ghost").phase == "running"


def test_news_changes_only_the_attempt_that_it_names(site):
    job = site.running_job(RETRY).is_aborted().runs().is_aborted().runs()
    job.reports(events.Stopped, attempt=1).reports(events.OutOfMemory, attempt=1)
    assert (job.phase, job.number, job.retries_left["oom"]) == ("running", 3, 1)
    assert job.attempts[0].outcome == "aborted"
    assert [ending.tag for ending in job.attempts[0].late] == ["stopped", "oom"]


def test_with_no_news_an_attempt_is_watched_however_long_that_takes(site):
    job = site.running_job(RETRY, walltime="1h")
    site.wait(days=30)
    assert [type(action) for action in job.now_due()] == [actions.Watch]
    assert job.retries_left["aborted"] == 3


def test_each_attempts_leftovers_stay_owed_until_released(site):
    job = site.job(RETRY)
    for number in (1, 2, 3):
        job.runs().reports(events.Acquired, resource=f"work/{number}").runs_out_of_memory()
    job.runs().exits(0).reports(events.Released, attempt=2, resource="work/2")
    assert job.owed == [(3, "", "work/3"), (1, "", "work/1")]


def test_recovery_is_per_job_and_the_damaged_one_is_reported(site, caplog):
    before, damaged, after = (site.running_job(tool=name) for name in ("a", "DAMAGED", "c"))
    site.jobs.remove(damaged)
    site.journal.close()
    with closing(sqlite3.connect(site.path)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    site.path.write_bytes(site.path.read_bytes().replace(b"DAMAGED", b"DAMAGES"))
    site.restart()
    assert [job.id for job in site.journal.unsettled()] == [before.id, after.id]
    assert 'the log of job "job-2" cannot be read' in caplog.text
    with pytest.raises(StoreError, match="record 1 does not match its checksum"):
        site.journal.get(damaged.id)


def test_the_built_in_policy_backs_off_and_avoids_a_broken_node(site):
    job = site.job(builtin_policy())
    waits = []
    for node in ("n1", "n2", "n3"):
        waits.append(job.runs(node).is_aborted("node_lost").sleeps())
    assert timedelta(0) < waits[0] < waits[1] < waits[2]
    [submit] = job.is_mapped().now_due()
    assert submit.avoid_nodes == ("n1", "n2", "n3")


def test_a_job_in_backoff_has_nothing_alive_to_hold_a_slot(site):
    job = site.running_job(RETRY).runs_out_of_memory()
    assert job.phase == "backoff"
    assert not any(attempt.may_be_alive for attempt in job.attempts)
    assert job.now_due() == []
