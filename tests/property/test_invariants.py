"""Every invariant, over generated policies and disorderly histories."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from lifecycle import Journal, Policy, Size, events
from lifecycle.core.evolve import fold
from lifecycle.store.memory import MemoryStore
from lifecycle.testing import check_invariants
from lifecycle.testing.scripts import play
from lifecycle.testing.strategies import histories, scripts


def story(history):
    """Return what happened, without the tokens, which are random."""
    return [(entry.at, re.sub(r"lc-\w+", "token", repr(entry.event))) for entry in history]


@settings(max_examples=2 * settings.default.max_examples)
@given(histories())
def test_every_invariant_holds(history):
    check_invariants(history)


@settings(max_examples=settings.default.max_examples // 2)
@given(scripts())
def test_a_restart_before_every_call_changes_nothing(script):
    assert story(play(script, restart=True)) == story(play(script))


@settings(max_examples=settings.default.max_examples // 4)
@given(scripts(), scripts())
def test_other_jobs_in_the_store_change_nothing(script, other):
    crowded = MemoryStore()
    for earlier in (other, script):
        play(earlier, store=crowded)
    assert story(play(script, store=crowded)) == story(play(script))


@settings(max_examples=settings.default.max_examples // 2)
@given(histories(), st.data())
def test_the_cached_job_equals_the_fold_whoever_appended(history, data):
    store = MemoryStore()
    writer, reader = Journal(store).recorder.logs, Journal(store)
    before = None
    cuts = data.draw(st.sets(st.integers(1, len(history)), max_size=8)) | {len(history)}
    for cut in sorted(cuts):
        after = fold(history[:cut])
        writer.commit(
            [writer.prepare(before, after, history[before.seq if before else 0 : cut])], [after]
        )
        assert reader.get(after.id) == after
        assert [job.id for job in reader.unsettled()] == ([] if after.settled else [after.id])
        before = after


@given(st.integers(1, 2**33), st.integers(1, 2**40), st.integers(0, 12))
def test_n_doublings_give_the_base_times_two_to_the_n_until_cut(base, headroom, retries):
    limit = base + headroom
    policy = Policy(
        limits={"memory": Size(limit), "attempts": 20},
        rules=[{"cause": "oom", "memory": "x2", "retries": retries}],
    )
    with Journal.open("memory:") as journal:
        journal.create("1", policy, memory=Size(base))
        while (job := journal.map("1")).phase == "mapped":
            journal.record("1", events.OutOfMemory(attempt=len(job.attempts)))
    expected = sorted({min(base * 2**n, limit) for n in range(retries + 1)})
    assert [attempt.resources.memory.bytes for attempt in job.attempts] == expected
