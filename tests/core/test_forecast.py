import pytest

from lifecycle import Cause, Destination
from lifecycle import events as e
from tests.core.story import DOUBLE_MEMORY, RETRY_ABORTS, governed, observed

NONE = dict.fromkeys(Cause, 0)


def test_the_budget_counts_beyond_the_retry_just_granted():
    job = governed("rules = [{ cause = ['oom', 'aborted'], retries = 3 }]")
    assert job.retries_left == job.maps().retries_left == NONE | {"oom": 3, "aborted": 3}
    job.hears(e.OutOfMemory)
    assert job.retries_left == job.maps().retries_left == NONE | {"oom": 2, "aborted": 2}


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("rules = [{ cause = 'oom' }]", 9),
        ("rules = [{ cause = 'oom' }]\nlimits.attempts = 1", 0),
        (DOUBLE_MEMORY + "\nlimits.memory = '20G'", 3),  # 8, 16, 20
        (DOUBLE_MEMORY + "\ndestinations.d.enabled = false", 0),
        ("rules = [{ cause = 'oom', when = 'attempt < 3' }]", 2),
        ("rules = [{ cause = 'oom', when = 'signal == 9', retries = 2 }]", 2),
        ("destinations.d.mapper = 'm'\nlimits.attempts = 5", 4),
        ("destinations.d.mapper = 'm'\nlimits.attempts = 1", 0),
        ("rules = [{ cause = 'oom', to = 'm' }]\ndestinations = { a = {}, m.mapper = 'm' }", 9),
    ],
)
def test_retries_left_is_what_would_be_granted(text, left):
    assert governed(text, memory="4G").retries_left["oom"] == left


@pytest.mark.parametrize(("when", "left"), [("True", 1), ("signal == 9", 4)])
def test_a_condition_on_evidence_is_followed_both_ways(when, left):
    text = f"""
    limits.memory = "8G"
    rules = [
        {{ cause = "oom", memory = "8G", when = "{when}" }},
        {{ cause = "oom", memory = "+1G" }},
    ]
    """
    assert governed(text, memory="4G").retries_left["oom"] == left


def test_a_host_is_taken_to_stay_with_its_last_destination():
    rules = [{"cause": "oom", "memory": "x2", "retries": 5}]
    choice = Destination(id="x", rules=rules, resources={"memory": "4G"})
    assert governed("limits.memory = '16G'").maps(choice=choice).retries_left["oom"] == 2


@pytest.mark.parametrize(("to", "left"), [("x", 3), ("y", 1)])
def test_unless_a_rule_sends_the_job_away(to, left):
    choice = Destination(id="x", rules=[{"cause": "oom", "to": to, "retries": 3}])
    job = governed("destinations = { y = {}, x = {} }").maps(choice=choice)
    assert job.retries_left["oom"] == left


def test_where_only_the_host_knows_the_next_destination_only_the_limit_is_sure():
    choice = Destination(id="x", rules=[{"cause": "oom", "to": "hosts own", "retries": 1}])
    assert governed().maps(choice=choice).retries_left["oom"] == 9


def test_nothing_is_left_to_a_job_that_is_ending_or_only_observed():
    staging = governed(RETRY_ABORTS, files={"outputs": ("a",)})
    assert staging.ends(e.OutOfMemory).retries_left == NONE
    assert governed(RETRY_ABORTS).runs().hears(e.CancelRequested).retries_left == NONE
    assert governed(RETRY_ABORTS).ends(e.Exited, exit_code=0).retries_left == NONE
    assert observed().retries_left == NONE


def test_a_success_can_still_be_retried_while_it_stages():
    job = governed("rules = [{ cause = 'staging', retries = 2 }]", files={"outputs": ("a",)})
    assert job.ends(e.Exited, exit_code=0).retries_left["staging"] == 2


def test_a_rule_with_no_condition_hides_those_after_it():
    text = """
    limits.memory = "8G"
    rules = [{ cause = "oom", memory = "8G" }, { cause = "oom", memory = "+1G" }]
    """
    assert governed(text, memory="4G").retries_left["oom"] == 1


def test_a_job_that_the_policy_placed_is_foreseen_to_move_as_it_grows():
    text = """
    destinations.a = { max.memory = "4G", rules = [{ cause = "oom", memory = "x2" }] }
    destinations.b = {}
    """
    assert governed(text + "limits.memory = '99G'", memory="2G").retries_left["oom"] == 2
    text = """
    destinations.a = {}
    destinations.b.rules = [{ cause = "oom" }]
    """
    assert governed(text).maps(unavailable={"a": "down"}).retries_left["oom"] == 1
