"""Expressions that read `tool`, for which the text of a glob is no fair stand-in."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from attrs import evolve

from lifecycle.analysis.check.faults import destination_path
from lifecycle.analysis.check.results import Finding, Kind
from lifecycle.analysis.check.subjects import ADVICE, names_read, templates
from lifecycle.core.errors import PolicyError
from lifecycle.core.policy import LOCAL, Destination, Policy
from lifecycle.core.request import Request
from lifecycle.core.standing import placement_variables
from lifecycle.core.templates import names_in, render
from lifecycle.core.values import FrozenMap, key_path, replace

_Owner = TypeVar("_Owner", Request, Destination)
_FIELD = re.compile(r"\{[^{}]*\btool\b[^{}]*\}")


class ToolIds:
    """*blind* is the policy without the parts of templates that work on the id."""

    def __init__(self, policy: Policy) -> None:
        self._policy = self.blind = policy
        owners: list[tuple[str, Request | Destination]] = [
            ("defaults", policy.defaults),
            *((destination_path(each.id), each) for each in policy.destinations),
            *((entry.path, entry.request) for entry in policy.tools),
        ]
        self._templates = [f"{path}.{key}" for path, owner in owners for key in _reading(owner)]
        self._of_destinations = {t for each in policy.destinations for t in _reading(each).values()}
        self.expressions = {
            f"{path}.{key}"
            for path, rule in policy.all_rules()
            for key in ("when", "delay")
            if "tool" in getattr(getattr(rule, key), "names", ())
        }
        if self._templates:
            self.blind = evolve(
                policy,
                defaults=_blinded(policy.defaults),
                destinations=[_blinded(each) for each in policy.destinations],
                tools=[replace(entry, request=_blinded(entry.request)) for entry in policy.tools],
            )

    def may_break(self, tool: str) -> bool:
        """Tell whether a template fails on this id. If so, a search shows whether that matters."""
        if not self._templates:
            return False
        request = self._policy.request_for(tool)
        variables = placement_variables(tool, 1, replace(LOCAL, resources=request)) | {"retry": 0}
        try:
            for text in *_reading(request).values(), *self._of_destinations:
                render(text, variables)
        except PolicyError:
            return True
        return False

    def notes(self) -> Iterator[Finding]:
        for path, rule in self._policy.all_rules():
            if "tool" in names_read(rule):
                message = f"this reads the tool's id, and only each entry's own was tried. {ADVICE}"
                yield Finding(Kind.TOOL_ID, path, message)
        for path in self._templates:
            message = f"this reads the tool's id, which a glob or the defaults lack. {ADVICE}"
            yield Finding(Kind.TOOL_ID, path, message)


def _reading(owner: Request | Destination) -> dict[str, str]:
    return {
        f"{name}.{key_path(key)}": text
        for name, table in (("params", owner.params), ("env", owner.env))
        for key, text in templates(table).items()
        if _works_on_id(text)
    }


def _works_on_id(text: str) -> bool:
    """A bare {tool} has a value whatever the id."""
    return "tool" in names_in(text.replace("{tool}", "{attempt}"))


def _blinded(owner: _Owner) -> _Owner:
    def blinded(table: Mapping[str, Any]) -> FrozenMap[Any]:
        changed = {
            k: _without_id(text) for k, text in templates(table).items() if _works_on_id(text)
        }
        return FrozenMap({**table, **changed})

    return replace(owner, params=blinded(owner.params), env=blinded(owner.env))


def _without_id(text: str) -> str:
    """Keep the other expressions, and the counters that make one attempt differ from the last."""
    rest = _FIELD.sub(" ", text)
    try:
        rest = "" if "tool" in names_in(rest) else rest
    except PolicyError:  # braces within an expression misled the pattern
        rest = ""
    return rest + "".join(f" {{{name}}}" for name in ("attempt", "retry") if name in names_in(text))
