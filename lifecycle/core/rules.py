"""The parts of a policy that answer a failure: rules, growth, classification, staging budgets."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from itertools import pairwise
from typing import Any

from attrs import field

from lifecycle.core import values as v
from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.expressions import Expression
from lifecycle.core.request import node_kind
from lifecycle.core.units import MAX_DURATION, Size, exact_duration, parse_duration, show
from lifecycle.core.values import immutable
from lifecycle.core.vocabulary import Cause, Preemptible

Amount = Any  # a Size or a timedelta, and the same of the two throughout one Growth

_MAX_FACTOR = 1_000


@immutable
class Growth:
    """How a rule grows one resource: by a factor, by a step, or along a ladder."""

    factor: float | None = None
    step: Amount | None = None
    ladder: tuple[Amount, ...] = ()

    def after(self, current: Amount | None) -> Amount | None:
        """Return what follows *current*, or None. A job may enter a ladder anywhere."""
        if self.ladder:
            return next((rung for rung in self.ladder if current is None or rung > current), None)
        if current is None:
            return None
        grown = current * self.factor if self.factor else current + self.step
        return min(grown, MAX_DURATION) if isinstance(grown, timedelta) else grown

    def spelling(self) -> str | list[str]:
        """Return it as a policy file has it."""
        if self.ladder:
            return [_exact(rung) for rung in self.ladder]
        return f"x{self.factor}".removesuffix(".0") if self.factor else f"+{_exact(self.step)}"

    def __str__(self) -> str:
        if self.ladder:
            return "up the ladder"
        return f"x {self.factor:g}" if self.factor else f"+ {show(self.step)}"


def _exact(amount: Amount) -> str:
    return amount.exact() if isinstance(amount, Size) else exact_duration(amount)


def _growth(parse: Callable[[Any], Amount], value: object) -> Growth | None:
    if value is None or isinstance(value, Growth):
        return value
    word = str(value).strip() if isinstance(value, str | int | float) else ""
    if match := re.fullmatch(r"(?i)[x*]\s*([0-9]+(?:\.[0-9]+)?)", word):
        if not 1 < float(match[1]) <= _MAX_FACTOR:
            raise PolicyError(f"{quoted(word)}: a factor must be above 1, and at most 1000.")
        return Growth(factor=float(match[1]))
    try:
        amounts = v.each(parse, word[1:] if word.startswith("+") else value)
    except PolicyError as error:
        if re.fullmatch(r"[0-9.]+", word):
            raise PolicyError(f'{error.problem[:-1]}, or "x{word}" for a factor.') from None
        if match := re.fullmatch(r"(?i)([0-9.]+)\s*[x*]", word):
            raise PolicyError(f'{quoted(word)}: write a factor as "x{match[1]}".') from None
        raise
    if not amounts or amounts[0] in (Size(0), timedelta(0)):
        raise PolicyError("this grows nothing. Write a factor, a step or a ladder above zero.")
    if word.startswith("+"):
        return Growth(step=amounts[0])
    for lower, higher in pairwise(amounts):
        if higher <= lower:
            raise PolicyError(f"a ladder must rise, but {show(higher)} follows {show(lower)}.")
    return Growth(ladder=amounts)


def _memory_growth(value: object) -> Growth | None:
    return _growth(Size.parse, value)


def _walltime_growth(value: object) -> Growth | None:
    return _growth(parse_duration, value)


def _cause(value: str) -> Cause:
    return v.member(Cause, value)


def _causes(value: str | Sequence[str]) -> tuple[Cause, ...]:
    if not (causes := v.each(_cause, value)):
        raise PolicyError("name at least one cause.")
    return causes


def _condition(value: Expression | str | None) -> Expression | None:
    return value if value is None or isinstance(value, Expression) else Expression(v.text(value))


def _delay(value: Expression | timedelta | str | float | None) -> Expression | timedelta | None:
    if value is None or isinstance(value, Expression):
        return value
    if isinstance(value, timedelta):
        return parse_duration(value)
    word = str(value) if type(value) in (int, float) else v.text(value)  # type: ignore[arg-type]
    if re.match(r"\s*[0-9.]+\s*(:|-[0-9]+:|[a-zA-Z])", word) or word.startswith("-"):
        try:
            return parse_duration(word)
        except PolicyError:
            # "1e3" and "5 if retry else 9" only look like durations.
            if not re.match(r"\s*[0-9.]+(e[0-9+-]|\s+(if|or|and)\b)", word):
                raise
    return Expression(word)


@immutable(kw_only=True, field_transformer=v.naming_errors)
class Rule:
    """Grants a retry after a failure, and says what is different about it."""

    cause: tuple[Cause, ...] = field(converter=_causes)
    name: str | None = field(default=None, converter=v.optional_text)
    when: Expression | None = field(default=None, converter=_condition)
    retries: int | None = field(default=None, converter=v.optional_count)
    memory: Growth | None = field(default=None, converter=_memory_growth)
    walltime: Growth | None = field(default=None, converter=_walltime_growth)
    delay: Expression | timedelta | None = field(default=None, converter=_delay)
    to: str | None = field(default=None, converter=v.optional_text)
    preemptible: Preemptible | None = field(default=None, converter=node_kind)
    elsewhere: bool = field(default=False, converter=v.flag)

    def growths(self) -> list[tuple[str, Growth]]:
        named = (("memory", self.memory), ("walltime", self.walltime))
        return [(resource, growth) for resource, growth in named if growth]


def to_rules(value: Sequence[Rule | Mapping[str, object]]) -> tuple[Rule, ...]:
    return v.each(partial(v.build, Rule), value)


def _exit_codes(value: int | Sequence[int]) -> tuple[int, ...]:
    return v.each(v.count, value)


@immutable(kw_only=True, field_transformer=v.naming_errors)
class Classifier:
    """Takes a tool's error for another cause, if all the signs that it names are there."""

    cause: Cause = field(converter=_cause)
    stderr: str | None = field(default=None, converter=v.optional_text)
    exit_code: tuple[int, ...] = field(default=(), converter=_exit_codes)

    def __attrs_post_init__(self) -> None:
        if not self.stderr and not self.exit_code:
            raise PolicyError('this would match every error. Give "stderr" or "exit_code".')

    def signs(
        self, exit_code: int | None, stderr: str | None, signal: int | None = None
    ) -> str | None:
        """Describe the evidence that matches, or return None."""
        if self.stderr and self.stderr not in (stderr or ""):
            return None
        if not self.exit_code:
            signs = []
        elif exit_code in self.exit_code:
            signs = [f"the exit status is {exit_code}"]
        elif signal and (status := 128 + signal) in self.exit_code:
            signs = [f"signal {signal} is exit status {status} in a shell"]
        else:
            return None
        signs += [f"stderr has {quoted(self.stderr)}"] if self.stderr else []
        return " and ".join(signs)


def _waits(value: object) -> tuple[timedelta, ...]:
    if not (waits := v.each(parse_duration, value)):
        raise PolicyError("give a duration, or a list of them.")
    return waits


@immutable(kw_only=True, field_transformer=v.naming_errors)
class Budget:
    """How often one file is tried again. The last of several delays repeats."""

    retries: int = field(converter=v.count)
    delay: tuple[timedelta, ...] = field(converter=_waits)

    def wait(self, failures: int) -> timedelta:
        return self.delay[min(failures, len(self.delay)) - 1]


_MISSING = Budget(retries=3, delay="2s")
_TRANSFER = Budget(retries=60, delay="1min")


def _budget(default: Budget, value: object) -> Budget:
    if isinstance(value, Budget):
        return value
    return v.build(Budget, {"retries": default.retries, "delay": default.delay, **v.table(value)})


def _missing(value: Budget | Mapping[str, object]) -> Budget:
    return _budget(_MISSING, value)


def _transfer(value: Budget | Mapping[str, object]) -> Budget:
    return _budget(_TRANSFER, value)


def _transfer_in(value: Budget | Mapping[str, object] | None) -> Budget | None:
    return None if value is None else _transfer(value)


@immutable(kw_only=True, field_transformer=v.naming_errors)
class StagingBudgets:
    missing: Budget = field(default=_MISSING, converter=_missing)
    transfer: Budget = field(default=_TRANSFER, converter=_transfer)
    # Replaces "transfer" for inputs.
    transfer_in: Budget | None = field(default=None, converter=_transfer_in)


@immutable(kw_only=True, field_transformer=v.naming_errors)
class CleanUp:
    keep_on_failure: tuple[str, ...] = field(default=(), converter=v.texts)

    def keeps(self, resource: str) -> bool:
        """A runner names a resource by its kind, a colon and its place."""
        return resource.partition(":")[0] in self.keep_on_failure
