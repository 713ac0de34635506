"""The `{…}` in params and env, and the `${env:NAME}` that is resolved only at submission."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.expressions import Expression, Variables

MAX_EXPRESSIONS = 100

# The other names describe a failure, and a first attempt is placed before any.
PLACEMENT_NAMES = (
    "attempt",
    "retry",
    "tool",
    "destination",
    "memory_mib",
    "walltime_minutes",
    "cores",
    "gpus",
    "input_mib",
)

_MARK = re.compile(r"\$\{|\{\{|\}\}|[{}]")
_BRACE = re.compile(r"[{}]")
_FIELD = re.compile(r"""((?:[^'"}]|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")*+)\}""")
_ENV = re.compile(r"\$\{env:(\$|[^${}]*+)\}")
_LITERAL_BRACES = 'Write "{{" and "}}" for literal braces.'


def check_template(text: str) -> None:
    if "{" in text or "}" in text:
        _parts(text)


def render(text: str, variables: Variables) -> str:
    """Replace each `{expression}` by its value."""
    if "{" not in text and "}" not in text:
        return text
    return "".join(
        part if isinstance(part, str) else _spell(part, variables) for part in _parts(text)
    )


def escape(text: str) -> str:
    """Return the template that renders as *text*."""
    pieces, start = [], 0
    while (opening := text.find("${", start)) >= 0:
        end = _end_of_shell_variable(text, opening)
        pieces += [_doubled(text[start:opening]), text[opening:end]]
        start = end
    return "".join([*pieces, _doubled(text[start:])])


def literal(text: str) -> str:
    """Return the template that reaches the tool as *text*, even if that has a `${env:NAME}`."""
    return escape(text.replace("${env:", "${env:$}{env:"))


def resolve_env(text: str, environ: Mapping[str, str]) -> str:
    """Replace each `${env:NAME}`. The result may hold a secret, so it is never stored."""

    def look_up(match: re.Match[str]) -> str:
        if match[1] == "$":
            return "$"
        if match[1] not in environ:
            raise PolicyError(
                f"the environment variable {quoted(match[1])} is not set where jobs are submitted."
            )
        return environ[match[1]]

    return _ENV.sub(look_up, text)


def resolve_within(value: Any, environ: Mapping[str, str]) -> Any:
    """Return a copy of params or env, or of a part of them, with every text resolved."""
    if isinstance(value, Mapping):
        return {key: resolve_within(item, environ) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [resolve_within(item, environ) for item in value]
    return resolve_env(value, environ) if isinstance(value, str) else value


def _doubled(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _end_of_shell_variable(text: str, start: int) -> int:
    depth = 0
    for brace in _BRACE.finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end()
    return len(text)


@lru_cache(maxsize=4096)
def _parts(text: str) -> tuple[str | Expression, ...]:
    parts: list[str | Expression] = []
    start = expressions = 0
    while mark := _MARK.search(text, start):
        parts.append(text[start : mark.start()])
        if mark[0] == "${":
            start = _end_of_shell_variable(text, mark.start())
            parts.append(text[mark.start() : start])
        elif mark[0] in ("{{", "}}"):
            start = mark.end()
            parts.append(mark[0][0])
        elif mark[0] == "{" and (field := _FIELD.match(text, mark.end())):
            if (expressions := expressions + 1) > MAX_EXPRESSIONS:
                raise PolicyError(f"{quoted(text)} has more than {MAX_EXPRESSIONS} expressions.")
            start = field.end()
            parts.append(_expression(field[1]))
        else:
            raise PolicyError(f'{quoted(text)} has an unmatched "{mark[0]}". {_LITERAL_BRACES}')
    return (*parts, text[start:])


def names_in(text: str) -> frozenset[str]:
    """Return the variables that a template's expressions use."""
    return frozenset(n for part in _parts(text) if isinstance(part, Expression) for n in part.names)


def _expression(text: str) -> Expression:
    try:
        expression = Expression(text)
    except PolicyError as error:
        raise PolicyError(f"{error} {_LITERAL_BRACES}") from None
    if unknown := sorted(expression.names.difference(PLACEMENT_NAMES)):
        raise PolicyError(
            f"{quoted(text)} uses {unknown[0]}, which is not known when a job is placed. "
            f"Choose from {', '.join(PLACEMENT_NAMES)}."
        )
    return expression


def _spell(expression: Expression, variables: Variables) -> str:
    match expression.evaluate(variables):
        case None:
            problem = expression.unset(variables) or "it gives None"
        case float(number) if not math.isfinite(number):
            problem = f"it gives {number}"
        case float(number) if number.is_integer():
            return str(int(number))
        case str(text) if re.search("[\0\ud800-\udfff]", text):
            problem = "it gives a character that cannot be passed to a job"
        case value:
            return str(value)
    raise PolicyError(f"{quoted('{' + expression.text + '}')} has no value: {problem}.")
