"""The language of `when`, `delay` and templates: a bounded subset of Python's expressions.

A text is parsed with `ast` and compiled once into closures. Nothing is passed to `eval`.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from attrs import field, frozen

from lifecycle.core.errors import PolicyError, quoted, suggestion
from lifecycle.core.operators import FUNCTIONS, METHODS, OPERATORS, TYPES, bounded, call_method

MAX_CHARACTERS = 1000
MAX_DEPTH = 100

GALAXY_NAMES = (
    "walltime_reached",
    "memory_limit_reached",
    "unknown_error",
    "tool_detected_failure",
    "tool_timelimit_reached",
    "any_failure",
    "any_potential_job_failure",
    "attempt",
    "seconds_running",
    "seconds_since_queued",
)
NAMES = (
    *GALAXY_NAMES,
    "retry",
    "exit_code",
    "signal",
    "expired",
    "tool",
    "destination",
    "memory_mib",
    "walltime_minutes",
    "cores",
    "gpus",
    "input_mib",
)

Variables = Mapping[str, object]
_Value = Callable[[Variables], Any]
_Truth = Callable[[Variables], bool | None]
_T = TypeVar("_T")

_FAILURES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class _Absent(Exception):
    """A variable is not in the mapping."""


@frozen(init=False, repr=False)
class Expression:
    """A checked expression, and the *names* of the variables that it uses."""

    text: str
    names: frozenset[str] = field(eq=False)
    _value: _Value = field(eq=False)
    _truth: _Truth = field(eq=False)

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise PolicyError(f"{quoted(text)} is not an expression. Write it in quotes.")
        try:
            tree = _parse(text)
            value = _compile(tree)
        except PolicyError as error:
            raise PolicyError(f"{quoted(text)} {error}") from None
        used = frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
        self.__attrs_init__(text, used.intersection(NAMES), value, _compile_truth(tree))

    def evaluate(self, variables: Variables) -> object:
        return self._run(self._value, variables)

    def holds(self, variables: Variables) -> bool | None:
        """Tell whether it is true, or return None if that depends on a variable not given."""
        return self._run(self._truth, variables)

    def _run(self, compiled: Callable[[Variables], _T], variables: Variables) -> _T:
        try:
            return compiled(variables)
        except _Absent as name:
            problem = f"{name} is not known here"
        except _FAILURES as error:
            blames_none = isinstance(error, TypeError) and "NoneType" in str(error)
            unset = self.unset(variables) if blames_none else ""
            problem = unset or quoted(str(error.args[-1] if error.args else error))[1:-1]
        raise PolicyError(f"{quoted(self.text)} cannot be evaluated: {problem}.")

    def unset(self, variables: Variables) -> str:
        """Say which of its variables are None, if any are."""
        names = [name for name in sorted(self.names) if variables.get(name, 0) is None]
        return f"{' and '.join(names)} {'are' if names[1:] else 'is'} unset" if names else ""

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def __reduce__(self) -> tuple[type["Expression"], tuple[str]]:
        return Expression, (self.text,)


# Python reads "1if" and "\d", but warns; and a host may have made warnings into errors.
_TOKEN = re.compile(
    r"""(?P<name>[^\W\d]\w*)?(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    r"|[^\W\d]\w*"
    r"|(?P<number>0[xX][\da-fA-F_]+|0[oObB][\d_]+|\d[\d_.]*(?:[eE][-+]?[\d_]+)?[jJ]?)",
    re.DOTALL,
)


def _respelled(token: re.Match[str]) -> str:
    if token["string"] and "r" not in (token["name"] or "").lower():
        return re.sub(r"""(\\[\n\\'"abfnrtvxNuU0-7])|\\""", lambda m: m[1] or "\\\\", token[0])
    return f"{token[0]} " if token["number"] else token[0]


def _parse(text: str) -> ast.expr:
    too_deep = PolicyError(f"is nested more than {MAX_DEPTH} deep.")
    if len(text) > MAX_CHARACTERS:
        raise PolicyError(f"is longer than the {MAX_CHARACTERS} characters allowed.")
    try:
        tree = ast.parse(_TOKEN.sub(_respelled, text.strip()), mode="eval").body
    except (SyntaxError, ValueError) as error:
        problem = error.msg if isinstance(error, SyntaxError) else "it holds a forbidden character"
        raise PolicyError(
            f"is not an expression: {problem.rstrip('.?')}. "
            'Write it as in Python, like "attempt <= 3 and not unknown_error".'
        ) from None
    except (MemoryError, RecursionError):  # how the parser reports its own depth limit
        raise too_deep from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            return tree
    raise too_deep


def _compile(node: ast.expr) -> _Value:
    match node:
        case ast.Constant(value=None | int() | float() | complex() | str() as constant):
            return lambda variables: constant
        case ast.Name(id=name) if name in TYPES:
            return lambda variables: TYPES[name]
        case ast.Name(id=name):
            return _variable(name)
        case ast.List(elts=items):
            return _apply(lambda *values: list(values), items)
        case ast.Tuple(elts=items):
            return _apply(lambda *values: values, items)
        case ast.UnaryOp(op=op, operand=operand):
            return _apply(OPERATORS[type(op)], [operand])
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            return _apply(OPERATORS[type(op)], [left, right])
        case ast.Subscript(value=items, slice=index):
            return _apply(operator.getitem, [items, index])
        case ast.Compare():
            return _comparison(node)
        case ast.BoolOp(op=op, values=operands):
            return _short_circuit(isinstance(op, ast.Or), [_compile(each) for each in operands])
        case ast.IfExp():
            test, then, otherwise = map(_compile, (node.test, node.body, node.orelse))
            return lambda variables: (then if test(variables) else otherwise)(variables)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            _require(name, sorted(FUNCTIONS), "function")
            return _apply(FUNCTIONS[name], arguments)
        case ast.Call(func=ast.Attribute(value=receiver, attr=name), args=arguments, keywords=[]):
            _require(name, sorted(METHODS), "method")
            return _apply(partial(call_method, name), [receiver, *arguments])
    raise PolicyError(f"uses {quoted(ast.unparse(node))}, which expressions do not allow.")


def _require(name: str, valid: Sequence[str], kind: str) -> None:
    if name not in valid:
        spelt = {"true": "True", "false": "False", "none": "None", "null": "None"}.get(name.lower())
        hint = f'Did you mean "{spelt}"?' if spelt else suggestion(name, valid)
        raise PolicyError(f"uses the unknown {kind} {quoted(name)}. {hint}")


def _variable(name: str) -> _Value:
    _require(name, NAMES, "name")

    def look_up(variables: Variables) -> object:
        try:
            return variables[name]
        except KeyError:
            raise _Absent(name) from None

    return look_up


def _apply(function: Callable[..., Any], arguments: Sequence[ast.expr]) -> _Value:
    operands = [_compile(argument) for argument in arguments]
    return lambda variables: bounded(function(*[operand(variables) for operand in operands]))


def _comparison(node: ast.Compare) -> _Value:
    first = _compile(node.left)
    links = [
        (OPERATORS[type(op)], _compile(operand))
        for op, operand in zip(node.ops, node.comparators, strict=True)
    ]

    def compare(variables: Variables) -> bool:
        left = first(variables)
        for test, operand in links:
            right = operand(variables)
            if not test(left, right):
                return False
            left = right
        return True

    return compare


def _short_circuit(decisive: bool, operands: Sequence[_Value]) -> _Value:
    def first_decisive(variables: Variables) -> object:
        for operand in operands:
            if bool(value := operand(variables)) is decisive:
                break
        return value

    return first_decisive


def _compile_truth(node: ast.expr) -> _Truth:
    """Compile for three-valued logic, in which None stands for "cannot be told"."""
    match node:
        case ast.BoolOp(op=op, values=operands):
            return _kleene(isinstance(op, ast.Or), [_compile_truth(each) for each in operands])
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            inner = _compile_truth(operand)
            return lambda variables: None if (truth := inner(variables)) is None else not truth
    value = _compile(node)

    def truth(variables: Variables) -> bool | None:
        try:
            return bool(value(variables))
        except _Absent:
            return None

    return truth


def _kleene(decisive: bool, operands: Sequence[_Truth]) -> _Truth:
    def combine(variables: Variables) -> bool | None:
        result: bool | None = not decisive
        for operand in operands:
            try:
                truth = operand(variables)
            except _FAILURES:
                if result is None:  # an earlier operand may have kept this one from running
                    return None
                raise
            if truth is decisive:
                return decisive
            if truth is None:
                result = None
        return result

    return combine
