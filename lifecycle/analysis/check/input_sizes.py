"""The input sizes at which a tool is checked, besides an unknown one.

Sizes are tried from nothing to 1 TiB, and on both sides of each number in a formula or a
condition. Of those that start a job in the same way, one is explored.
"""

import re
from collections.abc import Hashable, Iterator

from lifecycle.analysis.check.results import Finding, Kind
from lifecycle.analysis.check.subjects import CheckedTool, first_request, names_read, names_rendered
from lifecycle.core.errors import PolicyError
from lifecycle.core.expressions import Expression
from lifecycle.core.fit import misfit
from lifecycle.core.policy import Policy, Tool
from lifecycle.core.request import NOTHING
from lifecycle.core.rules import Rule
from lifecycle.core.units import GIB, MIB, Size

_NAME = "input_mib"
_FORMULAS = {"memory": "memory_mib", "walltime": "walltime_minutes"}
_USUAL = [GIB, *(4**power for power in range(20, 4, -1) if 4**power != GIB), 0]


class InputSizes:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        destinations = policy.candidates(None)
        rules = (*policy.rules, *(rule for each in destinations for rule in each.rules))
        self._shared = [rule for rule in rules if _NAME in names_read(rule)]
        self._rendered = any(
            _NAME in names_rendered(each.params, each.env) for each in destinations
        )

    def of(self, tool: CheckedTool) -> Iterator[CheckedTool]:
        """Yield the tool at each size that is worth a search: none, if nothing reads the size."""
        entries = self._policy.entries_for(tool.id)
        own = [rule for entry in entries for rule in entry.rules if _NAME in names_read(rule)]
        rules, formulas = self._shared + own, [f for entry in entries for _, f in _formulas(entry)]
        request = first_request(self._policy, tool.id)
        rendered = self._rendered or _NAME in names_rendered(request.params, request.env)
        if not (rules or formulas or rendered):
            return
        sizes = _sizes([*formulas, *(rule.when for rule in rules if rule.when)])
        starts: dict[Hashable, Size] = {}
        requests = {size: first_request(self._policy, tool.id, size) for size in sizes}
        for size, request in requests.items():
            fits = (
                each.id
                for each in self._policy.candidates(request.destination)
                if not misfit(each, request, self._policy.limits, NOTHING)
            )
            starts.setdefault((next(fits, None), *(_holds(rule, size) for rule in rules)), size)
        chosen = set(starts.values())
        if formulas:  # the smallest request has the longest climb, and the largest may not fit
            chosen |= {min(sizes), max(sizes)}
        yield from (tool._replace(input_size=size) for size in sorted(chosen))

    def broken_formulas(self, entry: Tool) -> Iterator[Finding]:
        for resource, formula in _formulas(entry):
            try:
                for size in (each for each in _sizes([formula]) if each.bytes):
                    entry.by_input.amount(resource, size)
            except PolicyError as error:
                path = f"{entry.path}.by_input.{_FORMULAS[resource]}"
                message = f"at {size}, the job gets the {resource} of an unknown size: {error}"
                yield Finding(Kind.BROKEN_EXPRESSION, path, message.rstrip(".") + ".")


def _formulas(entry: Tool) -> list[tuple[str, Expression]]:
    named = ((resource, getattr(entry.by_input, key)) for resource, key in _FORMULAS.items())
    return [(resource, formula) for resource, formula in named if formula]


def _sizes(expressions: list[Expression]) -> list[Size]:
    """Return the sizes to try, those that make the plainest examples first."""
    numbers = (n for each in expressions for n in re.findall(r"\b[0-9]{1,12}\b", each.text))
    beside = [(int(number) + step) * MIB for number in numbers for step in (0, 1, -1)]
    return [Size(count) for count in dict.fromkeys([*_USUAL, *beside]) if count >= 0]


def _holds(rule: Rule, size: Size) -> bool | str | None:
    try:
        return rule.when.holds({_NAME: size.bytes / MIB}) if rule.when else None
    except PolicyError:
        return "fails"
