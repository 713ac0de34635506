"""The read model's rows, and the filters over them."""

from datetime import timedelta

import pytest
from hypothesis import given

from lifecycle.core.evolve import fold
from lifecycle.core.rows import AttemptRow, JobRow, from_us, row_of, to_us
from lifecycle.core.units import GIB
from lifecycle.testing.strategies import histories
from tests.replay.site import START, escalating, requeued


def test_a_row_has_what_each_attempt_was_given_and_used(site):
    escalating(site)
    row = row_of(site.log("align").job)
    assert (row.id, row.tool, row.phase, row.own_memory) == ("align", "bwa", "succeeded", False)
    assert (row.first_memory_bytes, row.next_memory_bytes) == (6 * GIB, 24 * GIB)
    assert from_us(row.created_us) == START
    assert row.attempts[0] == AttemptRow(
        number=1,
        destination="spot",
        nodes=("n1",),
        outcome="oom",
        inferred=False,
        exit_code=None,
        retried_for="oom",
        memory_bytes=6 * GIB,
        memory_by_rule=False,
        walltime_seconds=600,
        cores=4,
        gpus=None,
        peak_bytes=6 * GIB,
        cpu_seconds=None,
        queued_seconds=60,
        run_seconds=150,
        ended_us=to_us(START + timedelta(seconds=210)),
    )
    assert [(a.inferred, a.memory_by_rule) for a in row.attempts[1:]] == [
        (True, True),
        (False, True),
    ]


def test_a_live_jobs_row_has_what_it_owes_and_waits_for(site):
    requeued(site)
    row = row_of(site.log("7.pbs").job)
    assert (row.cleanup_owed, row.attempts[0].held_nodes) == (1, ("n5",))
    assert row.own_memory
    assert from_us(row.waiting_since_us) == START + timedelta(seconds=30)


@given(histories())
def test_a_settled_job_leaves_the_live_fields_at_their_defaults(entries):
    job = fold(entries)
    row = row_of(job)
    assert len(row.attempts) == len(job.attempts)
    if job.settled:
        assert row == row._replace(**JobRow._field_defaults)
        assert all(a == a._replace(**AttemptRow._field_defaults) for a in row.attempts)


@pytest.mark.parametrize(
    ("labels", "jobs"),
    [
        (["user=ann"], ["a", "b"]),
        (["user=ann", "user=bob"], ["a", "b", "c"]),
        (["user=ann", "query=x=1"], ["b"]),
        (["user=ANN"], []),
        (["query="], ["c"]),
    ],
)
def test_each_label_key_is_a_filter(site, run, labels, jobs):
    site.create("a", labels={"user": "ann"})
    site.create("b", labels={"user": "ann", "query": "x=1"})
    site.create("c", labels={"user": "bob", "query": ""})
    site.create("d")
    ran = run("replay", "--json", *(f"--label={label}" for label in labels))
    assert [job["job"] for job in ran.objects] == jobs


def test_a_label_without_a_value_is_refused(store, run):
    assert '"ann" is not KEY=VALUE' in run("replay", "--label", "ann", status=2).err
