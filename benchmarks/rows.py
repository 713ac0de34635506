"""One line of the benchmark's table."""

from statistics import median
from typing import NamedTuple

Samples = dict[str, list[float]]


class Row(NamedTuple):
    """The first of the *samples* is held against the second, round by round.

    The ratio is of costs under *at_most*, and otherwise of speeds.
    """

    title: str
    unit: str
    samples: Samples
    at_least: float | None = None  # times as fast
    at_most: float | None = None  # times as much

    def ratios(self, other: str) -> list[float]:
        pairs = zip(next(iter(self.samples.values())), self.samples[other], strict=True)
        lower_is_faster = self.at_most is None and not self.unit.endswith("/s")
        return [b / a if lower_is_faster else a / b for a, b in pairs]

    def __str__(self) -> str:
        _, second, *others = self.samples
        ratios = self.ratios(second)
        ratio = median(ratios)
        if self.at_most is not None:
            target, met = f" as much, target at most {self.at_most}", ratio <= self.at_most
        else:
            assert self.at_least is not None
            target, met = f" as fast, target at least {self.at_least}", ratio >= self.at_least
        verdict = "met" if met else "MISS"
        figures = ", ".join(f"{name} {_round(median(s))}" for name, s in self.samples.items())
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
        beside = "".join(f"; against {o} {median(self.ratios(o)):.2f}x" for o in others)
        return (
            f"{verdict:4}  {self.title}: {ratio:.2f}x{spread}{target}{beside}\n"
            f"      {self.unit}: {figures}"
        )


def _round(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
