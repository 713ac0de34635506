"""Pulsar: an hour of retries for a file that will never exist."""

from datetime import timedelta

import pytest

from lifecycle import actions
from tests.scenarios.site import policy

FIFTY = [f"part-{number}.pdb" for number in range(50)]


def keeps_failing(job, reason):
    """Fail every try as it comes due, and return the time that passed."""
    start = job.site.now
    while job.phase.startswith("staging"):
        job.sleeps()
        for action in job.now_due(actions.Stage):
            if job.phase.startswith("staging"):
                job.cannot_stage(action.file, reason)
    return job.site.now - start


def test_a_failed_jobs_missing_output_is_not_retried(site):
    job = site.running_job(outputs=["model.pdb"])
    job.exits(1)
    job.cannot_find("model.pdb")
    assert job.phase == "failed"
    assert job.reason == "the tool exited with status 1"


def test_a_last_failed_attempt_stages_what_exists(site):
    job = site.running_job(outputs=["log.txt", "model.pdb"]).exits(1)
    assert job.cannot_find("model.pdb").phase == "staging_out"
    assert job.stages("log.txt").reason == "the tool exited with status 1"


def test_an_attempt_that_will_be_retried_stages_nothing(site):
    job = site.running_job(policy('rules = [{ cause = "oom" }]'), outputs=["model.pdb"])
    assert job.runs_out_of_memory().now_due() == [actions.Map(attempt=2)]


def test_an_output_that_appears_within_its_small_budget_is_staged(site):
    job = site.running_job(outputs=["model.pdb"]).exits(0).cannot_find("model.pdb")
    assert job.now_due() == []
    assert job.sleeps() == timedelta(seconds=2)
    assert job.stages("model.pdb").phase == "succeeded"


@pytest.mark.parametrize("outputs", [FIFTY[:1], FIFTY], ids=["one", "fifty"])
def test_fifty_missing_outputs_take_no_longer_than_one(site, outputs):
    job = site.running_job(outputs=outputs).exits(0)
    assert keeps_failing(job, "missing") == timedelta(seconds=6)
    assert job.reason == 'the output "part-0.pdb" is missing after 4 tries'
    assert job.attempts[0].outcome == "staging"


def test_a_missing_optional_output_fails_nothing(site):
    job = site.running_job(optional_outputs=["core"]).exits(0)
    keeps_failing(job, "missing")
    assert job.phase == "succeeded"


def test_a_failed_transfer_gets_the_long_budget(site):
    job = site.running_job(outputs=["model.pdb"]).exits(0)
    assert keeps_failing(job, "transfer") == timedelta(hours=1)
    assert job.reason == 'the output "model.pdb" could not be transferred in 61 tries'


def test_a_refused_transfer_is_not_retried(site):
    job = site.running_job(outputs=["model.pdb"]).exits(0).cannot_stage("model.pdb", "refused")
    assert job.reason == 'the output "model.pdb" was refused'


def test_a_restart_neither_resets_a_budget_nor_sends_a_file_again(site):
    job = site.running_job(outputs=["a", "b"]).exits(0).stages("a").cannot_stage("b", "transfer")
    site.restart()
    assert job.sleeps() == timedelta(minutes=1)
    assert job.now_due() == [actions.Stage(attempt=1, file="b", direction="out", try_number=2)]


def test_a_missing_input_fails_the_attempt_before_it_is_submitted(site):
    job = site.job(inputs=["reads.fq"], outputs=["out.bam"]).is_mapped()
    keeps_failing(job, "missing")
    assert job.reason == 'the input "reads.fq" is missing after 4 tries'
    assert "submit_intended" not in job.tags


def test_staging_reruns_the_job_only_if_a_rule_says_so(site):
    rules = policy('rules = [{ cause = "staging", retries = 1 }]')
    job = site.running_job(rules, outputs=["a"]).exits(0).cannot_stage("a", "refused")
    assert job.runs().exits(0).stages("a").phase == "succeeded"
