"""What a host that embeds a handler can ask of it."""

import threading

import pytest

from lifecycle import LifecycleError, Policy, events
from lifecycle.handler import handler as handler_module
from tests.handler.site import Scheduler, settle, wait_for


def test_a_callback_hears_of_each_job_that_moved_and_of_its_end(site, caplog):
    def hear(job):
        heard.append((job.id, job.phase))
        raise RuntimeError("the host's own fault")

    heard, handler = [], site.handler(on_change=hear)
    site.submit("a", "b")
    settle(handler)
    assert heard[-2:] == [("a", "running"), ("b", "running")]
    heard.clear()
    site.scheduler.end("a.1")
    settle(handler)
    assert (heard, "on_change raised" in caplog.text) == ([("a", "succeeded")], True)


def test_a_handler_that_sleeps_can_be_woken(site, monkeypatch):
    monkeypatch.setattr(handler_module, "_SHORTEST_SLEEP_SECONDS", 600)
    monkeypatch.setattr(handler_module, "_LONGEST_SLEEP_SECONDS", 600)
    handler = site.handler()
    (thread := threading.Thread(target=handler.run, daemon=True)).start()
    wait_for(lambda: handler.idle)
    site.submit("a")
    handler.wake()
    wait_for(lambda: site.scheduler.ran == [("a", 1)])
    handler.stop()
    thread.join()


@pytest.mark.parametrize("method", ["submit", "poll", "release"])
def test_an_async_runner_is_refused(site, method):
    async def coroutine(*_):
        pass

    async def generator(*_):
        yield

    runner = type("Async", (Scheduler,), {method: generator if method == "poll" else coroutine})()
    with pytest.raises(LifecycleError, match=f'"fake" has an async def {method}'):
        site.handler(runner)


def test_a_wait_is_over_when_the_clock_is_set_back(site):
    site.submit("a")
    settle(handler := site.handler())
    site.scheduler.end("a.1", events.Aborted)
    settle(handler)
    assert site["a"].phase == "backoff"
    site.wait(hours=-5)
    settle(handler)
    assert site.scheduler.ran == [("a", 1), ("a", 2)]


def test_a_handler_says_that_its_store_is_gone_and_exits(sh):
    handler = sh.start("lifecycle handler")
    assert "has no jobs yet" in handler.stderr.readline()
    sh("rm lifecycle.db lifecycle.db-*")
    said = handler.communicate(timeout=60)[1]
    assert (handler.returncode, said.count("\n"), "was deleted" in said) == (2, 1, True), said


def test_a_handler_can_be_confined_to_a_label(site):
    site.submit("ours", labels={"workflow": "1", "rule": "x"})
    site.submit("theirs", labels={"workflow": "2"})
    settle(site.handler(labels={"workflow": "1"}))
    assert site.scheduler.ran == [("ours", 1)]


def test_a_handler_does_not_take_a_new_job_for_an_archived_one_of_the_same_id(site):
    site.submit("a", policy=Policy(destinations={"far": {"runner": "absent"}}))
    settle(handler := site.handler())
    site.store.delete([("a", site.journal.record("a", events.CancelRequested()).seq)])
    site.wait(seconds=0.1)
    site.submit("a")
    site.journal.map("a")  # so its log is as long as the one that the handler knows
    settle(handler)
    assert site.scheduler.ran == [("a", 1)]
