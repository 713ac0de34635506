"""What the controller and the accounts know of our submissions.

Slurm uses an id again after it has lost its state. So a submission is known by its id together
with its token, which ends its name.
"""

import os
import re
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from lifecycle.runners.batch.commands import Commands, NotInstalled, SlurmError
from lifecycle.systems.slurm import Row, is_over, parse_memory, parse_seconds, state_name
from lifecycle.systems.slurm.fields import NO_NODES

# The list of ids is one argument, and Linux allows that 128 KiB.
MAX_IDS = 11_000

# The name comes last, since it may hold the separator. No width, so that nothing is cut short.
_QUEUE = "JobID:|,State:|,Reason:|,exit_code:|,DerivedEC:|,TimeUsed:|,TimeLimit:|,NodeList:|,Name:"
_ACCOUNTS = (
    "JobIDRaw,State,ExitCode,NodeList,MaxRSS,ReqMem,NNodes,ReqCPUS,Elapsed,Timelimit,TotalCPU,"
    "JobName"
)


class Listed(NamedTuple):
    """A job that the controller remembers."""

    id: str
    token: str
    row: Row
    reason: str

    @property
    def is_over(self) -> bool:
        return is_over(self.row.state) and self.row.state != "REQUEUED"


class Record(NamedTuple):
    """A job in the accounts."""

    row: Row
    steps: list[Row]
    cpu_time: timedelta | None

    @property
    def is_complete(self) -> bool:
        return all(is_over(row.state) for row in (self.row, *self.steps))


Records = dict[tuple[str, str], Record]  # by id and token


def queue(slurm: Commands, *only: str) -> list[Listed]:
    """List this user's jobs, with those that ended in the last few minutes."""
    options = ["--noheader", "--all", "--states=all", f"--user={os.getuid()}", *only]
    listed = []
    for line in slurm.call("squeue", *options, f"--Format={_QUEUE}").split("\n"):
        if len(fields := line.split("|", 8)) < 9:
            continue
        id, state, reason, status, derived, used, limit, nodes, name = map(str.strip, fields)
        row = Row(
            state,
            exit_code_of(status),
            # squeue does not say who cancelled, so none of its cancels is put down to Slurm.
            nodes=nodes or ("" if state_name(state) == "CANCELLED" else NO_NODES),
            elapsed_seconds=parse_seconds(used),
            limit_seconds=parse_seconds(limit),
            derived_exit_code=exit_code_of(derived),
        )
        listed.append(Listed(id, _token_in(name), row, reason))
    return listed


def records_by_id(slurm: Commands, ids: Collection[str]) -> Records | None:
    """Return None if the cluster keeps no accounts."""
    return _records(slurm, f"--jobs={','.join(ids)}")


def records_by_name(slurm: Commands, name: str, since: datetime) -> Records | None:
    # Whatever our time zone and Slurm's, the day before began earlier.
    day_before = datetime.fromordinal(since.toordinal() - 1)
    return _records(slurm, f"--name={name}", f"--starttime={day_before:%Y-%m-%d}")


def _records(slurm: Commands, *only: str) -> Records | None:
    options = ["--noheader", "--parsable2", "--duplicates", "--noconvert", *only]
    try:
        lines = slurm.call("sacct", *options, f"--format={_ACCOUNTS}").split("\n")
    except SlurmError as error:
        if isinstance(error, NotInstalled) or "storage is disabled" in error.words:
            return None
        raise
    records: Records = {}
    steps: list[Row] = []
    for line in lines:
        if len(fields := line.split("|", 11)) < 12:
            continue
        id, state, code, nodes, peak, memory, width, cpus, elapsed, limit, cpu, name = fields
        id, _, step = id.partition(".")
        row = Row(
            state,
            code,
            step=step,
            nodes=nodes,
            peak_bytes=parse_memory(peak),
            memory_bytes=parse_memory(memory, nodes=_count(width), cpus=_count(cpus)),
            elapsed_seconds=parse_seconds(elapsed),
            limit_seconds=parse_seconds(limit),
        )
        if step:  # steps follow their own job's row
            steps.append(row)
        else:
            cpu_time = timedelta(seconds=seconds) if (seconds := parse_seconds(cpu)) else None
            records[id, _token_in(name)] = Record(row, steps := [], cpu_time)
    return records


def _token_in(name: str) -> str:
    return name.rpartition(".")[2]


def _count(text: str) -> int:
    return int(text) if text.isdecimal() else 1


def exit_code_of(text: str) -> str:
    """Spell a wait status as sacct would. Newer releases of squeue do so themselves."""
    if not re.fullmatch("[0-9]+", text):
        return text
    status, signal = int(text) >> 8 & 0xFF, int(text) & 0x7F
    return f"0:{signal}" if signal else f"{status}:0"
