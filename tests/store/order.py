"""Jobs that wait for jobs, on every store. It takes the fixture `url`."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from lifecycle import InvalidFact, Journal, Policy, UnknownJob, events
from lifecycle.admin.archive import settled_before
from lifecycle.admin.verify import Verification
from lifecycle.core.errors import JobExists
from lifecycle.store.base import Holder
from lifecycle.store.order import Order

POLICY = Policy()
COMMAND = {"command": ["true"]}


def tasks(array, count, **details):
    return {
        f"{array}_{index}": {"array": array, "index": index, **COMMAND, **details}
        for index in range(1, count + 1)
    }


def place_what_is_free(journal, holder="ann"):
    """Do a handler's round, and return the jobs that it claimed, with their phases."""
    recorder, holder = journal.recorder, Holder(holder, "host", "1")
    recorder.store.heartbeat(holder, timedelta(hours=1))
    leases = recorder.claim(holder, 1_000)
    return {lease.job: recorder.map(lease.job, lease=lease).phase for lease in leases}


def end(journal, job, exit_code=0):
    attempt = journal.get(job).standing.attempt
    return journal.record(job, events.Exited(attempt=attempt, exit_code=exit_code))


class Ordering:
    @pytest.fixture
    def queue(self, url):
        with Journal.open(url) as journal:
            yield journal
            assert list(Verification(journal)) == []

    def test_a_job_that_waits_is_off_the_handlers_until_there_is_news(self, queue):
        queue.create("first", POLICY, **COMMAND)
        queue.create("second", POLICY, after="first", **COMMAND)
        assert place_what_is_free(queue) == {"first": "mapped", "second": "blocked"}
        assert [lease.job for lease, _ in queue.recorder.store.held("ann")] == ["first"]
        assert list(Verification(queue)) == []
        queue.record("first", events.Started(attempt=1))
        assert place_what_is_free(queue) == {}
        end(queue, "first", 1)
        assert place_what_is_free(queue) == {"second": "blocked"}
        assert queue.get("second").blocked.failed == ("first",)
        queue.record("first", events.Reopened())
        assert place_what_is_free(queue) == {"first": "mapped", "second": "blocked"}
        assert queue.get("second").blocked.failed == ()
        end(queue, "first")
        assert place_what_is_free(queue) == {"second": "mapped"}

    def test_a_verdict_is_news_though_clean_up_is_still_owed(self, queue):
        queue.create("first", POLICY, **COMMAND)
        queue.create("second", POLICY, after_any=["first"], **COMMAND)
        place_what_is_free(queue)
        queue.record("first", events.Acquired(attempt=1, resource="scratch"))
        assert not end(queue, "first", 1).settled
        assert place_what_is_free(queue) == {"second": "mapped"}

    def test_news_that_comes_while_a_job_is_being_set_aside_is_not_missed(self, queue, monkeypatch):
        queue.create("first", POLICY)
        queue.map("first")
        queue.create("second", POLICY, after="first", **COMMAND)
        setting_aside = Order.setting_aside

        def too_late(*arguments):
            end(queue, "first")
            return setting_aside(*arguments)

        monkeypatch.setattr(Order, "setting_aside", too_late)
        assert place_what_is_free(queue) == {"second": "mapped"}

    def test_an_operator_reaches_a_job_that_waits(self, queue):
        queue.create("first", POLICY)
        queue.create("second", POLICY, after="first", **COMMAND)
        place_what_is_free(queue)
        assert queue.record("second", events.CancelRequested()).settled
        queue.record("second", events.Reopened())
        assert place_what_is_free(queue) == {"second": "blocked"}
        queue.recorder.store.delete([("first", 1)])
        assert place_what_is_free(queue) == {"second": "blocked"}  # what is not found is no success

    @pytest.mark.parametrize("count", [4, 40])
    def test_a_job_after_an_array_wakes_for_its_last_task_and_for_a_failure(self, queue, count):
        queue.create("trim_0", POLICY)  # no task, whatever its id
        queue.create_many(POLICY, tasks("trim", count) | {"merge": {"after": "trim", **COMMAND}})
        assert place_what_is_free(queue)["merge"] == "blocked"
        assert [job.id for job in queue.jobs(array="trim")] == list(tasks("trim", count))
        assert queue.recorder.order.tasks("trim") == list(queue.jobs(array="trim"))
        end(queue, "trim_1")
        assert place_what_is_free(queue) == {}
        end(queue, "trim_2", 1)
        assert place_what_is_free(queue) == {"merge": "blocked"}
        assert queue.get("merge").blocked.failed == ("trim_2",)
        for index in range(3, count + 1):
            end(queue, f"trim_{index}")
        assert place_what_is_free(queue) == {}
        queue.record("trim_2", events.Reopened())
        place_what_is_free(queue)
        end(queue, "trim_2")
        assert place_what_is_free(queue) == {"merge": "mapped"}

    def test_a_free_slot_wakes_one_task(self, queue):
        queue.create_many(POLICY, tasks("trim", 6, throttle=2))
        assert list(place_what_is_free(queue).values()) == ["mapped"] * 2 + ["blocked"] * 4
        assert place_what_is_free(queue) == {}
        end(queue, "trim_2")
        assert place_what_is_free(queue) == {"trim_3": "mapped"}
        end(queue, "trim_1")
        queue.record("trim_4", events.CancelRequested())  # it was woken, and passes its turn on
        assert place_what_is_free(queue) == {"trim_5": "mapped"}
        queue.recorder.store.delete([("trim_5", queue.get("trim_5").seq)])
        assert place_what_is_free(queue) == {"trim_6": "mapped"}

    def test_a_slot_that_was_taken_meanwhile_is_not_taken_again(self, queue, monkeypatch):
        queue.create_many(POLICY, tasks("trim", 2, throttle=1))
        others = Order.others

        def outdated(order, job):
            found = others(order, job)
            if job.id == "trim_2":
                queue.map("trim_1")
            return found

        monkeypatch.setattr(Order, "others", outdated)
        assert queue.map("trim_2").blocked.throttled

    def test_racing_handlers_keep_the_throttle_and_run_every_task(self, queue):
        queue.create_many(POLICY, tasks("trim", 24, throttle=3))
        store, running, most = queue.recorder.store, set(), []

        def handle(name):
            journal, holder = Journal(store), Holder(name, "host", "1")
            store.heartbeat(holder, timedelta(hours=1))
            while leases := store.claim(holder, 2):
                placed = [journal.recorder.map(lease.job, lease=lease) for lease in leases]
                mine = [job.id for job in placed if job.phase == "mapped"]
                running.update(mine)
                most.append(len(running))
                for job in mine:
                    running.remove(job)
                    end(journal, job)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(handle, "abcd"))
        assert 0 < max(most) <= 3
        assert [job.phase for job in queue.jobs(array="trim")] == ["succeeded"] * 24

    @pytest.mark.parametrize(
        ("spoilt", "error", "words"),
        [
            ({"last": {"after": "nobody"}}, UnknownJob, 'cannot come after "nobody"'),
            ({"a": {"after": "b"}, "b": {}}, UnknownJob, 'cannot come after "b"'),
            ({"taken": {"tool": "other"}}, JobExists, "differs in its tool"),
            ({"last": {"array": "new", "index": 9}}, InvalidFact, "a task's id must be"),
            (
                tasks("old", 3, after="taken"),
                InvalidFact,
                '"old" cannot come after a job that waits',
            ),
            ({"old": {}}, InvalidFact, '"old" is the name of an array'),
            ({"new": {}}, InvalidFact, '"new" is the name of a job'),
            (tasks("taken", 1), InvalidFact, '"taken" is the name of a job'),
        ],
    )
    def test_a_batch_is_queued_whole_or_not_at_all(self, queue, spoilt, error, words):
        queue.create_many(POLICY, tasks("old", 2) | {"taken": {"after": "old"}})
        with pytest.raises(error, match=words):
            queue.create_many(POLICY, tasks("new", 3) | spoilt)
        assert [job.id for job in queue.jobs()] == ["old_1", "old_2", "taken"]

    def test_repeating_a_batch_adds_only_what_is_new(self, queue):
        queue.create_many(POLICY, tasks("trim", 2))
        queue.map("trim_1")
        jobs = queue.create_many(POLICY, tasks("trim", 3))
        assert [job.phase for job in jobs.values()] == ["mapped", "new", "new"]

    def test_archive_leaves_what_is_awaited_and_takes_an_array_only_whole(self, queue):
        ended = tasks("whole", 2) | tasks("awaited", 1) | tasks("part", 1) | {"first": COMMAND}
        queue.create_many(POLICY, ended | tasks("part", 2))
        place_what_is_free(queue)
        for job in ended:
            end(queue, job)
        queue.create("merge", POLICY, after=["awaited", "first"])
        going = settled_before(queue, queue.now() + timedelta(days=1), pytest.fail)
        assert [job.id for job, _ in going] == ["whole_1", "whole_2"]
