"""Accounting records, from the accounting file or as `qacct -j` prints them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from sys import intern
from typing import NamedTuple

from lifecycle.core.errors import quoted
from lifecycle.core.units import Size
from lifecycle.core.values import FrozenMap
from lifecycle.importers.history import At, labelled
from lifecycle.importers.remarks import NotUnderstood, Remarks, bad
from lifecycle.importers.times import moment
from lifecycle.systems.gridengine.amounts import JobLimits, limits_in, parse_size, parse_time

REQUEUED = (24, 25)  # of `failed`

# Where the file has the fields that we use, under the names that qacct gives them.
_COLUMNS = {
    "qname": 0, "hostname": 1, "group": 2, "owner": 3, "jobname": 4, "jobnumber": 5, "account": 6,
    "qsub_time": 8, "start_time": 9, "end_time": 10, "failed": 11, "exit_status": 12,
    "ru_wallclock": 13, "project": 31, "granted_pe": 33, "slots": 34, "taskid": 35, "cpu": 36,
    "category": 39, "pe_taskid": 41, "maxvmem": 42,
}  # fmt: skip
_LEAST_FIELDS = 43
_CATEGORY = _COLUMNS["category"]
_FILE_LINE = re.compile(r"\s*(?:[^:]*+:){5}[0-9]++:[^:]*+:-?[0-9]++(?::[0-9]++){5}:")
_QACCT_LINE = re.compile(r"([A-Za-z_]{2,30})(?:\s++(.*))?")
_UNSET = frozenset({"none", "undefined", "-/-"})
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_LABELS = {"user": "owner", "group": "group", "account": "account", "project": "project"}


class AccountingRecord(NamedTuple):
    """One run of a job, or of an array's task."""

    id: str
    name: str
    labels: FrozenMap[str]
    queue: str
    host: str
    slots: int
    is_parallel: bool
    is_subtask: bool  # a process that a parallel job started, which is accounted apart
    submitted_at: At
    started_at: At
    ended_at: At
    failed: int
    status: int
    elapsed: timedelta | None
    cpu_time: timedelta | None
    peak: Size | None
    limits: JobLimits


def is_accounting(lines: list[str]) -> bool:
    names = {line.split()[0].lower() for line in lines if line.strip()}
    return {"qname", "jobnumber"} <= names or any(map(_is_file_line, lines))


def _is_file_line(line: str) -> bool:
    return line.count(":") >= _LEAST_FIELDS - 1 and bool(_FILE_LINE.match(line))


def records_in(lines: Iterable[tuple[int, str]], remarks: Remarks) -> Iterator[AccountingRecord]:
    for number, fields in _fields_in(lines, remarks):
        try:
            record = _record(fields, number, remarks)
        except NotUnderstood as fault:
            remarks.pass_over(number, fault)
        else:
            remarks.understood += 1
            yield record


def without_subtasks(records: list[AccountingRecord]) -> list[AccountingRecord]:
    """qacct does not mark a subtask, but it lies within the run of its job, which ends last."""
    kept: list[AccountingRecord] = []
    for record in reversed(records):
        if kept and _is_subtask_of(kept[-1], record):
            kept[-1] = kept[-1]._replace(peak=None, cpu_time=None)  # they are the master's alone
        elif not record.is_subtask:
            kept.append(record)
    return kept[::-1]


def _is_subtask_of(job: AccountingRecord, record: AccountingRecord) -> bool:
    if not (job.is_parallel and job.started_at and record.started_at):
        return False
    return record.started_at >= job.started_at and record.failed not in REQUEUED


def name_and_token(name: str) -> tuple[str, str]:
    """Our runner puts its token at the end of a job's name, since accounting keeps no other."""
    found = re.fullmatch(r"(.*)\.(lc-[0-9a-f]{24})", name)
    return (found[1], found[2]) if found else (name, "")


def _fields_in(
    lines: Iterable[tuple[int, str]], remarks: Remarks
) -> Iterator[tuple[int, Mapping[str, str]]]:
    block: dict[str, str] = {}
    first = 0
    for number, line in lines:
        line = line.strip()
        pair = _QACCT_LINE.fullmatch(line)
        name = pair[1].lower() if pair else ""
        if block and (line.startswith("=====") or name in block):
            yield first, block
            block = {}
        if pair and name in _COLUMNS:
            first = first if block else number
            block[name] = pair[2] or ""
        elif pair and pair[2] and block:
            continue  # a field that we do not use
        elif line.count(":") >= _LEAST_FIELDS - 1 and not line.startswith("#"):
            yield number, _file_fields(line.split(":"))
        elif line and not line.startswith(("#", "=====")):
            problem = f"is neither a line of qacct nor a record of {_LEAST_FIELDS} fields or more"
            remarks.pass_over(number, f"{quoted(line)} {problem}")
    if block:
        yield first, block


def _file_fields(cells: list[str]) -> dict[str, str]:
    """The category may hold colons. It ends before the next field, which is a decimal."""
    after = range(_CATEGORY + 1, len(cells) - 2)
    end = next((n for n in after if re.fullmatch(r"[0-9]+\.[0-9]+", cells[n])), _CATEGORY + 1)
    cells[_CATEGORY:end] = [":".join(cells[_CATEGORY:end])]
    return {name: cells[column].strip() for name, column in _COLUMNS.items()}


def _record(fields: Mapping[str, str], line: int, remarks: Remarks) -> AccountingRecord:
    def text(name: str) -> str:
        value = fields.get(name, "")
        return "" if value.lower() in _UNSET else value

    job, task = _count(text("jobnumber"), "jobnumber"), _count(text("taskid") or "0", "taskid")
    failed, status = (_count(text(name), name) for name in ("failed", "exit_status"))
    slots = remarks.cell(line, _count, text("slots") or "1", "slots") or 1
    return AccountingRecord(
        id=f"{job}.{task}" if task else str(job),
        name=intern(fields.get("jobname", "")),
        labels=labelled(tuple(_LABELS), tuple(map(text, _LABELS.values()))),
        queue=intern(text("qname")),
        host=intern(text("hostname")),
        slots=slots,
        is_parallel=bool(text("granted_pe")),
        is_subtask=bool(text("pe_taskid")),
        submitted_at=remarks.cell(line, _time, text("qsub_time"), "qsub_time"),
        started_at=remarks.cell(line, _time, text("start_time"), "start_time"),
        ended_at=remarks.cell(line, _time, text("end_time"), "end_time"),
        failed=failed,
        status=status,
        elapsed=remarks.cell(line, parse_time, text("ru_wallclock"), "ru_wallclock"),
        cpu_time=remarks.cell(line, parse_time, text("cpu"), "cpu"),
        peak=remarks.cell(line, parse_size, text("maxvmem"), "maxvmem"),
        limits=remarks.cell(line, limits_in, text("category"), slots) or JobLimits(),
    )


def _count(text: str, name: str) -> int:
    """qacct may follow a number with its meaning."""
    if not (match := re.fullmatch(r"([0-9]{1,10})(?:\s+[:(].*)?", text)):
        raise bad(name, text, "a whole number")
    count = int(match[1])
    if name == "slots" and count >= 2**31:
        raise bad(name, text, "a count of slots")
    return count


def _time(text: str, name: str) -> datetime | None:
    """The file counts seconds, and qacct prints `Fri Dec 25 16:43:36 2026` or `12/25/2026 ...`."""
    if match := re.fullmatch(r"\w{3} (\w{3}) +(\d\d?) ([\d:]{8}) (\d{4})", text):
        month = _MONTHS.index(match[1].lower()) + 1 if match[1].lower() in _MONTHS else 0
        text = f"{match[4]}-{month:02}-{match[2]:0>2}T{match[3]}"
    elif match := re.fullmatch(r"(\d\d)/(\d\d)/(\d{4}) (\S+)", text):
        text = f"{match[3]}-{match[1]}-{match[2]}T{match[4]}"
    return None if text.startswith(("1970-01-01", "1969-12-31")) else moment(text, name)
