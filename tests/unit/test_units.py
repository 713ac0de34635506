from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lifecycle.core.errors import PolicyError
from lifecycle.core.units import (
    GIB,
    MAX_BYTES,
    MAX_DURATION,
    Size,
    exact_duration,
    parse_duration,
    show,
)

PIECES = [*"0159.:-, ", "9" * 20, "G", "iB", "e", "h", "min", "days", "\u0663"]
ANYTHING = st.lists(st.sampled_from(PIECES)).map("".join) | st.text() | st.floats() | st.none()


@pytest.mark.parametrize("text", ["6G", "6GB", "6GiB", "6 gb", " 6144MiB ", "6.0Gi", "6442450944B"])
def test_every_gigabyte_is_binary(text):
    assert Size.parse(text).bytes == 6 * GIB


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("1h30m", 5400), ("2 days", 172800), ("1-00:00:00", 86400), ("1.5H", 5400)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("parse", "value", "message"),
    [
        (Size.parse, "6", 'no unit. Write "6GiB" or "6MiB"'),
        (Size.parse, 6, "no unit"),
        (Size.parse, "1,5G", "not a size"),
        (Size.parse, "-1G", "not a size"),
        (Size.parse, "8EiB", "too large"),
        (parse_duration, 600, "no unit"),
        (parse_duration, "10:00", 'ambiguous. Write "10min0s" or "10h0min"'),
        (parse_duration, "1 month", "not a duration"),
        (parse_duration, "1,5h", "not a duration"),
        (parse_duration, "99999 days", "out of range"),
        (parse_duration, timedelta(seconds=-1), "out of range"),
    ],
)
def test_refusals_give_the_way_out(parse, value, message):
    with pytest.raises(PolicyError, match=message):
        parse(value)


def test_amounts_for_people():
    amounts = [Size(GIB * 3 // 2), timedelta(minutes=90), timedelta(seconds=30), 4, None]
    assert list(map(show, amounts)) == ["1.5 GiB", "1 h 30 min", "30 s", "4", "unset"]


@given(st.integers(0, MAX_BYTES).map(Size))
def test_a_size_parses_back(size):
    assert Size.parse(size.exact()) == size


@given(st.timedeltas(timedelta(0), MAX_DURATION))
def test_a_duration_parses_back(duration):
    assert parse_duration(exact_duration(duration)) == duration


@given(ANYTHING)
@pytest.mark.parametrize(("parse", "kind"), [(Size.parse, Size), (parse_duration, timedelta)])
def test_anything_gives_an_amount_or_a_policy_error(parse, kind, value):
    try:
        assert isinstance(parse(value), kind)
    except PolicyError as error:
        assert str(error).isprintable()
