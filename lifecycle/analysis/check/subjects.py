"""Which tools are checked, and which of them can share one search."""

import re
import string
from collections.abc import Hashable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from lifecycle.analysis.check.globs import Glob
from lifecycle.core.policy import Policy, Tool
from lifecycle.core.request import Request
from lifecycle.core.rules import Rule
from lifecycle.core.templates import names_in
from lifecycle.core.units import Size
from lifecycle.core.values import FrozenMap, replace

ADVICE = "Check a real id with --tool."

_CLASS = re.compile(r"\[!?+\]?+[^\]]*+\]")


class CheckedTool(NamedTuple):
    pattern: str  # "" for the defaults
    id: str  # a tool that stands for all that match
    path: str
    is_real: bool = False  # the id is no stand-in
    mixes: tuple[str, ...] = ()  # the patterns that the id was made to match together
    input_size: Size | None = None


def subjects(policy: Policy, tool: str | None) -> list[CheckedTool]:
    if tool is not None:
        entries = policy.entries_for(tool)
        return [CheckedTool(tool, tool, entries[-1].path if entries else "defaults", is_real=True)]
    own = (
        CheckedTool(e.pattern, _id(e), e.path, Glob.parse(e.pattern).is_literal)
        for e in policy.tools
    )
    return [CheckedTool("", "", "defaults"), *own]


def alike(policy: Policy, listed: list[CheckedTool]) -> list[list[CheckedTool]]:
    """Group the subjects between which no decision can tell."""
    by_id = any("tool" in names_read(rule) for _, rule in policy.all_rules())
    groups: dict[Hashable, list[CheckedTool]] = {}
    for subject in listed:
        own_rules = tuple(entry.pattern for entry in policy.entries_for(subject.id) if entry.rules)
        size = subject.input_size
        key = first_request(policy, subject.id, size), own_rules, by_id and subject.id, size
        groups.setdefault(key, []).append(subject)
    return list(groups.values())


def first_request(policy: Policy, tool: str, input_size: Size | None = None) -> Request:
    """Return the tool's request without its plain params and env, which decide nothing."""
    request = policy.request_for(tool, input_size=input_size)
    return replace(request, params=templates(request.params), env=templates(request.env))


def templates(table: Mapping[str, Any]) -> FrozenMap[str]:
    return FrozenMap(
        (k, text) for k, text in table.items() if isinstance(text, str) and "{" in text
    )


def names_rendered(*tables: Mapping[str, Any]) -> frozenset[str]:
    texts = (text for table in tables for text in templates(table).values())
    return frozenset(name for text in texts for name in names_in(text))


def names_read(rule: Rule) -> frozenset[str]:
    return frozenset((*getattr(rule.when, "names", ()), *getattr(rule.delay, "names", ())))


def _id(entry: Tool) -> str:
    """Return an id that matches. A wildcard stands for itself, so few other entries will."""

    def member(found: re.Match[str]) -> str:
        choices = found[0][1:-1] + string.printable
        return next((char for char in choices if fnmatchcase(char, found[0])), found[0])

    return _CLASS.sub(member, entry.pattern)
