"""Galaxy's resubmit entries as rules, and what can be said of the paths that they make."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from attrs import frozen

from lifecycle.config.source import Keys
from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.expressions import Expression
from lifecycle.core.policy import Limits
from lifecycle.core.retry import cause_variables
from lifecycle.core.units import MAX_DURATION, show
from lifecycle.core.vocabulary import MAX_ATTEMPTS, SYSTEM_CAUSES, Cause
from lifecycle.systems.galaxy.job_conf.findings import Findings

# Galaxy consults no rule after a rejected submission, or when outputs do not come back.
CAUSES = tuple(
    cause
    for cause in Cause
    if cause in {Cause.OOM, Cause.WALLTIME, Cause.TOOL_ERROR, *SYSTEM_CAUSES}
)
_ALWAYS = Expression("True")
RESOURCE_OF = {Cause.OOM: "memory", Cause.WALLTIME: "walltime"}


@frozen
class Resubmit:
    keys: Keys
    rule: dict[str, Any]
    condition: Expression
    reaches: tuple[Cause, ...]  # the causes that no earlier entry is sure to take


def read_resubmits(
    entries: Sequence[tuple[Keys, Mapping[str, Any]]], own_id: str | None, findings: Findings
) -> Iterator[Resubmit]:
    taken: set[Cause] = set()
    for keys, entry in entries:
        findings.known_keys(entry, keys, ("condition", "environment", "handler", "delay"))
        if entry.get("handler"):
            findings.omit((*keys, "handler"), "the change of handler")
        delay = _delay(entry.get("delay"), (*keys, "delay"), findings)
        try:
            condition = _condition(entry.get("condition"), (*keys, "condition"), findings)
            truths = _truths(condition)
        except PolicyError as error:
            findings.mistake((*keys, "condition"), str(error))
            continue
        if "tool_timelimit_reached" in condition.names:
            findings.omit((*keys, "condition"), "tool_timelimit_reached, which is always false")
        elif not truths:
            findings.warn(keys, f"{quoted(condition.text)} is never true, so it is left out.")
        if not truths:
            continue
        if not (reaches := tuple(cause for cause in truths if cause not in taken)):
            findings.warn(keys, "this is never used: the entries before it take all its failures.")
        taken.update(cause for cause in truths if truths[cause])
        target = entry.get("environment")
        rule = {
            "cause": list(truths),
            "when": None if all(truths.values()) else condition,
            "delay": delay,
            "to": own_id if target is None else str(target),
        }
        yield Resubmit(keys, rule, condition, reaches)


def _condition(value: object, keys: Keys, findings: Findings) -> Expression:
    if not value:
        if value in (False, 0):
            problem = f"Galaxy takes {str(value).lower()} for no condition, so it always applies."
            findings.warn(keys, f'{problem} Write "False", in quotes, or remove the entry.')
        return _ALWAYS
    if not isinstance(value, str):
        problem = "is not text, and Galaxy fails the job on it"
        raise PolicyError(f'{quoted(value)} {problem}. Write "any_failure", or leave it out.')
    return _expression(value)


@lru_cache(maxsize=1024)
def _expression(text: str) -> Expression:
    is_number = text.isascii() and text.isdigit()  # Galaxy allows leading zeros, unlike Python
    return Expression((text.lstrip("0") or "0") if is_number else text)


@lru_cache(maxsize=1024)
def _truths(condition: Expression) -> dict[Cause, bool | None]:
    """Return the causes for which it can hold: True if it must, None if that depends on more."""
    truths = {cause: condition.holds(cause_variables(cause)) for cause in CAUSES}
    return {cause: truth for cause, truth in truths.items() if truth is not False}


def _delay(value: object, keys: Keys, findings: Findings) -> Expression | str | None:
    if not value:
        return None
    try:
        delay = _expression(str(value))
        if delay.names:
            return delay
        seconds = delay.evaluate({})
    except PolicyError as error:
        with_unit = str(value)[:1].isdigit() and str(value)[-1:].isalpha()
        hint = f"{quoted(value)} is not a delay. Galaxy takes seconds, with no unit."
        findings.mistake(keys, hint if with_unit else str(error))
        return None
    if type(seconds) is int and 0 <= seconds <= MAX_DURATION.total_seconds():
        return f"{seconds}s"
    if type(seconds) not in (int, float):
        findings.warn(keys, f"{quoted(value)} is not a number of seconds, so there is no delay.")
        return None
    return delay


@frozen
class Routes:
    """The resubmit entries of a whole job_conf, as a graph of destinations."""

    resubmits: Mapping[str, Sequence[Resubmit]]
    first_member: Mapping[str, str]  # where each id or tag leads

    def attempts(self) -> int:
        """Return a limit that ends cycles, yet cuts no ladder and no `attempt <= N` short."""
        conditions = {entry.condition for entries in self.resubmits.values() for entry in entries}
        counted = max((n for each in conditions for n in _counts(each)), default=0)
        return min(max(Limits().attempts, counted + self._longest_chain()), MAX_ATTEMPTS)

    def warn_of_cycles(self, findings: Findings) -> None:
        warned: set[Keys] = set()
        limit = self.attempts()
        for cause in CAUSES:
            step = {name: self._sure(entries, cause) for name, entries in self.resubmits.items()}
            reached_from: dict[str, str] = {}
            for start in step:
                name = start
                while name not in reached_from and (entry := step.get(name)):
                    reached_from[name] = start
                    name = self.first_member.get(entry.rule["to"], "")
                if reached_from.get(name) == start and (entry := step[name]):
                    if entry.keys not in warned:
                        findings.warn(
                            entry.keys,
                            f"in Galaxy a job that keeps failing by {cause} comes back here for "
                            f"ever. It now stops after {limit} attempts.",
                        )
                    warned.add(entry.keys)

    def warn_of_downhill(self, resources: Mapping[str, Mapping[str, Any]], found: Findings) -> None:
        for name, entries in self.resubmits.items():
            for entry in entries:
                target = self.first_member.get(entry.rule["to"], name)
                for resource in filter(None, map(RESOURCE_OF.get, entry.reaches)):
                    before, after = resources[name].get(resource), resources[target].get(resource)
                    if before and after and after < before:
                        found.warn(
                            entry.keys,
                            f"a job that ran out of {resource} at {show(before)} goes to "
                            f"{quoted(target)}, which gives it {show(after)}.",
                        )

    def _sure(self, entries: Sequence[Resubmit], cause: Cause) -> Resubmit | None:
        """Return the entry that takes every such failure once no other can."""
        return next((e for e in entries if _truths(e.condition).get(cause)), None)

    def _longest_chain(self) -> int:
        """Count the destinations on the longest path, not following a step that closes a cycle."""
        lengths: dict[str, int] = {}
        for start in self.resubmits:
            pending = [(start, False)]
            while pending:
                name, explored = pending.pop()
                if explored:
                    lengths[name] = 1 + max((lengths[t] for t in self._targets(name)), default=0)
                elif name not in lengths:
                    lengths[name] = 0
                    pending += [(name, True), *((target, False) for target in self._targets(name))]
        return max(lengths.values(), default=0)

    def _targets(self, name: str) -> list[str]:
        named = (entry.rule["to"] for entry in self.resubmits[name])
        return [self.first_member[target] for target in named if target in self.first_member]


def _counts(condition: Expression) -> Iterator[int]:
    """Yield the whole numbers that `attempt` is compared with."""
    for node in ast.walk(ast.parse(condition.text.strip())):
        inside = list(ast.walk(node)) if isinstance(node, ast.Compare) else []
        if any(isinstance(each, ast.Name) and each.id == "attempt" for each in inside):
            numbers = (each.value for each in inside if isinstance(each, ast.Constant))
            yield from (number for number in numbers if isinstance(number, int))
