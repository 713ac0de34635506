"""Why a PBS job ended, read from its exit status.

The values are those of OpenPBS's job.h and of Torque's pbs_job.h, which agree from -1 to -7.
"""

from datetime import timedelta
from signal import SIGKILL, SIGTERM, SIGXCPU
from typing import Any, NamedTuple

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

TORQUE_STATUSES: dict[int, tuple[Cause, str]] = {
    **{status: STATUSES[status] for status in range(-7, 0)},
    -8: (Cause.ABORTED, "its command could not be started"),
    -9: (Cause.ABORTED, "its output files could not be opened"),
    -10: (Cause.OOM, "it went over a memory limit"),
    -11: (Cause.WALLTIME, "it went over its walltime"),
    -12: (Cause.WALLTIME, "it went over its CPU time"),
    -13: (Cause.ABORTED, "its cgroups could not be made"),
}

# What OpenPBS's server does with the job. After any other status, the job is over.
REQUEUED = frozenset({-3, -5, -6, -10, -12, -15, -16, -18, -22, -30})
RERUN = frozenset({-4, -7, -11, -14, -20})  # requeued only if it is rerunnable
HELD = frozenset({-13, -21})
DELETED_BY_HOOK = frozenset({-17, -19})
OVER_A_LIMIT = range(-29, -23)

_SIGNALLED = 256  # added to the signal that killed the job's top shell
_SCHEDULER = "Scheduler@"  # how it signs a deletion
_MAYBE_PREEMPTED = (-11, -12, -15)
_TORQUE_ANY_LIMIT = -10  # up to Torque 4.1


class PbsLimits(NamedTuple):
    memory: Size | None = None
    walltime: timedelta | None = None
    cpu_time: timedelta | None = None


def ending(
    status: int | None,
    *,
    attempt: int,
    requeued: bool = False,
    deleted_by: str | None = None,
    limits: PbsLimits = PbsLimits(),  # noqa: B008
    torque: bool = False,
    **evidence: Any,
) -> Ending:
    """Return how an attempt ended, given its limits and other fields of the ending.

    The status does not say whether the server *requeued* the job, or someone had deleted it.
    """
    said = "no Exit_status" if status is None else f"Exit_status {status}"
    evidence["attempt"] = attempt
    out_of_time = _out_of_time(limits, evidence)
    if status is not None and status < 0:
        if torque and status == _TORQUE_ANY_LIMIT and out_of_time:
            return WalltimeExceeded(message=f"{said} {out_of_time}", inferred=True, **evidence)
        known = TORQUE_STATUSES if torque else STATUSES
        cause, meaning = known.get(status, (Cause.UNKNOWN, "PBS ended it"))
        inferred = not torque and status in _MAYBE_PREEMPTED
        return _failure(cause, message=f"{said}: {meaning}", inferred=inferred, **evidence)
    if requeued and status == 0:
        why = f"{said}, and the server requeued it: its node was lost, or an epilogue asked to"
        return Aborted(cause=Cause.UNKNOWN, message=why, **evidence)
    if requeued and status is None:
        return Aborted(message=f"{said}, and the server requeued it", **evidence)
    if status is not None:
        signalled = status > _SIGNALLED
        evidence["signal" if signalled else "exit_code"] = status - signalled * _SIGNALLED
    if deleted_by is not None:
        if deleted_by.startswith(_SCHEDULER):
            return Aborted(cause=Cause.PREEMPTED, message=f"deleted by {deleted_by}", **evidence)
        # With 0, it may have trapped the signal, or have finished before that came.
        why = f"deleted by {deleted_by or 'request'}" + (f", and then {said}" * (status == 0))
        return Stopped(message=why, inferred=status == 0, **evidence)
    if status is None:
        return Aborted(cause=Cause.UNKNOWN, message=said, **evidence)
    signal = signal_in(status)
    if signal in (SIGKILL, SIGTERM, SIGXCPU) and out_of_time:
        return WalltimeExceeded(message=f"{said} {out_of_time}", inferred=True, **evidence)
    memory, peak = limits.memory, evidence.get("peak_memory")
    # A cgroup's kill has no status of its own.
    if memory and (signal == SIGKILL or (signal == SIGTERM and peak and peak > memory)):
        used = f", having used {peak} of {memory}" if peak else ""
        why = f"{said}: it was killed, and nobody had deleted it{used}"
        return OutOfMemory(message=why, inferred=True, **evidence)
    return Exited(message=said, **evidence)


def signal_in(status: int) -> int | None:
    """Return the signal that killed the top shell, or by the shell's account its last command."""
    return status % 128 if 128 < status < _SIGNALLED + 128 else None


def _out_of_time(limits: PbsLimits, evidence: dict[str, Any]) -> str | None:
    for limit, used, of_what in (
        (limits.walltime, evidence.get("elapsed"), ""),
        (limits.cpu_time, evidence.get("cpu_time"), " of CPU time"),
    ):
        if limit and used and used >= limit:
            return f"after {show(used)} of {show(limit)}{of_what}"
    return None


def _failure(cause: Cause, **evidence: Any) -> Ending:
    if cause is Cause.OOM:
        return OutOfMemory(**evidence)
    if cause is Cause.WALLTIME:
        return WalltimeExceeded(**evidence)
    return Aborted(cause=cause, **evidence)
