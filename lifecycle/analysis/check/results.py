"""What a check finds."""

from datetime import timedelta
from enum import StrEnum
from typing import Any, Literal

from attrs import field, frozen

from lifecycle.core.request import Resources
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Cause

# Causes in order, as --fail takes them. "down:NAME" makes the next placement do without NAME.
History = tuple[str, ...]
DOWN = "down:"
EXIT = "exit:"  # stands for a cause, where the status matters

Severity = Literal["error", "warning", "note"]


class Kind(StrEnum):
    NO_DESTINATION = "no-destination"
    IMPOSSIBLE_RUNG = "impossible-rung"
    IMPOSSIBLE_TO = "impossible-to"
    DEAD_END = "dead-end"
    BROKEN_TEMPLATE = "broken-template"
    JUMP = "jump"

    ENDLESS = "endless"
    UNUSED_RULE = "unused-rule"
    FUTILE_RETRY = "futile-retry"
    SHARED_ATTEMPTS = "shared-attempts"
    CUT_RUNG = "cut-rung"
    BROKEN_EXPRESSION = "broken-expression"
    UNREACHED = "unreached"
    IDLE_PREEMPTIBLE = "idle-preemptible"
    NO_PREEMPTION_RULE = "no-preemption-rule"
    NO_EXPIRY_RULE = "no-expiry-rule"
    LONG_MISSING_WAIT = "long-missing-wait"
    RUNNER_NAME = "runner-name"
    OVERLAP = "overlap"
    FILE = "file"
    CUT_SHORT = "cut-short"

    MAPPER = "mapper"
    EVIDENCE = "evidence"
    TOOL_ID = "tool-id"
    UNPROVEN = "unproven"
    OMITTED = "omitted"

    @property
    def severity(self) -> Severity:
        return "error" if self in _ERRORS else "note" if self in _NOTES else "warning"


_ERRORS = (
    Kind.NO_DESTINATION,
    Kind.IMPOSSIBLE_RUNG,
    Kind.IMPOSSIBLE_TO,
    Kind.DEAD_END,
    Kind.BROKEN_TEMPLATE,
    Kind.JUMP,
)
_NOTES = (Kind.MAPPER, Kind.EVIDENCE, Kind.TOOL_ID, Kind.UNPROVEN, Kind.OMITTED)


@frozen
class Finding:
    kind: Kind
    path: str  # like rules[0].memory; empty for the whole policy
    message: str
    history: History | None = None  # the shortest that shows it; None if no history can
    assuming: tuple[str, ...] = ()  # what the history needs of evidence
    tools: tuple[str, ...] = ()  # ids that show it, the history's first; "" is the defaults
    line: int | None = None
    file: str | None = None  # that has the line, which may not be the one that was checked
    playable: bool = True  # False if the history needs evidence that --fail cannot give
    input_size: Size | None = None  # that the history needs

    @property
    def severity(self) -> Severity:
        return self.kind.severity


@frozen
class Rung:
    attempt: int
    destination: str
    resources: Resources
    delay: timedelta | None  # before the attempt; None if evidence decides
    remark: str = ""


@frozen
class Ladder:
    """The attempts of a job that fails by one cause every time."""

    cause: Cause
    rungs: tuple[Rung, ...]
    end: str


@frozen
class Peak:
    """The most of something, or None where nothing bounds it, and a history that gets there."""

    value: Any
    history: History | None = field(default=None, eq=False)


@frozen
class Worst:
    """The worst case over mixed causes. Each figure may have its own history."""

    # Behind a mapper only the limits are sure; a search cut short may have missed worse.
    basis: Literal["exact", "limits", "partial"]
    attempts: Peak
    memory: Peak
    walltime: Peak
    cores: Peak
    gpus: Peak
    delay: Peak
    core_hours: Peak


@frozen
class Behaviour:
    """What becomes of the jobs of some tools."""

    tools: tuple[str, ...]  # the entries' patterns; "" is the defaults
    ladders: tuple[Ladder, ...]
    worst: Worst | None  # None where another system's code decides
    worst_in_outage: Worst | None  # if destinations that are unavailable make it worse
    input_size: Size | None = None


@frozen
class Check:
    behaviours: tuple[Behaviour, ...]
    findings: tuple[Finding, ...]  # errors, warnings, then notes, each in file order
    complete: bool  # no search was cut short

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.severity == "error")

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.severity == "warning")
