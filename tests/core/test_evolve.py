"""Submissions that are reported late, twice or under another id; and observed jobs."""

from datetime import timedelta

import pytest

from lifecycle import Destination, StoreError
from lifecycle import events as e
from lifecycle.actions import Find, Kill, Watch
from lifecycle.core.evolve import evolve, fold
from lifecycle.core.request import Request
from tests.core.story import RETRY_ABORTS, T0, after, gib, governed, observed, policy

HERE = Destination(id="here", resources={"memory": "8G"})


def test_a_log_folds_with_its_times_where_it_has_them():
    log = [(T0, e.Created(tool="bwa")), (after(5), e.Started(attempt=1)), (None, e.Failed())]
    entries = [e.Entry("42", seq, at, "w", event) for seq, (at, event) in enumerate(log, 1)]
    job = fold(entries)
    assert (job.id, job.tool, job.seq, job.phase) == ("42", "bwa", 3, "failed")
    assert (job.created_at, job.updated_at, fold(entries[:1]).updated_at) == (T0, after(5), T0)


def test_a_log_that_names_an_attempt_that_never_began_is_damaged():
    with pytest.raises(StoreError) as raised:
        evolve(governed().job, e.Started(attempt=3), T0)
    assert (raised.value.job, str(raised.value)) == (
        "42",
        'the log of job "42" cannot be read: record 2 names attempt 3, which never began',
    )


def test_each_step_of_an_attempt_has_its_phase_its_time_and_its_action():
    job = governed().at(1).maps().claims(host="h")
    assert (job.phase, job.todo) == ("submitting", [Find(attempt=1, token="t1")])
    job.hears(e.Pending, reason="no answer").at(2).hears(e.Submitted, external_id="9")
    watch = Watch(attempt=1, external_id="9", token="t1")
    assert (job.phase, job.reason, job.todo) == ("queued", None, [watch])
    assert job.at(3).hears(e.Started, nodes="n1").phase == "running"
    assert job.hears(e.CancelRequested).todo == [
        Kill(attempt=1, external_id="9", token="t1"),
        watch,
    ]
    it = job.at(4).hears(e.Exited, exit_code=0, nodes="n2").last
    assert [it.mapped_at, it.submitted_at, it.started_at, it.ended_at] == [
        *map(after, [1, 2, 3, 4])
    ]
    assert (it.outcome, it.nodes, it.external_id, job.todo) == ("cancelled", ("n1",), "9", [])
    assert job.updated_at == after(4)


@pytest.mark.parametrize("kind", [e.Started, e.Aborted])
def test_news_that_overtakes_submitted_brings_the_id_and_leaves_no_false_time(kind):
    job = governed().maps().claims().hears(kind, external_id="9", nodes="n1")
    assert (job.last.external_id, job.last.nodes) == ("9", ("n1",))
    phase = job.phase
    assert job.hears(e.Submitted, external_id="9").last.submitted_at is None
    assert (job.phase, job.strays) == (phase, ())


def test_the_first_ending_stands_and_a_start_after_it_has_no_time():
    job = governed().queues().hears(e.OutOfMemory).hears(e.Exited, exit_code=0).hears(e.Aborted)
    assert (job.last.outcome, [late.tag for late in job.last.late]) == (
        "oom",
        ["exited", "aborted"],
    )
    job.hears(e.Started, nodes="n1")
    assert (job.phase, job.last.started_at, job.last.nodes) == ("failed", None, ("n1",))


def test_a_withdrawal_counts_only_for_the_token_in_doubt():
    job = governed().maps().claims(host="h").hears(e.NotSubmitted, token="t1")
    assert (job.phase, job.host, job.last.token) == ("mapped", None, None)
    job.at(1).claims("t2").hears(e.Started).hears(e.NotSubmitted, token="t2")
    assert (job.phase, job.last.token, job.last.withdrawn) == ("running", "t2", ("t1",))


def withdrawn():
    return governed().maps().claims().hears(e.NotSubmitted, token="t1")


@pytest.mark.parametrize(
    ("job", "kind", "more"),
    [
        (lambda: governed().runs(), e.Submitted, {}),
        (lambda: governed().runs(), e.Started, {}),
        (lambda: governed().runs(), e.FoundAlive, {}),
        (withdrawn, e.Submitted, {}),
        (withdrawn, e.Submitted, {"token": "t1"}),
        (lambda: withdrawn().at(1).claims("t2"), e.Submitted, {"token": "t1"}),
        (lambda: governed().maps().claims(), e.Submitted, {"token": "another's"}),
        (lambda: governed().maps().hears(e.CancelRequested), e.Submitted, {}),
    ],
)
def test_any_other_submission_is_owed_a_kill_and_its_ending_settles_only_that(job, kind, more):
    job = job()
    phase, attempt = job.phase, job.last
    job.hears(kind, external_id="7", **more)
    assert job.todo[:2] == [Kill(attempt=1, external_id="7"), Watch(attempt=1, external_id="7")]
    assert not job.settled
    assert job.ignores(kind, external_id="7", **more)
    job.hears(e.OutOfMemory, external_id="7")
    assert (job.strays, job.phase, job.last) == ((), phase, attempt)
    assert job.hears(e.Started, external_id="7").strays == ()


def test_each_stray_is_known_by_its_id_and_a_cancel_waits_for_all():
    job = governed().runs().hears(e.Submitted, external_id="7").hears(e.Submitted, external_id="8")
    assert job.hears(e.FoundAlive, external_id="7").strays == ((1, "7"), (1, "8"))
    job.hears(e.CancelRequested).hears(e.Stopped).hears(e.Stopped, external_id="8")
    assert (job.phase, job.strays) == ("cancelling", ((1, "7"),))
    assert job.hears(e.Stopped, external_id="7").phase == "cancelled"


def test_a_submission_found_alive_is_a_stray_only_after_its_attempt_ended():
    assert governed().runs().hears(e.FoundAlive, external_id="9001").strays == ()
    assert governed().maps().claims().hears(e.FoundAlive, external_id="9001").strays == ()
    job = governed().runs().hears(e.Stopped).hears(e.FoundAlive, external_id="9001")
    assert job.strays == ((1, "9001"),)
    assert job.hears(e.Stopped).settled


def test_an_id_that_the_scheduler_uses_again_is_the_attempts_if_its_token_says_so():
    job = withdrawn().hears(e.Submitted, external_id="7").hears(e.Stopped, external_id="7")
    job.at(1).claims("t2").hears(e.Submitted, external_id="7", token="t2")
    assert (job.phase, job.last.external_id) == ("queued", "7")


def test_a_host_that_claims_no_token_may_still_report_its_own():
    assert governed().maps().hears(e.Submitted, external_id="9", token="own").phase == "queued"


def test_abandoning_ends_only_an_attempt_that_is_open():
    job = governed().queues().hears(e.Pending, reason="Held").at(7).hears(e.Abandoned, reason="r")
    assert (job.last.outcome, job.last.ended_at, job.last.pending) == ("aborted", after(7), None)
    assert (job.phase, job.reason) == ("failed", "r")
    assert job.hears(e.OutOfMemory).last.outcome == "aborted"
    retried = governed("rules = [{ cause = 'oom' }]").ends(e.OutOfMemory)
    assert retried.hears(e.Abandoned, reason="r").last.outcome == "oom"


@pytest.mark.parametrize(
    ("act", "fields"), [(e.CancelRequested, {}), (e.Abandoned, {"reason": "r"})]
)
def test_a_reopened_job_has_forgotten_its_verdict_and_what_blocked_it(act, fields):
    job = governed().maps(unavailable={"local": "down"}).hears(act, **fields).hears(e.Reopened)
    assert (job.phase, job.reason, job.verdict) == ("new", None, None)
    assert job.ends(e.Exited, exit_code=0).last.outcome == "succeeded"


def test_any_fact_opens_an_observed_attempt_and_closes_those_before():
    job = observed().hears(e.Acquired, attempt=2, resource="r")
    assert (job.phase, job.owed, job.todo) == ("mapped", [], [])
    job.hears(e.CancelRequested).hears(e.Cancelled).hears(e.Started, attempt=4)
    assert (job.phase, job.verdict, job.cancel, job.owed) == ("running", None, None, [(2, "", "r")])
    job.hears(e.Submitted, attempt=3, external_id="9").hears(e.Started, attempt=5)
    assert [(a.number, a.closed) for a in job.attempts] == [
        (2, True),
        (3, True),
        (4, True),
        (5, False),
    ]
    assert job.hears(e.OutOfMemory, attempt=3).attempt(3).outcome == "oom"
    assert job.phase == "running"


def test_an_observed_ending_owes_its_clean_up_and_waits_for_the_host():
    job = observed().hears(e.Acquired, attempt=1, resource="r").hears(e.OutOfMemory)
    assert (job.phase, job.owed) == ("staging_out", [(1, "", "r")])
    assert observed().hears(e.CancelRequested).hears(e.OutOfMemory, attempt=1).last.outcome == "oom"


@pytest.mark.parametrize(
    ("kind", "fields", "phase", "outcome"),
    [
        (e.Succeeded, {}, "succeeded", "succeeded"),
        (e.Cancelled, {}, "cancelled", "cancelled"),
        (e.Failed, {"cause": "oom"}, "failed", "oom"),
        (e.Failed, {}, "failed", None),
        (e.RetryScheduled, {"attempt": 1, "cause": "oom"}, "backoff", "oom"),
    ],
)
def test_a_hosts_decision_holds_from_any_phase_but_only_for_its_attempt(
    kind, fields, phase, outcome
):
    job = observed().hears(e.Started, attempt=1).hears(kind, **fields)
    assert (job.phase, job.last.outcome, job.last.closed) == (phase, outcome, True)
    assert job.ignores(kind, **fields | {"attempt": 1})
    assert job.hears(kind, **fields | {"attempt": 2}).phase == phase
    late = observed().hears(e.Started, attempt=2).hears(kind, **fields | {"attempt": 1})
    assert (late.phase, late.verdict) == ("running", None)


def test_a_hosts_retry_sets_its_verdict_aside_and_keeps_the_outcome():
    job = observed(memory="1G").hears(e.OutOfMemory, attempt=1).hears(e.Failed)
    job.hears(e.RetryScheduled, attempt=1, cause="unknown")
    assert (job.verdict, job.last.outcome, job.next_request.memory) == (None, "oom", gib(1))


def test_an_observed_job_has_no_strays_and_keeps_its_first_id():
    job = observed().hears(e.Submitted, attempt=1, external_id="9")
    assert job.ignores(e.Submitted, external_id="9")
    assert job.at(5).hears(e.Submitted, external_id="7").new != ()
    job.hears(e.FoundAlive, external_id="8")
    assert (job.strays, job.last.external_id, job.last.submitted_at) == ((), "9", T0)
    assert job.hears(e.SubmitIntended, attempt=1, token="a").ignores(
        e.SubmitIntended, attempt=1, token="a"
    )
    assert job.hears(e.SubmitIntended, attempt=1, token="b").last.token == "b"


def test_an_observed_job_is_blocked_only_while_it_is_unplaced():
    reasons = {"reasons": {"d": "full"}}
    job = observed().hears(e.Blocked, **reasons)
    assert job.phase == "blocked"
    assert job.ignores(e.Blocked, **reasons)
    assert job.hears(e.Started, attempt=1).reason is None
    assert job.ignores(e.Blocked, **reasons)


def test_an_observed_jobs_destination_is_that_of_its_last_attempt():
    job = observed().at(3).hears(e.Mapped, attempt=2, destination=HERE)
    job.hears(e.Mapped, attempt=1, destination=Destination(id="earlier"))
    assert (job.destination, job.last.mapped_at) == (HERE, after(3))
    assert job.attempt(1).destination.id == "earlier"
    assert job.ignores(e.Mapped, attempt=1, destination=HERE)


def test_adoption_counts_the_hosts_attempts_against_the_limit_and_no_rule():
    job = observed(cores=2).hears(e.RetryScheduled, attempt=2, cause="aborted", rule="rules[0]")
    job.hears(e.Mapped, attempt=3, destination=HERE).hears(e.Submitted, external_id="9")
    job.hears(
        e.PolicyChanged, policy=policy(f"{RETRY_ABORTS}\ndefaults = {{ memory = '1G', gpus = 1 }}")
    )
    assert job.next_request == Request(memory="8G", cores=2, gpus=1, preemptible="either")
    assert (job.retries_left["aborted"], job.standing.spent) == (7, {})
    assert job.ignores(e.Submitted, external_id="9")


@pytest.mark.parametrize(
    ("started", "elapsed", "queued", "run"),
    [(20, None, 10, 40), (20, 35, 10, 35), (None, 35, 15, 35), (None, 99, 0, 99), (5, None, 0, 55)],
)
def test_a_runners_own_measure_of_the_run_corrects_the_polls(started, elapsed, queued, run):
    job = governed().at(10).queues()
    if started:
        job.at(started).hears(e.Started)
    attempt = job.at(60).hears(e.Aborted, elapsed=elapsed and timedelta(seconds=elapsed)).last
    assert (attempt.time_queued.total_seconds(), attempt.time_run.total_seconds()) == (queued, run)


def test_times_that_are_not_known_are_none_and_zero_to_an_expression():
    attempt = governed().ends(e.Aborted).last
    assert (attempt.time_queued, attempt.time_run) == (None, None)
    assert attempt.evidence()["seconds_running"] == attempt.evidence()["seconds_since_queued"] == 0
    assert governed().ends(e.Aborted, elapsed=timedelta(1)).last.time_queued is None


def test_abandoning_completes_a_cancel_but_does_not_stand_for_killing_a_stray():
    job = governed().runs().hears(e.Submitted, external_id="7").hears(e.CancelRequested)
    assert job.hears(e.Abandoned, reason="r").last.outcome == "cancelled"
    assert job.ignores(e.Abandoned, reason="r")
    assert job.hears(e.Stopped, external_id="7").phase == "cancelled"


def test_an_ending_settles_a_stray_whose_attempt_never_learnt_its_id():
    job = governed().maps().claims().hears(e.Aborted).hears(e.FoundAlive, external_id="7")
    assert job.hears(e.Stopped, external_id="7").settled


def test_a_host_may_revise_an_observed_attempts_destination_until_it_ends():
    moved = {"attempt": 1, "destination": Destination(id="there")}
    job = observed().hears(e.Mapped, attempt=1, destination=HERE)
    assert job.ignores(e.Mapped, attempt=1, destination=HERE)
    assert job.hears(e.Mapped, **moved).destination.id == "there"
    assert job.hears(e.Aborted).ignores(e.Mapped, attempt=1, destination=HERE)


def test_a_job_adopted_before_it_is_submitted_takes_its_submission():
    job = observed().hears(e.Mapped, attempt=1, destination=HERE)
    job.hears(e.PolicyChanged, policy=policy()).claims()
    assert job.hears(e.Submitted, external_id="9").phase == "queued"


def test_a_job_adopted_before_it_is_placed_gets_the_policys_request():
    job = observed().hears(e.PolicyChanged, policy=policy("defaults.memory = '1G'"))
    assert job.next_request.memory == gib(1)


def test_a_cancel_is_what_holds_an_observed_job_that_was_blocked():
    job = observed().hears(e.Blocked, reasons={"d": "full"}).hears(e.CancelRequested)
    assert (job.phase, job.reason) == ("cancelling", None)


@pytest.mark.parametrize("gone", [False, True])
def test_late_news_of_a_stray_is_not_taken_for_the_submission_in_doubt(gone):
    job = withdrawn().at(1).claims("t2").hears(e.Submitted, external_id="7", token="t1")
    if gone:
        job.hears(e.Stopped, external_id="7")
    job.hears(e.Started, external_id="7")
    assert (job.phase, job.last.external_id) == ("submitting", None)
