"""What to ask squeue and sacct about particular jobs, and what they answer. It runs nothing."""

import re
from contextlib import suppress
from typing import NamedTuple

from lifecycle.importers.remarks import NotUnderstood
from lifecycle.systems.slurm.endings import Row, is_over, state_name
from lifecycle.systems.slurm.fields import NO_NODES, parse_seconds
from lifecycle.systems.slurm.sacct.rows import Record, SacctJobRow
from lifecycle.systems.slurm.sacct.text import RowParser

# The name comes last, since it may hold the separator. No width, so that nothing is cut short.
_QUEUE = "State:|,Reason:|,exit_code:|,DerivedEC:|,TimeUsed:|,TimeLimit:|,NodeList:|,RestartCnt:|"
_ACCOUNTS = (
    "State,ExitCode,NodeList,MaxRSS,NTasks,TRESUsageInTot,ReqMem,NNodes,ReqCPUS,AllocTRES,"
    "Elapsed,Timelimit,TotalCPU"
)
_ROW = re.compile(r"\n(?=[0-9][^|\n]*\|[A-Z])")  # the last field may hold line ends too


class Queued(NamedTuple):
    """A job that the controller remembers."""

    id: str
    name: str
    row: Row
    reason: str
    restarts: int

    @property
    def is_over(self) -> bool:
        return is_over(self.row.state) and self.row.state != "REQUEUED"


def squeue(*options: str, id: str = "JobID", name: str = "Name") -> list[str]:
    """Return the command that lists jobs, ended ones too. *name* may be several fields."""
    everything = ["--noheader", "--all", "--states=all"]
    return ["squeue", *everything, *options, f"--Format={id}:|,{_QUEUE},{name}:"]


def read_squeue(printed: str) -> list[Queued]:
    jobs = []
    for line in _ROW.split(printed):
        if len(fields := line.split("|", 9)) < 10:
            continue
        id, state, reason, status, derived, used, limit, nodes, runs, name = map(str.strip, fields)
        row = Row(
            state,
            _exit_code(status),
            # squeue does not say who cancelled, so none of its cancels is put down to Slurm.
            nodes=nodes or ("" if state_name(state) == "CANCELLED" else NO_NODES),
            elapsed_seconds=parse_seconds(used),
            limit_seconds=parse_seconds(limit),
            derived_exit_code=_exit_code(derived),
        )
        jobs.append(Queued(id, name, row, reason, int(runs) if runs.isdecimal() else 0))
    return jobs


def sacct(*options: str, id: str = "JobIDRaw", name: str = "JobName") -> list[str]:
    """Return the command that prints every run of the jobs that the options choose."""
    plainly = ["--noheader", "--parsable2", "--duplicates", "--noconvert"]
    return ["sacct", *plainly, *options, f"--format={id},{_ACCOUNTS},{name}"]


def read_sacct(printed: str) -> list[tuple[str, Record]]:
    """Return each run with its job's id, the oldest first. Steps follow their own job's row."""
    names = ["jobid", *_ACCOUNTS.lower().split(","), "jobname"]
    parser = RowParser(names)
    runs: list[tuple[str, Record]] = []
    for line in _ROW.split(printed):
        if len(cells := line.split("|", len(names) - 1)) == len(names):
            with suppress(NotUnderstood):
                id, row = parser.parse(0, [*cells, ""])
                if isinstance(row, SacctJobRow):
                    runs.append((id, Record(row, [])))
                elif runs and runs[-1][0] == id:
                    runs[-1][1].steps.append(row)
    return runs


def _exit_code(text: str) -> str:
    """Spell a wait status as sacct would. Newer releases of squeue do so themselves."""
    if not re.fullmatch("[0-9]+", text):
        return text
    status, signal = int(text) >> 8 & 0xFF, int(text) & 0x7F
    return f"0:{signal}" if signal else f"{status}:0"
