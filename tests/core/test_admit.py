from unittest.mock import patch

import pytest

from lifecycle import Destination, InvalidFact
from lifecycle import events as e
from lifecycle.core import admit, vocabulary
from lifecycle.core.request import Request
from tests.core.story import RETRY_ABORTS, governed, observed, policy

A_DECISION = "this is a decision, and the library makes those for a governed job"
RANGE = "they run from 1 to the limit of 1,000"


@pytest.mark.parametrize(
    ("kind", "fields", "problem"),
    [
        (e.Started, {"attempt": 0}, f"there is no attempt 0: {RANGE}"),
        (e.Started, {"attempt": 1001}, f"there is no attempt 1001: {RANGE}"),
        (e.Started, {"attempt": 1000}, "attempt 1000 has not been mapped: the last is 1"),
        (e.Succeeded, {}, A_DECISION),
        (e.Submitted, {"external_id": ""}, "external_id is empty"),
        (e.FoundAlive, {"external_id": ""}, "external_id is empty"),
        (e.NotSubmitted, {"token": "t9"}, 'attempt 1 was never given the token "t9"'),
        (e.Exited, {}, "give exit_code, signal or ok"),
        (
            e.Aborted,
            {"cause": "oom"},
            "the cause of an abort is one of aborted, node_lost, preempted, rejected, unknown, "
            "not oom",
        ),
        (
            e.Staged,
            {"file": "out.bm"},
            '"out.bm" is not one of the job\'s outputs. Did you mean "out.bam"?',
        ),
        (
            e.StageFailed,
            {"file": "out.bam", "direction": "in", "reason": "missing"},
            '"out.bam" is not one of the job\'s inputs. There are none.',
        ),
        (
            e.StageFailed,
            {"file": "out.bam", "reason": "missing", "try_number": 0},
            "try_number counts from 1",
        ),
        (e.ReleaseFailed, {"resource": "r", "try_number": 0}, "try_number counts from 1"),
        (
            e.Declared,
            {"files": "x"},
            "the job takes no more files. Create it with open_files=True.",
        ),
    ],
)
def test_what_cannot_be_true_is_refused_with_the_reason(kind, fields, problem):
    assert governed(files={"outputs": ("out.bam",)}).runs().refuses(kind, **fields) == problem


def test_a_fact_needs_a_mapped_attempt():
    problem = "attempt 1 has not been mapped: the job has none yet"
    assert governed().refuses(e.Started, attempt=1) == problem


def test_what_not_even_the_host_of_an_observed_job_may_report():
    job = observed().hears(e.Started, attempt=1)
    assert job.refuses(e.RequestRevised, request=Request()) == "only the library appends this"
    assert job.refuses(e.Abandoned, reason="r") == "the job is only observed: report failed"
    assert job.refuses(e.PolicyChanged, policy=policy()) == (
        "the job is only observed, and its last attempt has no destination on record"
    )
    job.hears(e.Mapped, attempt=1, destination=Destination(id="d")).hears(e.Failed)
    assert (
        job.refuses(e.PolicyChanged, policy=policy()) == "the job was only observed, and has ended"
    )


@pytest.mark.parametrize(
    ("id", "problem"),
    [
        ("", '"" is not a job id. Give text, like "42".'),
        (42, '42 is not a job id. Give text, like "42".'),
        ("x" * 257, f'"{"x" * 77}..." is above a job id\'s limit of 256 characters'),
        ("a\0", 'the job id "a\\x00" has a character that cannot be stored'),
        ("\ud800", 'the job id "\\ud800" has a character that cannot be stored'),
        ("\udfff", 'the job id "\\udfff" has a character that cannot be stored'),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_a_job_id_is_short_text_that_can_be_stored(id, problem):
    admit.check_creation("\t\ue000".ljust(256, "x"), e.Created())
    with pytest.raises(InvalidFact) as raised:
        admit.check_creation(id, e.Created())
    assert str(raised.value) == problem


@patch.multiple(admit, MAX_FILES=3, MAX_OBLIGATIONS=2)
def test_files_and_obligations_are_limited():
    assert vocabulary.MAX_FILES == vocabulary.MAX_OBLIGATIONS == 100_000
    files = {"inputs": ("a",), "outputs": ("a",), "open_files": True}
    admit.check_creation("42", e.Created(**files, optional_outputs=("a", "b")))
    with pytest.raises(InvalidFact, match=r'^job "42": a job may have at most 3 files$'):
        admit.check_creation("42", e.Created(**files, optional_outputs=("b", "c")))
    job = governed(files=files).maps().hears(e.Declared, files=["a", "b"])
    assert job.refuses(e.Declared, files="c") == "a job may have at most 3 files"
    job.hears(e.Acquired, resource="a").hears(e.Acquired, resource="b")
    assert job.ignores(e.Acquired, resource="b")
    assert job.refuses(e.Acquired, resource="c") == "a job may have at most 2 obligations"


def test_a_repeat_is_known_whatever_its_evidence():
    job = governed(RETRY_ABORTS).runs().hears(e.Aborted, message="first")
    assert job.ignores(e.Aborted, cause="preempted", message="second")
    assert job.ignores(e.Started, nodes="n2")
    assert job.ignores(e.Submitted, external_id="9001")


def test_an_operators_act_is_a_repeat_if_it_changes_nothing():
    job = governed().runs()
    assert job.ignores(e.Reopened)
    assert job.ignores(e.Waived)
    assert job.ignores(e.PolicyChanged, policy=policy())
    assert job.hears(e.CancelRequested).ignores(e.CancelRequested, who="another")
    assert job.hears(e.Stopped).ignores(e.CancelRequested)
    assert job.ignores(e.Abandoned, reason="too late")


def test_pending_is_news_while_the_attempt_waits_and_the_reason_changes():
    job = governed().queues()
    assert job.hears(e.Pending, reason="Priority").reason == "Priority"
    assert job.ignores(e.Pending, reason="Priority")
    assert job.hears(e.Pending).reason is None
    assert job.hears(e.Pending, reason="Priority").hears(e.Started).reason is None
    assert job.ignores(e.Pending, reason="Priority")
    ended = governed().queues().hears(e.Pending, reason="Priority").hears(e.Aborted)
    assert ended.last.pending is None
    assert ended.ignores(e.Pending, reason="Resources")
    assert observed().hears(e.Pending, attempt=1, reason="Held").reason == "Held"
