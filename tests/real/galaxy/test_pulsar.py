"""A site sends jobs to one Pulsar that it polls, and to another by queue."""

import shutil

import pytest
import yaml
from pulsar.client.amqp_exchange import PulsarExchange

from lifecycle import Journal
from tests.real.galaxy.remote import BROKER_PORT, PULSAR_PORT, Remote, listens
from tests.real.galaxy.server import documented, outcomes

WAYS = ("polled", "queued")
RUNNERS = yaml.safe_load(documented("job_conf.yml, with Pulsar"))["runners"]
MANAGER = {"type": "queued_python", "num_concurrent_jobs": 8}


def job_conf(remote):
    resubmit = [
        {"condition": "memory_limit_reached and attempt <= 2"},
        {"condition": "unknown_error and attempt <= 1"},
    ]
    common = {"dependency_resolution": "none", "resubmit": resubmit}
    polled = common | {"runner": "pulsar", "url": f"http://127.0.0.1:{PULSAR_PORT}"}
    queued = common | {"runner": "pulsar_mq", "jobs_directory": str(remote.root / "queued/staging")}
    # Pulsar fetches this runner's files from a path that Galaxy does not have.
    astray = {"manager": "astray", "galaxy_url": "http://127.0.0.1:8080/api/none"}
    environments = {
        "polled": polled,
        "queued": queued,
        "astray": queued | {"runner": "astray"},
        "down": polled | {"url": f"http://127.0.0.1:{PULSAR_PORT + 1}"},
    }
    return {
        "runners": {"astray": RUNNERS["pulsar_mq"] | astray},
        "execution": {"environments": environments},
    }


@pytest.fixture(scope="module")
def remote(site):
    with Remote(site.root / "remote", f"{site.root}/site/bin:/usr/bin:/bin") as remote:
        remote.start_broker()
        remote.start_polled(**MANAGER)
        site.wait("broker and Pulsar", lambda: listens(BROKER_PORT) and listens(PULSAR_PORT))
        managers = {"_default_": MANAGER, "astray": MANAGER}
        remote.start_queued(RUNNERS["pulsar_mq"]["amqp_url"], managers)
        yield remote


@pytest.fixture(scope="module")
def galaxy(site, remote):
    site.store = site.root / "data/pulsar.db"
    settings = {"job_conf": job_conf(remote), "lifecycle_store": str(site.store)}
    site.configure("job_conf.yml, with Pulsar", **settings)
    site.start()
    for way in WAYS:
        site.submit(f"seen_{way}", way, fates="42")
        site.submit(f"climber_{way}", way, "hold-1", "hold-2", fates="42,42")
    for way in WAYS:
        site.settled(f"seen_{way}")
        site.running(f"climber_{way}", 1)
    site.kill()

    site.configure("job_conf.yml, with Pulsar", "galaxy.yml, to govern", **settings)
    site.start()
    for way in WAYS:
        site.switch(f"climber_{way}", "hold-1").unlink()
    for way in WAYS:
        site.running(f"climber_{way}", 2)
    site.kill()
    for way in WAYS:
        site.release(f"climber_{way}")

    site.start()
    for way in WAYS:
        site.submit(f"error_{way}", way, fates="42,3")
        site.submit(f"cancelled_{way}", way, "hold-2", fates="42")
    site.submit("astray", "astray")
    site.submit("down", "down")
    site.submit("lost_polled", "polled", "hold-1")
    return site


@pytest.mark.parametrize("way", WAYS)
def test_observing_records_the_id_and_the_cause_and_retries_nothing(galaxy, way):
    job = galaxy.settled(name := f"seen_{way}")
    assert (job.observed, outcomes(job), galaxy.end(name)) == (True, [(way, "oom")], "error")
    assert job.attempts[0].external_id == galaxy.id(name)


@pytest.mark.parametrize("way", WAYS)
def test_a_job_climbs_across_two_kills_and_runs_once_for_each_attempt(galaxy, way):
    job = galaxy.settled(name := f"climber_{way}")
    assert outcomes(job) == [(way, "oom"), (way, "oom"), (way, "succeeded")]
    assert [attempt for _, attempt, _ in galaxy.runs(name)] == ["", "2", "3"]
    assert [attempt.external_id for attempt in job.attempts] == [
        zeros + galaxy.id(name) for zeros in ("", "0", "00")
    ]
    assert (galaxy.end(name), galaxy.output(name)) == ("ok", "done\n")
    assert galaxy.events(name, "not_submitted") == []


@pytest.mark.parametrize("way", WAYS)
def test_a_tools_error_reaches_the_rules_with_its_evidence(galaxy, way):
    job = galaxy.settled(name := f"error_{way}")
    assert (outcomes(job), galaxy.end(name)) == ([(way, "oom"), (way, "tool_error")], "error")
    ending = job.attempts[-1].ending
    assert (ending.exit_code, ending.stderr) == (3, "hog gives up\n")


@pytest.mark.parametrize("way", WAYS)
def test_a_cancel_reaches_the_retry_in_pulsar(galaxy, remote, way):
    galaxy.running(name := f"cancelled_{way}", 2)
    galaxy.cancel(name)
    assert outcomes(galaxy.settled(name)) == [(way, "oom"), (way, "cancelled")]
    folder = remote.root / way / "staging" / f"0{galaxy.id(name)}"
    galaxy.wait("the kill", lambda: (folder / "cancelled").exists() or not folder.exists())
    assert len(galaxy.runs(name)) == 2


def test_a_late_message_about_an_earlier_attempt_is_dropped(galaxy):
    galaxy.submit("echo", "queued", "hold-2", fates="42")
    galaxy.running("echo", 2)
    exchange = PulsarExchange(RUNNERS["pulsar_mq"]["amqp_url"], "_default_")
    exchange.publish("status_update", {"job_id": galaxy.id("echo"), "status": "failed"})
    galaxy.release("echo")
    assert outcomes(galaxy.settled("echo")) == [("queued", "oom"), ("queued", "succeeded")]
    assert f"({galaxy.id('echo')}) Pulsar's message is about an earlier attempt" in galaxy.log()


def test_a_failure_to_stage_is_retried_and_pulsars_log_has_the_reason(galaxy, remote):
    job = galaxy.settled("astray")
    assert outcomes(job) == [("astray", "unknown"), ("astray", "unknown")]
    assert "Pulsar says that it failed" in galaxy.info("astray")
    with Journal.open(remote.root / "queued/state/lifecycle.db") as pulsars:
        assert "HTTP 404" in pulsars.get(job.attempts[-1].external_id).reason


def test_a_pulsar_that_is_down_costs_an_attempt(galaxy):
    assert outcomes(galaxy.settled("down")) == [("down", "unknown"), ("down", "unknown")]
    assert "Galaxy could not submit it" in galaxy.info("down")


def test_a_job_that_pulsar_loses_is_retried(galaxy, remote):
    galaxy.running("lost_polled", 1)
    staged = remote.root / "polled/staging" / galaxy.id("lost_polled")
    shutil.move(staged, remote.root / "lost")
    job = galaxy.settled("lost_polled")
    galaxy.release("lost_polled")
    assert outcomes(job) == [("polled", "unknown"), ("polled", "succeeded")]
    assert job.attempts[0].ending.message == "Pulsar has lost it"


def test_nothing_of_ours_has_raised(galaxy):
    assert galaxy.tracebacks() == []
