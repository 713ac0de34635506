"""Jobs as CSV, a row for each attempt. Columns may be added at the end; none may move."""

import csv
from collections.abc import Iterable
from typing import TextIO

from lifecycle.report.as_json import Json
from lifecycle.report.text import safe

_OF_JOB = ("job", "tool", "phase", "reason")
_OF_ATTEMPT = (
    *("number", "destination", "external_id", "nodes", "outcome", "inferred", "exit_code"),
    *("signal", "memory_bytes", "peak_memory_bytes", "memory_jump", "cores", "walltime_seconds"),
    *("submitted_at", "started_at", "ended_at", "queued_seconds", "run_seconds"),
)


def write_csv(jobs: Iterable[Json], stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow([*_OF_JOB, "attempt", *_OF_ATTEMPT[1:]])
    for job in jobs:
        common = [_cell(job[key]) for key in _OF_JOB]
        for attempt in job["attempts"] or [{}]:
            writer.writerow([*common, *(_cell(attempt.get(key)) for key in _OF_ATTEMPT)])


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
