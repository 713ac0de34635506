"""A policy: where jobs may go, what they first ask for, and what follows a failure.

Every value takes what a policy file would hold, so ``Policy(**table)`` is the one schema.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal

from attrs import field, fields, frozen

from lifecycle.core import values as v
from lifecycle.core.by_input import NO_FORMULAS, ByInput
from lifecycle.core.errors import PolicyError, quoted, suggestion
from lifecycle.core.request import (
    NO_REQUEST,
    NOTHING,
    Request,
    Resources,
    refuse_zero,
    to_request,
    to_resources,
)
from lifecycle.core.rules import Classifier, CleanUp, Rule, StagingBudgets, to_rules
from lifecycle.core.templates import check_template, resolve_within
from lifecycle.core.units import Size, parse_duration, show
from lifecycle.core.values import EMPTY, FrozenMap, immutable, key_path, replace
from lifecycle.core.vocabulary import MAX_ATTEMPTS, Preemptible

_MAX_MATCHED = 4_096
_TOOL_KEYS = ("rules", "by_input", "override")  # beside those of a request


def _max_wait(value: timedelta | str | None) -> timedelta | None:
    wait = None if value is None else parse_duration(value)
    if wait == timedelta(0):
        raise PolicyError("this must be above zero. Leave it out to wait without a bound.")
    return wait


@immutable(kw_only=True, field_transformer=v.naming_errors)
class Destination:
    """A place to run. As an attempt records it, *resources* is what the attempt was given."""

    id: str = field(converter=v.text)
    runner: str | None = field(default=None, converter=v.optional_text)
    resources: Resources = field(default=NOTHING, converter=to_resources)
    params: FrozenMap[Any] = field(default=EMPTY, converter=v.data_table)
    env: FrozenMap[str] = field(default=EMPTY, converter=v.text_table)
    rules: tuple[Rule, ...] = field(default=(), converter=to_rules)
    preemptible: bool = field(default=False, converter=v.flag)
    min: Resources = field(default=NOTHING, converter=to_resources)
    max: Resources = field(default=NOTHING, converter=to_resources)
    tags: tuple[str, ...] = field(default=(), converter=v.texts)
    enabled: bool = field(default=True, converter=v.flag)
    reserved: bool = field(default=False, converter=v.flag)
    mapper: str | None = field(default=None, converter=v.optional_text)
    max_wait: timedelta | None = field(default=None, converter=_max_wait)  # in its queue

    def __attrs_post_init__(self) -> None:
        for name, most in self.max.amounts():
            for key, amounts in (("min", self.min), ("resources", self.resources)):
                if (amount := getattr(amounts, name)) is not None and amount > most:
                    problem = f"{show(amount)} is above max.{name}, which is {show(most)}."
                    raise PolicyError(problem, f"{key}.{name}")

    def resolved(self, environ: Mapping[str, str]) -> "Destination":
        """Return it with each ``${env:NAME}`` filled in. Raise PolicyError if one is not set."""
        params, env = resolve_within((self.params, self.env), environ)
        return replace(self, params=FrozenMap(params), env=FrozenMap(env))


# Where jobs go under a policy that names no destination.
LOCAL = Destination(id="local", runner="local")


def _by_input(value: ByInput | Mapping[str, object]) -> ByInput:
    return v.build(ByInput, value)


@immutable(kw_only=True, field_transformer=v.naming_errors)
class Tool:
    """What holds for the tools whose id matches a glob."""

    pattern: str = field(converter=v.text)
    request: Request = field(default=NO_REQUEST, converter=to_request)
    rules: tuple[Rule, ...] = field(default=(), converter=to_rules)
    by_input: ByInput = field(default=NO_FORMULAS, converter=_by_input)
    override: bool = field(default=False, converter=v.flag)  # it beats the job's own request

    @property
    def path(self) -> str:
        return f"tools.{key_path(self.pattern)}"


Origin = Tool | Literal["defaults", "job"]


def _attempts(value: int) -> int:
    if not 1 <= v.count(value) <= MAX_ATTEMPTS:
        raise PolicyError(f"{value} is out of range: a job has from 1 to {MAX_ATTEMPTS} attempts.")
    return value


@immutable(kw_only=True, field_transformer=v.naming_errors)
class Limits(Resources):
    """What binds every job, whatever a rule, a mapper or a host says."""

    attempts: int = field(default=10, converter=_attempts)


def _limits(value: Limits | Mapping[str, object]) -> Limits:
    return v.build(Limits, value)


def _destinations(value: Sequence[Destination] | Mapping[str, Any]) -> tuple[Destination, ...]:
    if not isinstance(value, Mapping):
        return v.each(partial(v.build, Destination), value)
    return tuple(
        v.at(key_path(name), partial(v.build, Destination, id=name), keys)
        for name, keys in v.table(value).items()
    )


def _tool(pattern: str, value: object) -> Tool:
    keys = dict(v.table(value))
    own = {key: keys.pop(key) for key in _TOOL_KEYS if key in keys}
    known = [*(f.name for f in fields(Request)), *_TOOL_KEYS]
    for key in keys:
        if key not in known:
            raise PolicyError(f"there is no such key. {suggestion(key, known)}", key_path(key))
    return Tool(pattern=pattern, request=to_request(keys), **own)


def _tools(value: Sequence[Tool] | Mapping[str, Any]) -> tuple[Tool, ...]:
    if not isinstance(value, Mapping):
        return v.each(partial(v.build, Tool), value)
    return tuple(
        v.at(key_path(pattern), partial(_tool, pattern), keys)
        for pattern, keys in v.table(value).items()
    )


def _classifiers(value: Sequence[Classifier | Mapping[str, object]]) -> tuple[Classifier, ...]:
    return v.each(partial(v.build, Classifier), value)


def _staging(value: StagingBudgets | Mapping[str, object]) -> StagingBudgets:
    return v.build(StagingBudgets, value)


def _cleanup(value: CleanUp | Mapping[str, object]) -> CleanUp:
    return v.build(CleanUp, value)


@frozen(kw_only=True, slots=False, cache_hash=True, field_transformer=v.naming_errors)
class Policy:
    defaults: Request = field(default=NO_REQUEST, converter=to_request)
    limits: Limits = field(default=Limits(), converter=_limits)
    destinations: tuple[Destination, ...] = field(default=(), converter=_destinations)
    tools: tuple[Tool, ...] = field(default=(), converter=_tools)
    classify: tuple[Classifier, ...] = field(default=(), converter=_classifiers)
    rules: tuple[Rule, ...] = field(default=(), converter=to_rules)
    staging: StagingBudgets = field(default=StagingBudgets(), converter=_staging)
    cleanup: CleanUp = field(default=CleanUp(), converter=_cleanup)

    def __attrs_post_init__(self) -> None:
        _refuse_repeats("destination", [(d.id, "destinations") for d in self.destinations])
        _refuse_repeats("rule", [(r.name, f"{p}.name") for p, r in self.all_rules() if r.name])
        v.at("limits", refuse_zero, self.limits)
        v.at("defaults", self.check_request, self.defaults)
        for tool in self.tools:
            v.at(tool.path, self.check_request, tool.request)
        for destination in self.destinations:
            path = f"destinations.{key_path(destination.id)}"
            v.at(f"{path}.resources", refuse_zero, destination.resources)
            v.at(path, _check_templates, destination)
        for path, rule in self.all_rules():
            v.at(f"{path}.to", self._check_name, rule.to)

    def check_request(self, asked: Request) -> None:
        refuse_zero(asked)
        _check_templates(asked)
        v.at("destination", self._check_name, asked.destination)

    def all_rules(self) -> Iterator[tuple[str, Rule]]:
        """Yield every rule with its place in the policy."""
        for destination in self.destinations:
            yield from _placed(f"destinations.{key_path(destination.id)}.", destination.rules)
        for tool in self.tools:
            yield from _placed(f"{tool.path}.", tool.rules)
        yield from _placed("", self.rules)

    def rules_for(self, tool: str, destination: Destination) -> Iterator[tuple[str, Rule]]:
        """Yield rules with their places, in the order in which they are tried."""
        if destination.rules:
            yield from _placed(f"destinations.{key_path(destination.id)}.", destination.rules)
        for entry in self.entries_for(tool):
            if entry.rules:
                yield from _placed(f"{entry.path}.", entry.rules)
        yield from _placed("", self.rules)

    def request_for(
        self, tool: str, asked: Request = NO_REQUEST, input_size: Size | None = None
    ) -> Request:
        """Merge the defaults, the tool's entries and what the job itself asked for."""
        merged = self.defaults
        for _, request in self._layers(tool, asked, input_size):
            merged = merged.overridden_by(request)
        return replace(merged, preemptible=merged.preemptible or Preemptible.EITHER)

    def source_of(
        self, tool: str, asked: Request, resource: str, input_size: Size | None = None
    ) -> Origin:
        """Return what gives a job its first amount of *resource*."""
        layers = reversed(self._layers(tool, asked, input_size))
        setters = (origin for origin, layer in layers if getattr(layer, resource) is not None)
        return next(setters, "defaults")

    def _layers(
        self, tool: str, asked: Request, input_size: Size | None
    ) -> list[tuple[Origin, Request]]:
        """Return what is laid over the defaults. Each layer beats those before it."""
        entries = [(entry, self._sized(entry, input_size)) for entry in self.entries_for(tool)]
        return [
            *(layer for layer in entries if not layer[0].override),
            ("job", asked),
            *(layer for layer in entries if layer[0].override),
        ]

    def _sized(self, entry: Tool, input_size: Size | None) -> Request:
        request = entry.request
        if input_size is None:
            return request
        for resource in ("memory", "walltime"):
            with suppress(PolicyError):  # a faulty formula is no reason to lose the job
                if amount := entry.by_input.amount(resource, input_size):
                    request = replace(request, **{resource: self._cut(resource, amount)})
        return request

    def _cut(self, resource: str, amount: Any) -> Any:
        """A formula may overshoot for a large input, and the most there is deserves a try."""
        takes = [getattr(d.max, resource) or amount for d in self.candidates(None) if d.enabled]
        return min(amount, max(takes, default=amount), getattr(self.limits, resource) or amount)

    def entries_for(self, tool: str) -> Sequence[Tool]:
        """Return the entries that match, in file order. Letter case is ignored, as in Galaxy."""
        if (entries := self._matched.get(tool)) is None:
            if len(self._matched) >= _MAX_MATCHED:
                self._matched.clear()
            entries = self._matched[tool] = self._match(tool.lower())
        return entries

    @v.derived
    def _matched(self) -> dict[str, Sequence[Tool]]:
        return {}

    def _match(self, tool: str) -> Sequence[Tool]:
        matches = [
            index
            for length, by_prefix in self._tool_index.items()
            for index, piece in by_prefix.get(tool[:length], ())
            if piece in tool and fnmatchcase(tool, self.tools[index].pattern.lower())
        ]
        return tuple(self.tools[index] for index in sorted(matches))

    def candidates(self, name: str | None) -> Sequence[Destination]:
        """Return the destination called *name*, or else those so tagged; with no name, all."""
        return list(self._by_name.get(name, ()))

    def destination(self, name: str) -> Destination | None:
        return next((d for d in self.candidates(name)[:1] if d.id == name), None)

    @v.derived
    def _by_name(self) -> dict[str | None, list[Destination]]:
        named: dict[str | None, list[Destination]] = {None: list(self.destinations or [LOCAL])}
        for destination in named[None]:
            for tag in destination.tags:
                named.setdefault(tag, []).append(destination)
        return named | {destination.id: [destination] for destination in named[None]}

    @v.derived
    def _tool_index(self) -> dict[int, dict[str, list[tuple[int, str]]]]:
        """File the entries under what precedes their first wildcard: there may be thousands.

        Each comes with its longest further piece of plain text, which rules most ids out quickly.
        """
        by_length: dict[int, dict[str, list[tuple[int, str]]]] = {}
        for index, tool in enumerate(self.tools):
            prefix, *pieces = re.split(r"[*?]", tool.pattern.lower().partition("[")[0])
            entry = index, max(pieces, key=len, default="")
            by_length.setdefault(len(prefix), {}).setdefault(prefix, []).append(entry)
        return by_length

    def _check_name(self, name: str | None) -> None:
        if name not in self._by_name:
            hint = suggestion(name, filter(None, self._by_name))
            raise PolicyError(f"{quoted(name)} is neither a destination nor a tag. {hint}")


def _placed(prefix: str, listed: Sequence[Rule]) -> Iterator[tuple[str, Rule]]:
    return ((f"{prefix}rules[{index}]", rule) for index, rule in enumerate(listed))


def _refuse_repeats(kind: str, names: Sequence[tuple[str, str]]) -> None:
    seen = set()
    for name, path in names:
        if name in seen:
            raise PolicyError(f"another {kind} is already called {quoted(name)}.", path)
        seen.add(name)


def _check_templates(owner: Request | Destination) -> None:
    for table_name, table in (("params", owner.params), ("env", owner.env)):
        for key, value in table.items():
            if isinstance(value, str):
                v.at(f"{table_name}.{key_path(key)}", check_template, value)
