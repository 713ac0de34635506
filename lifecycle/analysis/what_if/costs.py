"""What attempts cost, where all that is known may be a range."""

from math import inf
from typing import NamedTuple

from lifecycle.core.request import Resources
from lifecycle.core.units import GIB


class Bounds(NamedTuple):
    least: float
    most: float

    @classmethod
    def exactly(cls, value: float) -> "Bounds":
        return cls(value, value)

    @property
    def is_exact(self) -> bool:
        return self.least == self.most

    def plus(self, other: "Bounds") -> "Bounds":
        return Bounds(self.least + other.least, self.most + other.most)

    def times(self, factor: float) -> "Bounds":
        return Bounds(self.least * factor, self.most * factor) if factor else ZERO

    def or_else(self, other: "Bounds") -> "Bounds":
        return Bounds(min(self.least, other.least), max(self.most, other.most))


ZERO = Bounds(0, 0)
ANY = Bounds(0, inf)


class Cost(NamedTuple):
    attempts: Bounds = ZERO
    gib_hours: Bounds = ZERO
    core_hours: Bounds = ZERO
    hours_to_result: Bounds = ZERO  # running and rules' delays; a queue's wait cannot be rerun

    @classmethod
    def of(cls, given: Resources, seconds: Bounds, delay_seconds: float = 0) -> "Cost":
        hours = seconds.times(1 / 3_600)
        unknown = ANY if hours.most else ZERO
        return cls(
            Bounds.exactly(1),
            hours.times(given.memory.bytes / GIB) if given.memory else unknown,
            hours.times(given.cores or 1) if given.cores or given.memory else unknown,
            hours.plus(Bounds.exactly(delay_seconds / 3_600)),
        )

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*map(Bounds.plus, self, other))

    def or_else(self, other: "Cost") -> "Cost":
        return Cost(*map(Bounds.or_else, self, other))


UNKNOWN_COST = Cost(ANY, ANY, ANY, ANY)
