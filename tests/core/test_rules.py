from datetime import timedelta

import pytest

from lifecycle import Rule
from lifecycle.core.expressions import Expression
from lifecycle.core.rules import Budget, Classifier
from tests.core.story import gib, refusal

FACTOR = "a factor must be above 1, and at most 1000."
NOTHING = "this grows nothing. Write a factor, a step or a ladder above zero."


@pytest.mark.parametrize(
    ("written", "spelling", "grown"),
    [
        (" X 2 ", "x2", 8),
        ("*1.5", "x1.5", 6),
        ("x1000", "x1000", 4000),
        ("+2048M", "+2GiB", 6),
        ("9G", ["9GiB"], 9),
        (["1G", "4G", "5G", "9G"], ["1GiB", "4GiB", "5GiB", "9GiB"], 5),
    ],
)
def test_growth_is_a_factor_a_step_or_a_ladder(written, spelling, grown):
    growth = Rule(cause="oom", memory=written).memory
    assert (growth.spelling(), growth.after(gib(4))) == (spelling, gib(grown))
    assert Rule(cause="oom", memory=growth).memory == growth


def test_a_step_of_time_is_spelt_exactly():
    assert Rule(cause="oom", walltime="+90m").walltime.spelling() == "+1h30min"


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("memory", "x1", f'"x1": {FACTOR}'),
        ("memory", "x1000.5", f'"x1000.5": {FACTOR}'),
        ("memory", "2X", '"2X": write a factor as "x2".'),
        ("memory", "6", '"6" has no unit. Write "6GiB" or "6MiB", or "x6" for a factor.'),
        ("memory", [], NOTHING),
        ("memory", "+0G", NOTHING),
        ("walltime", "+0s", NOTHING),
        ("memory", ["2G", "1G"], "a ladder must rise, but 1 GiB follows 2 GiB."),
        ("walltime", ["1h", "60m"], "a ladder must rise, but 1 h follows 1 h."),
        ("cause", [], "name at least one cause."),
        ("cause", "omm", '"omm" is not known. Did you mean "oom"?'),
        ("delay", "10:00", '"10:00" is ambiguous. Write "10min0s" or "10h0min".'),
        ("delay", timedelta(-1), '"-1 day, 0:00:00" is out of range: write from 0s to 100 years.'),
        (
            "delay",
            -5,
            '"-5" is not a duration. Write it like "90s", "1h30m", "2 days" or "1-00:00:00".',
        ),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused_with_the_way_out(key, value, problem):
    assert refusal(Rule, **{"cause": "oom", key: value}) == f"{key}: {problem}"


@pytest.mark.parametrize(
    ("written", "delay"),
    [
        *(
            (it, timedelta(days=1))
            for it in ("1 day", "24H", "24:00:00", "1-00:00:00", timedelta(1))
        ),
        *((it, Expression(str(it))) for it in (30, 0.5, "1e3", "5 if retry else 9", "2 * retry")),
        (Expression("retry"), Expression("retry")),
    ],
)
def test_a_delay_is_a_duration_or_an_expression_in_seconds(written, delay):
    assert Rule(cause=" OOM ", delay=written).delay == delay


def test_a_classifier_needs_a_sign_and_a_budget_a_delay():
    assert refusal(Classifier, cause="oom") == (
        'this would match every error. Give "stderr" or "exit_code".'
    )
    assert refusal(Budget, retries=1, delay=[]) == "delay: give a duration, or a list of them."
