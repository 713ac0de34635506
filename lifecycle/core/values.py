"""Immutable values, and the converters that make them from what users write."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

import attrs

from lifecycle.core.errors import PolicyError, quoted, suggestion

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

_MAX_NESTING = 20

if TYPE_CHECKING:
    from _collections_abc import dict_items, dict_values

    from attrs import evolve as replace
    from attrs import frozen as immutable
else:
    immutable = partial(attrs.frozen, slots=False, match_args=False)
    _new, _set = object.__new__, object.__setattr__

    def replace(value, /, **changes):
        """Do what attrs.evolve does, less the converters and several times faster.

        A fold does little else, which is why the classes that it copies have no slots.
        """
        fields = value.__dict__
        changed = fields | changes
        if len(changed) != len(fields):
            raise TypeError(f"{type(value).__name__} has no field {min(changes.keys() - fields)!r}")
        copy = _new(type(value))
        _set(copy, "__dict__", changed)
        return copy


__all__ = ["FrozenMap", "immutable", "replace"]


class derived(Generic[T]):
    """A cached property. Python 3.11's own takes a lock, which a fork could find held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


class FrozenMap(dict[str, T]):
    """A dict that cannot be changed, so that jobs and attempts can share it.

    Each read of a nested list or dict gives a copy. A frozen subclass of list would not do for
    those, since libraries such as PyYAML accept only the exact type.
    """

    __slots__ = ()

    def __getitem__(self, key: str) -> T:
        return _unshared(dict.__getitem__(self, key))

    if not TYPE_CHECKING:  # which keeps dict's overloads

        def get(self, key, default=None):
            return self[key] if key in self else default  # noqa: SIM401

    def copy(self) -> dict[str, T]:
        return {key: _unshared(value) for key, value in dict.items(self)}

    def items(self) -> "dict_items[str, T]":
        return self.copy().items()

    def values(self) -> "dict_values[str, T]":
        return self.copy().values()

    def __iter__(self) -> Iterator[str]:
        """Only if this is overridden do dict(), ``|`` and ``**`` go through __getitem__."""
        return dict.__iter__(self)

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("this mapping cannot be changed: make a copy with dict()")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(item for item in self.items() if isinstance(item[1], str | int)))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (dict(self),)


def _unshared(value: T) -> T:
    return deepcopy(value) if isinstance(value, (list, dict)) else value


EMPTY: FrozenMap[Any] = FrozenMap()


def key_path(name: str) -> str:
    """Spell one key of a path as TOML does. It names a rule's budget, so it is not cut short."""
    return name if re.fullmatch(r"[\w-]+", name) else quoted(name, most=1_000)


def at(key: str, convert: Callable[[Any], T], value: object) -> T:
    """Convert *value*, and name *key* in any error."""
    try:
        return convert(value)
    except PolicyError as error:
        raise error.within(key) from None


def naming_errors(_: type, fields: list[Any]) -> list[Any]:
    """Make each converter of an attrs class name its field in errors."""

    def named(name: str, convert: Callable[[Any], object]) -> Callable[[Any], object]:
        return lambda value: at(name, convert, value)

    return [
        f.evolve(converter=named(f.name, f.converter)) if f.converter and not f.inherited else f
        for f in fields
    ]


def build(cls: type[T], value: object, **given: object) -> T:
    """Make an attrs value from a table, refusing unknown keys."""
    if isinstance(value, cls):
        return value
    fields = {f.name: f for f in attrs.fields(cls) if f.name not in given}  # type: ignore[arg-type]
    keys = table(value)
    for key in keys:
        if key not in fields:
            raise PolicyError(f"there is no such key. {suggestion(key, fields)}", key_path(key))
    for name, field in fields.items():
        if field.default is attrs.NOTHING and name not in keys:
            raise PolicyError(f'the key "{name}" is missing.')
    return cls(**keys, **given)


def table(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise PolicyError(f"{quoted(value)} is not a table of keys and values.")
    for key in value:
        if not isinstance(key, str):
            raise PolicyError(f"the key {quoted(key)} is not text. Put it in quotes.")
    return value


def each(convert: Callable[[Any], T], value: object) -> tuple[T, ...]:
    """Convert a list, or one item standing for a list of one."""
    if isinstance(value, set | frozenset):
        value = sorted(value)
    if not isinstance(value, list | tuple):
        return (convert(value),)
    return tuple(at(f"[{index}]", convert, item) for index, item in enumerate(value))


def member(kind: type[E], value: object) -> E:
    try:
        return kind(value.strip().lower() if isinstance(value, str) else "")
    except ValueError:
        raise PolicyError(f"{quoted(value)} is not known. {suggestion(value, kind)}") from None


def text(value: str) -> str:
    if not isinstance(value, str):
        raise PolicyError(f"{quoted(value)} is not text. Put it in quotes.")
    return str(value)


def optional_text(value: str | None) -> str | None:
    return None if value is None else text(value)


def texts(value: object) -> tuple[str, ...]:
    return () if value == () else each(text, value)


def flag(value: bool) -> bool:
    if not isinstance(value, bool):
        raise PolicyError(f"{quoted(value)} is neither true nor false.")
    return value


def count(value: int) -> int:
    if type(value) is not int or not 0 <= value < 2**31:
        raise PolicyError(f"{quoted(value)} is not a count. Write a whole number, like 3.")
    return value


def optional_count(value: int | None) -> int | None:
    return None if value is None else count(value)


def text_table(value: Mapping[str, object]) -> FrozenMap[str]:
    """Convert env or labels. A whole number is taken as its digits."""
    if type(value) is FrozenMap and all(type(k) is type(x) is str for k, x in value.items()):
        return value
    return FrozenMap(
        (key, at(key_path(key), text, str(item) if type(item) is int else item))
        for key, item in table(value).items()
    )


def data_table(value: Mapping[str, object]) -> FrozenMap[Any]:
    """Convert params, which may hold whatever JSON can."""
    return EMPTY if value is EMPTY else FrozenMap(_data(table(value), _MAX_NESTING))


def _data(value: object, depth: int) -> Any:
    if depth == 0:
        raise PolicyError(f"this is nested deeper than the limit of {_MAX_NESTING}.")
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Mapping):
        return {
            key: at(key_path(key), lambda item: _data(item, depth - 1), item)
            for key, item in table(value).items()
        }
    if isinstance(value, list | tuple):
        return list(each(lambda item: _data(item, depth - 1), value))
    if isinstance(value, int | float) and abs(value) < 2**63 and math.isfinite(value):
        return value
    if value is None:
        return None
    raise PolicyError(f"{quoted(value)} cannot be stored. Write it as text, in quotes.")
