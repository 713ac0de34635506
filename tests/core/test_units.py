from datetime import timedelta

import pytest

from lifecycle import Size
from lifecycle.core.units import MAX_BYTES, exact_duration, parse_duration, show
from tests.core.story import refusal

NO_SIZE = 'is not a size. Write it like "512MiB" or "1.5GiB".'


@pytest.mark.parametrize(
    ("power", "unit"), list(enumerate(["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]))
)
def test_each_unit_is_1024_of_the_last(power, unit):
    size = Size(1024**power)
    assert (Size.parse(f"1{unit}"), Size.parse(f"1 {unit[0]}")) == (size, size)
    assert (str(size), repr(size)) == (f"1 {unit}", f"Size.parse('1{unit}')")


@pytest.mark.parametrize(
    ("count", "shown", "exact", "mib"),
    [
        (0, "0 B", "0B", 0),
        (1000, "1000 B", "1000B", 1),
        (1536, "1.5 KiB", "1536B", 1),
        (2**20 + 1, "1 MiB", "1048577B", 2),
        (10 * 2**30, "10 GiB", "10GiB", 10240),
        (2**63 - 1, "8 EiB", f"{2**63 - 1}B", 2**43),
    ],
)
def test_a_size_for_people_for_a_file_and_for_a_scheduler(count, shown, exact, mib):
    size = Size(count)
    assert (str(size), size.exact(), size.mib, Size.parse(exact)) == (shown, exact, mib, size)


def test_arithmetic_is_exact_to_the_nearest_byte_and_stops_at_the_largest_size():
    assert [Size(n) * 1.25 for n in (1, 2, 3, 2**60)] == [*map(Size, (1, 3, 4, 5 * 2**58))]
    assert Size(MAX_BYTES) * 2 == Size(MAX_BYTES) + Size(1) == Size(MAX_BYTES)
    assert (Size.parse(".1K"), Size.parse("2 bytes")) == (Size(103), Size(2))


@pytest.mark.parametrize(
    ("names", "seconds"),
    [
        ("us", 1e-6),
        ("ms", 1e-3),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w wk week weeks", 7 * 86400),
    ],
)
def test_units_of_time(names, seconds):
    assert {parse_duration(f"1 {name}") for name in names.split()} == {timedelta(seconds=seconds)}


@pytest.mark.parametrize(
    ("written", "exact", "shown"),
    [
        ("0s", "0s", "0 s"),
        ("1.250001s", "1s250ms1us", "1.25 s"),
        ("00:01:00", "1min", "1 min"),
        ("119s", "1min59s", "119 s"),
        ("120s", "2min", "2 min"),
        ("120.6s", "2min600ms", "2 min 1 s"),
        ("2-03:04:05", "2days3h4min5s", "2 days 3 h"),
        ("1d", "1day", "1 day"),
        ("7d", "1week", "1 week"),
        ("8d", "8days", "8 days"),
        ("1w, 7d", "2weeks", "2 weeks"),
    ],
)
def test_a_duration_for_a_file_and_for_people(written, exact, shown):
    duration = parse_duration(written)
    assert (exact_duration(duration), show(duration)) == (exact, shown)


@pytest.mark.parametrize(
    ("parse", "value", "problem"),
    [
        *((Size, it, f'{it} is not a count of bytes. Write "6GiB".') for it in (-1, 2**63, 1.0)),
        (Size.parse, "big", f'"big" {NO_SIZE}'),
        (Size.parse, f"1{' ' * 99}G", f'"1{" " * 76}..." {NO_SIZE}'),
        (Size.parse, "8E", '"8E" is too large: a size must be below 8 EiB.'),
        (parse_duration, 5, '5 has no unit. Write "5s", "5min" or "5h".'),
        (parse_duration, "36501d", '"36501d" is out of range: write from 0s to 100 years.'),
    ],
)
def test_a_refusal_quotes_the_value(parse, value, problem):
    assert refusal(parse, value) == problem
