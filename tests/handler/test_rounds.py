"""One handler, a round at a time."""

import gc
import sys
import threading
from datetime import timedelta

import pytest

from lifecycle import Handler, Job, Journal, LifecycleError, Policy, StoreError, events
from lifecycle.store.logs import Logs
from tests.handler.site import POLICY, Crash, Machine, Scheduler, settle, wait_for


def raising(error):
    def method(*_):
        raise error

    return method


class Stager(Scheduler):
    def __init__(self):
        super().__init__()
        self.done = []

    def acquires(self, job, attempt):
        return [events.Acquired(attempt=attempt, resource=name) for name in ("disk", "mount")]

    def stage(self, job, action):
        assert len(job.ledger.open) == 2
        self.done.append(action.file)
        return events.Staged(attempt=action.attempt, file=action.file, direction=action.direction)

    def release(self, job, action):
        if action.resource in ("disk", "mount"):
            self.done.append(action.resource)
            return events.Released(attempt=action.attempt, resource=action.resource)
        return None


def test_a_job_goes_through_every_kind_of_action(site):
    site.submit("a", inputs=["in"], outputs=["out"])
    handler = site.handler(runner := Stager())
    settle(handler)
    assert (site["a"].phase, handler.idle) == ("running", False)
    runner.end("a.1", events.OutOfMemory)
    runner.end("a.2")
    settle(handler)
    assert runner.done == ["in", "mount", "disk", "in", "out", "mount", "disk"]
    assert (site["a"].phase, site["a"].settled, handler.idle) == ("succeeded", True, True)


def test_one_poll_covers_all_jobs_and_keeps_to_the_runners_interval(site):
    site.submit(*"abcde")
    site.scheduler.poll_interval = timedelta(seconds=10)
    handler = site.handler()
    for _ in range(9):
        handler.round()
        site.wait(seconds=1)
    assert site.scheduler.polls == [5]
    site.wait(seconds=2)
    handler.round()
    assert site.scheduler.polls == [5, 5]


def test_a_failed_query_ends_nothing_and_is_told_once(site, caplog):
    site.submit("a")
    settle(handler := site.handler())
    seq = site["a"].seq
    site.scheduler.poll = raising(TimeoutError("no answer"))
    for _ in range(10):
        site.wait(minutes=2)
        handler.round()
    assert site["a"].seq == seq
    assert caplog.messages == ['cannot poll runner "fake": TimeoutError: no answer']
    del site.scheduler.poll
    site.scheduler.end("a.1")
    site.wait(minutes=2)
    settle(handler)
    assert site["a"].phase == "succeeded"


@pytest.mark.parametrize("arrived", [True, False])
@pytest.mark.parametrize("error", [TimeoutError(), Crash()])
def test_a_submission_in_doubt_runs_once(site, arrived, error):
    def submit(*arguments):
        del site.scheduler.submit
        if arrived:
            site.scheduler.submit(*arguments)
        raise error

    site.submit("a")
    site.scheduler.submit = submit
    handler = site.handler()
    try:
        handler.round()
    except Crash:
        site.wait(minutes=2)  # its lease runs out
        handler = site.handler()
    settle(handler)
    site.wait(seconds=2)
    settle(handler)
    assert site.scheduler.ran == [("a", 1)]
    assert len(site["a"].attempts[0].withdrawn) == (0 if arrived else 1)
    assert site["a"].phase == "running"


def test_recovery_is_per_job(site, caplog):
    site.submit("damaged", "lost", "fine")
    for job_id in ("lost", "fine"):
        site.journal.map(job_id)
        site.journal.begin_submit(job_id)
    site.store._jobs["damaged"].records[0] = b"rot"
    find = site.scheduler.find
    gone = raising(FileNotFoundError(2, "No such file or directory", "/scratch/lost"))
    site.scheduler.find = lambda job, action: (gone if job.id == "lost" else find)(job, action)
    handler = site.handler()
    for _ in range(5):
        settle(handler)
        site.wait(seconds=10)
    assert site.scheduler.ran == [("fine", 1)]
    assert len(caplog.messages) == 2
    assert 'job "damaged" cannot be read' in caplog.messages[0]
    assert caplog.messages[1] == 'job "lost" is held up: /scratch/lost: No such file or directory'


def test_a_runners_nonsense_holds_up_its_own_job_only(site, caplog):
    site.submit("a", "b")
    settle(handler := site.handler())
    site.scheduler.poll = lambda _: [
        ("a", events.Started(attempt=7)),
        ("a", None),
        ("stranger", events.Started(attempt=1)),
        ("b", events.Exited(attempt=1, exit_code=0)),
    ]
    handler.round()
    assert (site["a"].phase, site["b"].phase) == ("running", "succeeded")
    assert "attempt 7 has not been mapped" in caplog.text


def test_jobs_get_room_in_order_and_one_in_backoff_holds_none(site):
    site.submit(*"abc")
    settle(handler := site.handler(machine := Machine(slots=1)))
    assert (machine.ran, site["b"].reason) == ([("a", 1)], "it is full")
    machine.end("a.1", events.Aborted)
    settle(handler)
    assert (site["a"].phase, machine.ran[1:]) == ("backoff", [("b", 1)])
    site.journal.record("c", events.CancelRequested())
    machine.end("b.1")
    site.wait(hours=1)
    settle(handler)
    assert machine.ran[2:] == [("a", 2)]


def test_a_kill_is_repeated_with_patience_until_the_attempt_is_gone(site):
    site.submit("a")
    settle(handler := site.handler())
    site.journal.record("a", events.CancelRequested())
    for _ in range(8):
        settle(handler)
        site.wait(seconds=1)
    assert site.scheduler.kills == ["a.1"] * 4  # after 0, 1, 3 and 7 s
    site.scheduler.end("a.1", events.Stopped)
    settle(handler)
    assert site["a"].phase == "cancelled"


def test_a_stray_is_killed_before_the_next_attempt(site):
    site.submit("a")
    settle(handler := site.handler())
    site.journal.record("a", events.Submitted(attempt=1, external_id="twin"))
    site.scheduler.end("a.1", events.OutOfMemory)
    settle(handler)
    assert (site.scheduler.kills, site.scheduler.ran) == (["twin"], [("a", 1)])
    site.scheduler.end("twin", events.Stopped)
    settle(handler)
    assert site.scheduler.ran == [("a", 1), ("a", 2)]


@pytest.mark.parametrize("reply_lost", [False, True])
def test_store_errors_are_waited_out_at_every_append(site, reply_lost):
    site.submit("a", outputs=["out"])
    handler = site.handler(runner := Stager())
    runner.end("a.1")
    append, calls = site.store.append, []

    def every_third_fails(*appends):
        calls.append(None)
        if len(calls) % 3 != 2 or reply_lost:
            append(*appends)
        if len(calls) % 3 == 2:
            raise StoreError("the disk is full")

    site.store.append = every_third_fails
    outages = set()
    for _ in range(40):
        handler.round()
        outages.add(str(handler.outage))
        site.wait(seconds=10)
    assert outages == {"None", "the disk is full"}
    assert (runner.ran, site["a"].phase, site["a"].settled) == ([("a", 1)], "succeeded", True)


def test_what_stage_and_release_raise_is_recorded_and_backs_off(site):
    site.submit("a", outputs=["out"])
    handler = site.handler(runner := Stager())
    runner.end("a.1")
    runner.stage = raising(ConnectionError("refused"))
    runner.release = raising(OSError(16, "Device or resource busy"))
    settle(handler)
    failure = site.journal.history("a")[-1].event
    assert (failure.reason, failure.message) == ("transfer", "ConnectionError: refused")
    del runner.stage
    site.wait(minutes=1)
    settle(handler)
    assert [debt.message for debt in site["a"].cleanup_owed] == ["Device or resource busy"] * 2
    assert handler.idle
    del runner.release
    site.wait(seconds=5)
    settle(handler)
    assert site["a"].settled


def test_what_a_hook_acquired_is_left_to_that_hook(site):
    site.submit("a")
    settle(handler := site.handler(runner := Stager()))
    site.journal.record("a", events.Acquired(attempt=1, resource="gpu", node="n1"))
    runner.end("a.1")
    settle(handler)
    assert [(debt.resource, debt.tries) for debt in site["a"].cleanup_owed] == [("gpu", 0)]
    assert handler.idle


def test_a_runner_that_cannot_stage_says_so(site):
    site.submit("a", inputs=["in"])
    settle(site.handler())
    assert site["a"].reason == 'the input "in" was refused: the runner does not stage files'


@pytest.mark.parametrize("slow", ["stage", "release"])
def test_a_slow_chore_stalls_no_other_job(slow):
    journal, runner, go_on = Journal.open("memory:"), Stager(), threading.Event()
    do = getattr(runner, slow)
    setattr(runner, slow, lambda job, action: (job.id == "b" or go_on.wait(60)) and do(job, action))
    for job_id in "ab":
        journal.create(job_id, POLICY, command=["tool"], outputs=["out"])
        runner.end(f"{job_id}.1")
    handler = Handler(journal, {"fake": runner})
    (thread := threading.Thread(target=handler.run, args=[lambda: handler.idle])).start()
    wait_for(lambda: journal.get("b").settled)
    assert not journal.get("a").settled
    go_on.set()
    thread.join()
    assert journal.get("a").settled


def test_a_round_ends_when_its_time_is_up_and_the_next_goes_on(site):
    site.submit(*"abc")
    submit = site.scheduler.submit
    site.scheduler.submit = lambda *arguments: site.wait(seconds=5) or submit(*arguments)
    handler = site.handler()
    for count in (1, 2, 3):
        assert handler.round()
        assert [job for job, _ in site.scheduler.ran] == list("abc"[:count])


def test_a_job_is_blocked_while_its_destination_is_down(site):
    site.submit("a")
    site.scheduler.unavailable = lambda job: {"cluster": "drained"}
    settle(handler := site.handler())
    assert "drained" in site["a"].reason
    assert handler.idle
    site.scheduler.unavailable = raising(TimeoutError())
    site.wait(minutes=1)
    settle(handler)
    assert site["a"].phase == "running"


def test_a_mappers_destination_needs_no_runner_of_its_own(site):
    destinations = {"choose": {"runner": "dynamic", "mapper": "m"}, "cluster": {"runner": "fake"}}
    site.submit("a", policy=Policy(destinations=destinations), destination="choose")
    journal = Journal(site.store, clock=lambda: site.now, mappers={"m": lambda job: "cluster"})
    settle(Handler(journal, {"fake": site.scheduler}))
    assert site.scheduler.ran == [("a", 1)]


def test_runners_come_from_the_host_or_an_entry_point_and_never_from_a_policy(
    site, tmp_path, monkeypatch
):
    (metadata := tmp_path / "site-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: site\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[lifecycle.runners]\ninstalled = tests.handler.site:Scheduler\nbroken = builtins:dict\n"
    )
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    names = ["installed", "broken", "tests.handler.site:Scheduler"]
    for name in names:
        site.submit(name, policy=Policy(destinations={"d": {"runner": name}}))
    settle(site.handler())
    assert site["installed"].phase == "running"
    assert "needs a method called submit" in site["broken"].reason
    assert "has no runner called" in site[names[2]].reason
    with pytest.raises(LifecycleError, match="Give an instance"):
        site.handler(Scheduler)


def test_an_idle_round_reads_no_log(site, monkeypatch):
    site.submit(*map(str, range(300)))
    settle(handler := site.handler(Machine(slots=20)))
    monkeypatch.setattr(Logs, "fold", raising(Crash()))
    monkeypatch.setattr(site.store, "read", raising(Crash()))
    for _ in range(5):
        site.wait(seconds=20)
        assert not handler.round()
    monkeypatch.undo()


def test_nothing_is_kept_of_settled_jobs(site):
    handler = site.handler(machine := Machine(slots=3))
    for number in range(100):
        site.open().create(f"kept{number}", POLICY, command=["tool"])
    while not handler.idle:
        handler.round()
        for job_id, attempt in machine.ran:
            machine.end(f"{job_id}.{attempt}")
    gc.collect()
    assert len(machine.ran) == 100
    assert not [job for job in gc.get_objects() if type(job) is Job and job.id.startswith("kept")]
