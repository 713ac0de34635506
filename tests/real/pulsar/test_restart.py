import sqlite3
from contextlib import closing

from lifecycle import events
from tests.real.hosts import wait_for


def test_a_sigkill_in_mid_staging_resends_nothing_and_resets_no_budget(own_pulsar, curl, galaxy):
    pulsar = own_pulsar(curl=curl).start()
    galaxy.answers = {"b": [503], "purged": [403]}
    run = pulsar.submit(galaxy, "touch a b purged", ["a", "purged", "b"], manager="slow")
    run.until(lambda: run.failures()["b"] >= 2)
    pulsar.kill()
    assert run.job.phase == "staging_out"
    in_flight = galaxy.hits["b"] - run.failures()["b"]

    pulsar.start("main")  # the script of the sites that have a message queue
    assert wait_for(run.published) == "failed"
    assert galaxy.hits == {"a": 1, "purged": 1, "b": 4 + in_flight}
    assert run.failures() == {"purged": 1, "b": 4}
    assert run.staged() == ["a"]
    assert "could not be transferred in 4 tries" in run.replay()


def test_stock_pulsar_starts_afresh(own_pulsar, galaxy):
    pulsar = own_pulsar(stock=True).start()
    galaxy.answers["b"] = [503]
    run = pulsar.submit(galaxy, "touch a b", ["a", "b"], manager="slow")
    run.until(lambda: galaxy.hits["b"] >= 2)
    pulsar.kill()
    before = galaxy.hits["b"]
    pulsar.start()
    assert run.finish() == "failed"
    assert galaxy.hits == {"a": 2, "b": before + 4}


def test_pulsar_stops_when_asked_and_takes_the_inputs_up_again(own_pulsar, galaxy):
    pulsar = own_pulsar().start()
    galaxy.answers["second"] = [503]
    run = pulsar.submit(galaxy, "true", inputs=["first", "second"], manager="patient")
    run.until(run.failures)
    pulsar.process.terminate()
    assert pulsar.process.wait(timeout=60) == 0
    assert (run.job.phase, run.published()) == ("staging_in", None)

    galaxy.answers.clear()
    pulsar.start()
    assert run.finish() == "complete"
    assert galaxy.hits["first"] == 1
    assert run.job.phase == "succeeded"


def test_a_job_that_stock_pulsar_began_is_taken_over(own_pulsar, galaxy):
    pulsar = own_pulsar(stock=True).start()
    galaxy.answers["a"] = [503]
    run = pulsar.submit(galaxy, "touch a", ["a"], manager="patient")
    run.until(lambda: galaxy.hits)
    pulsar.kill()
    galaxy.answers.clear()
    pulsar.stock = False
    pulsar.start()
    assert (run.finish(), run.staged()) == ("complete", ["a"])


def test_a_damaged_log_costs_no_output(own_pulsar, galaxy):
    pulsar = own_pulsar().start()
    galaxy.answers["a"] = [503]
    run = pulsar.submit(galaxy, "echo 1 > a", ["a"], manager="patient")
    run.until(lambda: run.entries(events.StageFailed))
    pulsar.kill()
    with closing(sqlite3.connect(pulsar.store)) as database, database:
        database.execute("UPDATE records SET data = x'00' WHERE key & 255 = 2")
    galaxy.answers.clear()
    pulsar.start()
    assert (run.finish(), galaxy.received) == ("complete", {"a": "1\n"})
    assert "goes on without the journal" in run.log
