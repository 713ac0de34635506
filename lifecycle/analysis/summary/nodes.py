"""Finding a node on which jobs fail that succeed elsewhere.

Like is compared with like: jobs of one user whose names differ at most in numbers. If nodes made
no difference, the failures of such jobs would fall on nodes at random, and each node's count would
be a sum of hypergeometric draws. Hoeffding's bound (1963, theorems 1 and 4) limits the chance of
a count as high as the one seen, and that is multiplied by the number of nodes, any of which might
have been the unlucky one.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import exp, log
from typing import NamedTuple

from lifecycle.analysis.names import without_numbers
from lifecycle.analysis.summary.tally import SUCCEEDED
from lifecycle.core.rows import JobRow
from lifecycle.core.vocabulary import Cause

MAX_CHANCE = 0.01  # of accusing any node, where all are alike
MIN_RATIO = 2  # among very many jobs, even a slight difference is no chance

# The other causes follow from the request or from the site's rules.
_FAULTS = (Cause.TOOL_ERROR, Cause.NODE_LOST, Cause.ABORTED, Cause.STAGING, Cause.UNKNOWN)
_TELLING = frozenset({SUCCEEDED, *_FAULTS})
_MAX_CELLS = 100_000


class SuspectNode(NamedTuple):
    name: str
    jobs: int
    failed: int
    elsewhere: float  # the share of such jobs that failed on other nodes


class _Count:
    __slots__ = ("failed", "jobs")

    def __init__(self) -> None:
        self.jobs = self.failed = 0


class NodeEvidence:
    def __init__(self) -> None:
        self._cells: dict[tuple[str, str | None, str], _Count] = {}  # by name, user and node

    def add(self, row: JobRow, tool: str) -> None:
        # A job counts once on a node, or one broken job's retries would pass for many witnesses.
        # An attempt on several nodes does not say which of them was at fault.
        counted = set()
        for attempt in row.attempts:
            nodes = attempt.nodes
            if attempt.outcome not in _TELLING or len(nodes) != 1 or nodes in counted:
                continue
            counted.add(nodes)
            key = without_numbers(tool), row.labels.get("user"), nodes[0]
            if (cell := self._cells.get(key)) is None:
                if len(self._cells) >= _MAX_CELLS:
                    continue
                cell = self._cells[key] = _Count()
            cell.jobs += 1
            cell.failed += attempt.outcome != SUCCEEDED

    def suspects(self) -> list[SuspectNode]:
        """Return the nodes whose failures are no chance, those with most first."""
        kinds: defaultdict[tuple[str, str | None], _Count] = defaultdict(_Count)
        for (name, user, _), cell in self._cells.items():
            kinds[name, user].jobs += cell.jobs
            kinds[name, user].failed += cell.failed
        compared = defaultdict(list)
        for (name, user, node), cell in self._cells.items():
            if (everywhere := kinds[name, user]).jobs > cell.jobs:
                compared[node].append((cell, everywhere))
        return sorted(_suspects(compared), key=lambda node: (-node.failed, node.name))


def _suspects(compared: dict[str, list[tuple[_Count, _Count]]]) -> Iterator[SuspectNode]:
    for node, pairs in compared.items():
        jobs = failed = 0
        by_chance = as_elsewhere = 0.0
        for here, everywhere in pairs:
            jobs += here.jobs
            failed += here.failed
            by_chance += here.jobs * everywhere.failed / everywhere.jobs
            other_jobs = everywhere.jobs - here.jobs
            as_elsewhere += here.jobs * (everywhere.failed - here.failed) / other_jobs
        is_worse = failed > by_chance and failed >= MIN_RATIO * as_elsewhere
        if is_worse and _chance(failed, jobs, by_chance) * len(compared) <= MAX_CHANCE:
            yield SuspectNode(node, jobs, failed, as_elsewhere / jobs)


def _chance(failed: int, jobs: int, expected: float) -> float:
    """Bound the chance that so many of the jobs fail, or more, where fewer are expected to."""
    exponent = failed * log(failed / expected)
    if succeeded := jobs - failed:
        exponent += succeeded * log(succeeded / (jobs - expected))
    return exp(-exponent)
