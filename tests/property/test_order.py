"""Batches with arrays and order, moved at random through the reducers."""

import random
from itertools import count

import pytest

from lifecycle import events as e
from lifecycle.core import decide, order
from lifecycle.core.job import Job
from lifecycle.testing import check_invariants, in_order
from tests.core.story import RETRY_ABORTS, governed

ENDINGS = [(e.Exited, {"exit_code": 0})] * 3 + [(e.Aborted, {}), (e.OutOfMemory, {})]


class Batch:
    def __init__(self, seed):
        self.dice, self.jobs, self.entries, self.tokens = random.Random(seed), {}, [], count()
        for index in range(4):
            self.add(f"a_{index}", array="a", throttle=2)
        for index in range(4):
            self.add(f"b_{index}", array="b", throttle=1, after=[f"a_{index}"])
        self.add("merge", after=["b"])
        self.add("report", after=["a_0"], after_any=["a"])

    def add(self, id, **details):
        self.jobs[id] = job = governed(f"{RETRY_ABORTS}\nlimits.attempts = 3", files=details)
        self.entries.append(e.Entry(id, 1, job.now, "", job.created))

    def named(self, name):
        return {id: job for id, job in self.jobs.items() if name in (id, job.created.array)}

    def move(self, id, *, faults):
        job, before = self.jobs[id], self.jobs[id].seq
        if job.verdict:
            if job.phase != "succeeded" or (faults and self.dice.random() < 0.1):
                job.hears(e.Reopened)
        elif faults and self.dice.random() < 0.1:
            job.hears(e.CancelRequested)
        elif job.phase == "mapped":
            job.claims(f"t{next(self.tokens)}")
        elif job.phase in ("submitting", "cancelling"):
            kind, evidence = self.dice.choice(ENDINGS) if faults else ENDINGS[0]
            job.hears(kind, **evidence)
        else:
            earlier = {n: {i: j.phase for i, j in self.named(n).items()} for n in job.awaits}
            others = self.named(job.created.array).values()
            job.maps(earlier=earlier, running=sum(it.holds_slot for it in others if it is not job))
        new = enumerate(job.new if job.seq > before else (), before + 1)
        self.entries += [e.Entry(id, seq, job.now, "", event) for seq, event in new]

    def play(self):
        for _ in range(200):
            self.move(self.dice.choice(list(self.jobs)), faults=True)
        for id in list(self.jobs) * 40:
            self.move(id, faults=False)
        return self


@pytest.mark.parametrize("seed", range(10))
def test_a_batch_keeps_its_order_and_ends_once_its_failures_are_reopened(seed):
    batch = Batch(seed).play()
    in_order(batch.entries)
    assert {job.phase for job in batch.jobs.values()} == {"succeeded"}
    check_invariants([entry for entry in batch.entries if entry.job == "merge"])


def ignores_the_throttle(job, earlier, running):
    return order.held_back(job, earlier, 0)


def takes_a_failure_for_a_success(job, earlier, running):
    live = {n: {i: p for i, p in jobs.items() if p != "failed"} for n, jobs in earlier.items()}
    return order.held_back(job, live, running)


@pytest.mark.parametrize(
    ("owner", "name", "fault", "finding"),
    [
        (decide, "held_back", ignores_the_throttle, "the throttle is"),
        (decide, "held_back", takes_a_failure_for_a_success, "had Failed"),
        (Job, "awaits", property(lambda job: job.created.after), "'a_.' had no verdict"),
    ],
)
def test_the_invariant_notices_its_faults(monkeypatch, owner, name, fault, finding):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(AssertionError, match=finding):
        for seed in range(20):
            in_order(Batch(seed).play().entries)
