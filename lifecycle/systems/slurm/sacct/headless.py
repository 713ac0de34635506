"""The columns of sacct -n, which prints no header, from what they hold.

A column is named only by what it holds and no other does. The rest are left unread: Partition
looks like User, and MaxRSS like MaxVMSize.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from lifecycle.importers.remarks import NotUnderstood
from lifecycle.importers.table import DELIMITERS, FixedWidthColumns, Header
from lifecycle.importers.times import moment
from lifecycle.systems.slurm import parse_seconds
from lifecycle.systems.slurm.sacct.rows import FIELDS
from lifecycle.systems.slurm.sacct.text import EXIT_CODE, JOB_ID, is_known_state

Rows = Sequence[Sequence[str]]

_XDMOD = (
    "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,"
    "Elapsed,ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName"
)
# Long lists that tools ask for, which the places of State and ExitCode are enough to tell.
_USUAL = [FIELDS, _XDMOD, _XDMOD.replace("QOS,", "")]

_DEFAULT_RULER = " ".join("-" * width for width in (12, 10, 10, 10, 10, 10, 8))

_SAMPLE = 500
_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d|1\d{9}"
_DURATION = r"(\d+-)?\d\d:\d\d:\d\d"
_SIZE = r"\d+(\.\d+)?[KMGTP][nc]?"


def guess_columns(lines: Sequence[str]) -> Header | None:
    """Return the header that sacct left out, with "" for a name that is not known."""
    lines = [line for line in lines[:_SAMPLE] if line.strip()]
    own = (
        re.match(r"[0-9_]{1,20}(?:\.\w+)?(([^\w ]{1,10}?)\2*)(?![^\w ])", lines[0])
        if lines
        else None
    )
    for delimiter in (*DELIMITERS, *(own.groups() if own else ())):
        rows = [[cell.strip().strip('"') for cell in line.split(delimiter)] for line in lines]
        widths = Counter(len(row) for row in rows if len(row) > 1 and any(row))
        for width, _ in widths.most_common(1):
            if names := _names([row for row in rows if len(row) == width and any(row)]):
                return Header(names, delimiter)
    with suppress(NotUnderstood):
        whole = (line for line in lines if len(line) >= len(_DEFAULT_RULER))
        rows = [FixedWidthColumns(_DEFAULT_RULER).cells(line) for line in whole]
        if rows and (names := _names(rows)):
            return Header(names, " ", ruler=_DEFAULT_RULER)
    return None


def _names(rows: Rows) -> list[str] | None:
    states = _where(rows, lambda text: len(text) > 3 and text[0].isupper() and is_known_state(text))
    if len(states) != 1 or not all(JOB_ID.fullmatch(row[0]) for row in rows):
        return None
    codes = _where(rows, EXIT_CODE.fullmatch)
    width = len(rows[0])
    for usual in (fields.split(",") for fields in _USUAL):
        fits = width - len(usual) in (0, int(not any(row[-1] for row in rows)))
        if fits and states == [usual.index("State")] and codes == [usual.index("ExitCode")]:
            return usual + [""] * (width - len(usual))
    jobs = [row for row in rows if "." not in row[0]]
    steps = [row for row in rows if "." in row[0]]
    batch = [row for row in steps if row[0].endswith(".batch")]
    on_steps = set(_where(steps, bool))
    sizes = _like(rows, _SIZE, "0", "0?")
    found = {
        "JobID": [0],
        "State": states,
        "ExitCode": [n for n in codes if n in on_steps or len(codes) == 1],
        "JobName": _where(batch, "batch".__eq__),
        "NodeList": [n for n in range(width) if any(row[n] == "None assigned" for row in jobs)],
        "ReqMem": [n for n in sizes if steps and n not in on_steps],
        **_times(jobs, steps),
    }
    names = [""] * width
    for name, columns in found.items():
        if len(columns) == 1:
            names[columns[0]] = name
    return names


def _times(jobs: Rows, steps: Rows) -> dict[str, list[int]]:
    """Start and End are the two times that some duration, which is Elapsed, lies between."""
    times = _like(jobs, _TIME, "Unknown", "None")[:8]
    durations = _like(jobs, _DURATION, "UNLIMITED", "Partition_Limit")[:8]
    spans = [
        (start, end, elapsed)
        for start in times
        for end in times
        for elapsed in durations
        if start != end and _spans(jobs, start, end, elapsed)
    ]
    starts, ends, elapsed = ({span[n] for span in spans} for n in range(3))
    return {
        "Start": sorted(starts),
        "End": sorted(ends),
        "Elapsed": sorted(elapsed),
        "Submit": [n for n in times if spans and n not in starts | ends],
        "Timelimit": [n for n in durations if steps and not any(row[n] for row in steps)],
    }


def _spans(jobs: Rows, start: int, end: int, elapsed: int) -> bool:
    agree = []
    for row in jobs:
        began, ended, seconds = _moment(row[start]), _moment(row[end]), parse_seconds(row[elapsed])
        if began and ended and seconds is not None:
            agree.append(ended - began == timedelta(seconds=seconds))
    return bool(agree) and all(agree)


def _moment(text: str) -> datetime | None:
    try:
        return moment(text, "")
    except NotUnderstood:
        return None


def _like(rows: Rows, pattern: str, *or_else: str) -> list[int]:
    some = set(_where(rows, lambda text: text not in or_else, every=False))
    fit = _where(rows, lambda text: text in or_else or re.fullmatch(pattern, text))
    return [n for n in fit if n in some]


def _where(rows: Rows, test: Callable[[str], object], *, every: bool = True) -> list[int]:
    """Return the columns that have values, and whose values pass."""
    filled = ([*filter(None, column)] for column in zip(*rows, strict=True))
    enough = all if every else any
    return [n for n, values in enumerate(filled) if values and enough(map(test, values))]
