"""Which tools are checked, and which of them can share one search."""

import re
import string
from collections.abc import Hashable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from attrs import fields

from lifecycle.analysis.check.results import Finding, Kind
from lifecycle.core.errors import quoted
from lifecycle.core.policy import Policy, Tool
from lifecycle.core.request import NO_REQUEST, Request
from lifecycle.core.rules import Rule
from lifecycle.core.templates import names_in
from lifecycle.core.values import FrozenMap, replace

_CLASS = re.compile(r"\[!?+\]?+[^\]]*+\]")


class Subject(NamedTuple):
    pattern: str  # "" for the defaults
    id: str  # a tool that stands for all that match
    path: str


def subjects(policy: Policy, tool: str | None) -> list[Subject]:
    if tool is not None:
        entries = policy.entries_for(tool)
        return [Subject(tool, tool, entries[-1].path if entries else "defaults")]
    entries = policy.tools
    return [Subject("", "", "defaults"), *(Subject(e.pattern, _id(e), e.path) for e in entries)]


def alike(policy: Policy, listed: list[Subject]) -> list[list[Subject]]:
    """Group the subjects between which no decision can tell."""
    by_id = any("tool" in names_read(rule) for _, rule in policy.all_rules())
    groups: dict[Hashable, list[Subject]] = {}
    for subject in listed:
        own_rules = tuple(entry.pattern for entry in policy.entries_for(subject.id) if entry.rules)
        key = first_request(policy, subject.id), own_rules, by_id and subject.id
        groups.setdefault(key, []).append(subject)
    return list(groups.values())


def first_request(policy: Policy, tool: str) -> Request:
    """Return the tool's request without its plain params and env, which decide nothing."""
    request = policy.request_for(tool)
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


def unexplored_ids(policy: Policy) -> Iterator[Finding]:
    """State where the id of a real tool could matter more than the ids that were tried."""
    advice = "Check a real id with --tool."
    for path, rule in policy.all_rules():
        if "tool" in names_read(rule):
            message = f"this reads the tool's id, and only each entry's own was tried. {advice}"
            yield Finding(Kind.TOOL_ID, path, message)
    if pair := next(_overlaps(policy), None):
        message = (
            f"an id can match both this and {quoted(pair[0].pattern)}, and then gets the settings "
            f"of both. Such mixtures were not explored. {advice}"
        )
        yield Finding(Kind.TOOL_ID, pair[1].path, message)


def _id(entry: Tool) -> str:
    """Return an id that matches. A wildcard stands for itself, so few other entries will."""

    def member(found: re.Match[str]) -> str:
        choices = found[0][1:-1] + string.printable
        return next((char for char in choices if fnmatchcase(char, found[0])), found[0])

    return _CLASS.sub(member, entry.pattern)


def _overlaps(policy: Policy) -> Iterator[tuple[Tool, Tool]]:
    """Yield entries like "bwa*" and "*_big" that set different things."""
    open_ended, open_headed = {}, {}
    for entry in policy.tools:
        head, tail = entry.pattern.startswith("*"), entry.pattern.endswith("*")
        if entry.pattern.strip("*"):
            request = entry.request
            keys = (f.name for f in fields(Request))
            sets = frozenset(k for k in keys if getattr(request, k) != getattr(NO_REQUEST, k))
            if head:
                open_headed[sets, bool(entry.rules)] = entry
            if tail:
                open_ended[sets, bool(entry.rules)] = entry
    for first_sets, first in open_ended.items():
        yield from ((first, other) for sets, other in open_headed.items() if sets != first_sets)
