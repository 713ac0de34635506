"""The simulation passes with the real handler, and fails with one that has been sabotaged.

SEEDS=500 is the full size.
"""

import os
import re
import threading
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from lifecycle import Journal, LifecycleError, StoreError, events
from lifecycle.actions import Release
from lifecycle.core import decide
from lifecycle.core.job import Job
from lifecycle.core.order import held_back
from lifecycle.handler.rounds import Rounds
from lifecycle.handler.steps import Steps
from lifecycle.testing import simulate
from lifecycle.testing.simulation.schedulers import FakeCluster

SEEDS = int(os.environ.get("SEEDS", 6))
FAULTS = [
    *("crashes", "restarts", "pauses", "switches", "clock steps", "outages"),
    *("lost requests", "late requests", "repeated requests", "lost replies", "repeated replies"),
]
CALLS = ["append", "read", "heartbeat", "holders", "claim", "held", "hand_back", "ids", "slots"]
CALLS += ["submit", "find", "poll", "kill", "stage", "release"]


def test_every_job_settles_as_it_deserves():
    with ProcessPoolExecutor() as pool:
        tally = sum(pool.map(partial(simulate, jobs=200, audit_every=50), range(SEEDS)), Counter())
    print("", *(f"{count:>11,} {what}" for what, count in sorted(tally.items())), sep="\n")
    assert tally["jobs"] == SEEDS * 200
    assert tally["jobs in batches"] > SEEDS * 20
    assert tally["jobs reopened"] > SEEDS
    assert [fault for fault in FAULTS if not tally[fault]] == []
    assert tally["runs of the tool amid faults"] > 0.8 * tally["runs of the tool"]
    if SEEDS >= 500:
        steps = [f"crashes {when} {call}" for call in CALLS for when in ("before", "after")]
        assert [step for step in steps if not tally[step]] == []


def test_a_seed_repeats_its_run_and_leaves_nothing_behind(caplog):
    threads = threading.active_count()
    first, again, other = (simulate(seed, jobs=40, audit_every=40) for seed in (1, 1, 2))
    assert first == again != other
    assert (threading.active_count(), caplog.messages) == (threads, [])


def test_it_finds_the_race_in_which_a_handler_asks_the_wrong_machine(monkeypatch):
    monkeypatch.setattr(Steps, "can_reach", lambda *_: True)
    with pytest.raises(AssertionError, match=r"it is failed after|while it ran|ran twice"):
        for seed in range(100):
            simulate(seed, jobs=200, audit_every=200)


@pytest.mark.parametrize("size", [{"jobs": 0}, {"audit_every": 0}])
def test_a_run_that_could_check_nothing_is_refused(size):
    with pytest.raises(LifecycleError, match="1 or more"):
        simulate(0, **size)


def find_without_claiming(self, job, action):
    return events.NotSubmitted(attempt=action.attempt, token=action.token)


def release_in_name_only(self, job, action):
    return events.Released(attempt=action.attempt, resource=action.resource)


def create_and_hope(self, *arguments, create=Journal.create_many, **details):
    with suppress(StoreError):
        create(self, *arguments, **details)


def release_at_once(self, held, action, submit=Steps._submit):
    submit(self, held, action)
    release = Release(attempt=action.attempt, resource="", node="", try_number=1)
    self._runner(held, action).release(held.job, release)


SABOTAGE = [
    (FakeCluster, "find", find_without_claiming, "ran twice|began while|while it ran"),
    (FakeCluster, "release", release_in_name_only, "left its scratch"),
    (Journal, "create_many", create_and_hope, "is lost|has no job"),
    (Steps, "_acquire", lambda *_: None, "left its scratch"),
    (Steps, "_submit", release_at_once, "cleaned up while it ran"),
    (Steps, "_kill", lambda *_: None, "never settled: it is cancelling"),
    (Rounds, "_ask", lambda *_: ([], True), "never settled"),
    (Steps, "_map", lambda *_: 1 / 0, "a handler warned: .*ZeroDivisionError"),
]


@pytest.mark.parametrize(("owner", "name", "sabotaged", "finding"), SABOTAGE)
def test_the_judge_notices_sabotage_and_names_the_seed(
    monkeypatch, owner, name, sabotaged, finding
):
    monkeypatch.setattr(owner, name, sabotaged)
    with pytest.raises(AssertionError, match=finding) as failure:
        for seed in range(20):
            simulate(seed, jobs=30, audit_every=30)
    assert re.match(rf"simulate\({seed}, jobs=30\): ", str(failure.value))


def out_of_order(job, earlier, running):
    return held_back(job, {name: {} for name in earlier}, running)


def test_the_judge_notices_a_job_that_runs_before_its_turn(monkeypatch):
    monkeypatch.setattr(decide, "held_back", out_of_order)
    with pytest.raises(AssertionError, match=r"began before job \w+ was done"):
        for seed in range(20):
            simulate(seed, jobs=30, audit_every=30)


def test_the_judge_notices_an_array_beyond_its_throttle(monkeypatch):
    monkeypatch.setattr(Job, "holds_slot", False)
    with pytest.raises(AssertionError, match="throttle"):
        for seed in range(20):
            simulate(seed, jobs=30, audit_every=30)
