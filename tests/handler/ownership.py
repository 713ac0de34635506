"""What handlers that share a store promise each other. Each store's tests supply *url*."""

import subprocess
import sys
from contextlib import ExitStack
from datetime import timedelta

import pytest

from lifecycle import Handler, Journal, Policy, events
from lifecycle.handler.process import this_host
from tests.handler.site import POLICY, Machine, Scheduler, settle, wait_for


class Shared:
    def __init__(self, url, stack):
        self._open = lambda **options: stack.enter_context(Journal.open(url, **options))
        self.journal = self._open()
        self.store = self.journal.recorder.store
        self.scheduler = Scheduler()

    def handler(self, host, runner=None, mappers=None, **options):
        runners = {"fake": runner or self.scheduler}
        return Handler(self._open(mappers=mappers), runners, host=host, **options)

    def submit(self, *ids, policy=POLICY):
        for job_id in ids:
            self.journal.create(job_id, policy, command=["tool"])

    def outlast(self, host):
        """Let the host's term run out, by the store's clock, as it does for a paused handler."""
        for holder in self.store.holders():
            if holder.host == host:
                self.store.heartbeat(holder, timedelta(milliseconds=1))
        wait_for(lambda: all(holder.host != host for holder in self.store.holders()))


class Ownership:
    @pytest.fixture
    def shared(self, url):
        with ExitStack() as stack:
            yield Shared(url, stack)

    def test_handlers_share_a_queue_and_run_each_job_once(self, shared):
        shared.submit(*map(str, range(30)))
        handlers = [shared.handler(host) for host in "ab"]
        settle(*handlers)
        assert sorted(shared.scheduler.ran) == sorted((str(n), 1) for n in range(30))
        shares = [len(shared.store.held(holder.id)) for holder in shared.store.holders()]
        assert len(shares) == 2
        assert min(shares) >= 8

    def test_a_silent_handlers_jobs_are_taken_over_when_its_lease_runs_out(self, shared):
        shared.submit("1")
        settle(shared.handler("a"))
        shared.scheduler.end("1.1")
        settle(heir := shared.handler("b"))
        assert shared.journal.get("1").phase == "running"
        shared.outlast("a")
        settle(heir)
        assert shared.journal.get("1").phase == "succeeded"

    def test_a_dead_handler_on_the_same_host_is_taken_over_at_once(self, shared, url):
        shared.submit("1")
        script = (
            "import sys, datetime, lifecycle as l\n"
            "l.Handler(l.Journal.open(sys.argv[1]), lease=datetime.timedelta(days=1)).round()\n"
            "print(flush=True); input()"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", script, url], **pipes) as neighbour:
            neighbour.stdout.readline()
            settle(heir := shared.handler(this_host()))
            assert shared.scheduler.ran == []
            neighbour.kill()
            wait_for(heir.round)  # it is a zombie still
        assert shared.scheduler.ran == [("1", 1)]

    def test_a_handler_paused_past_its_lease_cannot_map(self, shared):
        def pausing_mapper(job):
            shared.outlast("a")
            heir.round()
            return "cluster"

        destinations = {"choose": {"mapper": "m"}, "cluster": {"runner": "fake"}}
        shared.submit("1", policy=Policy(destinations=destinations))
        heir = shared.handler("b")  # it lacks the mapper
        shared.handler("a", mappers={"m": pausing_mapper}).round()
        assert shared.journal.get("1").attempts == ()

    def test_a_handler_paused_past_its_lease_cannot_begin_a_submission(self, shared):
        shared.submit("1")
        shared.scheduler.acquires = lambda job, attempt: shared.outlast("a") or []
        (paused := shared.handler("a")).round()
        assert shared.journal.get("1").phase == "mapped"
        del shared.scheduler.acquires
        settle(paused)  # nobody took the job, so it may go on once it has renewed its lease
        assert shared.scheduler.ran == [("1", 1)]

    def test_a_paused_handlers_late_submission_does_not_run_the_tool(self, shared):
        def pause_and_submit(*arguments):
            del shared.scheduler.submit
            shared.outlast("a")
            wait_for(lambda: heir.round() and shared.scheduler.ran)
            return shared.scheduler.submit(*arguments)

        shared.submit("1")
        shared.scheduler.submit = pause_and_submit
        paused, heir = shared.handler("a"), shared.handler("b")
        settle(paused, heir)
        assert (shared.scheduler.ran, len(shared.scheduler.claims)) == ([("1", 1)], 2)
        assert shared.journal.get("1").phase == "running"

    def test_a_job_bound_to_a_host_is_taken_over_only_there(self, shared):
        shared.submit("1")
        here, there = Machine(), Machine()
        with shared.handler("a", here) as first:
            settle(first)
        here.end("1.1", events.OutOfMemory)
        settle(shared.handler("b", there))
        assert (there.polls, len(shared.journal.get("1").attempts)) == ([], 1)
        settle(shared.handler("a", here))
        assert here.ran == [("1", 1), ("1", 2)]

    def test_what_was_set_up_on_a_host_is_released_there(self, shared):
        shared.submit("1")
        here = Machine()
        here.acquires = lambda job, attempt: [events.Acquired(attempt=attempt, resource="disk")]
        here.submit = lambda job, action, token: events.NotSubmitted(attempt=1, token=token)
        with shared.handler("a", here) as first:
            first.round()
        assert not shared.handler("b", Machine()).round()
        assert shared.journal.get("1").host == "a"

    def test_closing_hands_jobs_back_and_leaves_them_running(self, shared):
        shared.submit("1")
        with shared.handler("a") as leaving:
            settle(leaving)
        assert (shared.scheduler.kills, list(shared.store.holders())) == ([], [])
        shared.scheduler.end("1.1")
        settle(shared.handler("b"))
        assert shared.journal.get("1").phase == "succeeded"

    def test_a_full_machine_leaves_waiting_jobs_to_another(self, shared):
        shared.submit(*"12345678")
        small, large = Machine(slots=1), Machine(slots=10)
        settle(first := shared.handler("a", small))
        settle(first, shared.handler("b", large))
        assert (len(small.ran), len(large.ran)) == (1, 6)  # one waits at the head of a's line
