"""A handler that has lost a job without knowing it, or cannot reach its scheduler."""

import errno
from datetime import timedelta

import pytest
from click.testing import CliRunner

from lifecycle import Journal, LifecycleError, events
from lifecycle.cli import handling
from lifecycle.cli.handler import handler as handler_command
from lifecycle.handler import waiting
from tests.handler.site import POLICY, Crash, Machine, Scheduler, settle


def unreachable(*_):
    raise OSError(errno.EHOSTUNREACH, "No route to host")


def crash(*_):
    raise Crash


def pause_before(site, call, meanwhile):
    """Have the next such call to the store wait until its caller's lease has run out."""

    def paused(*arguments):
        delattr(site.store, call)
        site.wait(minutes=2)
        meanwhile()
        return getattr(site.store, call)(*arguments)

    setattr(site.store, call, paused)


def test_it_does_not_watch_an_attempt_that_another_machine_has_started(site):
    site.submit("1")
    here, there = Machine(), Machine()
    paused, heir = site.handler(here, host="a"), site.handler(there, host="b")
    pause_before(site, "read", lambda: settle(heir))
    paused.round()
    assert (here.polls, there.ran) == ([], [("1", 1)])


def test_it_does_not_withdraw_a_token_that_another_machine_has_run(site):
    def heir_dies_in_doubt():
        with pytest.raises(Crash):
            heir.round()
        site.wait(minutes=-2)  # so the pause goes unnoticed

    site.submit("1")
    here, there = Machine(), Machine()
    there.submit = lambda *arguments: crash(Machine.submit(there, *arguments))
    paused, heir = site.handler(here, host="a"), site.handler(there, host="b")
    pause_before(site, "read", heir_dies_in_doubt)
    paused.round()
    assert (here.claims, there.ran, site["1"].phase) == ({}, [("1", 1)], "submitting")


def test_it_does_not_tie_the_job_to_its_own_machine(site):
    def acquires(job, attempt):
        site.wait(minutes=2)
        settle(site.handler(Machine(), host="b"))
        return [events.Acquired(attempt=attempt, resource="disk of a")]

    site.submit("1")
    here = Machine()
    here.acquires = acquires
    site.handler(here, host="a").round()
    assert (site["1"].host, len(site["1"].ledger.open)) == ("b", 0)


@pytest.mark.parametrize("failing", [["poll"], ["submit", "find"]])
def test_a_runner_that_fails_for_five_minutes_keeps_no_handler_busy(site, failing):
    site.submit("1")
    for method in failing:
        setattr(site.scheduler, method, unreachable)
    handler, began = site.handler(), site.now
    while not handler.idle:
        assert (site.now - began).seconds < 360
        site.wait(seconds=1)
        handler.round()
    assert (site.now - began).seconds >= 300
    for method in failing:
        delattr(site.scheduler, method)
    for _ in range(2):
        site.wait(minutes=1)
        settle(handler)
    assert (site["1"].phase, handler.idle) == ("running", False)


def test_until_idle_then_ends_with_an_error_and_names_the_job(tmp_path, monkeypatch, caplog):
    with Journal.open(store := tmp_path / "jobs.db") as journal:
        journal.create("1", POLICY, command=["tool"])
    scheduler = Scheduler()
    scheduler.poll = unreachable
    monkeypatch.setattr(handling, "runners_for", lambda work: {"fake": scheduler})
    monkeypatch.setattr(handling, "on_signals", lambda react: None)
    monkeypatch.setattr(handling, "log_to_stderr", lambda *_: None)
    monkeypatch.setattr(waiting, "_LASTING", timedelta(0))
    arguments = ["--store", str(store), "--until-idle"]
    with pytest.raises(LifecycleError, match="Jobs held up: 1"):
        CliRunner().invoke(handler_command, arguments, catch_exceptions=False)
    assert 'job "1" is left: No route to host' in caplog.messages
