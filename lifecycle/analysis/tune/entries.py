"""Proposals as entries of a policy's tools, placed so that they take effect.

Of the entries that match a tool, the last gives the request and the first gives the rule. So where
a wider entry is in the way, a proposal takes a further entry before it or after it, under another
spelling of the same pattern: "[b]wa" for "bwa". So it does where its override must not extend to
what else the tool's own entry sets.
"""

import math
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import count, groupby

from attrs import evolve

from lifecycle.analysis.tune.proposals import Proposal
from lifecycle.core.by_input import NO_FORMULAS
from lifecycle.core.policy import Policy, Tool
from lifecycle.core.request import NO_REQUEST
from lifecycle.core.rules import Rule
from lifecycle.core.units import MIB, Size
from lifecycle.core.vocabulary import Cause

_SIZE_IS_KNOWN = "input_mib is not None"
_LACKS = (Cause.OOM, Cause.WALLTIME)


def with_proposals(base: Policy, proposals: Sequence[Proposal]) -> Policy:
    tuned = {_spelling(each.pattern): each for each in proposals}
    entries = [_cleared(entry, tuned.get(_spelling(entry.pattern))) for entry in base.tools]
    entries = [e for e, was in zip(entries, base.tools, strict=True) if e == was or _has_say(e)]
    matching = evolve(base, tools=entries)
    before: list[Tool] = []
    after: list[Tool] = []
    groups: list[Tool] = []  # a group's pattern may match another proposal's tool
    taken = {entry.pattern for entry in entries}
    in_place: dict[str, Tool] = {}
    for proposal in sorted(proposals, key=widest_first):
        tool = proposal.example
        others = [*matching.entries_for(tool), *(g for g in groups if _matches(tool, g.pattern))]
        # An entry that overrides beats all that do not, wherever it stands.
        override = proposal.override or any(each.override and _sizes(each) for each in others)
        own = others.pop() if others and _can_extend(others[-1], proposal, override) else None
        entry = own or Tool(pattern=_unused(proposal.pattern, taken), override=override)
        entry, rules = _with_request(entry, proposal, base), tuple(_rules(proposal))
        if any(cause in _LACKS for each in others for rule in each.rules for cause in rule.cause):
            before.insert(0, Tool(pattern=_unused(proposal.pattern, taken), rules=rules))
        else:
            entry = evolve(entry, rules=entry.rules + rules)
        if own:
            in_place[own.pattern] = entry
        else:
            after.append(entry)
        if proposal.is_group:
            groups.append(entry)
    return evolve(base, tools=[*before, *(in_place.get(e.pattern, e) for e in entries), *after])


def widest_first(proposal: Proposal) -> tuple[float, str]:
    """Sort proposals so that the narrower of two patterns comes later, and wins."""
    return len(proposal.pattern) if proposal.is_group else math.inf, proposal.pattern.lower()


def _matches(tool: str, pattern: str) -> bool:
    return fnmatchcase(tool.lower(), pattern.lower())


def _spelling(pattern: str) -> str:
    return re.sub(r"\[(\w)\1*\]", r"\1", pattern.lower())


def _unused(pattern: str, taken: set[str]) -> str:
    """Return the pattern, or else one that matches the same, and mark it as taken."""
    letter = re.match(r"((?:\[!?+\]?+[^\]]*+\]|\W)*+)(\w)(.*)", pattern, re.DOTALL)
    head, char, tail = letter.groups() if letter else ("", "", "")
    spellings = (f"{head}[{char * n}]{tail}" if letter else pattern + "*" * n for n in count(1))
    found = pattern if pattern not in taken else next(s for s in spellings if s not in taken)
    taken.add(found)
    return found


def _cleared(entry: Tool, proposal: Proposal | None) -> Tool:
    """Take out of the tool's own entry what the proposal replaces."""
    if proposal is None:
        return entry
    replaced = {"memory": Cause.OOM} | ({"walltime": Cause.WALLTIME} if proposal.walltime else {})
    plain = [
        Rule(cause=cause, when=rule.when, retries=rule.retries, **{name: getattr(rule, name)})
        for rule in entry.rules
        for name, cause in replaced.items()
        if rule.when is None or rule.when.text == _SIZE_IS_KNOWN
    ]
    rules = [rule for rule in entry.rules if rule not in plain]
    walltime = None if proposal.walltime else entry.request.walltime
    request = evolve(entry.request, memory=None, walltime=walltime)
    return evolve(entry, request=request, rules=rules, by_input=NO_FORMULAS)


def _has_say(entry: Tool) -> bool:
    return bool(entry.rules) or entry.request != NO_REQUEST


def _sizes(entry: Tool) -> bool:
    return bool(entry.request.memory or entry.request.walltime) or entry.by_input != NO_FORMULAS


def _can_extend(entry: Tool, proposal: Proposal, override: bool) -> bool:
    return _spelling(entry.pattern) == _spelling(proposal.pattern) and entry.override == override


def _with_request(entry: Tool, proposal: Proposal, base: Policy) -> Tool:
    plan, walltime = proposal.plan, proposal.walltime
    request = evolve(entry.request, memory=Size(plan.ladder[0]))
    entry = evolve(entry, request=evolve(request, walltime=walltime.first) if walltime else request)
    if plan.sized is None:
        return entry
    formula, top = plan.sized.first.formula(), Size(plan.ladder[-1])
    if top != base.limits.memory:
        formula = f"min({top.bytes // MIB}, {formula})"
    return evolve(entry, by_input={"memory_mib": formula})


def _rules(proposal: Proposal) -> Iterator[Rule]:
    plan, walltime = proposal.plan, proposal.walltime
    for factor, times in groupby(plan.sized.factors if plan.sized else ()):
        retries = len(list(times))
        yield Rule(cause=Cause.OOM, when=_SIZE_IS_KNOWN, retries=retries, memory=f"x{factor:g}")
    if rungs := plan.ladder[1:]:
        yield Rule(cause=Cause.OOM, memory=[Size(rung) for rung in rungs])
    if walltime and walltime.retries:
        yield Rule(cause=Cause.WALLTIME, retries=walltime.retries, walltime=f"x{walltime.factor}")
