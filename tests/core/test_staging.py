import pytest

from lifecycle import actions
from lifecycle import events as e
from tests.core.story import after, governed

SMALL = """[staging]
missing = { retries = 1, delay = "3s" }
transfer = { retries = 3, delay = ["10s", "20s"] }
"""


def stage(file, direction="out", try_number=1):
    return actions.Stage(attempt=1, file=file, direction=direction, try_number=try_number)


def exited(status=0, text=SMALL, **files):
    return governed(text, files=files or {"outputs": ("a",)}).ends(e.Exited, exit_code=status)


def fails(job, *reasons, file="a", direction="out", **more):
    for reason in reasons:
        number = job.last.staging.transfer(direction, file).tries + 1
        job.hears(
            e.StageFailed, file=file, direction=direction, reason=reason, try_number=number, **more
        )
    return job


def test_files_are_due_in_the_order_of_their_declaration_inputs_first():
    files = {"inputs": (*"zyxw",), "outputs": (*"dcb",), "optional_outputs": ("a",)}
    job = governed(files=files).maps()
    assert job.todo == [stage(file, "in") for file in "zyxw"]
    for file in "wxyz":
        assert job.phase == "staging_in"
        job.hears(e.Staged, file=file, direction="in")
    job.claims().hears(e.Exited, exit_code=0)
    assert job.todo == [stage(file) for file in "dcba"]
    for file in "abcd":
        assert job.phase == "staging_out"
        job.hears(e.Staged, file=file)
    assert job.phase == "succeeded"


def test_a_file_that_is_both_input_and_output_is_staged_both_ways():
    job = governed(files={"inputs": ("a",), "outputs": ("a",)}).maps()
    assert job.hears(e.Staged, file="a", direction="in").hears(e.Exited, ok=True).todo == [
        stage("a")
    ]


def test_the_last_of_several_delays_repeats():
    job = exited()
    assert [fails(job, "transfer").wake_at for _ in range(3)] == [after(10), after(20), after(20)]
    assert job.at(20).todo == [stage("a", try_number=4)]


def test_neither_budget_spends_the_other():
    job = fails(exited(), "transfer", "missing", "transfer", "transfer")
    assert job.phase == "staging_out"
    assert fails(job, "missing").reason == 'the output "a" is missing after 5 tries'
    assert job.verdict.cause == job.last.outcome == "staging"


@pytest.mark.parametrize(
    ("reasons", "what"),
    [
        (["refused"], "was refused: 403"),
        (["transfer"] * 4, "could not be transferred in 4 tries: 403"),
        (["missing"] * 2, "is missing after 2 tries"),
    ],
)
@pytest.mark.parametrize("direction", ["in", "out"])
def test_a_spent_budget_fails_the_job_and_names_the_file(direction, reasons, what):
    job = exited() if direction == "out" else governed(SMALL, files={"inputs": ("a",)}).maps()
    reason = f'the {direction}put "a" {what}'
    assert fails(job, *reasons, direction=direction, message="403").new[1:] == (
        e.StageAbandoned(attempt=1, file="a", direction=direction, reason=reason),
        e.Failed(reason=reason, cause="staging"),
    )


def test_inputs_may_have_a_transfer_budget_of_their_own():
    text = SMALL + "transfer_in = { retries = 1, delay = '7s' }"
    job = governed(text, files={"inputs": ("a",)}).maps()
    assert fails(job, "transfer", direction="in").wake_at == after(7)
    assert fails(job, "transfer", direction="in").phase == "failed"
    assert fails(exited(text=text), "transfer", "transfer").wake_at == after(20)


def test_a_wait_that_one_missing_file_sat_out_counts_for_the_rest():
    job = fails(exited(outputs=("a", "b")), "missing")
    fails(job.at(2), "missing", file="b")
    assert job.todo == []
    assert job.at(3).todo == [stage("a", try_number=2), stage("b", try_number=2)]


def test_an_optional_output_may_be_missing_but_not_undeliverable():
    assert fails(exited(optional_outputs=("a",)), "missing", "missing").phase == "succeeded"
    assert fails(exited(optional_outputs=("a",)), "refused").phase == "failed"


def test_the_first_file_lost_is_the_reason_and_the_others_are_still_staged():
    job = fails(exited(outputs=(*"abc",)), "refused")
    assert fails(job, "refused", file="b").todo == [stage("c")]
    assert job.hears(e.Staged, file="c").reason == 'the output "a" was refused'


def test_a_failed_attempt_keeps_its_own_cause_and_waits_for_no_missing_file():
    job = fails(exited(3), "missing")
    reason = 'the output "a" is missing, and a failed attempt will not write it'
    assert job.new[1:] == (
        e.StageAbandoned(attempt=1, file="a", reason=reason, needed=False),
        e.Failed(reason="the tool exited with status 3", cause="tool_error"),
    )


def test_a_refused_submission_has_no_outputs_to_stage():
    assert governed(files={"outputs": ("a",)}).ends(e.Aborted, cause="rejected").phase == "failed"


def test_a_failure_reported_ahead_of_the_ending_counts_when_that_arrives():
    job = fails(governed(files={"outputs": ("a",)}).runs(), "refused")
    assert job.phase == "running"
    assert job.hears(e.Exited, exit_code=0).reason == 'the output "a" was refused'


def test_a_smaller_budget_applies_to_the_failures_so_far():
    smaller = governed("staging.transfer.retries = 0").policy
    job = fails(exited(), "transfer").hears(e.PolicyChanged, policy=smaller)
    assert job.reason == 'the output "a" could not be transferred in 1 try'


def test_an_earlier_try_reported_late_does_not_replace_the_latest():
    job = exited().hears(e.StageFailed, file="a", reason="transfer", try_number=2)
    job.at(5).hears(e.StageFailed, file="a", reason="transfer", try_number=1)
    assert (job.wake_at, job.at(20).todo) == (after(20), [stage("a", try_number=3)])


def test_a_file_that_has_arrived_is_counted_once_and_never_given_up():
    job = fails(exited(outputs=("a", "b")).hears(e.Staged, file="a"), "refused")
    assert (job.phase, job.todo) == ("staging_out", [stage("b")])
    assert job.hears(e.Staged, file="b").phase == "succeeded"


@pytest.mark.parametrize("known", [(), ("c",)])
def test_a_host_that_learns_files_late_is_waited_for_until_its_last(known):
    job = governed(SMALL, files={"open_files": True, "outputs": known}).maps()
    assert (job.phase, job.reason) == ("staging_in", "the host may name more inputs")
    job.hears(e.Declared, files="i", direction="in").hears(e.Staged, file="i", direction="in")
    assert job.ignores(e.Declared, files="i", direction="in")
    assert job.hears(e.Declared, direction="in", last=True).phase == "mapped"
    assert job.ignores(e.Declared, direction="in", last=True)
    assert job.reason is None
    assert job.hears(e.Exited, exit_code=0).reason == "the host may name more outputs"
    job.hears(e.Declared, files=["b"]).hears(e.Declared, files=["b", "a"], optional=True, last=True)
    assert (job.reason, job.todo) == (None, [stage(file) for file in (*known, "b", "a")])
    for file in (*known, "b"):
        job.hears(e.Staged, file=file)
    assert fails(job, "missing", "missing").phase == "succeeded"
    assert [*job.files.inputs] == ["i"]


def test_no_file_is_due_while_a_stray_holds_the_attempt_back():
    job = governed(files={"outputs": ("a",)}).maps().claims().hears(e.NotSubmitted, token="t1")
    job.hears(e.Submitted, external_id="7").at(60)
    assert [type(action) for action in job.todo] == [actions.Kill, actions.Watch]


def test_only_a_job_that_is_staging_says_that_it_waits_for_names():
    job = governed(files={"open_files": True})
    assert job.reason is None
    assert governed(files={"inputs": ("a",)}).maps().reason is None
