"""One execution of a job, as any of HTCondor's records tell it, and what ended it.

The codes are those of HoldReasonCode and VacateReasonCode, which share one numbering.
"""

import re
from datetime import timedelta
from typing import Any, NamedTuple

from lifecycle.core import events as e
from lifecycle.core.units import MIB, Size
from lifecycle.core.vocabulary import Cause, Result
from lifecycle.importers.history import At

REMOVED = 1023

_BY_A_USER = (1, 15, 16)  # condor_hold, and a job that was submitted on hold or is being spooled
_BY_A_POLICY = (3, 21, 26)  # the job's, the execute node's and the schedd's
_OUT_OF_RESOURCES, _UNSPECIFIED, _FIRST_VACATE = 34, 1005, 1000
_CAUSES = {
    **dict.fromkeys((12, 13, 32, 33), Cause.STAGING),
    **dict.fromkeys((46, 47), Cause.WALLTIME),
    **dict.fromkeys((1008, 1012, 1013, 1016), Cause.NODE_LOST),
    **dict.fromkeys(
        (1000, 1001, 1004, 1009, 1010, 1011, 1014, 1015, 1017, 1018, 1019, 1022), Cause.PREEMPTED
    ),
}
_OF_MEMORY = re.compile(r"(?i)memory|ResidentSetSize|ImageSize")
_OF_TIME = re.compile(r"(?i)time\(\)|CurrentTime|WallClock|(?:run|wall).?time|time limit")
_PEAK = re.compile(r"(?:Peak|measured) usage: ([0-9]{1,9}) megabytes")


class ExecutionEnd(NamedTuple):
    outcome: Cause | Result | None  # None if the tool ended by itself
    words: str = ""
    inferred: bool = False
    exit_code: int | None = None
    signal: int | None = None


class Execution(NamedTuple):
    """What a record does not say is None."""

    started: bool = False
    started_at: At = None
    ended_at: At = None
    node: str | None = None
    memory: Size | None = None
    walltime: timedelta | None = None
    cores: int | None = None
    gpus: int | None = None
    peak: Size | None = None
    cpu_time: timedelta | None = None
    end: ExecutionEnd | None = None
    requeued: bool = False
    held: str | None = None  # why it may not start

    def completed_by(self, other: "Execution") -> "Execution":
        """Fill the gaps from another record of the same execution."""
        pairs = zip(self, other, strict=True)
        whole = Execution._make(theirs if it is None else it for it, theirs in pairs)
        if self.end and other.end and _certainty(other.end) > _certainty(self.end):
            return whole._replace(end=other.end)
        return whole

    def ending(self, attempt: int) -> e.Ending | None:
        if (end := self.end) is None:
            return None
        peak = self.peak
        if end.outcome is Cause.OOM:  # the last sample may be far below what was reached
            said = _PEAK.search(end.words)
            peaks = [size for size in (peak, said and Size(int(said[1]) * MIB)) if size]
            peak = max((it for it in peaks if self.memory and it >= self.memory), default=None)
        known: dict[str, Any] = {
            "attempt": attempt,
            "peak_memory": peak,
            "cpu_time": self.cpu_time,
            "nodes": (self.node,) if self.node else (),
            "message": end.words or None,
            "inferred": end.inferred,
        }
        match end.outcome:
            case None:
                return e.Exited(exit_code=end.exit_code, signal=end.signal, **known)
            case Cause.OOM:
                return e.OutOfMemory(**known)
            case Cause.WALLTIME:
                return e.WalltimeExceeded(**known)
            case Cause():
                return e.Aborted(cause=end.outcome, **known)
        return e.Stopped(**known)


def _certainty(end: ExecutionEnd) -> tuple[bool, bool]:
    return end.outcome is not Cause.UNKNOWN, not end.inferred


def stopped(code: int, words: str) -> ExecutionEnd:
    """Return the end of an execution that was held or vacated with this code."""
    if code == _OUT_OF_RESOURCES:
        of_disk = "disk" in words.lower() and not _OF_MEMORY.search(words)
        return ExecutionEnd(Cause.ABORTED if of_disk else Cause.OOM, words)
    if code in _BY_A_POLICY:
        return _by_a_policy(words)
    if code == REMOVED:
        return ExecutionEnd(Result.CANCELLED, words, inferred=True)
    if code == _UNSPECIFIED:  # which condor_vacate_job gets from releases with no code for it
        return ExecutionEnd(
            Cause.PREEMPTED, words or "it was evicted, and no reason is given", True
        )
    if not code:
        return ExecutionEnd(
            Cause.UNKNOWN, words or "it was stopped, as by condor_rm or condor_hold"
        )
    return ExecutionEnd(
        _CAUSES.get(code, Cause.ABORTED), words or f"HTCondor's reason is code {code}"
    )


def removed(words: str, *, running: bool) -> ExecutionEnd:
    if "evaluated to" not in words:
        return ExecutionEnd(Result.CANCELLED, words)
    return _by_a_policy(words) if running else ExecutionEnd(Cause.ABORTED, words)


def _by_a_policy(words: str) -> ExecutionEnd:
    """Only the words of a site's own expression tell which limit it enforces."""
    of_memory, of_time = _OF_MEMORY.search(words), _OF_TIME.search(words)
    if of_memory and of_time:
        return ExecutionEnd(Cause.UNKNOWN, words)
    if of_memory or of_time:
        return ExecutionEnd(Cause.OOM if of_memory else Cause.WALLTIME, words, inferred=True)
    return ExecutionEnd(Cause.ABORTED, words)


def is_a_fault(hold_code: int) -> bool:
    """Tell whether a hold before the start means that the job could not start."""
    return 0 < hold_code < _FIRST_VACATE and hold_code not in (*_BY_A_USER, *_BY_A_POLICY)


def is_requeued(vacate_code: int) -> bool:
    return vacate_code >= _FIRST_VACATE and vacate_code != REMOVED


def host_of(slot: str) -> str | None:
    return slot.rpartition("@")[2] or None
