"""One line of the benchmark's table."""

from statistics import median
from typing import NamedTuple

Samples = dict[str, list[float]]


class Row(NamedTuple):
    """The first of the *samples* is held against the second, round by round."""

    title: str
    unit: str
    samples: Samples
    at_least: float | None = None  # times as fast
    at_most: float | None = None  # times as much

    def ratios(self, other: str) -> list[float]:
        pairs = zip(next(iter(self.samples.values())), self.samples[other], strict=True)
        lower_is_faster = self.at_least is not None and not self.unit.endswith("/s")
        return [b / a if lower_is_faster else a / b for a, b in pairs]

    def __str__(self) -> str:
        _, second, *others = self.samples
        ratios = self.ratios(second)
        ratio = median(ratios)
        if self.at_least is not None:
            target, met = f"at least {self.at_least}", ratio >= self.at_least
        else:
            assert self.at_most is not None
            target, met = f"at most {self.at_most}", ratio <= self.at_most
        figures = ", ".join(f"{name} {_round(median(s))}" for name, s in self.samples.items())
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
        usual = f"; against usual {median(self.ratios('usual')):.2f}x" if "usual" in others else ""
        return (
            f"{'met ' if met else 'MISS'}  {self.title}: {ratio:.2f}x{spread}, target {target}"
            f"{usual}\n      {self.unit}: {figures}"
        )


def _round(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"
