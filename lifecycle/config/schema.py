"""The JSON Schema of a policy file, made from the classes that load one.

It describes the usual spellings, for editors. What relates one value to another, and what an
expression may hold, is left to the loader.
"""

import json
import re
from collections.abc import Sequence
from datetime import timedelta
from enum import StrEnum
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import attrs

from lifecycle.core.by_input import ByInput
from lifecycle.core.expressions import MAX_CHARACTERS, Expression
from lifecycle.core.policy import Destination, Limits, Policy, Tool
from lifecycle.core.request import Request, Resources
from lifecycle.core.rules import Budget, Classifier, CleanUp, Rule, StagingBudgets
from lifecycle.core.units import Size
from lifecycle.core.values import FrozenMap
from lifecycle.core.vocabulary import MAX_ATTEMPTS

Schema = dict[str, Any]

_MEANINGS: dict[type, dict[str, str]] = {
    Policy: {
        "defaults": "What every job asks for, unless it or its tool says otherwise.",
        "limits": "What binds every job, whatever a rule, a mapper or a host says.",
        "destinations": "The places to run, by name. The first that fits is taken.",
        "tools": "What some tools ask for, by a glob of their ids. All matches merge, in order.",
        "classify": "Which of a tool's errors have another cause. The first match wins.",
        "rules": "Which failures are retried, and what changes. The first that applies wins.",
        "staging": "How often a file is tried again.",
        "cleanup": "What is not cleaned up.",
    },
    Resources: {
        "memory": 'A size, like "6GiB".',
        "walltime": 'A duration, like "90min" or "1-00:00:00".',
        "cores": "A count of cores.",
        "gpus": "A count of GPUs.",
    },
    Request: {
        "preemptible": "Whether the job may use a preemptible destination.",
        "requires": "Tags that its destination must have.",
        "destination": "The name or tag of the only place where it goes.",
        "params": "Settings for the runner. Text is a template.",
        "env": "The tool's environment variables. Each is a template.",
    },
    Tool: {
        "rules": "Tried after the destination's rules, and before the policy's.",
        "by_input": "Replaces its memory or walltime for a job whose input size is known.",
        "override": "What it sets replaces the job's own request.",
    },
    ByInput: {
        "memory_mib": 'An expression in input_mib, like "500 + 2 * input_mib".',
        "walltime_minutes": 'An expression in input_mib, like "30 + input_mib / 100".',
    },
    Limits: {"attempts": "Ends every job, whatever its rules say."},
    Destination: {
        "runner": 'Who runs the job: "local", "slurm" or a host\'s own name.',
        "resources": "What every attempt here is given, in place of its request.",
        "params": "Overrides the request's params, key by key.",
        "env": "Overrides the request's env, key by key.",
        "rules": "Tried first after a failure here.",
        "preemptible": "Whether its jobs can be preempted.",
        "min": "The least that it takes.",
        "max": "The most that it takes.",
        "tags": "Matched by requires, and usable wherever a name is.",
        "enabled": "False takes it out of use.",
        "reserved": "It takes only jobs that name it or one of its tags.",
        "mapper": "The registered name of a function that answers with the real destination.",
        "max_wait": "An attempt that has not started after this long in its queue is aborted.",
    },
    Rule: {
        "cause": "The failures that it answers. They share its retries.",
        "name": "What it is known by, in place of its position.",
        "when": 'A further condition, like "exit_code == 75".',
        "retries": "How often it may apply to one job. If absent, only limits.attempts bounds it.",
        "memory": 'Grows memory by a factor ("x2"), by a step ("+8GiB") or along a rising list.',
        "walltime": 'Grows walltime by a factor ("x2"), by a step ("+1h") or along a rising list.',
        "delay": "The wait before the retry: a duration, or an expression in seconds.",
        "to": "The name or tag of the destination that the job goes to.",
        "preemptible": "The kind of destination that the job may use from now on.",
        "elsewhere": "Shuns the failed attempt's nodes for good, and its destination once.",
    },
    Classifier: {
        "cause": "What the error is taken for.",
        "stderr": "Text that occurs in the tail of stderr.",
        "exit_code": "The tool's exit status is one of these.",
    },
    StagingBudgets: {
        "missing": "Spent when a file is not there.",
        "transfer": "Spent when moving a file fails.",
        "transfer_in": "Replaces transfer for inputs.",
    },
    CleanUp: {"keep_on_failure": 'The kinds of resource, like "scratch", that a failed job keeps.'},
    Budget: {
        "retries": "How often one file is tried again.",
        "delay": "The wait between tries. The last of a list repeats.",
    },
}


def _any_case(pattern: str) -> str:
    """JSON Schema's patterns have no flag for it."""
    return re.sub(r"(?<!\\)[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", pattern)


_NUMBER = r"([0-9]+(\.[0-9]*)?|\.[0-9]+)"
_SIZE = _NUMBER + _any_case(r"\s*((k|m|g|t|p|e)i?b?|b|bytes?)")
_UNIT = _any_case("(us|ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|wk|weeks?)")
_DURATION = rf"(({_NUMBER}\s*{_UNIT}[\s,]*)+|([0-9]+-)?[0-9]+:[0-5]?[0-9]:[0-5]?[0-9])"
_FACTOR = r"[xX*]\s*[0-9]+(\.[0-9]+)?"


def _text(pattern: str, *examples: str) -> Schema:
    return {"type": "string", "pattern": rf"^\s*({pattern})\s*$", "examples": list(examples)}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _one_or_many(item: Schema, **bounds: int) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item, **bounds}]}


def _growth(amount: str, pattern: str, step: str) -> Schema:
    ladder = _one_or_many(_ref(amount), minItems=1)["anyOf"]
    return {"anyOf": [_text(rf"{_FACTOR}|\+\s*{pattern}", "x2", step), *ladder]}


_SCALARS: dict[object, Schema] = {
    Any: {},
    bool: {"type": "boolean"},
    int: {"type": "integer", "minimum": 0},
    str: {"type": "string"},
    Size: _ref("size"),
    timedelta: _ref("duration"),
    Expression: {"type": "string", "maxLength": MAX_CHARACTERS},
    FrozenMap[str]: {"type": "object", "additionalProperties": {"type": ["string", "integer"]}},
}

# Where a file says more, or less, than the field's type does.
_SPECIAL: dict[tuple[type, str], Schema] = {
    (Policy, "destinations"): {"type": "object", "additionalProperties": _ref("Destination")},
    (Policy, "tools"): {"type": "object", "additionalProperties": _ref("Tool")},
    (Limits, "attempts"): {"type": "integer", "minimum": 1, "maximum": MAX_ATTEMPTS},
    (Rule, "memory"): _growth("size", _SIZE, "+8GiB"),
    (Rule, "walltime"): _growth("duration", _DURATION, "+1h"),
    (Rule, "delay"): {"type": ["string", "number"], "minimum": 0, "examples": ["30s"]},
}
_GIVEN_BY_KEY = {(Destination, "id"), (Tool, "pattern")}


def schema_text() -> str:
    definitions = {
        "size": _text(_SIZE, "6GiB", "512MiB"),
        "duration": _text(_DURATION, "90s", "1h30min", "2 days", "1-00:00:00"),
        **{cls.__name__: _table(cls) for cls in _MEANINGS if cls is not Policy},
    }
    del definitions["Budget"]["required"]  # what is left out has the default of its kind
    definitions["Classifier"]["anyOf"] = [{"required": ["stderr"]}, {"required": ["exit_code"]}]
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "lifecycle policy"}
    return json.dumps({**head, **_table(Policy), "definitions": definitions}, indent=2) + "\n"


def _table(cls: type) -> Schema:
    properties: Schema = {}
    required = []
    for field in attrs.fields(cls):
        if (cls, field.name) == (Tool, "request"):
            properties |= _table(Request)["properties"]
        elif (cls, field.name) not in _GIVEN_BY_KEY:
            properties[field.name] = _property(cls, field)
            required += [field.name] if field.default is attrs.NOTHING else []
    table = {"type": "object", "properties": properties, "additionalProperties": False}
    return table | ({"required": required} if required else {})


def _property(cls: type, field: "attrs.Attribute[Any]") -> Schema:
    value = _SPECIAL.get((cls, field.name)) or _value(field.type, field.default is attrs.NOTHING)
    if "$ref" in value:
        value = {"allOf": [value]}  # draft 7 ignores whatever stands beside a $ref
    owners: Sequence[type] = [base for base in cls.__mro__ if field.name in _MEANINGS.get(base, ())]
    if not owners:
        raise LookupError(f"{cls.__name__}.{field.name} needs a line in _MEANINGS")
    default = {"default": field.default} if isinstance(field.default, int) else {}
    return {"description": _MEANINGS[owners[0]][field.name], **value, **default}


def _value(kind: Any, required: bool = False) -> Schema:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in _SCALARS:
        return _SCALARS[kind]
    if origin is UnionType:
        (given,) = (each for each in arguments if each is not NoneType)
        return _value(given)
    if origin is tuple:
        return _one_or_many(_value(arguments[0]), **({"minItems": 1} if required else {}))
    if origin is FrozenMap:
        return {"type": "object"}
    if issubclass(kind, StrEnum):
        return {"type": "string", "enum": list(kind)}
    return _ref(kind.__name__)
