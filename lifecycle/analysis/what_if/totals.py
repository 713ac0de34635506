"""Many comparisons, added up in constant memory."""

from collections import Counter

from lifecycle.analysis.what_if.costs import ANY, ZERO, Bounds, Cost
from lifecycle.analysis.what_if.rerun import Comparison
from lifecycle.core.events import Succeeded

_MAX_NAMED = 10


class Totals:
    def __init__(self) -> None:
        self.jobs = self.undetermined = self.without_request = self.recorded_succeeded = 0
        self.overruled: Counter[str] = Counter()
        self.succeeded = ZERO
        self.recorded = self.rerun = Cost()
        self.counted = [0] * len(Cost._fields)  # the jobs in each total
        self.changes: Counter[str] = Counter()
        self.named: dict[str, list[Comparison]] = {"saved": [], "lost": []}

    def known(self, cost: Cost) -> Cost:
        """Return the totals, but no zero for one that no job could be counted in."""
        return Cost._make(
            part if n or not self.jobs else ANY for n, part in zip(self.counted, cost, strict=True)
        )

    def add(self, comparison: Comparison) -> None:
        recorded, verdicts = comparison.recorded, comparison.verdicts
        self.jobs += 1
        self.undetermined += not comparison.determined
        self.overruled.update(comparison.overruled)
        self.without_request += any(given.memory is None for given, _ in recorded.attempts)
        self.recorded_succeeded += recorded.verdict == Succeeded.tag
        succeeds = Bounds(int(verdicts == [Succeeded.tag]), int(Succeeded.tag in verdicts))
        self.succeeded = self.succeeded.plus(succeeds)
        # What the record does not tell is left out on both sides.
        known = [was.is_exact for was in recorded.cost]
        self.recorded = self.recorded.plus(_only(known, recorded.cost))
        self.rerun = self.rerun.plus(_only(known, comparison.cost))
        self.counted = [
            count + is_known for count, is_known in zip(self.counted, known, strict=True)
        ]
        self.changes[change := change_of(comparison)] += 1
        if change in self.named and len(self.named[change]) < _MAX_NAMED:
            self.named[change].append(comparison)


def _only(known: list[bool], cost: Cost) -> Cost:
    return Cost._make(part if keep else ZERO for keep, part in zip(known, cost, strict=True))


def change_of(comparison: Comparison) -> str:
    """Return saved, lost or same; or maybe_saved or maybe_lost, if the records cannot tell."""
    succeeds = {verdict == Succeeded.tag for verdict in comparison.verdicts}
    succeeded = comparison.recorded.verdict == Succeeded.tag
    if succeeds == {succeeded}:
        return "same"
    change = "lost" if succeeded else "saved"
    return change if len(succeeds) == 1 else f"maybe_{change}"
