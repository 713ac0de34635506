"""Why a Slurm job ended, read from its row, its steps' rows and the tail of its stderr.

The job's row alone misleads. A step that ran out of memory leaves it COMPLETED, FAILED or TIMEOUT;
a CANCELLED step does not mean that anyone cancelled; and 0:0 does not mean success.
"""

import re
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from lifecycle.core.events import Aborted, Ending, Exited, OutOfMemory, Stopped, WalltimeExceeded
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Cause, Outcome, Result
from lifecycle.schedulers.slurm.fields import NO_NODES, expand_nodes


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
    **{"CD": "COMPLETED", "F": "FAILED", "CA": "CANCELLED", "TO": "TIMEOUT", "PR": "PREEMPTED"},
    **{"OOM": "OUT_OF_MEMORY", "NF": "NODE_FAIL", "BF": "BOOT_FAIL", "DL": "DEADLINE"},
    **{"RQ": "REQUEUED", "PD": "PENDING", "R": "RUNNING", "S": "SUSPENDED"},
}

# Slurm keeps its own error numbers where a signal would be. No real signal is above 64.
_OOM_CODE = 125
_NO_OUTPUT_FILE_CODE = 53  # a real-time signal in name only: error 4021, cut to seven bits
_LAST_SIGNAL = 64

# What --signal is used to send, and how long before the limit it plausibly is.
_WARNINGS = {10: "SIGUSR1", 12: "SIGUSR2", 24: "SIGXCPU"}
_WARNING_SECONDS = 600

# Only the start of a line that Slurm wrote counts, so that a tool may talk about memory.
_SLURM_SAYS = r"(?m)^(?:\[[^\]\n]*\] ?)?(?:slurmstepd[\w.-]*: |srun: )?error: .*?"
_OOM_LINE = re.compile(
    _SLURM_SAYS + r"(Detected \d+ oom[-_]kill event|task[s\d ,-]+: Out Of Memory"
    r"|exceeded (?:virtual )?memory limit \(\d+ > \d+\)|Exceeded job memory limit)"
)
_KILL_LINE = re.compile(_SLURM_SAYS + r"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+ (.*?)\*\*\*")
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


def state_in_output(stderr: str) -> str | None:
    """Return the state that Slurm announced in the job's output as it killed it, if it did."""
    if not (lines := _KILL_LINE.findall(stderr)):
        return None
    return next((state for why, state in _KILLED_FOR.items() if why in lines[-1]), "CANCELLED")


def ending(
    job: Row, steps: Sequence[Row] = (), *, attempt: int, stderr: str | None = None, **more: Any
) -> Ending | None:
    """Return how the job ended, or None if it has not. *more* are other fields of the ending."""
    outcome = _OUTCOMES.get(state_name(job.state))
    if outcome is None:
        return None
    status, signal = _codes(job.exit_code)
    outcome, detail, inferred = _look_closer(job, steps, outcome, signal, stderr or "")
    peak = max((row.peak_bytes or 0 for row in (job, *steps)), default=0)
    evidence: dict[str, Any] = {
        "attempt": attempt,
        "nodes": expand_nodes(job.nodes),
        "peak_memory": Size(peak) if peak else None,
        "elapsed": None if job.elapsed_seconds is None else timedelta(seconds=job.elapsed_seconds),
        "message": f"{job.state}; {detail}" if detail else job.state,
        "inferred": inferred,
        "stderr": stderr,
    }
    if outcome is Result.SUCCEEDED:
        return Exited(**evidence | {"exit_code": 0} | more)
    if outcome is Cause.TOOL_ERROR:
        # Until 25.11 sacct takes 128 off a status, so a failure can show as 0:0.
        codes = {"exit_code": status or None, "signal": signal or None, "ok": False}
        return Exited(**evidence | codes | more)
    evidence |= more
    if outcome is Cause.OOM:
        return OutOfMemory(**evidence)
    if outcome is Cause.WALLTIME:
        return WalltimeExceeded(**evidence)
    if outcome is Result.CANCELLED:
        return Stopped(**evidence)
    return Aborted(cause=outcome, **evidence)


def _look_closer(
    job: Row, steps: Sequence[Row], outcome: Outcome, signal: int, stderr: str
) -> _Finding:
    if outcome is Result.CANCELLED:
        return _cancelled(job, steps, stderr)
    # Preemption and a lost node never grow memory, whatever a step had met with before.
    if outcome not in (Result.SUCCEEDED, Cause.TOOL_ERROR, Cause.WALLTIME):
        return _Finding(outcome)
    if found := _oom_kill(job, steps, stderr):
        return found
    if outcome is Cause.TOOL_ERROR:
        return _failed(job, steps, signal)
    return _Finding(outcome)


def _cancelled(job: Row, steps: Sequence[Row], stderr: str) -> _Finding:
    """A person's cancel stands, whatever went wrong first: the job must not be run again."""
    by = job.state.strip().partition(" by ")[2]
    if by in ("", "0") and (found := _polled_over_limit(job, steps)):
        return found
    if not by and not job.state.endswith("+") and job.nodes == NO_NODES:
        return _Finding(Cause.ABORTED, "Slurm gave it up before it started")
    earlier = _oom_kill(job, steps, stderr)
    return _Finding(Result.CANCELLED, f"before that, {earlier.detail}" if earlier else "")


def _failed(job: Row, steps: Sequence[Row], signal: int) -> _Finding:
    if job.nodes == NO_NODES:
        return _Finding(Cause.REJECTED, "it was given no node")
    if signal == _NO_OUTPUT_FILE_CODE:
        return _Finding(Cause.ABORTED, "Slurm could not open the job's output file")
    if signal > _LAST_SIGNAL:
        return _Finding(Cause.ABORTED, f"Slurm could not launch it (code {job.exit_code})")
    if found := _polled_over_limit(job, steps):
        return found
    for step in steps:
        if state_name(step.state) == "TIMEOUT":
            return _Finding(Cause.WALLTIME, f"step {step.step} reached its time limit")
    timed = job.limit_seconds and job.elapsed_seconds is not None
    if signal in _WARNINGS and timed:
        left = (job.limit_seconds or 0) - (job.elapsed_seconds or 0)
        if left <= _WARNING_SECONDS:
            detail = f"{_WARNINGS[signal]} ended it {max(left, 0)} s before its time limit"
            return _Finding(Cause.WALLTIME, detail, inferred=True)
    return _Finding(Cause.TOOL_ERROR)


def _oom_kill(job: Row, steps: Sequence[Row], stderr: str) -> _Finding | None:
    for step in steps:
        if state_name(step.state) == "OUT_OF_MEMORY":
            return _Finding(Cause.OOM, f"step {step.step} ran out of memory")
    if _OOM_CODE in (_codes(job.exit_code)[1], _codes(job.derived_exit_code)[1]):
        return _Finding(Cause.OOM, "a step ran out of memory")
    if stderr and (line := _OOM_LINE.search(stderr)):
        return _Finding(Cause.OOM, f'Slurm wrote "{line[1]}"')
    return None


def _polled_over_limit(job: Row, steps: Sequence[Row]) -> _Finding | None:
    """Without cgroups, Slurm's own user cancels a step that it finds over the limit."""
    for step in steps:
        over = job.memory_bytes and (step.peak_bytes or 0) > job.memory_bytes
        if over and state_name(step.state) == "CANCELLED":
            sizes = f"{Size(step.peak_bytes or 0)} of {Size(job.memory_bytes or 0)}"
            return _Finding(Cause.OOM, f"step {step.step} was killed using {sizes}", inferred=True)
    return None


@lru_cache(maxsize=1024)
def _codes(exit_code: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})(?::([0-9]{1,6}))?", exit_code.strip())
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)
