"""Within its bounds an expression means what it does in Python."""

import math

import pytest

from lifecycle.core.expressions import Expression
from lifecycle.core.operators import METHODS
from tests.core.story import refusal

BITS = "a number has more than 1024 bits"
LONG = "a text or list is longer than 4096"


@pytest.mark.parametrize(
    "text",
    [
        "[1 + 2, 1 - 2, 7 / 2, 7 // 2, 7 % 4, 3 << 2, 9 >> 1, 6 & 3, 6 | 3, 6 ^ 3, ~1, +1, not 1]",
        "[1 != 2, 1 <= 1, 1 >= 2, 1 in [1], 1 in [2], 1 not in [1], 1 not in [2], 1 < 2 < 3]",
        "[None is not None, None is None, [] is not None, type(1) is int, 1j, ()]",
        "[type(1j) is complex, type(0.5) is float, int is not int]",
        "[pow(2, 9999, 7), 2 ** -1, 2 ** -2000, 0 << 9999, 2 * 'ab']",
        "[round(1.26, 1), round(15, -1)]",
        "[sum(reversed(range(4))), range(5).index(2), [1, 1].count(1), sqrt(4), exp(0), str(1)]",
        "[complex(1), float(1), int('1'), '%d%%' % 1, '{0}{1}'.format(1, 2), str.upper('a')]",
        "[str.center('a', 3), 'a'.count('a', 9999), 'a'.ljust(3, '-')]",
        "[[].clear(), round(1.5, -2000), round(15), 1 + 2 if 1 else 0]",
        "2 ** 1023",
        "1 << 1023",
        "'a' * 4096",
        "'a'.zfill(4096)",
        "'%4096d' % 1",
        "['a' * 4095]",
        "len(range(100000))",
    ],
)
def test_python_agrees(text):
    assert Expression(text).evaluate({}) == eval(text, {"sqrt": math.sqrt, "exp": math.exp})


def test_what_python_leaves_to_chance_is_repeatable():
    text = "[1 is 1.0, 1 is 2, 'a' * 9 is 'a' * 9, str(reversed([]))]"
    assert Expression(text).evaluate({}) == [False, False, True, "<reversed>"]


def test_the_methods_are_those_of_text_and_lists_except_three():
    public = {name for name in (*dir(str), *dir(list)) if not name.startswith("_")}
    assert public - METHODS == {"encode", "format_map", "maketrans"}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("2 ** 1024", BITS),
        ("'a' * 4096 + 'a'", LONG),
        ("['a' * 4095, 'a']", LONG),
        ("[[0] * 4095, 0]", LONG),
        ("['a', 'a' * 4094]", LONG),
        ("3 ** 10 ** 12", BITS),
        *((f"'a'.{name}(4097)", LONG) for name in ("center", "expandtabs", "ljust", "rjust")),
        ("range(100001)", "a range has more than 100000 numbers"),
        ("'%*d' % (1, 1)", "a % format takes neither * nor a key"),
        ("'%(a)d' % 1", "a % format takes neither * nor a key"),
        ("'{a}'.format(1)", "a format field can only be empty or a position"),
        ("(1).upper()", "only text and lists have methods such as upper"),
        ("str.upper()", "only text and lists have methods such as upper"),
        ("str.count([1], 1)", "only text and lists have methods such as count"),
    ],
)
def test_just_past_a_bound_is_refused_by_name(text, problem):
    assert refusal(Expression(text).evaluate, {}) == f'"{text}" cannot be evaluated: {problem}.'
