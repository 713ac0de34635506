"""Why a Slurm job ended, read from its row, its steps' rows and the tail of its stderr.

The job's row alone misleads. A step that ran out of memory leaves it COMPLETED, FAILED or TIMEOUT;
a CANCELLED step does not mean that anyone cancelled; and 0:0 does not mean success.
"""

import re
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from attrs import evolve

from lifecycle.core.events import Aborted, Ending, Exited, OutOfMemory, Stopped, WalltimeExceeded
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Cause, Outcome, Result
from lifecycle.systems.slurm.fields import NO_NODES, expand_nodes


class Row(NamedTuple):
    """A job or one of its steps. Give what the source has."""

    state: str  # as printed: "CANCELLED by 4001", "OUT_OF_ME+"
    exit_code: str = ""  # status:signal
    step: str = ""  # what follows the dot in a step's id: "batch", "extern", "0"
    nodes: str = ""  # as printed: "n[1-2]", "None assigned"
    peak_bytes: int | None = None
    memory_bytes: int | None = None  # what the job asked for
    elapsed_seconds: int | None = None
    limit_seconds: int | None = None
    derived_exit_code: str = ""  # the worst of the steps', for want of their rows


class _Finding(NamedTuple):
    outcome: Outcome
    detail: str = ""  # what the job's own state does not say
    inferred: bool = False


class _Output(NamedTuple):
    stderr: str
    job_id: str


_OUTCOMES: dict[str, Outcome] = {
    "COMPLETED": Result.SUCCEEDED,
    "FAILED": Cause.TOOL_ERROR,
    "CANCELLED": Result.CANCELLED,
    "TIMEOUT": Cause.WALLTIME,
    "OUT_OF_MEMORY": Cause.OOM,
    "NODE_FAIL": Cause.NODE_LOST,
    "BOOT_FAIL": Cause.NODE_LOST,
    "PREEMPTED": Cause.PREEMPTED,
    "DEADLINE": Cause.ABORTED,
    "REQUEUED": Cause.ABORTED,  # in sacct; squeue shows it of a job that is to run again
}
_ABBREVIATIONS = {
    "CD": "COMPLETED",
    "F": "FAILED",
    "CA": "CANCELLED",
    "TO": "TIMEOUT",
    "PR": "PREEMPTED",
    "OOM": "OUT_OF_MEMORY",
    "NF": "NODE_FAIL",
    "BF": "BOOT_FAIL",
    "DL": "DEADLINE",
    "RQ": "REQUEUED",
    "PD": "PENDING",
    "R": "RUNNING",
    "S": "SUSPENDED",
}

# Slurm keeps its own error numbers where a signal would be. No real signal is above 64.
_OOM_CODE = 125
_NO_OUTPUT_FILE_CODE = 53  # a real-time signal in name only: error 4021, cut to seven bits
_LAST_SIGNAL = 64

# What --signal is used to send, and how long before the limit it plausibly is.
_WARNINGS = {10: "SIGUSR1", 12: "SIGUSR2", 24: "SIGXCPU"}
_WARNING_SECONDS = 600

# From 23.11, under cgroup v2, a peak counts file cache, which fills whatever memory is given.
_FULL = 0.95

# Only a line that names this very job counts: a tool may talk of memory, and a file may be shared.
_OOM_LINE = re.compile(
    r"error: (?P<words>Detected \d+ oom[-_]kill event(?:\(s\)|s)? in "
    r"(?:StepId=|step )(?P<id>\d+)\.\w+)"
)
_OVER_LIMIT_LINE = re.compile(
    r"error: (?P<words>(?:StepId=|Step |Job )(?P<id>\d+)(?:\.\w+)? "
    r"exceeded (?:virtual )?memory limit \(\d+ > \d+\))"
)
_KILL_LINE = re.compile(r"error: \*\*\* JOB (?P<id>\d+) ON \S+ CANCELLED AT (?P<words>[^*\n]*)")
_PROLOG_LINE = "Error running slurm prolog"
_KILLED_FOR = {
    "DUE TO TIME LIMIT": "TIMEOUT",
    "DUE TO PREEMPTION": "PREEMPTED",
    "DUE TO NODE FAILURE": "NODE_FAIL",
    "DUE TO JOB REQUEUE": "REQUEUED",
}


@lru_cache(maxsize=1024)
def state_name(state: str) -> str:
    """Return CANCELLED for "CANCELLED by 4001", and OUT_OF_MEMORY for "OUT_OF_ME+" or "OOM"."""
    name = state.strip().upper().partition(" ")[0]
    if name.endswith("+"):
        whole = [known for known in _OUTCOMES if known.startswith(name[:-1])]
        return whole[0] if len(whole) == 1 else name[:-1]
    return _ABBREVIATIONS.get(name, name)


def is_over(state: str) -> bool:
    """Tell whether this run of the job has ended. Slurm adds live states, so a new one is live."""
    return state_name(state) in _OUTCOMES


def state_in_output(stderr: str, job_id: str) -> str | None:
    """Return the state that Slurm announced in the job's output as it killed it, if it did."""
    if (words := _written(_KILL_LINE, stderr, job_id)) is None:
        return None
    return next((state for why, state in _KILLED_FOR.items() if why in words), "CANCELLED")


def ending_in_output(stderr: str, *, attempt: int) -> Ending | None:
    """Return the ending that Slurm announced in a file that only one job has written to."""
    if not (
        line := _KILL_LINE.search(stderr)
        or _OOM_LINE.search(stderr)
        or _OVER_LIMIT_LINE.search(stderr)
    ):
        return None
    row = Row(state_in_output(stderr, line["id"]) or "FAILED")
    found = ending(row, attempt=attempt, external_id=line["id"], stderr=stderr)
    return found and evolve(found, external_id=None)


def ending(
    job: Row, steps: Sequence[Row] = (), *, attempt: int, ran: bool | None = None, **more: Any
) -> Ending | None:
    """Return how the job ended, or None if it has not. *ran* tells whether its script began.

    *more* are other fields of the ending. Given *external_id* and *stderr*, Slurm's lines are read.
    """
    outcome = _OUTCOMES.get(state_name(job.state))
    if outcome is None:
        return None
    status, signal = _codes(job.exit_code)
    output = _Output(more.get("stderr") or "", more.get("external_id") or "")
    peak = max((row.peak_bytes or 0 for row in (job, *steps)), default=0)
    if outcome is Result.CANCELLED:
        if ran is None:
            ran = job.elapsed_seconds != 0 or peak > 0 or _written(_KILL_LINE, *output) is not None
        outcome, detail, inferred = _cancelled(job, steps, output, ran)
    elif outcome is Result.SUCCEEDED:
        outcome, detail, inferred = _completed(job, steps, output, peak)
    else:
        outcome, detail, inferred = _look_closer(job, steps, outcome, signal, output)
    evidence: dict[str, Any] = {
        "attempt": attempt,
        "nodes": expand_nodes(job.nodes),
        "peak_memory": Size(peak) if peak else None,
        "elapsed": None if job.elapsed_seconds is None else timedelta(seconds=job.elapsed_seconds),
        "message": f"{job.state}; {detail}" if detail else job.state,
        "inferred": inferred,
    }
    if outcome is Result.SUCCEEDED:
        evidence.update(exit_code=0)
    elif outcome is Cause.TOOL_ERROR:
        # Until 25.11 sacct takes 128 off a status, so a failure can show as 0:0.
        evidence.update(exit_code=status or None, signal=signal or None, ok=False)
    evidence |= more
    if outcome in (Result.SUCCEEDED, Cause.TOOL_ERROR):
        return Exited(**evidence)
    if outcome is Cause.OOM:
        return OutOfMemory(**evidence)
    if outcome is Cause.WALLTIME:
        return WalltimeExceeded(**evidence)
    if outcome is Result.CANCELLED:
        return Stopped(**evidence)
    return Aborted(cause=outcome, **evidence)


def _look_closer(
    job: Row, steps: Sequence[Row], outcome: Outcome, signal: int, output: _Output
) -> _Finding:
    # Preemption and a lost node never grow memory, whatever a step had met with before.
    if outcome not in (Cause.TOOL_ERROR, Cause.WALLTIME):
        return _Finding(outcome)
    if found := _oom_kill(job, steps, output):
        return found
    if outcome is Cause.TOOL_ERROR:
        return _failed(job, steps, signal, output)
    return _polled_over_limit(job, steps, output) or _Finding(outcome)


def _completed(job: Row, steps: Sequence[Row], output: _Output, peak: int) -> _Finding:
    # The extern step holds what entered the job from outside, such as a login by ssh.
    own = [step for step in steps if step.step != "extern"]
    outside = _oom_kill(job, steps, output)
    if outside:
        output = output._replace(stderr=output.stderr.replace(f"{output.job_id}.extern", ""))
    if found := (outside and _oom_kill(job, own, output)) or _polled_over_limit(job, own, output):
        return found
    if outside:
        return _Finding(Result.SUCCEEDED, "only its extern step, not the script, ran out of memory")
    if job.memory_bytes and peak >= _FULL * job.memory_bytes:
        return _Finding(Result.SUCCEEDED, "its peak is at its request, and may be file cache")
    return _Finding(Result.SUCCEEDED)


def _cancelled(job: Row, steps: Sequence[Row], output: _Output, ran: bool) -> _Finding:
    """A person's cancel stands, whatever went wrong first: the job must not be run again."""
    by = job.state.strip().partition(" by ")[2]
    if by in ("", "0") and (words := _written(_OVER_LIMIT_LINE, *output)):
        return _Finding(Cause.OOM, words)
    if by in ("", "0") and _PROLOG_LINE in output.stderr:  # the node cancels it, as root
        return _Finding(Cause.ABORTED, "the node's Prolog failed")
    if by == "0" and not ran and expand_nodes(job.nodes):
        detail = "that came as it was launched, which is how a node answers a failed Prolog"
        return _Finding(Cause.ABORTED, detail, inferred=True)
    if not by and not job.state.endswith("+") and job.nodes == NO_NODES:
        return _Finding(Cause.ABORTED, "Slurm gave it up before it started")
    earlier = _oom_kill(job, steps, output)
    return _Finding(Result.CANCELLED, f"before that, {earlier.detail}" if earlier else "")


def _failed(job: Row, steps: Sequence[Row], signal: int, output: _Output) -> _Finding:
    if job.nodes == NO_NODES:
        return _Finding(Cause.REJECTED, "it was given no node")
    if signal == _NO_OUTPUT_FILE_CODE:
        return _Finding(Cause.ABORTED, "Slurm could not open the job's output file")
    if signal > _LAST_SIGNAL:
        return _Finding(Cause.ABORTED, f"Slurm could not launch it (code {job.exit_code})")
    if found := _polled_over_limit(job, steps, output):
        return found
    for step in steps:
        if state_name(step.state) == "TIMEOUT":
            return _Finding(Cause.WALLTIME, f"step {step.step} reached its time limit")
    if signal in _WARNINGS and job.limit_seconds and job.elapsed_seconds is not None:
        left = job.limit_seconds - job.elapsed_seconds
        if left <= _WARNING_SECONDS:
            detail = f"{_WARNINGS[signal]} ended it {max(left, 0)} s before its time limit"
            return _Finding(Cause.WALLTIME, detail, inferred=True)
    return _Finding(Cause.TOOL_ERROR)


def _oom_kill(job: Row, steps: Sequence[Row], output: _Output) -> _Finding | None:
    for step in steps:
        if state_name(step.state) == "OUT_OF_MEMORY":
            return _Finding(Cause.OOM, f"step {step.step} ran out of memory")
    if _OOM_CODE in (_codes(job.exit_code)[1], _codes(job.derived_exit_code)[1]):
        return _Finding(Cause.OOM, "a step ran out of memory")
    if words := _written(_OOM_LINE, *output):
        return _Finding(Cause.OOM, words)
    return None


def _polled_over_limit(job: Row, steps: Sequence[Row], output: _Output) -> _Finding | None:
    """Without cgroups, root cancels a step that is over the limit. A peak alone may be cache."""
    if words := _written(_OVER_LIMIT_LINE, *output):
        return _Finding(Cause.OOM, words)
    for step in steps:
        over = job.memory_bytes and (step.peak_bytes or 0) > job.memory_bytes
        if over and step.state in ("CANCELLED by 0", "CANCELLED+"):
            sizes = f"{Size(step.peak_bytes or 0)} of {Size(job.memory_bytes or 0)}"
            return _Finding(Cause.OOM, f"step {step.step} was killed using {sizes}", inferred=True)
    return None


def _written(line: re.Pattern[str], stderr: str, job_id: str) -> str | None:
    if not stderr:
        return None
    return next((found["words"] for found in line.finditer(stderr) if found["id"] == job_id), None)


@lru_cache(maxsize=1024)
def _codes(exit_code: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})(?::([0-9]{1,6}))?", exit_code.strip())
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)
