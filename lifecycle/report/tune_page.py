"""A tuning as a page to share."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from lifecycle.analysis.tune import Proposal, Tuning
from lifecycle.report import tune
from lifecycle.report.page import environment
from lifecycle.report.text import show_size

_CHARTED = 25
_BINS = 80
_TICKS = 6


class PeakChart(NamedTuple):
    """Places are percentages along a logarithmic axis of memory."""

    ticks: list[tuple[float, str]]
    bars: list[tuple[float, float]]  # where peaks lie, and how many against the commonest
    asked: float | None
    rungs: list[float]


def tuning_page(tuning: Tuning, source: str, remarks: Sequence[str] = ()) -> str:
    charted = [(each, _chart(each)) for each in tuning.proposals[:_CHARTED]]
    template = environment().get_template("tune.html")
    return template.render(
        tuning=tuning, source=source, remarks=remarks, charted=charted, words=tune, bins=_BINS
    )


def _chart(proposal: Proposal) -> PeakChart:
    peaks, asked, ladder = proposal.peaks, proposal.usual_request, proposal.plan.ladder
    shown = [*peaks[:1], *peaks[-1:], *ladder[:3], *([asked] if asked else [])]
    low, high = math.floor(math.log2(min(shown)) - 0.2), math.ceil(math.log2(max(shown)) + 0.2)

    def place(amount: float) -> float:
        return round(100 * (math.log2(amount) - low) / (high - low), 2)

    bins = Counter(int(place(peak) * _BINS / 100) for peak in peaks)
    powers = range(max(low, 17), high, math.ceil((high - low) / _TICKS))
    return PeakChart(
        [(place(2**power), show_size(2**power)) for power in powers],
        [(100 * at / _BINS, round(100 * n / max(bins.values()))) for at, n in sorted(bins.items())],
        place(asked) if asked else None,
        [place(rung) for rung in ladder if rung < 2**high],
    )
