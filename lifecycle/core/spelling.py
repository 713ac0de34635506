"""A policy and its parts as plain data, spelled as in a policy file and without their defaults.

Files, stores and exports all hold this spelling, and the values' own converters read it back.
"""

from datetime import timedelta
from typing import Any, get_origin

from cattrs import Converter
from cattrs.gen import make_dict_unstructure_fn, override

from lifecycle.core.errors import PolicyError
from lifecycle.core.expressions import Expression
from lifecycle.core.rules import Growth, Rule
from lifecycle.core.units import Size, exact_duration
from lifecycle.core.values import FrozenMap


def spelled(value: object) -> Any:
    return _converter.unstructure(value)


def _is_table(kind: Any) -> bool:
    return (get_origin(kind) or kind) is FrozenMap


def _delay(delay: Expression | timedelta) -> str:
    """Without its brackets, a delay such as `-log(retry)` is taken for a mistyped duration."""
    text: str = spelled(delay)
    try:
        return text if Rule(cause="oom", delay=text).delay == delay else f"({text})"
    except PolicyError:
        return f"({text})"


_converter = Converter(omit_if_default=True, unstruct_collection_overrides={tuple: list})
_converter.register_unstructure_hook(Size, Size.exact)
_converter.register_unstructure_hook(timedelta, exact_duration)
_converter.register_unstructure_hook(Growth, Growth.spelling)
_converter.register_unstructure_hook(Expression, str)
_converter.register_unstructure_hook_func(_is_table, dict)
_converter.register_unstructure_hook_factory(
    lambda kind: kind is Rule,
    lambda kind: make_dict_unstructure_fn(
        kind, _converter, _cattrs_omit_if_default=True, delay=override(unstruct_hook=_delay)
    ),
)
