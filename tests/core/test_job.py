import pytest

from lifecycle import actions
from lifecycle import events as e
from tests.core.story import RETRY_ABORTS, after, governed, observed


def test_a_tool_is_told_about_its_attempt_in_whole_units_rounded_up():
    job = governed(memory="1025K", walltime="1500ms", cores=4, gpus=0).maps()
    assert job.variables(1) == {
        "LIFECYCLE_JOB": "42",
        "LIFECYCLE_ATTEMPT": "1",
        "LIFECYCLE_DESTINATION": "local",
        "LIFECYCLE_MEMORY_MIB": "2",
        "LIFECYCLE_WALLTIME_SECONDS": "2",
        "LIFECYCLE_CORES": "4",
        "LIFECYCLE_GPUS": "0",
    }


def test_of_what_was_not_asked_for_it_is_told_only_that_it_has_a_core():
    told = {"LIFECYCLE_JOB": "42", "LIFECYCLE_ATTEMPT": "3", "LIFECYCLE_CORES": "1"}
    assert observed().variables(3) == told


def test_a_live_attempt_or_its_stray_ties_the_job_to_its_machine():
    job = governed(RETRY_ABORTS).maps().claims(host="h")
    assert job.host == "h"
    assert job.hears(e.Aborted).host is None
    assert job.hears(e.FoundAlive, external_id="9").maps().host == "h"


def test_a_job_wakes_for_the_earliest_of_its_waits():
    job = governed("rules = [{ cause = 'oom', delay = '1min' }]").maps()
    assert job.wake_at is None
    assert job.hears(e.Acquired, resource="r").hears(e.OutOfMemory).wake_at == after(60)
    assert job.hears(e.ReleaseFailed, resource="r").wake_at == after(5)


def backing_off():
    return governed("rules = [{ cause = 'oom', delay = '2s' }]").ends(e.OutOfMemory)


def resending():
    return governed().maps().claims().hears(e.NotSubmitted, token="t1")


def releasing():
    job = governed().maps().hears(e.Acquired, resource="r").hears(e.Exited, exit_code=0)
    return job.hears(e.ReleaseFailed, resource="r")


def staging(reason):
    job = governed(files={"outputs": ("a",)}).ends(e.Exited, exit_code=0)
    return job.hears(e.StageFailed, file="a", reason=reason)


@pytest.mark.parametrize(
    "waiting",
    [backing_off, resending, releasing, lambda: staging("missing"), lambda: staging("transfer")],
)
def test_a_clock_set_back_ends_a_wait_and_a_slightly_slow_one_does_not(waiting):
    job = waiting()
    assert job.todo == job.at(-5).todo == []
    assert job.at(-3600).todo == job.at(-6).todo == job.at(3600).todo != []


def test_a_fact_recorded_after_the_clock_was_set_back_does_not_bring_the_wait_back():
    job = backing_off().at(-3600).hears(e.Acquired, resource="r").hears(e.Released, resource="r")
    assert job.maps().last.number == 2


def test_a_job_prints_on_one_short_line():
    assert repr(governed().runs().job) == "<Job '42' running, attempts: 1>"


def test_what_has_not_happened_to_an_attempt_is_none():
    attempt = observed().hears(e.Acquired, attempt=1, resource="r").last
    known = {name: value for name, value in vars(attempt).items() if value is not None}
    empty = {"withdrawn": (), "nodes": (), "late": (), "started": False, "closed": False}
    assert known == {"number": 1, "staging": attempt.staging, **empty}


def test_a_submission_reported_with_no_token_is_watched():
    job = governed().maps().hears(e.Submitted, external_id="9")
    assert job.todo == [actions.Watch(attempt=1, external_id="9")]


def test_a_claim_counts_as_an_update():
    assert governed().maps().at(5).claims().updated_at == after(5)
