import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lifecycle.core.errors import PolicyError
from lifecycle.core.expressions import NAMES, Expression
from lifecycle.core.operators import FUNCTIONS, METHODS

VARIABLES = {
    **dict.fromkeys(NAMES, False),
    "memory_limit_reached": True,
    "attempt": 2,
    "seconds_running": 90.0,
    "tool": "toolshed/bwa/0.7",
    "memory_mib": 6144,
    "exit_code": None,
}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("memory_limit_reached and attempt <= 3", True),
        ("walltime_reached or attempt", 2),
        ("1 < attempt < 2", False),
        ("attempt * 30", 60),
        ("[10, 60, 600][attempt - 1]", 60),
        ("-attempt // 4", -1),
        ("30 if attempt > 2 else 60", 60),
        ("exit_code in (104, 134)", False),
        ("exit_code is None", True),
        ("attempt * 1000 is 2000", True),
        ("round(memory_mib * 0.9)", 5530),
        ("ceil(sqrt(attempt)) + floor(log(100, 10))", 4),
        ("tool.split('/')[1].upper()", "BWA"),
        ("'%04d' % attempt + '{:>3}'.format(attempt)", "0002  2"),
        ("type(attempt) == int", True),
        ("round(5, -10**9)", 0),
        ("1 ** 10 ** 300", 1),
        ("0 and 1 / 0", 0),
        ("  attempt\n", 2),
    ],
)
def test_value(text, value):
    result = Expression(text).evaluate(VARIABLES)
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("False and memory_limit_reachd", 'Did you mean "memory_limit_reached"'),
        ("true", 'Did you mean "True"'),
        ("rond(1)", 'unknown function "rond". Did you mean "round"'),
        ("max", "unknown name"),
        ("attempt && any_failure", "is not an expression"),
        ("", "is not an expression"),
        ("1\0", "is not an expression"),
        ("'\ud800'", "is not an expression"),
        ("__import__('os')", "unknown function"),
        ("tool.__class__", "do not allow"),
        ("tool.__class__()", "unknown method"),
        ("'{x}'.format_map(1)", "unknown method"),
        ("type(1)(2)", "do not allow"),
        ("[n for n in [1]]", "do not allow"),
        ("(lambda: 1)()", "do not allow"),
        ("max(*[1])", "do not allow"),
        ("f'{tool}'", "do not allow"),
        ("1" + " " * 1000, "1000 characters"),
        ("-" * 999 + "1", "nested"),
        ("1" + "+1" * 400, "nested"),
        ("(" * 400 + "1" + ")" * 400, "nested"),
        (3, "Write it in quotes"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_refused_at_load(text, message):
    with pytest.raises(PolicyError, match=message):
        Expression(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("9**9**9", "bits"),
        ("pow(9, 9**9)", "bits"),
        ("1 << 10**12", "bits"),
        ("2**1000 * 2**1000", "bits"),
        ("int('9' * 4000)", "bits"),
        ("2.0 ** 10**9", "out of range"),
        ("'a' * 10**12", "longer"),
        ("10**12 * [0]", "longer"),
        ("[[0] * 4000] * 4000", "longer"),
        ("sum(range(10**12))", "range"),
        ("sorted(range(10**5))", "longer"),
        ("'a'.zfill(10**12)", "longer"),
        ("str.center('a', 10**12)", "longer"),
        ("('a' * 4000).replace('a', 'a' * 4000)", "longer"),
        ("'%999999999999d' % 1", "longer"),
        ("'%.999999999f' % 1", "longer"),
        ("'%*d' % (10**12, 1)", "neither"),
        ("'{:999999999999}'.format(1)", "longer"),
        ("'{:{}}'.format(1, 10**12)", "longer"),
        ("'{0.__class__}'.format(1)", "format field"),
        ("str.format('{0.__class__}', 1)", "format field"),
        ("type('A', (), 1)", "argument"),
        ("attempt / 0", "division by zero"),
        ("[1][attempt]", "out of range"),
        ("exit_code > 128", "exit_code is unset"),
    ],
)
def test_refused_when_evaluated(text, message):
    with pytest.raises(PolicyError, match=f"cannot be evaluated: .*{message}"):
        Expression(text).evaluate(VARIABLES)


def test_a_variable_that_is_not_given_is_an_error():
    with pytest.raises(PolicyError, match="attempt is not known here"):
        Expression("attempt").evaluate({})


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("attempt < 3", True),
        ("exit_code == 1", None),
        ("not exit_code", None),
        ("exit_code and attempt > 5", False),
        ("exit_code and attempt", None),
        ("exit_code or attempt", True),
        ("not (exit_code or attempt)", False),
        ("exit_code or attempt > 5", None),
        ("exit_code and 1 / 0", None),
        ("3 < attempt < exit_code", False),
    ],
)
def test_what_is_not_given_is_unknown(text, truth):
    assert Expression(text).holds({"attempt": 2}) is truth


def test_an_expression_is_a_value():
    expression = Expression("min(attempt, retry)")
    copy = pickle.loads(pickle.dumps(expression))
    assert {expression, copy} == {Expression("min(attempt, retry)")}
    assert (str(copy), copy.names) == ("min(attempt, retry)", {"attempt", "retry"})
    assert copy.evaluate({"attempt": 3, "retry": 1}) == 1
    with pytest.raises(AttributeError):
        expression.text = "1"


ATOMS = [*NAMES, "0", "1", "-1", "4096", "10**18", "2**1023", "1e308", "1j", "None", "str", "[]"]
ATOMS += ["''", "'a' * 4096", "'%9s'", "'{:9}'", "'\\t'", "[1] * 2000", "range(10**5)"]
SYMBOLS = ["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "<", "==", "in", "is", "and", "or"]


def compounds(inner):
    arguments = st.lists(inner, max_size=3).map(", ".join)
    return st.one_of(
        st.builds("({}) {} ({})".format, inner, st.sampled_from(SYMBOLS), inner),
        st.builds("{}({})".format, st.sampled_from([*sorted(FUNCTIONS), "not", "-"]), arguments),
        st.builds("({}).{}({})".format, inner, st.sampled_from(sorted(METHODS)), arguments),
        st.builds("({})[{}]".format, inner, inner),
        st.builds("[{}]".format, arguments),
    )


@given(st.recursive(st.sampled_from(ATOMS), compounds, max_leaves=8) | st.text())
def test_any_text_gives_a_small_value_or_a_policy_error(text):
    try:
        expression = Expression(text)
        value = expression.evaluate(VARIABLES)
    except PolicyError as error:
        assert str(error).isprintable()
    else:
        assert len(str(value)) < 2_000_000
        assert expression.holds(VARIABLES) is bool(value)
        assert expression.holds({"attempt": 2}) in (None, bool(value))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "value"),
    [("1if 0else 2.5", 2.5), (r"'\d1if\n'", "\\d1if\n"), (r"r'\d'", "\\d"), ("0x1for 1", 31)],
)
def test_what_python_reads_with_a_warning_is_read_without_one(text, value):
    assert Expression(text).evaluate({}) == value
