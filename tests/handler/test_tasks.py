"""An array's tasks go to a scheduler together, and no attempt waits there for ever."""

import pytest

from lifecycle import Policy, events
from lifecycle.new_jobs import creation
from tests.handler.site import POLICY, Scheduler, settle

IMPATIENT = Policy(
    defaults={"walltime": "1h"},
    destinations={"near": {"runner": "fake", "max_wait": "2h"}, "far": {"runner": "fake"}},
    rules=[{"cause": "aborted", "to": "far"}, {"cause": "unknown"}],
)


class Bulk(Scheduler):
    def __init__(self, answers=None):
        super().__init__()
        self.calls, self.answers = [], answers

    def submit_many(self, submissions):
        self.calls.append(len(submissions))
        for count, (job, action, token) in enumerate(submissions):
            fact = self.submit(job, action, token)
            if count == self.answers:
                raise TimeoutError
            yield job.id, fact


def queue(site, count):
    tasks = {
        f"a_{index}": creation(POLICY, command=["tool"], array="a", index=index)
        for index in range(count)
    }
    site.journal.recorder.create_all(tasks)
    return [(id, 1) for id in tasks]


def test_first_attempts_go_in_few_calls_and_retries_singly(site):
    tasks = queue(site, 1_200)
    settle(handler := site.handler(runner := Bulk()))
    assert (runner.ran, len(runner.calls)) == (tasks, 2)
    runner.end("a_7.1", events.OutOfMemory)
    settle(handler)
    assert (runner.ran[-1], len(runner.calls)) == (("a_7", 2), 2)


def test_tasks_that_got_no_answer_run_once(site):
    tasks = queue(site, 20)
    settle(handler := site.handler(runner := Bulk(answers=12)))
    site.wait(seconds=2)
    settle(handler)
    assert (sorted(runner.ran), runner.calls) == (sorted(tasks), [20, 7])


@pytest.mark.parametrize(
    ("state", "outcome", "then"),
    [
        ((events.Pending, {}), "aborted", "far"),
        ((events.Unrecognized, {"state": "ODD"}), "unknown", "near"),
    ],
)
def test_an_attempt_past_its_deadline_is_killed_before_the_next_is_sent(site, state, outcome, then):
    def poll(watched):
        if down:
            raise ConnectionError
        return [(job.id, state[0](attempt=action.attempt, **state[1])) for job, action in watched]

    site.submit("a", policy=IMPATIENT)
    site.scheduler.poll, down = poll, False
    settle(handler := site.handler())
    site.wait(hours=3)
    down = True
    settle(handler)
    assert site.scheduler.kills == []  # for all that we know, it has started
    site.wait(minutes=1)
    down = False
    settle(handler)
    assert (site.scheduler.kills, site.scheduler.ran) == (["a.1"], [("a", 1)])
    del site.scheduler.poll
    site.scheduler.end("a.1", events.Stopped)
    settle(handler)
    job = site["a"]
    assert (job.attempts[0].outcome, job.phase, job.destination.id) == (outcome, "running", then)
