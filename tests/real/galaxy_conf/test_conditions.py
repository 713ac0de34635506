"""Generated conditions have the value here that Galaxy's evaluator gives them."""

from random import Random

import pytest
from galaxy.jobs.runners.state_handlers._safe_eval import safe_eval

from lifecycle import PolicyError
from lifecycle.core.expressions import Expression
from tests.real.galaxy_conf import generate

FAILS = "fails"


def variables(random):
    return {
        **{flag: random.random() < 0.5 for flag in generate.FLAGS},
        "attempt": random.randint(1, 5),
        "seconds_running": random.choice([0, 0.5, 59.0, 3600.25]),
        "seconds_since_queued": random.choice([0, 61.0, 7200.5]),
    }


def galaxys(text, given):
    try:
        return repr(safe_eval(text, dict(given)))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return FAILS


def ours(expression, given):
    try:
        return repr(expression.evaluate(given))
    except PolicyError:
        return FAILS


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(10))
def test_a_thousand_distinct_conditions_have_galaxys_value(seed):
    random, texts, values = Random(seed), set(), []
    while len(texts) < 1000:
        texts.add(generate.expression(random))
    for text in sorted(texts):
        expression = Expression(text)
        for given in (variables(random) for _ in range(3)):
            values.append(galaxys(text, given))
            assert ours(expression, given) == values[-1], (text, given)
            if values[-1] != FAILS:
                assert expression.holds(given) is bool(safe_eval(text, given)), (text, given)
    assert min(values.count("True"), values.count("False")) > 500
    assert 0 < values.count(FAILS) < 1000
