"""Each test runs with and without pycurl, and beside stock Pulsar where the two differ."""

from datetime import timedelta

import pytest

from lifecycle import Journal, events
from tests.real.hosts import replay, wait_for
from tests.real.pulsar.servers import INPUT, KEY

FIFTY = [f"out{n}" for n in range(50)]


def test_a_job_is_staged_in_run_and_staged_out(pulsar, galaxy):
    run = pulsar.submit(galaxy, "cp ../inputs/reads copy", ["copy"], inputs=["reads"])
    assert run.finish() == "complete"
    assert galaxy.received == {"copy": INPUT.decode()}
    assert (run.job.phase, run.job.tool, run.job.settled) == ("succeeded", "fold", True)
    assert run.staged() == ["copy", "reads"]
    assert "succeeded" in run.replay()


def test_a_failed_job_with_fifty_missing_outputs_is_reported_at_once(pulsar, galaxy):
    run = pulsar.submit(galaxy, "echo why > log; exit 3", [*FIFTY, "log"])
    assert run.finish() == "complete"  # Pulsar's word for a command that has ended
    assert run.failures() == dict.fromkeys(FIFTY, 1)
    assert galaxy.received == {"log": "why\n"}
    assert (run.job.phase, run.job.reason) == ("failed", "the tool exited with status 3")
    assert "the tool exited with status 3" in run.replay()


def test_stock_pulsar_spends_the_whole_budget_on_each(stock, galaxy):
    run = stock.submit(galaxy, "exit 3", FIFTY, manager="brief")
    run.finish()
    assert run.log.count("retrying in") == 50 * 3


def test_fifty_missing_outputs_share_one_small_budget(pulsar, galaxy):
    run = pulsar.submit(galaxy, "true", FIFTY, manager="patient")
    assert run.finish() == "complete"
    assert run.failures() == dict.fromkeys(FIFTY, 3)
    first, *_, last = run.entries(events.StageFailed)
    # One after another, they would take 100 s.
    assert timedelta(seconds=2) <= last.at - first.at < timedelta(seconds=50)
    assert run.job.phase == "succeeded"  # Pulsar lets a job do without these
    assert "missing" in run.replay()


def test_a_file_that_appears_late_is_staged(pulsar, galaxy):
    run = pulsar.submit(galaxy, "true", ["late"])
    run.until(run.failures)
    assert run.poll() == "postprocessing"
    (run.directory / "arriving").write_text("here")
    (run.directory / "arriving").rename(run.directory / "working/late")
    assert run.finish() == "complete"
    assert galaxy.received == {"late": "here"}
    assert run.staged() == ["late"]


def test_a_file_that_a_glob_finds_only_after_the_wait_is_staged(pulsar, galaxy):
    galaxy.answers["a"] = [503]
    run = pulsar.submit(galaxy, "touch a", [("*.pdb", "model"), "a"], manager="patient")
    run.until(run.failures)
    (run.directory / "working/7.pdb").write_text("here")
    galaxy.answers.clear()
    assert run.finish() == "complete"
    assert galaxy.received == {"a": "", "model": "here"}
    assert run.staged() == ["a", "model"]


def test_one_file_may_go_to_two_places(pulsar, galaxy):
    run = pulsar.submit(galaxy, "echo x > a", [("a", "first"), ("a", "second")])
    assert run.finish() == "complete"
    assert galaxy.hits == {"first": 1, "second": 1}


def test_a_receiver_that_is_down_for_a_while_gets_every_file(pulsar, dead_galaxy):
    run = pulsar.submit(dead_galaxy, "echo 1 > a; echo 2 > b", ["a", "b"], manager="patient")
    run.until(lambda: run.failures()["b"] > 3)  # more than a missing file is granted
    dead_galaxy.answers["a"] = [502, 503, 200]
    dead_galaxy.up()
    assert run.finish() == "complete"
    assert dead_galaxy.received == {"a": "1\n", "b": "2\n"}
    assert run.job.phase == "succeeded"
    assert "transfer" in run.replay()


def test_stock_pulsar_with_pycurl_does_not_wait_for_it(stock, curl, dead_galaxy):
    run = stock.submit(dead_galaxy, "echo 1 > a", ["a"], manager="brief")
    assert run.finish() == "failed"
    assert run.log.count("retrying in") == (0 if curl else 3)


@pytest.mark.parametrize(
    ("status", "tries", "published"), [(503, 4, "failed"), (400, 1, "failed"), (403, 1, "complete")]
)
def test_an_upload_that_finally_failed_is_not_staged(pulsar, galaxy, status, tries, published):
    galaxy.answers["a"] = [status]
    run = pulsar.submit(galaxy, "touch a b", ["a", "b"], manager="brief")
    assert run.finish() == published
    assert galaxy.hits == {"a": tries, "b": 1}
    assert run.staged() == ["b"]
    assert run.job.phase == "failed"
    assert f"HTTP {status}" in run.replay()


def test_an_upload_that_pulsar_skips_for_a_cancel_is_not_staged(pulsar, galaxy):
    galaxy.answers["a"] = [503]
    run = pulsar.submit(galaxy, "touch a", ["a"], manager="patient")
    run.until(run.failures)
    (run.directory / "cancelled").write_text("true")  # as the cluster managers mark a cancel
    assert run.finish() == "failed"
    assert run.staged() == []
    assert "cancelled by Galaxy" in run.replay()


def test_stock_pulsar_calls_that_job_complete(stock, galaxy):
    galaxy.answers["a"] = [503]
    run = stock.submit(galaxy, "touch a", ["a"], manager="patient")
    run.until(lambda: galaxy.hits)
    (run.directory / "cancelled").write_text("true")
    assert (run.finish(), galaxy.received) == ("complete", {})


@pytest.mark.parametrize("by", ["Galaxy", "an operator"])
def test_a_cancel_ends_retries_that_have_no_limit(pulsar, galaxy, by):
    galaxy.answers["a"] = [503]
    run = pulsar.submit(galaxy, "touch a", ["a"], manager="patient")
    run.until(run.failures)
    if by == "Galaxy":
        run.cancel()
    else:
        with Journal.open(pulsar.store) as journal:
            journal.record(run.id, events.CancelRequested(who=by))
    assert run.finish() == "failed"
    assert (run.job.reason, run.staged()) == (f"cancelled by {by}", [])


def test_a_running_job_that_is_cancelled_is_settled(pulsar, galaxy):
    run = pulsar.submit(galaxy, "until [ -e stop ]; do sleep 0.2; done", ["a"])
    run.until(lambda: run.job.phase == "running")
    run.cancel()
    (run.directory / "working/stop").touch()  # Pulsar's kill can miss a child of the job's script
    assert (run.job.phase, run.job.settled) == ("cancelled", True)


def test_a_download_is_retried_and_keeps_no_error_page(pulsar, galaxy):
    galaxy.answers["reads"] = [503, 200]
    run = pulsar.submit(galaxy, "true", inputs=["reads"], manager="brief")
    assert run.finish() == "complete"
    assert (run.directory / "inputs/reads").read_bytes() == INPUT


def test_stock_pulsar_with_pycurl_keeps_it(stock, curl, galaxy):
    galaxy.answers["reads"] = [503, 200]
    run = stock.submit(galaxy, "true", inputs=["reads"], manager="brief")
    assert run.finish() == "complete"
    assert (run.directory / "inputs/reads").read_bytes().startswith(b"error page") == curl


def test_a_job_whose_input_is_refused_never_runs(pulsar, galaxy):
    galaxy.answers["reads"] = [404]
    run = pulsar.submit(galaxy, "touch ran", inputs=["other", "reads"])
    assert run.finish() == "failed"
    assert not (run.directory / "working/ran").exists()
    assert run.job.reason == 'the input "inputs/reads" was refused: HTTP 404'
    assert (run.directory / "stderr").read_text() == run.job.reason


def test_a_job_resubmitted_under_its_id_sends_its_new_outputs(pulsar, galaxy):
    first = pulsar.submit(galaxy, "echo 1 > a", ["a"])
    first.finish()
    first.clean()
    assert pulsar.submit(galaxy, "echo 2 > a", ["a"], id=first.id).finish() == "complete"
    assert galaxy.received == {"a": "2\n"}
    assert "succeeded" in replay(pulsar.store, f"{first.id}.2")


def test_job_keys_never_reach_the_log(pulsar, dead_galaxy):
    galaxy = dead_galaxy
    command = f"echo 'curl {galaxy.url} said no to {KEY}' > ../metadata/tool_stderr; touch a"
    galaxy.answers = {"reads": [503, 200], "a": [500, 400]}
    run = pulsar.submit(galaxy, command, ["a"], inputs=["reads"], manager="patient")
    wait_for(run.failures)
    galaxy.up()
    assert run.finish() == "failed"
    assert KEY in run.log  # Pulsar's own, so there was something to leak
    assert "said no to HIDDEN" in run.job.attempts[0].ending.stderr
    assert "onnect" in run.entries(events.StageFailed)[0].event.message
    assert KEY not in run.replay()
    for file in pulsar.store.parent.glob("lifecycle.db*"):
        assert KEY.encode() not in file.read_bytes()


def test_a_job_whose_outputs_pulsar_cannot_list_has_not_succeeded(pulsar, galaxy):
    run = pulsar.submit(galaxy, "sed -i s/client_outputs/other/ ../launch_config")
    assert run.finish() == "failed"
    assert run.job.reason.startswith("Pulsar could not list the outputs")


def test_a_job_that_cannot_be_launched_is_rejected(pulsar, galaxy):
    galaxy.answers["reads"] = [503]
    run = pulsar.submit(galaxy, "true", inputs=["reads"], manager="patient")
    run.until(run.failures)
    (run.directory / "command.sh").mkdir()  # where Pulsar writes the job's script
    galaxy.answers.clear()
    assert run.finish() == "failed"
    assert (run.job.attempts[0].outcome, run.job.settled) == ("rejected", True)
