"""The operators, functions and methods that an expression may use, each bounded.

Every value that an expression makes passes through `bounded`, so every operand is small. Most
operations then cost at most the square of MAX_LENGTH. The few whose cost grows with the *value*
of a number (powers, shifts, repetition, padding) are checked here before they run.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from string import Formatter
from typing import Any

MAX_BITS = 1024
MAX_LENGTH = 4096
MAX_RANGE = 100_000

_TOO_LARGE = f"a number has more than {MAX_BITS} bits"
_TOO_LONG = f"a text or list is longer than {MAX_LENGTH}"


class _Reversed:
    """Like Python's own iterator, whose text form holds an address and so is not repeatable."""

    def __init__(self, items: Sequence[object]) -> None:
        self._items = reversed(items)

    def __iter__(self) -> Iterator[object]:
        return self._items

    def __repr__(self) -> str:
        return "<reversed>"


def bounded(value: Any) -> Any:
    """Return *value* if it is of a kind and a size that expressions deal in."""
    if isinstance(value, int):
        if value.bit_length() > MAX_BITS:
            raise OverflowError(_TOO_LARGE)
    elif isinstance(value, str | list | tuple):
        if _length(value) > MAX_LENGTH:
            raise OverflowError(_TOO_LONG)
    elif not (value is None or isinstance(value, float | complex | range | type | _Reversed)):
        raise TypeError("only numbers, text and lists are allowed")
    return value


def _length(value: object) -> int:
    """Count characters and items at every depth, and stop early once there are too many."""
    length, pending = 0, [value]
    while pending and length <= MAX_LENGTH:
        item = pending.pop()
        if isinstance(item, str | list | tuple):
            length += len(item)
            if not isinstance(item, str):
                pending.extend(item)
    return length


def _power(base: Any, exponent: Any, modulus: Any = None) -> Any:
    whole = isinstance(base, int) and isinstance(exponent, int) and modulus is None
    if whole and exponent > 0 and (base.bit_length() - 1) * exponent > MAX_BITS:
        raise OverflowError(_TOO_LARGE)
    return pow(base, exponent, modulus)


def _shift(number: Any, places: Any) -> Any:
    if number and isinstance(places, int) and places > MAX_BITS:
        raise OverflowError(_TOO_LARGE)
    return number << places


def _multiply(left: Any, right: Any) -> Any:
    for items, times in (left, right), (right, left):
        repeats = isinstance(items, str | list | tuple) and isinstance(times, int)
        if repeats and len(items) * times > MAX_LENGTH:
            raise OverflowError(_TOO_LONG)
    return left * right


def _check_widths(specification: str) -> None:
    if any(int(digits) > MAX_LENGTH for digits in re.findall(r"\d+", specification)):
        raise OverflowError(_TOO_LONG)


def _modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str):
        for specification in re.findall(r"%(?:%|[-+ #0-9.*(]*)", left):
            if "*" in specification or "(" in specification:
                raise ValueError("a % format takes neither * nor a key")
            _check_widths(specification)
    return left % right


class _PlainFormatter(Formatter):
    """str.format, without the lookups through which it reaches any object in the process."""

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not field_name.isdigit():
            raise ValueError("a format field can only be empty or a position")
        return super().get_field(field_name, args, kwargs)

    def format_field(self, value: Any, format_spec: str) -> Any:
        _check_widths(format_spec)
        return bounded(format(value, format_spec))


def _round(number: Any, digits: Any = None) -> Any:
    if isinstance(number, int) and isinstance(digits, int):
        digits = max(digits, -MAX_BITS)  # Python would first compute 10 ** -digits
    return round(number, digits)


def _range(*limits: Any) -> range:
    numbers = range(*limits)
    if numbers[MAX_RANGE:]:
        raise OverflowError(f"a range has more than {MAX_RANGE} numbers")
    return numbers


def _type(value: object) -> type:
    return type(value)  # with three arguments it would make a class


def _same(left: object, right: object) -> bool:
    """`is`, made repeatable: Python's answer for numbers and text depends on its caches."""
    if isinstance(left, int | float | complex | str):
        return type(left) is type(right) and left == right
    return left is right


def call_method(name: str, receiver: Any, *arguments: Any) -> Any:
    if receiver is str and arguments and isinstance(arguments[0], str):
        return call_method(name, *arguments)
    if not isinstance(receiver, str | list | tuple | range):
        raise TypeError(f"only text and lists have methods such as {name}")
    if name == "format" and isinstance(receiver, str):
        return _PlainFormatter().format(receiver, *arguments)
    if name in _PADDING and any(isinstance(n, int) and n > MAX_LENGTH for n in arguments):
        raise OverflowError(_TOO_LONG)
    return getattr(receiver, name)(*arguments)


_PADDING = {"center", "expandtabs", "ljust", "rjust", "zfill"}

# Listed, since what a later Python adds to str may not be bounded.
METHODS = _PADDING | {
    *("append", "capitalize", "casefold", "clear", "copy", "count", "endswith", "extend", "find"),
    *("format", "index", "insert", "isalnum", "isalpha", "isascii", "isdecimal", "isdigit"),
    *("isidentifier", "islower", "isnumeric", "isprintable", "isspace", "istitle", "isupper"),
    *("join", "lower", "lstrip", "partition", "pop", "remove", "removeprefix", "removesuffix"),
    *("replace", "reverse", "rfind", "rindex", "rpartition", "rsplit", "rstrip", "sort", "split"),
    *("splitlines", "startswith", "strip", "swapcase", "title", "translate", "upper"),
}

TYPES: dict[str, type] = {"complex": complex, "float": float, "int": int, "str": str}

_ALREADY_BOUNDED: list[Callable[..., Any]] = [
    *(abs, all, any, bin, bool, chr, divmod, hex, len, max, min, oct, ord, sorted, sum),
    *(math.ceil, math.exp, math.floor, math.log, math.sqrt),
    *TYPES.values(),
]

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in _ALREADY_BOUNDED},
    "pow": _power,
    "range": _range,
    "reversed": _Reversed,
    "round": _round,
    "type": _type,
}

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _multiply,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _modulo,
    ast.Pow: _power,
    ast.LShift: _shift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: _same,
    ast.IsNot: lambda left, right: not _same(left, right),
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
