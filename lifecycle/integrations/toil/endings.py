"""How a batch system's report reads as an ending."""

from datetime import timedelta
from typing import Any

from toil.batchSystems.abstractBatchSystem import EXIT_STATUS_UNAVAILABLE_VALUE
from toil.batchSystems.abstractBatchSystem import BatchJobExitReason as Reason
from toil.worker import NO_JOB_STORE_EXIT_CODE, WALLTIME_EXIT_CODE

from lifecycle.core.attempt import Attempt
from lifecycle.core.events import Aborted, Ending, Exited, OutOfMemory, WalltimeExceeded
from lifecycle.core.vocabulary import Cause
from lifecycle.systems import slurm


def ending(update: Any, attempt: Attempt, *, slurm_state: str | None, log: str | None) -> Ending:
    status, reason = update.exitStatus, update.exitReason
    words = [slurm_state or (reason and Reason.to_string(reason))]
    words += [update.backing_id and f"job {update.backing_id} of the scheduler"]
    evidence: dict[str, Any] = {
        "attempt": attempt.number,
        "elapsed": None if update.wallTime is None else timedelta(seconds=max(update.wallTime, 0)),
        "message": ", ".join(filter(None, words)) or None,
    }
    if status == 0:
        return Exited(**evidence, exit_code=0)
    if reason == Reason.MEMLIMIT:
        return OutOfMemory(**evidence)
    if reason in (Reason.TIMELIMIT, Reason.MAXJOBDURATION) or status == WALLTIME_EXIT_CODE:
        return WalltimeExceeded(**evidence)
    if reason in (Reason.LOST, Reason.KILLED):
        if slurm_state:
            return slurm.ending(slurm.Row(slurm_state), **evidence) or Aborted(**evidence)
        # Toil has no word for preemption.
        if attempt.destination and attempt.destination.preemptible:
            evidence["message"] += ", on a preemptible destination"
            return Aborted(**evidence, cause=Cause.PREEMPTED, inferred=True)
        return Aborted(
            **evidence, cause=Cause.NODE_LOST if reason == Reason.LOST else Cause.ABORTED
        )
    if status == NO_JOB_STORE_EXIT_CODE:
        evidence["message"] = "the worker could not reach the job store"
        return Aborted(**evidence)
    if reason not in (None, Reason.FAILED, Reason.FINISHED):
        return Aborted(**evidence)
    if status == EXIT_STATUS_UNAVAILABLE_VALUE and not log:
        return Aborted(**evidence, cause=Cause.UNKNOWN)
    evidence["signal" if status < 0 else "exit_code"] = abs(status)
    return Exited(**evidence, stderr=log)
