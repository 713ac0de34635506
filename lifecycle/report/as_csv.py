"""Jobs as CSV, a row for each attempt. Columns may be added at the end; none may move."""

import csv
import json
from collections.abc import Iterable
from typing import TextIO

from lifecycle.report.as_json import Json
from lifecycle.report.summary_json import OUTCOMES, group_keys
from lifecycle.report.text import safe

_OF_JOB = ("job", "tool", "phase", "reason")
_OF_ATTEMPT = (
    *("number", "destination", "external_id", "nodes", "outcome", "inferred", "exit_code"),
    *("signal", "memory_bytes", "peak_memory_bytes", "memory_jump", "cores", "walltime_seconds"),
    *("submitted_at", "started_at", "ended_at", "queued_seconds", "run_seconds"),
    *("cpu_seconds", "memory_efficiency", "cpu_efficiency"),
)
# Rows are written before all labels are known, so the others share one column, as JSON.
_OWN_COLUMNS = ("user", "account")


def write_csv(jobs: Iterable[Json], stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow([*_OF_JOB, "attempt", *_OF_ATTEMPT[1:], *_OWN_COLUMNS, "labels"])
    for job in jobs:
        labels = job["labels"]
        before = [job[key] for key in _OF_JOB]
        after = [*map(labels.get, _OWN_COLUMNS), json.dumps(labels) if labels else None]
        for attempt in job["attempts"] or [{}]:
            writer.writerow(map(_cell, [*before, *map(attempt.get, _OF_ATTEMPT), *after]))


def write_groups_csv(key: str, groups: Iterable[Json], stream: TextIO) -> None:
    """Write a row for each group of a summary, with a column for each outcome."""
    writer = csv.writer(stream, lineterminator="\n")
    columns = [key, *(name for name in group_keys() if name != "outcomes")]
    writer.writerow(map(_cell, [*columns, *OUTCOMES]))
    for group in groups:
        outcomes = (group["outcomes"].get(outcome, 0) for outcome in OUTCOMES)
        writer.writerow(map(_cell, [*map(group.get, columns), *outcomes]))


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = " ".join(value)
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else value
    text = safe(value)
    # A spreadsheet would run these as formulas, also after a ";" where that is its separator.
    for sign in "=+-@":
        text = text.replace(f";{sign}", f";'{sign}")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
