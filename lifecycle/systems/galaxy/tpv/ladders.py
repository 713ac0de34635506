"""Follows a tool's resubmissions through TPV, as Galaxy makes them, and finds what goes wrong."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import Any

from attrs import define, evolve, field

from lifecycle.analysis.check.results import Finding, Kind, Ladder, Rung
from lifecycle.analysis.explain_amounts import JUMP, JUMP_BY_RULE
from lifecycle.config.source import Source
from lifecycle.core.errors import PolicyError, quoted, suggestion
from lifecycle.core.expressions import Expression
from lifecycle.core.request import Resources
from lifecycle.core.retry import cause_variables
from lifecycle.core.units import GIB, MAX_BYTES, Size, parse_duration, show
from lifecycle.core.vocabulary import Cause
from lifecycle.systems.galaxy.job_conf.findings import Findings
from lifecycle.systems.galaxy.job_conf.native import read_resources
from lifecycle.systems.galaxy.job_conf.resubmit import RESOURCE_OF, Resubmit, read_resubmits
from lifecycle.systems.galaxy.tpv.mapper import Mapper, MissingData, RuleRefused, TpvMapping

_CAUSES = (Cause.OOM, Cause.WALLTIME, Cause.TOOL_ERROR, Cause.UNKNOWN)

_MAX_ATTEMPTS = 20
_RUNGS_TO_COMPOUND = 4  # three steps, each larger than the last
_ROUNDING = 1.05


# The params of each of a job_conf's environments that leads to TPV, and None for the others.
Environments = Mapping[str, Mapping[str, Any] | None]


def follow_entry(
    mapper: Mapper, environments: Environments | None, entry: str
) -> tuple[tuple[Ladder, ...], list[Finding]]:
    """Without *environments*, whatever a resubmit entry names is taken to lead back to TPV."""
    try:
        first = mapper.ask(entry, 1, None, {})
        if first.destination is None:
            return (), [
                Finding(Kind.NO_DESTINATION, "", f"no destination takes the job{_asking(first)}.")
            ]
        climbs = [_Climb(mapper, environments, entry, cause) for cause in _CAUSES]
        ladders = tuple(climb.follow(first) for climb in climbs)
        again = mapper.ask(entry, 1, None, {})
    except MissingData as missing:
        return (), [Finding(Kind.UNPROVEN, "", f"not followed: the rules need {missing}.")]
    except RuleRefused as refusal:
        problem = f"not followed: a job with no user is refused with {quoted(str(refusal))}."
        return (), [Finding(Kind.UNPROVEN, "", problem)]
    except Exception as error:
        problem = f"the rules raise {type(error).__name__}: {error}."
        return (), [Finding(Kind.BROKEN_EXPRESSION, "", problem)]
    findings = {each.message: each for climb in reversed(climbs) for each in climb.findings}
    # Another destination, ranked first by chance, may give more of its own accord.
    is_alike = not again.destination or again.destination.id == first.destination.id
    if is_alike and first.memory_gb and (again.memory_gb or 0) > first.memory_gb:
        sizes = f"{again.memory_gb:g} GiB, where the first had {first.memory_gb:g} GiB"
        problem = f"a rule keeps what it grew: the next job starts with {sizes}."
        findings[problem] = Finding(Kind.JUMP, "", problem)
    return ladders, list(findings.values())


@define
class _Climb:
    """The job of one entry, which fails by one cause every time."""

    mapper: Mapper
    environments: Environments | None
    entry: str
    cause: Cause
    rungs: list[Rung] = field(factory=list)
    findings: list[Finding] = field(factory=list)
    _answers: list[TpvMapping] = field(factory=list)
    _via: str | None = None

    def follow(self, first: TpvMapping) -> Ladder:
        end = self._climb(first)
        if self._via:
            self._find_jump()
        return Ladder(self.cause, tuple(self.rungs), end)

    def _climb(self, answer: TpvMapping) -> str:
        """Add the rungs, and return what then becomes of the job."""
        delay: timedelta | None = timedelta(0)
        while True:
            self._add(answer, delay)
            try:
                if (found := self._resubmit(answer)) is None:
                    return "fails: no resubmit entry applies"
                delay = _delay(found, self._variables())
            except PolicyError as error:
                self._report(Kind.BROKEN_EXPRESSION, str(error))
                return "fails: a resubmit entry cannot be evaluated"
            if len(self.rungs) == _MAX_ATTEMPTS:
                self._report(
                    Kind.ENDLESS,
                    f"{self.cause} is still resubmitted after {_MAX_ATTEMPTS} attempts.",
                )
                return "goes on"
            if end := self._leaves_tpv(found.rule["to"]):
                return end
            self._via = found.rule["to"]
            try:
                answer = self._ask_again()
            except RuleRefused as refusal:
                return f"is refused: {refusal}"
            except MissingData as missing:
                self._report(Kind.UNPROVEN, f"not followed further: the rules need {missing}.")
                return "cannot be followed"
            except Exception as error:
                raised = f"{type(error).__name__}: {error}"
                self._report(Kind.DEAD_END, f"the rules raise {raised} for a resubmitted job.")
                return "cannot be mapped"
            if answer.destination is None:
                self._answers.append(answer)
                attempt = f"attempt {len(self._answers)}"
                self._report(
                    Kind.IMPOSSIBLE_RUNG, f"no destination takes {attempt}{_asking(answer)}."
                )
                return "fits no destination"

    def _add(self, answer: TpvMapping, delay: timedelta | None) -> None:
        rung = Rung(len(self.rungs) + 1, str(answer.destination.id), _resources(answer), delay)
        if self.rungs and (resource := RESOURCE_OF.get(self.cause)):
            before, after = (getattr(each.resources, resource) for each in (self.rungs[-1], rung))
            is_same = vars(answer.destination) == vars(self._answers[-1].destination)
            if (after <= before) if before and after else is_same:
                rung = evolve(rung, remark=f"no more {resource}")
                gets = f"{show(after)} after {show(before)}" if before and after else "the same"
                self._report(
                    Kind.FUTILE_RETRY,
                    f"{resource} does not grow: attempt {rung.attempt} gets {gets}.",
                )
        self.rungs.append(rung)
        self._answers.append(answer)

    def _variables(self) -> dict[str, Any]:
        return {**cause_variables(self.cause), "attempt": len(self.rungs)}

    def _resubmit(self, answer: TpvMapping) -> Resubmit | None:
        """Return the first entry that can apply. One that asks how long the job ran is taken to."""
        findings = Findings(Source(Path(f"destination {quoted(answer.destination.id)}"), ""))
        listed = findings.tables(answer.destination.resubmit, ("resubmit",))
        entries = list(read_resubmits(listed, None, findings))
        findings.raise_mistakes()
        return next((e for e in entries if e.condition.holds(self._variables()) is not False), None)

    def _leaves_tpv(self, to: str | None) -> str | None:
        if to is None:
            if resource := RESOURCE_OF.get(self.cause):
                problem = "the entry names no destination, so TPV is not asked again"
                self._report(Kind.FUTILE_RETRY, f"{resource} does not grow: {problem}.")
            return "runs once more, unchanged"
        if self.environments is None or self.environments.get(to) is not None:
            return None
        if to in self.environments:
            return f"goes to {quoted(to)}, which these files do not describe"
        hint = suggestion(to, self.environments)
        problem = f"a resubmit entry names {quoted(to)}, which the job_conf does not have. {hint}"
        self._report(Kind.IMPOSSIBLE_TO, problem.strip())
        return "fails: the entry's destination is unknown"

    def _ask_again(self) -> TpvMapping:
        own = (self.environments or {}).get(self._via or "") or {}
        left = {**self._answers[-1].destination.params, **own}
        return self.mapper.ask(self.entry, len(self._answers) + 1, self._via, left)

    def _find_jump(self) -> None:
        reached = len(self._answers)
        # A short ladder can hide a factor that compounds, and Galaxy asks again after a restart.
        with suppress(Exception):
            while len(self._answers) < _RUNGS_TO_COMPOUND and self._answers[-1].destination:
                self._answers.append(self._ask_again())
        sizes = [size for each in self._answers if (size := _resources(each).memory)]
        if len(sizes) < len(self._answers):
            return
        factors = [after.bytes / before.bytes for before, after in pairwise(sizes)]
        steps = list(_jumps(factors, reached))
        for step in steps:
            if step + 1 < len(self.rungs):
                self.rungs[step + 1] = evolve(self.rungs[step + 1], remark=f"x{factors[step]:.3g}")
        if steps:
            ladder = ", ".join(map(show, sizes[:reached]))
            more = ", ".join(map(show, sizes[reached:]))
            more = f", and then {more} if TPV is asked again" if more else ""
            by = ", ".join(f"x{factor:.3g}" for factor in factors)
            problem = f"memory jumps: {ladder}{more}. Its steps are {by}."
            self._report(Kind.JUMP, problem, failures=min(steps[0] + 1, reached - 1))

    def _report(self, kind: Kind, message: str, failures: int | None = None) -> None:
        if all(finding.kind is not kind for finding in self.findings):
            history = (str(self.cause),) * (failures or len(self.rungs))
            self.findings.append(Finding(kind, "", message, history, playable=False))


def _asking(answer: TpvMapping) -> str:
    amounts = _resources(answer)
    cores = [f"{amounts.cores} cores"] if amounts.cores and amounts.cores > 1 else []
    asked = " and ".join([*([show(amounts.memory)] if amounts.memory else []), *cores])
    return f", which asks for {asked}" if asked else ""


def _jumps(factors: list[float], reached: int) -> Iterator[int]:
    """Yield the steps that are huge, or large after the factor has risen twice in a row."""
    for step, factor in enumerate(factors):
        rises = step >= 2 and all(
            a * _ROUNDING < b for a, b in pairwise(factors[step - 2 : step + 1])
        )
        if (rises and factor >= JUMP) or (factor >= JUMP_BY_RULE and step + 1 < reached):
            yield step


def _resources(answer: TpvMapping) -> Resources:
    """The scheduler's flags are what is really asked for. TPV's amounts fill their gaps."""
    gigabytes = answer.memory_gb or 0
    amounts: dict[str, Any] = {
        "memory": Size(round(min(gigabytes * GIB, MAX_BYTES))) if gigabytes > 0 else None,
        "cores": ceil(answer.cores) if answer.cores and answer.cores > 0 else None,
    }
    if answer.destination:
        amounts |= read_resources(
            answer.destination.params, answer.destination.runner or ""
        ).resources
    return Resources(**amounts)


def _delay(entry: Resubmit, variables: Mapping[str, Any]) -> timedelta | None:
    delay = entry.rule["delay"]
    if not isinstance(delay, Expression):
        return parse_duration(delay or "0s")
    known = delay.names <= variables.keys()
    return parse_duration(f"{delay.evaluate(variables)}s") if known else None
