"""What-if against what is known to be true: the record itself, and jobs whose needs we made up."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given

from lifecycle import Journal, Policy, Size, events
from lifecycle.analysis.what_if import what_if
from lifecycle.core.evolve import fold
from lifecycle.core.log import Log
from lifecycle.testing.scripts import play
from lifecycle.testing.strategies import scripts

GIB = 2**30


@given(scripts())
def test_a_log_under_its_own_policy_comes_out_the_same(script):
    history = play(script._replace(policies=script.policies[:1]))
    comparison = what_if(Log(fold(history), history), script.policies[0])
    [course] = comparison.courses
    assert course.verdict == comparison.recorded.verdict
    assert [given for given, _ in course.attempts] == [a.resources for a in fold(history).attempts]
    assert course.cost == comparison.recorded.cost


class Tool:
    """Needs so much memory and time. Its memory rises as it runs, and a sample misses the peak."""

    def __init__(self, dice):
        self.memory = int(GIB * 2 ** dice.uniform(-1, 6))
        self.serial_seconds = int(60 * 2 ** dice.uniform(0, 10))
        self.parallel_share = dice.random()
        self.status = dice.choice([0, 0, 0, 1])
        self.sampled = Size(int(self.memory * dice.uniform(0.3, 1)))

    def ending(self, attempt, given):
        share = 1 - self.parallel_share + self.parallel_share / given.cores
        whole = timedelta(seconds=self.serial_seconds * share)
        lasts = whole * min(given.memory.bytes / self.memory, 1)
        if lasts > given.walltime:
            return events.WalltimeExceeded(attempt=attempt, elapsed=given.walltime)
        if given.memory.bytes < self.memory:
            return events.OutOfMemory(attempt=attempt, elapsed=lasts)
        evidence = {"elapsed": lasts, "peak_memory": self.sampled}
        return events.Exited(attempt=attempt, exit_code=self.status, **evidence)

    def run(self, policy):
        now = datetime(2026, 1, 1, tzinfo=UTC)
        with Journal.open("memory:", clock=lambda: now) as journal:
            job = journal.create("1", policy)
            while not job.verdict:
                now = job.wake_at or now
                attempt = journal.map("1").attempts[-1]
                job = journal.record("1", self.ending(attempt.number, attempt.resources))
            return journal.recorder.logs.read("1")


def some_policy(dice):
    return Policy(
        defaults={
            "memory": dice.choice(["1GiB", "2GiB", "3GiB", "8GiB"]),
            "walltime": dice.choice(["10min", "1h", "1day"]),
            "cores": dice.choice([2, 2, 2, 1, 8]),
        },
        limits={"attempts": dice.choice([3, 6])},
        rules=[
            {"cause": "oom", "memory": dice.choice(["x2", "x3", "+4GiB"]), "delay": "retry * 60"},
            {"cause": "walltime", "walltime": dice.choice(["x2", "x4"]), "retries": 2},
        ],
    )


@pytest.mark.parametrize("seed", range(3))
def test_no_determined_answer_is_wrong_and_the_truth_lies_in_the_range(seed):
    dice, determined = random.Random(seed), []
    for _ in range(120):
        tool, recorded, other = Tool(dice), some_policy(dice), some_policy(dice)
        guess = what_if(tool.run(recorded), other)
        truth = what_if(tool.run(other), other).recorded
        assert (truth.verdict, truth.attempts) in {(c.verdict, c.attempts) for c in guess.courses}
        for (least, most), (true, _) in zip(guess.cost, truth.cost, strict=True):
            assert least - 1e-6 <= true <= most + 1e-6
        determined.append(guess.determined)
    assert 20 < sum(determined) < 100
