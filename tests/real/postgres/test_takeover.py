"""Four handler processes work off a queue while they are killed. JOBS=10000 is the full size."""

import os
import random
import subprocess
import sys
import time
from collections import Counter

import pytest

from lifecycle import Cause, Journal, Policy, Result
from lifecycle.admin.verify import Verification
from lifecycle.testing import INVARIANTS, honest_budget
from lifecycle.testing.simulation.judge import POLICY, Case, Judge, draw_fates
from tests.real.postgres import spool

JOBS = int(os.environ.get("JOBS", 300))
KILL_EVERY_SECONDS = 2
STALL_SECONDS = 300


class Handlers:
    """Each is on a host of its own, by name."""

    def __init__(self, url, folder):
        self.kills = 0
        self.log = folder / "log"
        self._command = [sys.executable, "-P", spool.__file__, url, folder]
        self.running = [self._start(f"host{number}") for number in range(4)]

    def replace_one(self):
        """Every other one is lost with its host, so that its jobs wait for its lease to run out."""
        victim = self.running.pop(random.randrange(4))
        victim.kill()
        assert victim.wait() == -9, self.log.read_text()
        self.kills += 1
        self.running.append(self._start(victim.args[-1] if self.kills % 2 else f"new{self.kills}"))

    def _start(self, host):
        with self.log.open("a") as log:
            return subprocess.Popen([*self._command, host], stderr=log)


@pytest.fixture
def handlers(postgres_url, tmp_path, journal, cluster):
    started = Handlers(postgres_url, tmp_path)
    yield started
    for process in started.running:
        process.kill()
        process.wait()


def hundred_cases(name, chance):
    """Two throttled arrays, the second in step behind the first; a merge; and 79 lone jobs."""
    first, second = f"{name}a", f"{name}b"
    for index in range(10):
        task = {"index": index, "throttle": 3}
        fates = [*[Cause.OOM] * chance.randrange(3), Result.SUCCEEDED]
        yield Case(f"{first}_{index}", fates, False, task | {"array": first})
        order = task | {"array": second, "after": [f"{first}_{index}"]}
        yield Case(f"{second}_{index}", draw_fates(chance), False, order)
    yield Case(name, draw_fates(chance), False, {"after": [first], "after_any": [second]})
    yield from (Case(f"{name}-{number}", draw_fates(chance), False) for number in range(79))


@pytest.fixture
def judge():
    judge, chance = Judge(), random.Random(0)
    for number in range(JOBS // 100):
        for case in hundred_cases(str(number), chance):
            judge.expect(case)
    return judge


@pytest.fixture
def cluster(tmp_path, judge):
    return spool.Spool(tmp_path, judge)


@pytest.fixture
def journal(postgres_url, judge):
    policy = Policy(**POLICY)
    with Journal.open(postgres_url) as opened:
        details = {"command": ["tool"], "destination": "cluster"}
        opened.create_many(policy, {id: details | case.order for id, case in judge.cases.items()})
        yield opened


def test_every_job_finishes_while_handlers_are_killed(journal, handlers, cluster, judge):
    began = killed_at = time.monotonic()
    runs_then = 0
    while True:
        cluster.turn()
        assert judge.offences == []
        waited, ran = time.monotonic() - killed_at, cluster.runs - runs_then
        assert waited < STALL_SECONDS, handlers.log.read_text()
        # By progress too, so that neither a fast machine nor a slow one changes what is tested.
        if ran and (waited > KILL_EVERY_SECONDS or ran > JOBS / 10):
            handlers.replace_one()
            killed_at, runs_then = time.monotonic(), cluster.runs
        elif waited > KILL_EVERY_SECONDS and not any(journal.unsettled()):
            break
        time.sleep(0.05)
    seconds = time.monotonic() - began

    tally, shapes = Counter(), set()
    for job_id in judge.cases:
        job, history = journal.recorder.logs.read(job_id)
        assert job.settled
        judge.hear_verdict(job)
        shape = tuple(entry.event.tag for entry in history)
        for invariant in INVARIANTS:
            if invariant is not honest_budget or shape not in shapes:  # it costs the most by far
                invariant(history)
        shapes.add(shape)
        tally.update([str(job.phase)])
        tally["events"] += len(history)
        tally["tokens withdrawn"] += shape.count("not_submitted")
        tally["jobs that changed hands"] += len({entry.writer for entry in history[1:]}) > 1
    assert judge.offences == []
    assert list((cluster.folder / "scratch").iterdir()) == []
    assert list(Verification(journal)) == []
    assert handlers.log.read_text() == ""
    assert handlers.kills and tally["jobs that changed hands"]
    print(f"\n{JOBS} jobs, {cluster.runs} runs, {handlers.kills} kills in {seconds:.0f} s")
    print(f"{len(shapes)} shapes of log, {dict(tally)}")
