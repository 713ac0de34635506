"""What a job asks for."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from attrs import field

from lifecycle.core import values as v
from lifecycle.core.errors import PolicyError
from lifecycle.core.units import Size, parse_duration
from lifecycle.core.values import EMPTY, FrozenMap, immutable, replace
from lifecycle.core.vocabulary import Preemptible

RESOURCES = ("memory", "walltime", "cores", "gpus")


def _memory(value: Size | str | None) -> Size | None:
    return None if value is None else Size.parse(value)


def _walltime(value: timedelta | str | None) -> timedelta | None:
    return None if value is None else parse_duration(value)


def node_kind(value: str | None) -> Preemptible | None:
    return None if value is None else v.member(Preemptible, value)


@immutable(kw_only=True, field_transformer=v.naming_errors)
class Resources:
    """Amounts, each None where nothing is said."""

    memory: Size | None = field(default=None, converter=_memory)
    walltime: timedelta | None = field(default=None, converter=_walltime)
    cores: int | None = field(default=None, converter=v.optional_count)
    gpus: int | None = field(default=None, converter=v.optional_count)

    def amounts(self) -> Iterator[tuple[str, Any]]:
        """Yield the name and amount of each resource that is set."""
        for name in RESOURCES:
            if (amount := getattr(self, name)) is not None:
                yield name, amount

    def under(self, other: "Resources") -> "Resources":
        """Return these amounts, replaced by those that *other* sets."""
        return replace(NOTHING, **dict((*self.amounts(), *other.amounts())))


NOTHING = Resources()


def to_resources(value: Resources | Mapping[str, object]) -> Resources:
    built = v.build(Resources, value)
    return built if type(built) is Resources else NOTHING.under(built)


def refuse_zero(asked: Resources) -> None:
    """Refuse a zero, which schedulers take to mean the whole node or no limit."""
    for name, amount in asked.amounts():
        if name != "gpus" and amount in (Size(0), timedelta(0), 0):
            raise PolicyError("this must be above zero. Leave it out to set no amount.", name)


@immutable(kw_only=True, field_transformer=v.naming_errors)
class Request(Resources):
    preemptible: Preemptible | None = field(default=None, converter=node_kind)
    requires: tuple[str, ...] = field(default=(), converter=v.texts)
    destination: str | None = field(default=None, converter=v.optional_text)
    params: FrozenMap[Any] = field(default=EMPTY, converter=v.data_table)
    env: FrozenMap[str] = field(default=EMPTY, converter=v.text_table)

    def overridden_by(self, other: "Request") -> "Request":
        return replace(
            self,
            **dict(other.amounts()),
            preemptible=other.preemptible or self.preemptible,
            requires=other.requires or self.requires,
            destination=other.destination or self.destination,
            params=FrozenMap(self.params | other.params) if other.params else self.params,
            env=FrozenMap(self.env | other.env) if other.env else self.env,
        )


NO_REQUEST = Request()


def to_request(value: Request | Mapping[str, object]) -> Request:
    return v.build(Request, value)
