"""How a tool's need follows the size of its input: along a line, or by a power law."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MAX_POWER = 1.5
_MAX_PULL = 0.95
_MAX_LOG = 50


class Trend(NamedTuple):
    """MiB of memory for MiB of input."""

    floor: float
    base: float
    slope: float
    power: float = 1

    def at(self, input_mib: float) -> float:
        return max(self.floor, self.base + self.slope * math.pow(input_mib, self.power))

    def times(self, factor: float) -> "Trend":
        """Scale it, to numbers that people can read. A negative base cancels digits."""
        digits = 4 if self.base < 0 else 3
        base, slope = (float(f"{n * factor:.{digits}g}") for n in (self.base, self.slope))
        return Trend(math.ceil(self.floor * factor), base, slope, self.power)

    def formula(self, input_mib: str = "input_mib") -> str:
        """Spell it as an expression, which is also Python."""
        term = f"{self.slope:.10g} * {input_mib}"
        term += "" if self.power == 1 else f" ** {self.power:g}"
        if self.base:
            term += f" {'+' if self.base > 0 else '-'} {abs(self.base):.10g}"
        return term if self.base >= self.floor else f"max({self.floor:.10g}, {term})"


def trends(
    sizes: Sequence[float], needs: Sequence[float], weights: Sequence[float]
) -> Iterator[tuple[Trend, list[float]]]:
    """Yield each rising trend, with what it gives each job if that job is left out of the fit."""
    floor = min(needs)
    base, slope, left_out = _line(sizes, needs, weights)
    if slope > 0:
        yield Trend(floor, base, slope), [max(floor, guess) for guess in left_out]
    logs = [math.log(size) for size in sizes]
    base, slope, left_out = _line(logs, [math.log(need) for need in needs], weights)
    if 0 < (power := round(slope, 2)) <= _MAX_POWER:
        base += (slope - power) * sum(logs) / len(logs)
        guesses = [max(floor, math.exp(min(guess, _MAX_LOG))) for guess in left_out]
        yield Trend(floor, 0, math.exp(base), power), guesses


def _line(
    xs: Sequence[float], ys: Sequence[float], weights: Sequence[float]
) -> tuple[float, float, list[float]]:
    """Fit by weighted least squares. A point's leverage gives its leave-one-out value."""
    total, points = sum(weights), list(zip(xs, ys, weights, strict=True))
    mean_x = sum(x * w for x, _, w in points) / total
    mean_y = sum(y * w for _, y, w in points) / total
    spread = sum(w * (x - mean_x) ** 2 for x, _, w in points)
    if min(xs) == max(xs) or not spread:
        return mean_y, 0, []
    slope = sum(w * (x - mean_x) * (y - mean_y) for x, y, w in points) / spread
    base = mean_y - slope * mean_x
    left_out = [
        y
        - (y - base - slope * x) / (1 - min(w / total + w * (x - mean_x) ** 2 / spread, _MAX_PULL))
        for x, y, w in points
    ]
    return base, slope, left_out
