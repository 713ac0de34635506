"""Events and policies as plain data, and strictly back again.

cattrs by default turns "3" and 3.9 into 3. The hooks here refuse instead, and name the field.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cache, lru_cache, partial
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, get_args, get_origin

import attrs
import msgpack

from lifecycle.core import values as v
from lifecycle.core.errors import InvalidFact, PolicyError, quoted, suggestion
from lifecycle.core.events import BY_TAG, Created, Event
from lifecycle.core.expressions import Expression
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request, Resources
from lifecycle.core.rules import Growth
from lifecycle.core.units import Size, exact_duration, parse_duration
from lifecycle.store import forks

if TYPE_CHECKING:
    from cattrs import Converter

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

Hook = Callable[[Any], Any]

_EVENTS: frozenset[Any] = frozenset(BY_TAG.values())
_NESTED: tuple[type, ...] = (Destination, Request, Resources)
_SHARED_BYTES = 2_048
# Format 1 has no field for an implied directory. To release 0.1 this is the same directory.
_IMPLIED = "/./."


@cache
def _spelling() -> "Converter":
    """Return the converter that spells values as a policy file does. Most facts need none."""
    with forks.held_off():
        from cattrs import Converter

    converter = Converter(omit_if_default=True, unstruct_collection_overrides={tuple: list})
    converter.register_unstructure_hook(Size, Size.exact)
    converter.register_unstructure_hook(timedelta, exact_duration)
    converter.register_unstructure_hook(Growth, Growth.spelling)
    converter.register_unstructure_hook(Expression, str)
    converter.register_unstructure_hook_func(_is_table, dict)
    return converter


def _is_table(kind: Any) -> bool:
    return (get_origin(kind) or kind) is v.FrozenMap


def _spelled(value: object) -> dict[str, Any]:
    plain: dict[str, Any] = _spelling().unstructure(value)
    return plain


def _packed(value: object) -> bytes:
    return msgpack.packb(_spelled(value))


def _unpacked(cls: Any, packed: bytes) -> Any:
    return v.build(cls, msgpack.unpackb(packed))


# Many jobs have the same destinations and requests, and being immutable those can be shared.
_shared = lru_cache(maxsize=4_096)(_unpacked)


def _nested(cls: Any, packed: object) -> Any:
    if type(packed) is not bytes:
        raise PolicyError(f"this is not a packed {cls.__name__}.")
    return (_unpacked if len(packed) > _SHARED_BYTES else _shared)(cls, packed)


def policy_to_plain(policy: Policy) -> dict[str, Any]:
    return _spelled(policy)


def policy_from_plain(plain: object) -> Policy:
    return v.build(Policy, plain)


class Plain:
    """Converts events. Unless *readable*, amounts and times are integers, and tables are packed."""

    def __init__(
        self,
        *,
        readable: bool,
        digest_of: Callable[[Policy], str],
        policy_of: Callable[[str], Policy],
    ) -> None:
        self._writers: dict[type, Hook] = {
            Size: Size.exact if readable else lambda size: size.bytes,
            timedelta: exact_duration if readable else lambda span: span // MICROSECOND,
            datetime: datetime.isoformat if readable else lambda at: (at - EPOCH) // MICROSECOND,
            Policy: digest_of,
            **dict.fromkeys(_NESTED, _spelled if readable else _packed),
        }
        self._readers = {
            **_CHECKS,
            Policy: lambda digest: policy_of(_text(digest)),
        }
        if not readable:
            self._readers |= {
                **{cls: partial(_nested, cls) for cls in _NESTED},
                Size: Size,
                timedelta: lambda count: _integer(count) * MICROSECOND,
                datetime: lambda count: EPOCH + _integer(count) * MICROSECOND,
            }
        self._reading = cache(partial(_hooks, self._readers))

    def fields_of(self, event: Event) -> dict[str, Any]:
        """Return the fields of a checked event that are not at their defaults."""
        cls: Any = type(event)
        defaults, writers = _defaults(cls), self._writers
        fields = {}
        for name, value in vars(event).items():
            if value is not defaults[name] and value != defaults[name]:
                write = writers.get(type(value))
                fields[name] = write(value) if write else value
        if fields.pop("directory_implied", False):
            fields["directory"] += _IMPLIED
        return fields

    def event(self, tag: object, fields: object) -> Event:
        if not isinstance(tag, str) or tag not in BY_TAG:
            raise InvalidFact(f"{quoted(tag)} is not an event. {suggestion(tag, BY_TAG)}")
        cls: Any = BY_TAG[tag]
        if not isinstance(fields, Mapping):
            raise InvalidFact(f"{tag}: {quoted(fields)} is not a table of fields.")
        return self.built(cls, fields.items())

    def built(self, cls: Any, fields: Iterable[tuple[str, object]]) -> Event:
        event = _built(cls, self._reading(cls), fields)
        if isinstance(event, Created) and event.directory and event.directory.endswith(_IMPLIED):
            directory = event.directory.removesuffix(_IMPLIED)
            return attrs.evolve(event, directory=directory, directory_implied=True)
        return event

    @staticmethod
    def checked(event: Event) -> Event:
        cls: Any = type(event)
        if cls not in _EVENTS:
            raise InvalidFact(f"{quoted(event)} is not one of lifecycle.events")
        defaults = _defaults(cls)
        given = [item for item in vars(event).items() if item[1] is not defaults[item[0]]]
        return _built(cls, _checking(cls), given)


def _built(cls: Any, hooks: Mapping[str, Hook], fields: Iterable[tuple[str, object]]) -> Event:
    """The hooks do all that the class's converters would, so its slower __init__ is left out."""
    event: Event = object.__new__(cls)
    values = event.__dict__
    values |= _defaults(cls)
    name = ""
    try:
        for name, value in fields:
            values[name] = hooks[name](value)
    except PolicyError as error:
        problem = str(error.within(name))
    except OverflowError:
        problem = f"{name}: the value is out of range."
    except KeyError:
        problem = f"{quoted(name)} is not one of its fields. {suggestion(name, hooks)}"
    else:
        if not (lacking := [key for key in _required(cls) if values[key] is attrs.NOTHING]):
            return event
        problem = f"it needs {' and '.join(lacking)}."
    raise InvalidFact(f"{cls.tag}: {problem}")


@cache
def _required(cls: Any) -> list[str]:
    return [name for name, default in _defaults(cls).items() if default is attrs.NOTHING]


@cache
def _defaults(cls: Any) -> dict[str, Any]:
    return {field.name: field.default for field in attrs.fields(cls)}


def field_types(cls: Any) -> dict[str, Any]:
    """Return the type of each field of an event, less the None or str that it may also be."""
    return {field.name: _main_type(field.type) for field in attrs.fields(cls)}


def _main_type(kind: Any) -> Any:
    main = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    return get_origin(main) or main


def _hooks(readers: Mapping[type, Hook], cls: Any) -> dict[str, Hook]:
    hooks = {}
    for field in attrs.fields(cls):
        kind = _main_type(field.type)
        hook = partial(v.member, kind) if issubclass(kind, StrEnum) else readers[kind]
        hooks[field.name] = _or_none(hook) if NoneType in get_args(field.type) else hook
    return hooks


def _or_none(hook: Hook) -> Hook:
    return lambda value: None if value is None else hook(value)


def _integer(value: object) -> int:
    if type(value) is int and -(2**63) <= value < 2**63:
        return value
    if type(value) is not int:
        raise PolicyError(f"{quoted(value)} is not a whole number.")
    raise PolicyError("the number is too large to store.")


def _text(value: Any) -> str:
    return value if type(value) is str else v.text(value)


def _texts(value: Any) -> tuple[str, ...]:
    plain = type(value) in (list, tuple) and all(type(item) is str for item in value)
    return tuple(value) if plain else v.texts(value)


def _time(value: object) -> datetime:
    try:
        at = datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        at = None
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise PolicyError(f'{quoted(value)} is not a time with a zone, like "2026-01-31T09:00Z".')
    return at.astimezone(UTC)


def _policy(value: object) -> Policy:
    if not isinstance(value, Policy):
        raise PolicyError(f"{quoted(value)} is not a Policy. Read one with load_policy().")
    return value


_CHECKS: dict[type, Hook] = {
    int: _integer,
    str: _text,
    bool: v.flag,
    tuple: _texts,
    v.FrozenMap: v.text_table,
    Size: Size.parse,
    timedelta: parse_duration,
    datetime: _time,
    Policy: _policy,
    **{cls: partial(v.build, cls) for cls in _NESTED},
}
_checking = cache(partial(_hooks, _CHECKS))
