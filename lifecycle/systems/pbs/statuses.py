"""Why a PBS job ended, read from its exit status. The values are those of OpenPBS's job.h."""

from datetime import timedelta
from typing import Any

from lifecycle.core.events import Aborted, Ending, Exited, OutOfMemory, Stopped, WalltimeExceeded
from lifecycle.core.units import Size, show
from lifecycle.core.vocabulary import Cause

STATUSES: dict[int, tuple[Cause, str]] = {
    -1: (Cause.ABORTED, "the start failed before the output files were made"),
    -2: (Cause.ABORTED, "the start failed after the output files were made"),
    -3: (Cause.ABORTED, "the start failed, and may work later"),
    -4: (Cause.NODE_LOST, "it was killed when its node's daemon restarted"),
    -5: (Cause.NODE_LOST, "its node's daemon restarted, and it has a checkpoint"),
    -6: (Cause.NODE_LOST, "its node's daemon restarted, and it has a checkpoint that can move"),
    -7: (Cause.ABORTED, "the restart from a checkpoint failed"),
    -10: (Cause.ABORTED, "the user or group is not valid on the node"),
    # The record does not say whether these three were an operator's doing or a preemption.
    -11: (Cause.ABORTED, "it was rerun, by qrerun or by preemption"),
    -12: (Cause.ABORTED, "it was checkpointed and killed"),
    -15: (Cause.ABORTED, "it was requeued, to restart from a checkpoint"),
    -13: (Cause.ABORTED, "the password was refused"),
    -14: (Cause.NODE_LOST, "a sister node was lost"),
    -16: (Cause.ABORTED, "a hook rejected it, to be rerun"),
    -17: (Cause.ABORTED, "a hook rejected it, to be deleted"),
    -18: (Cause.ABORTED, "a hook asked for a rerun"),
    -19: (Cause.ABORTED, "a hook deleted it"),
    -20: (Cause.NODE_LOST, "the primary node was lost"),
    -21: (Cause.ABORTED, "the job's directory is not safe"),
    -22: (Cause.ABORTED, "a hook raised or timed out"),
    -23: (Cause.ABORTED, "it had no Kerberos credentials"),
    -24: (Cause.ABORTED, "it used more CPUs than it asked for, in a burst"),
    -25: (Cause.ABORTED, "it used more CPUs than it asked for"),
    -26: (Cause.OOM, "it went over its vmem"),
    -27: (Cause.OOM, "it went over its mem"),
    -28: (Cause.WALLTIME, "it went over its CPU time"),
    -29: (Cause.WALLTIME, "it went over its walltime"),
    -30: (Cause.ABORTED, "a sister node did not join"),
}

# What the server does with the job. After any other status, the job is over.
REQUEUED = frozenset({-3, -5, -6, -10, -12, -15, -16, -18, -22, -30})
RERUN = frozenset({-4, -7, -11, -14, -20})  # requeued only if it is rerunnable
HELD = frozenset({-13, -21})
DELETED_BY_HOOK = frozenset({-17, -19})

_SIGNALLED = 256  # added to the signal that killed the job's top shell
_KILLED = (128 + 9, _SIGNALLED + 9)
_TERMINATED = (128 + 15, _SIGNALLED + 15)


def ending(
    status: int | None,
    *,
    attempt: int,
    requeued: bool = False,
    deleted_by: str | None = None,
    memory: Size | None = None,
    walltime: timedelta | None = None,
    **evidence: Any,
) -> Ending:
    """Return how an attempt ended, given what it had asked for and other fields of the ending.

    The status does not say whether the server *requeued* the job, or someone had deleted it.
    """
    said = "no Exit_status" if status is None else f"Exit_status {status}"
    evidence["attempt"] = attempt
    if status is not None and status < 0:
        cause, meaning = STATUSES.get(status, (Cause.UNKNOWN, "PBS ended it"))
        return _failure(cause, message=f"{said}: {meaning}", **evidence)
    if status is not None:
        signalled = status > _SIGNALLED
        evidence["signal" if signalled else "exit_code"] = status - signalled * _SIGNALLED
    if requeued and not status:
        return Aborted(message=f"{said}, and the server requeued it", **evidence)
    if deleted_by is not None and status != 0:
        return Stopped(message=f"deleted by {deleted_by or 'request'}", **evidence)
    if status is None:
        return Aborted(cause=Cause.UNKNOWN, message=said, **evidence)
    if status in _KILLED + _TERMINATED:
        peak, elapsed = evidence.get("peak_memory"), evidence.get("elapsed")
        if walltime and elapsed and elapsed >= walltime:
            why = f"{said} after {show(elapsed)} of {show(walltime)}"
            return WalltimeExceeded(message=why, inferred=True, **evidence)
        # A cgroup's kill has no status of its own.
        if status in _KILLED or (peak and memory and peak > memory):
            used = f", having used {peak} of {memory}" if peak and memory else ""
            why = f"{said}: it was killed, and nobody had deleted it{used}"
            return OutOfMemory(message=why, inferred=True, **evidence)
    return Exited(message=said, **evidence)


def _failure(cause: Cause, **evidence: Any) -> Ending:
    if cause is Cause.OOM:
        return OutOfMemory(**evidence)
    if cause is Cause.WALLTIME:
        return WalltimeExceeded(**evidence)
    return Aborted(cause=cause, **evidence)
