from datetime import timedelta

import pytest

from lifecycle import Destination, InvalidFact, actions
from lifecycle import events as e
from lifecycle.core.request import Request
from tests.core.story import RETRY_ABORTS, after, governed, observed, policy


@pytest.mark.parametrize(
    ("kind", "evidence", "reason"),
    [
        (e.OutOfMemory, {}, "the tool ran out of memory at 4 GiB"),
        (e.WalltimeExceeded, {}, "the tool ran out of time at 1 h"),
        (e.Exited, {"exit_code": 0, "signal": 9}, "the tool was killed by signal 9"),
        (e.Exited, {"exit_code": 2}, "the tool exited with status 2"),
        (e.Exited, {"exit_code": 0, "ok": False, "message": "a\n b"}, "the tool failed: a b"),
        (e.Aborted, {"signal": 9, "exit_code": 1}, "the attempt was aborted"),
        (e.Aborted, {"cause": "preempted"}, "the attempt was preempted"),
        (e.Aborted, {"cause": "node_lost"}, "the node was lost"),
        (e.Aborted, {"cause": "unknown"}, "the attempt ended for an unknown reason"),
        (
            e.Aborted,
            {"cause": "rejected", "message": "x" * 501},
            f"the scheduler refused the request: {'x' * 500}",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_failure_that_no_rule_names_is_its_own_reason(kind, evidence, reason):
    job = governed(memory="4G", walltime="1h").ends(kind, **evidence)
    assert job.verdict == e.Failed(reason=reason, cause=job.last.outcome)


def test_a_limit_that_was_never_asked_for_has_no_amount():
    assert governed().ends(e.WalltimeExceeded).reason == "the tool ran out of time"


def test_a_host_may_judge_success_itself():
    assert governed().ends(e.Exited, exit_code=1, ok=True).phase == "succeeded"


CLASSIFY = """classify = [
    { stderr = "heap", exit_code = 3, cause = "oom" },
    { stderr = "slow", cause = "walltime" },
    { exit_code = [0, 104], cause = "staging" },
]"""


@pytest.mark.parametrize(
    ("status", "stderr", "cause", "reason"),
    [
        (3, "slow heap!", "oom", 'the exit status is 3 and stderr has "heap" (classify[0])'),
        (4, "slow heap!", "walltime", 'stderr has "slow" (classify[1])'),
        (104, None, "staging", "the exit status is 104 (classify[2])"),
    ],
)
def test_the_first_entry_whose_signs_are_all_there_classifies(status, stderr, cause, reason):
    job = governed(CLASSIFY).ends(e.Exited, exit_code=status, stderr=stderr)
    assert job.new[1] == job.last.classified == e.Classified(attempt=1, cause=cause, reason=reason)
    assert job.verdict.cause == cause


@pytest.mark.parametrize("status", [None, 0])
def test_an_exit_code_above_128_also_stands_for_its_signal(status):
    text = "classify = [{ exit_code = [134, 137], cause = 'oom' }]"
    for signal in (6, 9):
        assert governed(text).ends(e.Exited, exit_code=status, signal=signal).last.outcome == "oom"
    job = governed(text).ends(e.Exited, exit_code=status, signal=9)
    assert job.last.classified.reason == "signal 9 is exit status 137 in a shell (classify[0])"
    assert governed(text).ends(e.Exited, exit_code=status, signal=11).last.outcome == "tool_error"
    assert governed(text).ends(e.Exited, exit_code=9).last.outcome == "tool_error"


def test_only_a_tools_error_that_ended_the_attempt_is_classified():
    assert governed(CLASSIFY).ends(e.Exited, exit_code=3).verdict.cause == "tool_error"
    assert governed(CLASSIFY).ends(e.Exited, exit_code=0).phase == "succeeded"
    assert (
        governed(CLASSIFY).ends(e.Aborted).hears(e.Exited, exit_code=104).last.outcome == "aborted"
    )
    assert governed(CLASSIFY).ends(e.Exited, exit_code=104).reason == "a file could not be staged"


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        ({}, "cancelled on request"),
        ({"who": "admin", "why": "wrong input"}, "cancelled by admin: wrong input"),
    ],
)
def test_a_cancel_says_who_and_why(act, reason):
    assert governed().hears(e.CancelRequested, **act).verdict == e.Cancelled(reason=reason)


def test_a_stop_that_nobody_asked_for_gives_the_schedulers_words():
    job = governed().runs().hears(e.Stopped, message="by uid 0")
    assert job.reason == "cancelled from outside: by uid 0"


@pytest.mark.parametrize(
    ("job", "why"),
    [
        (observed, "the job is only observed"),
        (governed, "its phase is new"),
        (lambda: governed().maps().claims(), "another caller has claimed it"),
        (
            lambda: governed().maps().claims().hears(e.NotSubmitted, token="t1"),
            "it waits to be sent again",
        ),
        (
            lambda: (
                governed(RETRY_ABORTS)
                .runs()
                .hears(e.Aborted)
                .hears(e.FoundAlive, external_id="9001")
                .maps()
            ),
            "a stray submission must be killed first",
        ),
    ],
)
def test_a_claim_that_is_not_due_is_told_why(job, why):
    with pytest.raises(InvalidFact) as raised:
        job().claims("t2")
    assert str(raised.value) == f'job "42": no submission is due: {why}'


def test_nothing_is_mapped_unless_map_is_due():
    assert governed().todo == [actions.Map(attempt=1)]
    assert governed().maps().maps().new == observed().maps().new == ()


def test_what_never_arrived_is_sent_again_after_a_second_doubling_up_to_five_minutes():
    job, now = governed().maps(), 0
    for wait in [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]:
        job.claims(f"t{now}").hears(e.NotSubmitted, token=f"t{now}", message="timed out")
        now += wait
        assert (job.wake_at, job.reason) == (after(now), "timed out")
        assert job.at(now).todo == [actions.Submit(attempt=1, destination=job.destination)]


def test_elsewhere_shuns_the_nodes_for_good():
    job = governed("rules = [{ cause = 'aborted', elsewhere = true }, { cause = 'oom' }]")
    for node, kind in [("b", e.Aborted), ("c", e.OutOfMemory), ("a", e.Aborted), ("b", e.Aborted)]:
        job.runs(node).hears(kind)
    assert job.todo == [actions.Map(attempt=5)]
    assert job.maps().todo[0].avoid_nodes == ("b", "a")


OLD = """
rules = [{ cause = "oom", preemptible = "never" }]
tools.bwa = { memory = "1G", cores = 1, env = { A = "old" } }
"""
NEW = 'tools.bwa = { memory = "2G", cores = 2, env = { A = "new" }, preemptible = "only" }'


def test_a_new_policy_revises_what_the_job_did_not_ask_for():
    job = governed(OLD, cores=1).hears(e.PolicyChanged, policy=policy(NEW))
    assert job.next_request == Request(memory="2G", cores=1, env={"A": "new"}, preemptible="only")


def test_it_keeps_the_amounts_once_an_attempt_has_run_and_what_a_rule_has_set():
    job = governed(OLD).ends(e.OutOfMemory).hears(e.PolicyChanged, policy=policy(NEW))
    assert job.next_request == Request(memory="1G", cores=1, env={"A": "new"}, preemptible="never")


def test_a_policy_with_the_same_defaults_revises_nothing():
    [changed] = governed().hears(e.PolicyChanged, policy=policy(RETRY_ABORTS)).new
    assert changed.tag == "policy_changed"


def test_it_keeps_what_the_job_asked_even_if_that_was_the_old_default():
    job = governed(OLD, memory="3G").hears(e.PolicyChanged, policy=policy(NEW))
    assert job.hears(e.PolicyChanged, policy=policy(OLD)).next_request == Request(
        memory="3G", cores=1, env={"A": "old"}, preemptible="either"
    )
    job = governed(OLD, env={"B": "own"}).hears(e.PolicyChanged, policy=policy(NEW))
    assert job.next_request.env == {"A": "new", "B": "own"}


def test_what_is_spent_stays_spent_under_a_new_policy():
    job = governed("rules = [{ cause = 'oom', retries = 1 }]").ends(e.OutOfMemory)
    job.hears(e.PolicyChanged, policy=policy("rules = [{ cause = 'oom', retries = 3 }]"))
    assert job.retries_left["oom"] == 2


@pytest.mark.parametrize(
    ("elapsed", "words"), [(29, "after 29 min"), (30, "at 1 h"), (61, "at 1 h")]
)
def test_a_timeout_well_before_the_attempts_limit_does_not_blame_that_limit(elapsed, words):
    job = governed(walltime="1h").ends(e.WalltimeExceeded, elapsed=timedelta(minutes=elapsed))
    assert job.reason == f"the tool ran out of time {words}"


def test_reopening_renews_the_budgets_and_the_attempt_limit():
    job = governed(
        "limits.attempts = 3\nrules = [{ cause = 'oom', retries = 1 }, { cause = 'aborted' }]"
    )
    left = job.retries_left
    assert job.ends(e.OutOfMemory).ends(e.OutOfMemory).hears(e.Reopened).retries_left == left


def test_what_a_retry_asked_of_its_attempt_does_not_bind_a_reopened_job():
    text = """
    rules = [{ cause = "oom", memory = "x2", elsewhere = true }]
    destinations = { a = {}, b = {} }
    """

    def reopened():
        job = governed(text, memory="4G").ends(e.OutOfMemory).maps(unavailable={"b": "down"})
        return job.hears(e.Aborted).hears(e.Reopened)

    assert reopened().maps().destination.id == "a"
    assert reopened().maps(choice=Destination(id="x", resources={"memory": "4G"})).phase == "mapped"
