"""Sizes and durations. Neither is ever a bare number."""

import re
from datetime import timedelta

from attrs import frozen

from lifecycle.core.errors import PolicyError, quoted

MIB = 2**20
GIB = 2**30
MAX_BYTES = 2**63 - 1
MAX_DURATION = timedelta(days=36_500)

_SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_NUMBER = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SIZE = rf"({_NUMBER})\s*(?:([kmgtpe])(?:i?b|i)?|b|bytes?)"
_CLOCK = r"(?:([0-9]{1,6})-)?([0-9]{1,9}):([0-5]?[0-9]):([0-5]?[0-9])"
_TERM = rf"({_NUMBER})\s*([a-z]+)[\s,]*"
_MICROSECONDS = {
    name: microseconds
    for names, microseconds in [
        ("us", 1),
        ("ms", 1_000),
        ("s sec secs second seconds", 10**6),
        ("m min mins minute minutes", 60 * 10**6),
        ("h hr hrs hour hours", 3_600 * 10**6),
        ("d day days", 86_400 * 10**6),
        ("w wk week weeks", 604_800 * 10**6),
    ]
    for name in names.split()
}


@frozen(order=True, repr=False)
class Size:
    """An amount of memory. G, GB and GiB all mean 2**30 bytes, as in Slurm, PBS and Nextflow."""

    bytes: int

    def __attrs_post_init__(self) -> None:
        if type(self.bytes) is not int or not 0 <= self.bytes <= MAX_BYTES:
            raise PolicyError(f'{quoted(self.bytes)} is not a count of bytes. Write "6GiB".')

    @classmethod
    def parse(cls, value: "Size | str") -> "Size":
        if isinstance(value, Size):
            return value
        text = _plain(value)
        if re.fullmatch(_NUMBER, text):
            raise PolicyError(f'{quoted(value)} has no unit. Write "{text}GiB" or "{text}MiB".')
        if not (match := re.fullmatch(_SIZE, text)):
            raise PolicyError(f'{quoted(value)} is not a size. Write it like "512MiB" or "1.5GiB".')
        count = _scaled(match[1], 1024 ** ("kmgtpe".index(match[2]) + 1 if match[2] else 0))
        if count > MAX_BYTES:
            raise PolicyError(f"{quoted(value)} is too large: a size must be below 8 EiB.")
        return cls(count)

    @property
    def mib(self) -> int:
        """Whole mebibytes, rounded up, which is what schedulers take."""
        return -(-self.bytes // MIB)

    def exact(self) -> str:
        """Spell it so that it parses back to the same size."""
        power = ((self.bytes & -self.bytes).bit_length() - 1) // 10  # from its trailing zeros
        return f"{self.bytes // 1024**power}{_SIZE_UNITS[power]}" if self.bytes else "0B"

    def __add__(self, other: "Size") -> "Size":
        return Size(min(self.bytes + other.bytes, MAX_BYTES))

    def __mul__(self, factor: float) -> "Size":
        numerator, denominator = factor.as_integer_ratio()
        nearest = (2 * self.bytes * numerator + denominator) // (2 * denominator)
        return Size(min(nearest, MAX_BYTES))

    def __str__(self) -> str:
        power = max(self.bytes.bit_length() - 1, 0) // 10
        number = f"{self.bytes / 1024**power:.2f}".rstrip("0").rstrip(".")
        return f"{number} {_SIZE_UNITS[power]}"

    def __repr__(self) -> str:
        return f"Size.parse({self.exact()!r})"


def parse_duration(value: timedelta | str) -> timedelta:
    """Read 90s, 1h30m, 2 days or 1-00:00:00."""
    if isinstance(value, timedelta):
        microseconds = value // timedelta(microseconds=1)
    else:
        microseconds = _microseconds(_plain(value), quoted(value))
    if not 0 <= microseconds <= MAX_DURATION // timedelta(microseconds=1):
        raise PolicyError(f"{quoted(str(value))} is out of range: write from 0s to 100 years.")
    return timedelta(microseconds=microseconds)


def exact_duration(duration: timedelta) -> str:
    """Spell a duration so that it parses back to the same one: 1day, 1h30min."""
    return "".join(f"{n}{unit}" for n, unit in _terms(duration)) or "0s"


def show_duration(duration: timedelta) -> str:
    """Spell a duration for people, in its two largest units: 1 h 30 min."""
    if duration < timedelta(minutes=2) and duration != timedelta(minutes=1):
        return f"{duration.total_seconds():.2f}".rstrip("0").rstrip(".") + " s"
    whole = timedelta(seconds=round(duration.total_seconds()))
    return " ".join(f"{n} {unit}" for n, unit in _terms(whole)[:2])


def show(amount: Size | timedelta | int | None) -> str:
    """Spell an amount of any resource for people."""
    if amount is None:
        return "unset"
    return show_duration(amount) if isinstance(amount, timedelta) else str(amount)


def _plain(value: object) -> str:
    text = str(value).strip().lower() if isinstance(value, str | int | float) else ""
    return text if len(text) <= 100 else ""


def _scaled(number: str, unit: int) -> int:
    """Multiply a decimal by a unit with no floating point, rounding up."""
    whole, _, fraction = number.partition(".")
    return -(-int(whole + fraction) * unit // int(10 ** len(fraction)))


def _microseconds(text: str, shown: str) -> int:
    if re.fullmatch(_NUMBER, text):
        raise PolicyError(f'{shown} has no unit. Write "{text}s", "{text}min" or "{text}h".')
    if match := re.fullmatch(r"([0-9]+):([0-9]+)", text):
        a, b = int(match[1]), int(match[2])
        raise PolicyError(f'{shown} is ambiguous. Write "{a}min{b}s" or "{a}h{b}min".')
    if match := re.fullmatch(_CLOCK, text):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 10**6
    terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM})+", text) else []
    if not terms or any(unit not in _MICROSECONDS for _, unit in terms):
        raise PolicyError(
            f'{shown} is not a duration. Write it like "90s", "1h30m", "2 days" or "1-00:00:00".'
        )
    return sum(_scaled(number, _MICROSECONDS[unit]) for number, unit in terms)


def _terms(duration: timedelta) -> list[tuple[int, str]]:
    left = duration // timedelta(microseconds=1)
    terms = []
    weeks = ["week"] if left % _MICROSECONDS["week"] == 0 else []
    for unit in [*weeks, "day", "h", "min", "s", "ms", "us"]:
        count, left = divmod(left, _MICROSECONDS[unit])
        if count:
            terms.append((count, f"{unit}s" if count > 1 and unit in ("week", "day") else unit))
    return terms
