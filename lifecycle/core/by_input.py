"""A first request that depends on the size of the job's input."""

import math
from datetime import timedelta

from attrs import field

from lifecycle.core import values as v
from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.expressions import Expression
from lifecycle.core.units import MAX_BYTES, MAX_DURATION, MIB, Size
from lifecycle.core.values import immutable

_MINUTE = timedelta(minutes=1)


def input_mib(input_size: Size | None) -> float | None:
    return input_size.bytes / MIB if input_size else None


def _formula(value: Expression | str | None) -> Expression | None:
    if value is None:
        return None
    formula = value if isinstance(value, Expression) else Expression(value)
    if formula.names != {"input_mib"}:
        raise PolicyError(f"{quoted(formula.text)} must use input_mib, and no other name.")
    return formula


@immutable(kw_only=True, field_transformer=v.naming_errors)
class ByInput:
    memory_mib: Expression | None = field(default=None, converter=_formula)
    walltime_minutes: Expression | None = field(default=None, converter=_formula)

    def amount(self, resource: str, input_size: Size) -> Size | timedelta | None:
        """Return None if it has no formula for *resource*. Raise PolicyError if that fails."""
        if resource == "memory" and self.memory_mib:
            return Size(MIB * _whole(self.memory_mib, input_size, MAX_BYTES // MIB))
        if resource == "walltime" and self.walltime_minutes:
            return _MINUTE * _whole(self.walltime_minutes, input_size, MAX_DURATION // _MINUTE)
        return None


NO_FORMULAS = ByInput()


def _whole(formula: Expression, input_size: Size, most: int) -> int:
    number = formula.evaluate({"input_mib": input_mib(input_size)})
    if not (isinstance(number, int | float) and number > 0):
        raise PolicyError(
            f"{quoted(formula.text)} gives {quoted(number)} for an input of {input_size}, "
            "which is no amount."
        )
    return math.ceil(min(number, most))
