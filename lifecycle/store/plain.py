"""Events as plain data, and strictly back again.

cattrs by default turns "3" and 3.9 into 3. The hooks here refuse instead, and name the field.
"""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import lru_cache, partial
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import attrs
import msgpack
from cattrs import ClassValidationError, Converter, ForbiddenExtraKeysError
from cattrs.fns import identity

from lifecycle.core import values as v
from lifecycle.core.errors import InvalidFact, PolicyError, quoted, suggestion
from lifecycle.core.events import BY_TAG, Event
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request, Resources
from lifecycle.core.spelling import spelled
from lifecycle.core.units import Size, exact_duration, parse_duration
from lifecycle.store.sentences import as_reasons, as_sentences

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

Hook = Callable[[Any], Any]

_EVENTS: frozenset[Any] = frozenset(BY_TAG.values())
_NESTED: tuple[type, ...] = (Destination, Request, Resources)
_SHARED_BYTES = 2_048
# Format 1 has no field for an implied directory. To release 0.1 this is the same directory.
_IMPLIED = "/./."
# Nor for the input's size, which a job gets unasked. In a record it is a label, which 0.1 can read.
_INPUT_BYTES = "lifecycle:input_bytes"


class Plain:
    """Converts events. Unless *readable*, amounts and times are integers, and tables are packed."""

    def __init__(
        self,
        *,
        readable: bool,
        digest_of: Callable[[Policy], str],
        policy_of: Callable[[str], Policy],
    ) -> None:
        self._converter = _READABLE if readable else _PACKED
        self._digest_of = digest_of
        self._policy_of = policy_of

    def fields_of(self, event: Event) -> dict[str, Any]:
        """Return the fields of a checked event that are not at their defaults."""
        fields: dict[str, Any] = self._converter.unstructure(as_sentences(event))
        if "policy" in fields:
            fields["policy"] = self._digest_of(fields["policy"])
        if fields.pop("directory_implied", False):
            fields["directory"] += _IMPLIED
        if "input_size" in fields and self._converter is _PACKED:
            size = {_INPUT_BYTES: str(fields.pop("input_size"))}
            fields["labels"] = fields.get("labels", v.EMPTY) | size
        return fields

    def event(self, tag: object, fields: object) -> Event:
        if not isinstance(tag, str) or tag not in BY_TAG:
            raise InvalidFact(f"{quoted(tag)} is not an event. {suggestion(tag, BY_TAG)}")
        if not isinstance(fields, dict):
            raise InvalidFact(f"{tag}: {quoted(fields)} is not a table of fields.")
        if isinstance(digest := fields.get("policy"), str):
            try:
                fields = fields | {"policy": self._policy_of(digest)}
            except PolicyError as error:
                raise InvalidFact(f"{tag}: {error.within('policy')}") from None
        if isinstance(path := fields.get("directory"), str) and path.endswith(_IMPLIED):
            fields = fields | {"directory": path.removesuffix(_IMPLIED), "directory_implied": True}
        labels = fields.get("labels") if self._converter is _PACKED else None
        if isinstance(labels, dict) and str(labels.get(_INPUT_BYTES)).isdecimal():
            labels = dict(labels)
            fields = fields | {"input_size": int(labels.pop(_INPUT_BYTES)), "labels": labels}
        return _structured(self._converter, BY_TAG[tag], fields)


def checked(event: Event) -> Event:
    """Return the event as it would be read back. Raise InvalidFact if it would not be."""
    if type(event) not in _EVENTS:
        raise InvalidFact(f"{quoted(event)} is not one of lifecycle.events")
    return _structured(_READABLE, type(event), vars(event))


def field_types(cls: Any) -> dict[str, Any]:
    """Return the type of each field of an event, less the None or str that it may also be."""
    return {field.name: _main_type(field.type) for field in attrs.fields(cls)}


def _main_type(kind: Any) -> Any:
    main = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    return get_origin(main) or main


def _structured(converter: Converter, cls: type[Event], fields: Mapping[str, Any]) -> Event:
    try:
        return as_reasons(converter.structure(fields, cls))
    except ClassValidationError as errors:
        raise InvalidFact(f"{cls.tag}: {_problem(errors)}") from None


def _problem(errors: ClassValidationError) -> str:
    """Word the first of the errors. An unknown field comes first: it may be one that is missing."""
    in_fields, others = errors.group_exceptions()
    for other in others:
        if isinstance(other, ForbiddenExtraKeysError):
            name = min(other.extra_fields, key=str)
            hint = suggestion(name, field_types(other.cl))
            return f"{quoted(name)} is not one of its fields. {hint}"
    for error, field in in_fields:
        if isinstance(error, PolicyError):
            return str(error.within(field.name))
        if isinstance(error, OverflowError):
            return f"{field.name}: the value is out of range."
        if not isinstance(error, KeyError):
            return f"{field.name}: {error}"
    return f"it needs {' and '.join(field.name for _, field in in_fields)}."


def _converter(readers: Mapping[type, Hook], writers: Mapping[type, Hook]) -> Converter:
    """Return a converter for events, in which each field has the hooks of its main type."""

    def reader(kind: Any) -> Callable[[Any, Any], Any]:
        main = _main_type(kind)
        read = partial(v.member, main) if issubclass(main, StrEnum) else readers[main]
        optional = NoneType in get_args(kind)
        return lambda value, _: None if value is None and optional else read(value)

    def writer(kind: Any) -> Hook:
        return writers.get(_main_type(kind), identity)

    converter = Converter(omit_if_default=True, forbid_extra_keys=True)
    converter.register_structure_hook_factory(lambda kind: kind not in _EVENTS, reader)
    converter.register_unstructure_hook_factory(lambda kind: kind not in _EVENTS, writer)
    for kind in (bool, int, str):  # cattrs's own hooks for these would come before any factory
        converter.register_structure_hook(kind, reader(kind))
    converter.register_structure_hook(StrEnum, lambda value, kind: v.member(kind, value))
    return converter


def _integer(value: object) -> int:
    if type(value) is not int:
        raise PolicyError(f"{quoted(value)} is not a whole number.")
    if not -(2**63) <= value < 2**63:
        raise PolicyError("the number is too large to store.")
    return value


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


def _unpacked(cls: Any, packed: bytes) -> Any:
    return v.build(cls, msgpack.unpackb(packed))


# Many jobs have the same destinations and requests, and being immutable those can be shared.
_shared = lru_cache(maxsize=4_096)(_unpacked)


def _nested(cls: Any, packed: object) -> Any:
    if type(packed) is not bytes:
        raise PolicyError(f"this is not a packed {cls.__name__}.")
    return (_unpacked if len(packed) > _SHARED_BYTES else _shared)(cls, packed)


_ALIKE: dict[type, Hook] = {
    int: _integer,
    str: v.text,
    bool: v.flag,
    tuple: _texts,
    v.FrozenMap: v.text_table,
    Policy: _policy,
}
_READABLE = _converter(
    readers={
        **_ALIKE,
        Size: Size.parse,
        timedelta: parse_duration,
        datetime: _time,
        **{cls: partial(v.build, cls) for cls in _NESTED},
    },
    writers={
        Size: Size.exact,
        timedelta: exact_duration,
        datetime: datetime.isoformat,
        **dict.fromkeys(_NESTED, spelled),
    },
)
_PACKED = _converter(
    readers={
        **_ALIKE,
        Size: Size,
        timedelta: lambda count: _integer(count) * MICROSECOND,
        datetime: lambda count: EPOCH + _integer(count) * MICROSECOND,
        **{cls: partial(_nested, cls) for cls in _NESTED},
    },
    writers={
        Size: lambda size: size.bytes,
        timedelta: lambda span: span // MICROSECOND,
        datetime: lambda at: (at - EPOCH) // MICROSECOND,
        **dict.fromkeys(_NESTED, lambda value: msgpack.packb(spelled(value))),
    },
)
