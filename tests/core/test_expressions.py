import pytest

from lifecycle import Cause
from lifecycle.core.expressions import NAMES, Expression
from lifecycle.core.retry import EVIDENCE, cause_variables
from lifecycle.core.templates import PLACEMENT_NAMES, check_template, escape, names_in, render
from tests.core.story import refusal

AS_IN_PYTHON = 'Write it as in Python, like "attempt <= 3 and not unknown_error".'


def test_every_name_that_may_be_written_is_one_that_is_given():
    assert {*NAMES} == {*PLACEMENT_NAMES, *EVIDENCE, *cause_variables(Cause.OOM)}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("1 +", f"is not an expression: invalid syntax. {AS_IN_PYTHON}"),
        ("'\ud800'", f"is not an expression: it holds a forbidden character. {AS_IN_PYTHON}"),
        (
            "[1 2]",
            f"is not an expression: invalid syntax. Perhaps you forgot a comma. {AS_IN_PYTHON}",
        ),
        ("TRUE", 'uses the unknown name "TRUE". Did you mean "True"?'),
        ("false", 'uses the unknown name "false". Did you mean "False"?'),
        ("none", 'uses the unknown name "none". Did you mean "None"?'),
        ("null", 'uses the unknown name "null". Did you mean "None"?'),
        ("tool.uper()", 'uses the unknown method "uper". Did you mean "upper"?'),
        ("1 + (1 @ 2)", 'uses "1 @ 2", which expressions do not allow.'),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_refusal_quotes_the_expression_and_gives_the_way_out(text, problem):
    assert refusal(Expression, text) == f'"{ascii(text)[1:-1]}" {problem}'


def test_an_expression_has_up_to_1000_characters_and_100_levels():
    assert Expression("1".ljust(1000)).evaluate({}) == Expression("-" * 100 + "1").evaluate({}) == 1
    assert refusal(Expression, "-" * 101 + "1").endswith('" is nested more than 100 deep.')
    assert refusal(Expression, 3) == "3 is not an expression. Write it in quotes."


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("gpus + cores + attempt + retry", "cores and gpus are unset"),
        ("cores or 1 / 0", "division by zero"),
        ("cores or len(attempt)", "object of type 'int' has no len()"),
        ("len(None)", "object of type 'NoneType' has no len()"),
    ],
)
def test_an_unset_variable_is_blamed_only_for_what_it_caused(text, problem):
    given = {"cores": None, "gpus": None, "attempt": 1}
    assert refusal(Expression(text).evaluate, given) == f'"{text}" cannot be evaluated: {problem}.'


def test_a_condition_on_what_is_given_is_true_false_or_an_error():
    truths = [Expression(text).holds({}) for text in ("1 and 2", "0 or 0", "not 0")]
    assert truths == [True, False, True]
    assert refusal(Expression("1 and 1 / 0").holds, {}).endswith("division by zero.")
    assert repr(Expression("1")) == "Expression('1')"


@pytest.mark.parametrize(
    ("text", "template"),
    [("{a}", "{{a}}"), ("${A}{b}${C:-${D}}}", "${A}{{b}}${C:-${D}}}}"), ("}${A{", "}}${A{")],
)
def test_escaping_doubles_every_brace_but_the_shells(text, template):
    assert (escape(text), render(template, {})) == (template, text)


def test_a_template_has_up_to_100_expressions_and_knows_their_names():
    assert names_in("{cores}" * 99 + "${tool}{gpus}") == {"cores", "gpus"}


def test_a_template_that_cannot_work_says_why():
    assert refusal(check_template, "{signal + exit_code}") == (
        '"signal + exit_code" uses exit_code, which is not known when a job is placed. Choose from '
        "attempt, retry, tool, destination, memory_mib, walltime_minutes, cores, gpus, input_mib."
    )
    assert refusal(render, "{None}", {}) == '"{None}" has no value: it gives None.'
    assert refusal(render, "{chr(0)}", {}) == (
        '"{chr(0)}" has no value: it gives a character that cannot be passed to a job.'
    )
    assert render("{'X'}", {}) == "X"
    assert [render(brace * 2, {}) for brace in "{}"] == [*"{}"]


def test_a_conditional_takes_the_branch_that_its_test_chooses():
    either = Expression("cores if attempt > 1 else gpus")
    assert [either.evaluate({"attempt": n, "cores": 8, "gpus": 0}) for n in (1, 2)] == [0, 8]


def test_a_template_with_too_many_expressions_is_quoted():
    assert (
        refusal(check_template, "{1}" * 101)
        == f'"{"{1}" * 25}{{1..." has more than 100 expressions.'
    )
