import pytest

from lifecycle import InvalidFact, Phase
from lifecycle import events as e
from lifecycle.core.admit import check_creation
from tests.core.story import RETRY_ABORTS, governed


def later(**details):
    return governed(RETRY_ABORTS, files=details)


def trim(**phases):
    return {"trim": {id: Phase(phase) for id, phase in phases.items()}}


def test_a_job_waits_for_all_of_an_array_and_progress_is_no_news():
    job = later(after=["trim"]).maps(earlier=trim(trim_1="running", trim_2="backoff"))
    assert (job.phase, job.reason) == ("blocked", 'it waits for "trim" to succeed')
    assert job.maps(earlier=trim(trim_1="succeeded", trim_2="running")).new == ()
    assert job.maps(earlier=trim(trim_2="succeeded")).phase == "mapped"


@pytest.mark.parametrize("verdict", ["failed", "cancelled"])
def test_it_stays_blocked_behind_a_failure_and_goes_on_after_a_reopening(verdict):
    job = later(after=["trim"]).maps(earlier=trim(trim_3=verdict, trim_2=verdict, trim_1="new"))
    assert job.reason == 'it waits for "trim" to succeed, which needs "trim_2" to be reopened'
    assert job.maps(earlier=trim(trim_2="new")).blocked.failed == ()
    assert job.maps(earlier=trim()).phase == "mapped"


def test_after_any_takes_any_verdict():
    job = later(after=["index"], after_any=["trim"])
    job.maps(earlier={"index": {"index": Phase.NEW}} | trim(trim_1="failed", trim_2="cancelling"))
    assert job.reason == 'it waits for "index" to succeed and "trim" to end'
    assert job.blocked.failed == ()
    assert job.maps(earlier={"index": {}} | trim(trim_1="failed")).phase == "mapped"


def test_a_job_that_cannot_be_found_is_no_success_unless_this_one_once_ran_after_it():
    job = later(after=["trim"])
    assert job.maps().phase == "blocked"
    job.maps(earlier=trim()).hears(e.OutOfMemory).hears(e.Reopened)
    assert job.maps().phase == "mapped"


def test_a_retry_does_not_ask_again_but_a_reopened_job_does():
    job = later(after=["trim"]).maps(earlier=trim()).hears(e.Aborted)
    assert job.awaits == ()
    assert job.maps(earlier=trim(trim_1="running")).phase == "mapped"
    job.hears(e.OutOfMemory).hears(e.Reopened)
    assert job.maps(earlier=trim(trim_1="running")).phase == "blocked"


def test_a_throttle_holds_first_attempts_and_retries():
    job = later(array="trim", index=0, throttle=2)
    assert job.maps(running=2).reason == 'it waits for a slot in "trim", which runs 2 at a time'
    assert job.maps(running=3).new == ()
    assert job.maps(running=1).phase == "mapped"
    assert job.hears(e.Aborted).maps(running=2).blocked.throttled
    assert job.variables(1).items() >= {("LIFECYCLE_ARRAY", "trim"), ("LIFECYCLE_ARRAY_INDEX", "0")}


def test_a_slot_is_held_while_anything_of_the_job_may_run():
    job = later()
    assert not job.holds_slot
    assert job.maps().holds_slot
    assert not job.hears(e.Aborted).holds_slot
    assert job.hears(e.FoundAlive, external_id="9").holds_slot
    assert not job.hears(e.Stopped, external_id="9").holds_slot
    assert job.runs().hears(e.CancelRequested).holds_slot
    assert not job.hears(e.Stopped).holds_slot


@pytest.mark.parametrize(
    ("details", "problem"),
    [
        ({"after": ["42"]}, "cannot come after itself"),
        ({"array": "a", "after_any": ["a"]}, "nor after its own array"),
        ({"throttle": 2}, "a throttle is for an array"),
        ({"array": "a", "throttle": 0}, "at least 1"),
        ({"after": [""]}, "is not a job id"),
        ({"after": [f"j{n}" for n in range(10_001)]}, "at most 10,000 names"),
    ],
)
def test_an_order_that_cannot_be_kept_is_refused(details, problem):
    with pytest.raises(InvalidFact, match=problem):
        check_creation("42", e.Created(**details))
