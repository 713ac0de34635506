import pytest

from lifecycle import actions
from lifecycle import events as e
from tests.core.story import RETRY_ABORTS, after, governed

SCRATCH = {"resource": "scratch", "node": "n1"}


def holding(**more):
    return governed(RETRY_ABORTS).runs().hears(e.Acquired, **SCRATCH, **more)


def test_releases_are_due_once_the_attempt_has_staged_last_acquired_first():
    job = governed(files={"outputs": ("a",)}).runs()
    for resource in "caebd":
        job.hears(e.Acquired, resource=resource)
    assert job.hears(e.Exited, exit_code=0).owed == []
    assert job.hears(e.Staged, file="a").todo == [
        actions.Release(attempt=1, resource=resource, node="", try_number=1) for resource in "dbeac"
    ]
    for resource in "abcde":
        assert not job.settled
        job.hears(e.Released, resource=resource)
    assert job.settled


def test_a_failed_release_waits_five_seconds_doubling_up_to_an_hour():
    job = holding().hears(e.Exited, exit_code=0)
    for number, seconds in [(1, 5), (2, 10), (10, 2560), (11, 3600), (10**6, 3600)]:
        job.hears(e.ReleaseFailed, **SCRATCH, try_number=number, message=f"busy {number}")
        assert job.wake_at == after(seconds)
    job.at(9).hears(e.ReleaseFailed, **SCRATCH, try_number=3, message="late")
    [debt] = job.cleanup_owed
    assert (debt.tries, debt.failed_at, debt.message) == (10**6, after(0), "busy 1000000")
    assert repr(debt) == "Obligation(attempt=1, node='n1', resource='scratch')"


def test_a_newer_attempt_takes_over_the_debt_in_whichever_order_the_two_arrive():
    for order in (1, 2), (2, 1):
        job = governed(RETRY_ABORTS).ends(e.Aborted).maps()
        for attempt in order:
            job.hears(e.Acquired, attempt=attempt, **SCRATCH)
        assert job.hears(e.Released, attempt=1, **SCRATCH).owed == []
        assert job.hears(e.Exited, exit_code=0).owed == [(2, "n1", "scratch")]


def test_a_release_that_arrives_first_also_clears_the_debt_taken_over():
    job = holding().hears(e.Aborted).maps().hears(e.Released, **SCRATCH)
    assert job.owed == [(1, "n1", "scratch")]
    assert job.hears(e.Acquired, **SCRATCH).hears(e.Exited, exit_code=0).settled


@pytest.mark.parametrize(
    ("waiver", "left"),
    [
        ({}, "c"),
        ({"attempt": 1}, "bc"),
        ({"node": "n2"}, "ac"),
        ({"resource": "b"}, "ac"),
        ({"resource": "c"}, "ab"),
        ({"resource": "a", "node": "n2"}, "abc"),
    ],
)
def test_a_waiver_gives_up_what_matches_and_what_is_in_use_only_by_name(waiver, left):
    job = governed(RETRY_ABORTS).maps().hears(e.Acquired, resource="a", node="n1")
    job.hears(e.Aborted).maps().hears(e.Acquired, resource="b", node="n2")
    job.hears(e.Aborted).maps().hears(e.Acquired, resource="c", node="n2")
    assert bool(job.hears(e.Waived, **waiver).new) == (left != "abc")
    assert sorted(resource for *_, resource in job.hears(e.Aborted).owed) == [*left]


def test_leftovers_tie_the_job_to_their_machine_until_the_last_is_gone():
    job = holding(host="h").hears(e.Acquired, resource="other").hears(e.Aborted)
    assert job.hears(e.Released, **SCRATCH).host == "h"
    assert job.hears(e.Waived).host is None
    job.hears(e.Released, resource="brief")
    assert job.hears(e.Acquired, resource="brief", host="h").host is None


def test_a_release_that_arrives_first_leaves_the_other_debts():
    job = holding().hears(e.Released, resource="brief").hears(e.Acquired, resource="brief")
    assert job.hears(e.Aborted).owed == [(1, "n1", "scratch")]
