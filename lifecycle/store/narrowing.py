"""Filters as SQL that finds every matching row, and few others. `Filters.keeps` then decides."""

import re
from collections.abc import Callable, Collection, Iterable

from lifecycle.core.filters import Filters
from lifecycle.core.machine import FINAL
from lifecycle.core.rows import to_us
from lifecycle.core.vocabulary import Cause, Result
from lifecycle.store.columns import label_key

# A filter with more values than this is left to `Filters.keeps`.
_MOST_VALUES = 100


def narrowing(filters: Filters) -> tuple[str, list[object]]:
    """Return a condition on `job_rows AS found`, and the values of its parameters."""
    values: list[object] = []

    def bind(value: object) -> str:
        values.append(value)
        return f"${len(values)}"

    conditions = ["1 = 1", *_like("tool", filters.tools, bind)]
    if filters.phases or filters.since or filters.until:  # their index begins with the phase
        phases = [phase for phase in FINAL if not filters.phases or phase in filters.phases]
        conditions.append(_among("phase", map(str, phases), bind))
    if filters.since:
        conditions.append(f"updated_us >= {bind(to_us(filters.since))}")
    if filters.until:
        conditions.append(f"created_us <= {bind(to_us(filters.until))}")
    if len(filters.labels) <= _MOST_VALUES:
        for key in {key for key, _ in filters.labels}:
            wanted = (label_key(*pair) for pair in filters.labels if pair[0] == key)
            among = _among("label", wanted, bind)
            conditions.append(f"job IN (SELECT job FROM lifecycle.label_index WHERE {among})")

    of_attempt = _like("destination", filters.destinations, bind)
    of_attempt += _like("nodes", filters.nodes, bind, within_json=True)
    if filters.causes:
        outcomes = [str(outcome) for outcome in (*Cause, *Result) if outcome in filters.causes]
        of_attempt.append(_among("outcome", outcomes, bind))
    otherwise = ""
    if filters.min_memory:
        least = bind(min(filters.min_memory.bytes, 2**63 - 1))
        of_attempt.append(f"memory_bytes >= {least}")
        otherwise = f" OR next_memory_bytes >= {least}"
    if of_attempt:
        attempts = f"SELECT 1 FROM lifecycle.attempt_rows WHERE {' AND '.join(of_attempt)}"
        conditions.append(f"(EXISTS ({attempts} AND job = found.job){otherwise})")
    return " AND ".join(conditions), values


def _among(column: str, wanted: Iterable[object], bind: Callable[[object], str]) -> str:
    return f"{column} IN ({', '.join(map(bind, wanted)) or 'NULL'})"


def _like(
    column: str, globs: Collection[str], bind: Callable[[object], str], *, within_json: bool = False
) -> list[str]:
    if not globs or len(globs) > _MOST_VALUES:
        return []
    patterns = [f'%"{_pattern(glob)}"%' if within_json else _pattern(glob) for glob in globs]
    return [f"({' OR '.join(f'lower({column}) LIKE {bind(each)}' for each in patterns)})"]


def _pattern(glob: str) -> str:
    """Return a pattern for LIKE that matches whatever the glob does, in any letter case.

    SQL lowers only ASCII, where Python also turns the Kelvin sign into k and a dotted I into i.
    """
    literal = re.sub(r"(?s)\[.*|(?<=^.{200}).+", "*", glob.lower())
    return re.sub("[ik]", "_", re.sub(r"[^a-z0-9_ ./:-]+", "%", literal))
