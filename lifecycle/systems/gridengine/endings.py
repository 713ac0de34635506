"""What a record says of how a run ended. sge_status(5) lists the codes of its `failed` field.

Accounting never names the limit that killed a job, so usage is compared with what was asked.
"""

from datetime import timedelta
from typing import Any

from lifecycle.core.events import Aborted, Ending, Exited, OutOfMemory, WalltimeExceeded
from lifecycle.core.units import Size, show
from lifecycle.core.vocabulary import Cause
from lifecycle.systems.gridengine.records import AccountingRecord

_LIMIT, _APPLICATION_ERROR = 37, 30
_SIGNALLED = (17, 100)
_AFTER_THE_JOB = range(12, 17)
_UNIVA = {44: WalltimeExceeded, 46: OutOfMemory, 52: OutOfMemory}
_FAULTS = {
    8: (Cause.ABORTED, "the prolog failed"),
    10: (Cause.ABORTED, "the parallel environment did not start"),
    15: (Cause.ABORTED, "the epilog failed"),
    18: (Cause.NODE_LOST, "its shepherd died"),
    19: (Cause.NODE_LOST, "its shepherd wrote no exit status, as when the host crashes"),
    21: (Cause.NODE_LOST, "its host no longer knew the job"),
    24: (Cause.PREEMPTED, "it was migrated"),
    26: (Cause.ABORTED, "its input or output file could not be opened"),
    27: (Cause.ABORTED, "its shell was not found"),
    28: (Cause.ABORTED, "its working directory could not be entered"),
}
# As Linux numbers them. Grid Engine sends these itself: for a limit, for qdel, and with -notify.
_KILL, _USR1, _USR2, _TERM, _XCPU = 9, 10, 12, 15, 24
_GRAIN = timedelta(seconds=1)  # of the times in a record


def ending(record: AccountingRecord, **known: Any) -> Ending:
    """*known* are other fields of the ending."""
    failed, status = record.failed, record.status
    known |= usage(record)
    if failed in (0, _APPLICATION_ERROR) or (failed in _AFTER_THE_JOB and status):
        return Exited(exit_code=status, ok=False if failed and not status else None, **known)
    if failed in _UNIVA:
        return _UNIVA[failed](message=f"failed {failed}", **known)
    if failed == _LIMIT or failed in _SIGNALLED:
        return _killed(record, **known)
    if failed == 25 and status == 99:
        return Aborted(exit_code=status, message="status 99 asks to be run again", **known)
    if failed == 25:
        words = "it was requeued, as by qmod -r or when its host is lost"
        return Aborted(cause=Cause.UNKNOWN, message=words, **known)
    cause, words = _FAULTS.get(failed, (Cause.ABORTED, "see sge_status(5)"))
    inferred = cause is Cause.NODE_LOST
    return Aborted(cause=cause, message=f"failed {failed}: {words}", inferred=inferred, **known)


def usage(record: AccountingRecord) -> dict[str, Any]:
    """Return the fields of an ending that say what the run used."""
    times = {"elapsed": record.elapsed, "cpu_time": record.cpu_time} if record.started_at else {}
    return {"peak_memory": record.peak, "nodes": (record.host,) if record.host else (), **times}


def limits_met(record: AccountingRecord) -> tuple[Size | None, timedelta | None]:
    """Return the memory and time that the run had: the hard limits, unless a soft one ended it."""
    limits, signal = record.limits, _signal(record)
    memory = limits.soft_memory if signal == _XCPU else None
    walltime = limits.soft_walltime if signal == _USR1 else None
    return (
        memory or limits.memory or limits.soft_memory,
        walltime or limits.walltime or limits.soft_walltime,
    )


def was_killed(record: AccountingRecord) -> bool:
    """Tell whether the whole job got a signal that was for no limit, as from qdel."""
    return record.failed in _SIGNALLED and _signal(record) in (_KILL, _USR2, _TERM)


def _signal(record: AccountingRecord) -> int | None:
    return record.status - 128 if record.failed and 128 < record.status <= 192 else None


def _killed(record: AccountingRecord, **known: Any) -> Ending:
    signal, for_a_limit = _signal(record), record.failed == _LIMIT
    known["signal"] = signal
    if not for_a_limit and signal and signal not in (_KILL, _USR1, _USR2, _TERM, _XCPU):
        return Exited(**known)
    memory, walltime = limits_met(record)
    cpu_limit = (signal == _XCPU and record.limits.soft_cpu_time) or record.limits.cpu_time
    cause, words = Cause.UNKNOWN, "it was killed within its limits, as by qdel or by itself"
    inferred = not for_a_limit
    if memory and record.peak and record.peak >= memory:
        cause, words = Cause.OOM, f"maxvmem was {record.peak}, of {memory}"
    elif walltime and record.elapsed and record.elapsed + _GRAIN >= walltime:
        cause, words = Cause.WALLTIME, f"it ran {show(record.elapsed)}, of {show(walltime)}"
    elif cpu_limit and record.cpu_time and record.cpu_time + _GRAIN >= cpu_limit:
        cause, words = (
            Cause.WALLTIME,
            f"its CPU time was {show(record.cpu_time)}, of {show(cpu_limit)}",
        )
    elif for_a_limit:  # what a job does not ask for is limited by its queue
        words, inferred = "it met a limit of its queue, which the record does not name", True
        if bool(memory) != bool(walltime):
            cause = Cause.WALLTIME if memory else Cause.OOM
    if cause is Cause.UNKNOWN:
        return Aborted(cause=cause, message=words, **known)
    kind = OutOfMemory if cause is Cause.OOM else WalltimeExceeded
    return kind(message=words, inferred=inferred, **known)
