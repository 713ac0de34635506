"""How a settled job's row is spelled in the columns of a table."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

from lifecycle.core.rows import AttemptRow, JobRow
from lifecycle.core.values import FrozenMap

# In the order of the rows' fields. Those that follow are at their defaults in a settled job.
JOB_COLUMNS = (
    *("tool", "phase", "labels", "array_name", "created_us", "updated_us", "input_bytes"),
    *("own_memory", "first_memory_bytes", "next_memory_bytes"),
)
ATTEMPT_COLUMNS = tuple(name for name in AttemptRow._fields if name != "held_nodes")

_LABELS, _OWN_MEMORY = JOB_COLUMNS.index("labels"), JOB_COLUMNS.index("own_memory")
_NODES = ATTEMPT_COLUMNS.index("nodes")
_ATTEMPT_FLAGS = [
    place for place, name in enumerate(ATTEMPT_COLUMNS) if AttemptRow.__annotations__[name] is bool
]
_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Columns(NamedTuple):
    job: list[Any]
    attempts: list[list[Any]]
    labels: list[int]  # for the index


def to_columns(row: JobRow) -> Columns | None:
    """Return None if a database could not hold some value. Such a job is folded when asked for."""
    job: list[Any] = list(row[1 : len(JOB_COLUMNS) + 1])
    job[_LABELS] = _as_json(dict(row.labels)) if row.labels else "{}"
    attempts: list[list[Any]] = [list(each[: len(ATTEMPT_COLUMNS)]) for each in row.attempts]
    for attempt in attempts:
        attempt[_NODES] = _nodes_as_json(attempt[_NODES])
    if not all(map(_fits, (job, *attempts))):
        return None
    return Columns(job, attempts, label_keys(row.labels))


def job_from(id: str, columns: list[Any], attempts: list[AttemptRow]) -> JobRow:
    columns[_LABELS] = _labels(columns[_LABELS])
    columns[_OWN_MEMORY] = bool(columns[_OWN_MEMORY])
    columns.append(tuple(attempts))
    return JobRow(id, *columns)


def attempt_from(columns: list[Any]) -> AttemptRow:
    columns[_NODES] = _nodes(columns[_NODES])
    for place in _ATTEMPT_FLAGS:  # SQLite has no booleans
        columns[place] = bool(columns[place])
    return AttemptRow(*columns)


def label_keys(labels: Mapping[str, str]) -> list[int]:
    return list({label_key(*pair) for pair in labels.items()})


def label_key(key: str, value: str) -> int:
    """Return what stands for a label in the index. Two labels may share it: it only narrows."""
    return crc32(f"{key}={value}".encode(errors="replace")) >> 1


def _fits(values: list[Any]) -> bool:
    for value in values:
        if type(value) is int:
            if not -(2**63) <= value < 2**63:
                return False
        elif type(value) is str and ("\0" in value or "\\u0000" in value):
            return False
    return True


@lru_cache(maxsize=4_096)
def _nodes_as_json(nodes: tuple[str, ...]) -> str:
    return _as_json(nodes)


@lru_cache(maxsize=4_096)
def _labels(text: str) -> FrozenMap[str]:
    return FrozenMap(json.loads(text))


@lru_cache(maxsize=4_096)
def _nodes(text: str) -> tuple[str, ...]:
    return tuple(json.loads(text))
