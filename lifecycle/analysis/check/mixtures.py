"""The ids that get the settings of several entries of `tools` at once.

A mixture is built from its last entry backwards, and takes in only an entry that still has a say:
one with rules, or with a key that no later one sets. So thousands of entries that set the same
keys cost nothing. Of the others, only those are tried that begin, or end, like the mixture.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from attrs import evolve

from lifecycle.analysis.check.globs import Glob, Starts, common_id
from lifecycle.analysis.check.results import Finding, Kind
from lifecycle.analysis.check.subjects import ADVICE, CheckedTool, templates
from lifecycle.core.errors import quoted
from lifecycle.core.policy import Policy, Tool

# Each bound is a base and a share for every entry, which keeps the cost linear.
_STEPS, _STEPS_PER_ENTRY = 200_000, 500
_MIXTURES, _MIXTURES_PER_ENTRY = 500, 1


class _Shape(NamedTuple):
    keys: frozenset[str]
    has_rules: bool


class Mixtures:
    """*found* has pairs first. *left* is an entry whose mixtures were not all found."""

    def __init__(self, policy: Policy) -> None:
        self._entries = entries = policy.tools
        self._globs = globs = [Glob.parse(entry.pattern) for entry in entries]
        self._shapes = [_shape(entry) for entry in entries]
        self._steps_left = _STEPS + _STEPS_PER_ENTRY * len(entries)
        by_shape: dict[_Shape, list[int]] = {}
        for index, shape in enumerate(self._shapes):
            # An entry without a wildcard has one id, which is checked with all that match it.
            if any(shape) and not globs[index].is_literal:
                by_shape.setdefault(shape, []).append(index)
        self._ends = {
            shape: (Starts({n: globs[n].head for n in of}), Starts({n: globs[n].tail for n in of}))
            for shape, of in by_shape.items()
        }
        self.found: list[CheckedTool] = []
        self.left: str | None = None
        self._find(sorted(index for of in by_shape.values() for index in of))

    def _find(self, starts: list[int]) -> None:
        most = _MIXTURES + _MIXTURES_PER_ENTRY * len(self._entries)
        pending: deque[tuple[int, ...]] = deque((index,) for index in starts)
        while pending:
            later = pending.popleft()
            path = self._entries[later[-1]].path
            for index in self._candidates(later):
                mixed = (index, *later)
                tool, steps = common_id([self._globs[n] for n in mixed], self._steps_left)
                self._steps_left -= steps
                if tool is not None:
                    patterns = tuple(self._entries[n].pattern for n in mixed)
                    self.found.append(CheckedTool(tool, tool, path, mixes=patterns))
                    pending.append(mixed)
                if self._steps_left <= 0 or len(self.found) > most:
                    break
            if self._steps_left <= 0 or len(self.found) > most:
                self.left = path
                return

    def _candidates(self, later: tuple[int, ...]) -> Iterator[int]:
        taken = frozenset(key for n in later for key in self._shapes[n].keys)
        head = max((self._globs[n].head for n in later), key=len)
        tail = max((self._globs[n].tail for n in later), key=len)
        for shape, (heads, tails) in self._ends.items():
            self._steps_left -= 1
            if shape.has_rules or shape.keys - taken:
                ways = (heads, heads.spans(head)), (tails, tails.spans(tail))
                ends, spans = min(ways, key=lambda way: sum(map(len, way[1])))
                self._steps_left -= sum(map(len, spans)) // 10
                yield from sorted(index for index in ends.keys(spans) if index < later[0])


def unexplored_mixtures(path: str) -> Finding:
    message = (
        "an id that matches several entries gets the settings of all. There are too many such "
        f"mixtures, and some of this entry's and others' were not explored. {ADVICE}"
    )
    return Finding(Kind.TOOL_ID, path, message)


def as_overlap(found: Finding, mixture: CheckedTool) -> Finding:
    """Make a warning of a fault that needs a mixture, since no real tool may have such an id."""
    named = " and ".join(quoted(pattern) for pattern in mixture.mixes)
    message = f"an id can match {named}, and then has a fault ({found.kind}): {found.message}"
    return evolve(found, kind=Kind.OVERLAP, message=message)


def _shape(entry: Tool) -> _Shape:
    request = entry.request
    keys = [name for name, _ in request.amounts()]
    keys += [name for name in ("preemptible", "requires", "destination") if getattr(request, name)]
    keys += [f"params.{key}" for key in templates(request.params)]
    keys += [f"env.{key}" for key in templates(request.env)]
    formulas = {"memory": entry.by_input.memory_mib, "walltime": entry.by_input.walltime_minutes}
    keys += [name for name, formula in formulas.items() if formula]
    if entry.override:  # it has a say whatever comes later
        keys += [f"override.{key}" for key in keys]
    return _Shape(frozenset(keys), bool(entry.rules))
