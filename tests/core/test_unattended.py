"""Deadlines, notices, and what an operator or a policy does about a failure."""

from datetime import timedelta

import attrs

from lifecycle import actions
from lifecycle import events as e
from tests.core.story import DOUBLE_MEMORY, after, gib, governed, policy, refusal

BOUNDED = """
destinations = { busy.max_wait = "1h", idle = {} }
rules = [{ cause = "aborted", when = "expired", elsewhere = true }]
"""


def kinds(job):
    return [type(action).__name__ for action in job.todo]


def expires(job):
    [action] = [action for action in job.todo if isinstance(action, actions.Expire)]
    return job.hears(e.Expired, **attrs.asdict(action))


def test_a_long_wait_in_a_queue_sends_the_job_elsewhere_once_it_is_out_of_that_queue():
    job = governed(BOUNDED).queues()
    assert (job.wake_at, kinds(job.at(3599))) == (after(3600), ["Watch"])
    assert kinds(job.at(-3600)) == ["Watch"]
    assert kinds(job.at(3600)) == ["Watch", "Expire"]
    assert expires(job).last.ending.message == 'it did not start on "busy" within max_wait, 1 h'
    assert job.ignores(e.Expired)
    assert job.maps().destination.id == "idle"
    assert kinds(job) == ["Kill", "Watch"]
    assert kinds(job.hears(e.Stopped, attempt=1, external_id="9001")) == ["Submit"]


def test_an_attempt_that_has_started_meanwhile_does_not_expire():
    job = governed(BOUNDED).runs().at(7200)
    assert (job.wake_at, kinds(job)) == (None, ["Watch"])
    assert job.ignores(e.Expired)
    assert job.hears(e.Aborted).phase == "failed"


def test_a_wait_of_zero_is_refused():
    assert "above zero" in refusal(policy, "destinations.a.max_wait = '0s'")


def test_an_attempt_in_an_unknown_state_is_decided_after_twice_its_walltime():
    job = governed(walltime="1h").runs().at(60).hears(e.Unrecognized, state="ODD")
    assert job.reason == 'its state, "ODD", is unknown'
    assert job.ignores(e.Unrecognized, state="ODD")
    assert job.wake_at == after(7200)
    assert job.hears(e.Unrecognized).wake_at is None
    assert job.at(9000).hears(e.Unrecognized, state="ODD").wake_at == after(9600)
    assert job.at(9300).hears(e.Unrecognized, state="ODDER").wake_at == after(9600)
    assert expires(job.at(9600)).verdict.cause == "unknown"
    assert job.reason.endswith('in the unknown state "ODDER" long past its walltime of 1 h')
    assert (kinds(job), job.settled) == (["Kill", "Watch"], False)
    assert job.hears(e.Stopped, external_id="9001").settled


def test_each_verdict_is_owed_a_notice_in_order_until_it_is_delivered():
    job = governed().hears(e.Subscribed)
    assert job.ignores(e.Subscribed)
    first = job.ends(e.OutOfMemory).seq
    assert (job.todo, job.settled) == ([actions.Notify(attempt=1, seq=first, try_number=1)], False)
    assert job.hears(e.NotifyFailed, seq=first).wake_at == after(5)
    assert job.ignores(e.NotifyFailed, seq=first)
    second = job.hears(e.Reopened).ends(e.Exited, exit_code=0).seq
    assert job.todo == []
    assert job.at(5).todo == [actions.Notify(attempt=2, seq=first, try_number=2)]
    assert [action.seq for action in job.hears(e.Notified, seq=first).todo] == [second]
    assert job.ignores(e.Notified, seq=first)
    assert job.hears(e.Notified, seq=second).settled


def test_a_verdict_given_before_the_subscription_is_owed_too_and_can_be_waived():
    job = governed().hears(e.CancelRequested).hears(e.Subscribed)
    assert kinds(job) == ["Notify"]
    assert job.ignores(e.Waived, resource="scratch")
    assert job.hears(e.Waived).settled


def test_a_failed_job_keeps_the_scratch_of_its_last_attempt_only():
    def run(job, ending, **evidence):
        number = job.maps().last.number
        job.hears(e.Acquired, resource=f"scratch:/{number}").hears(e.Acquired, resource="gpu")
        return job.hears(ending, **evidence)

    text = f"{DOUBLE_MEMORY}\ncleanup.keep_on_failure = 'scratch'"
    job = run(run(governed(text, memory="1GiB"), e.OutOfMemory), e.Exited, exit_code=1)
    assert job.kept == (e.Kept(attempt=2, resource="scratch:/2"),)
    assert job.owed == [(2, "", "gpu"), (1, "", "scratch:/1")]
    assert run(governed(text), e.Exited, exit_code=0).kept == ()
    assert run(governed(), e.Exited, exit_code=1).kept == ()


def test_reopening_sets_the_next_request_even_below_what_failed():
    text = "limits.memory = '8GiB'\nrules = [{ cause = 'oom', memory = 'x2', retries = 1 }]"
    job = governed(text, memory="2GiB", walltime="1h").ends(e.OutOfMemory).ends(e.OutOfMemory)
    assert job.refuses(e.Reopened, memory=gib(9)) == "memory 9 GiB is above limits.memory of 8 GiB"
    assert job.refuses(e.Reopened, walltime=timedelta(0)) == "walltime must be above zero"
    given = job.hears(e.Reopened, memory=gib(1)).maps().last.resources
    assert (given.memory, given.walltime) == (gib(1), timedelta(hours=1))
