"""What one job ad says: of the last execution, or in the epoch history of the one just ended."""

import json
import re
from datetime import timedelta
from posixpath import basename
from sys import intern
from typing import NamedTuple

from lifecycle.core.units import MIB, Size
from lifecycle.core.values import FrozenMap
from lifecycle.core.vocabulary import Cause
from lifecycle.importers.history import At, labelled
from lifecycle.importers.remarks import NotUnderstood, Remarks, bad
from lifecycle.importers.times import moment
from lifecycle.systems.htcondor import executions as ends
from lifecycle.systems.htcondor.ads import Ad
from lifecycle.systems.htcondor.executions import Execution, ExecutionEnd

_IDLE, _REMOVED, _COMPLETED, _HELD = 1, 3, 4, 5  # of JobStatus
_LABELS = ("user", "account", "cluster")
_MAX_COUNT = 2**31 - 1


class Described(NamedTuple):
    id: str
    submitted_at: At
    tool: str
    labels: FrozenMap[str]
    input_size: Size | None
    is_epoch: bool
    number: int
    execution: Execution


class _Attributes:
    """An attribute may be an expression, which says nothing since we evaluate none."""

    def __init__(self, ad: Ad, line: int, remarks: Remarks) -> None:
        self._ad = ad
        self._line = line
        self._remarks = remarks

    def has(self, name: str) -> bool:
        return self._ad.get(name.lower(), "null").lower() not in ("undefined", "null")

    def text(self, name: str) -> str:
        spelled = self._ad.get(name.lower(), "")
        if not spelled.startswith('"') or spelled.startswith(('"/Expr(', '"\\/Expr(')):
            return ""
        try:
            text = json.loads(spelled, strict=False)
        except ValueError:  # the long form escapes nothing but quotes
            text = spelled[1:].removesuffix('"').replace('\\"', '"')
        return intern(text.encode(errors="replace").decode().replace("\0", ""))

    def number(self, name: str, most: int = _MAX_COUNT) -> int | None:
        return self._remarks.cell(self._line, _number, self._ad.get(name.lower(), ""), name, most)

    def size(self, name: str, unit: int) -> Size | None:
        count = self.number(name, 2**62 // unit)
        return Size(count * unit) if count else None

    def time(self, name: str) -> At:
        seconds = self.number(name, 10**10 - 1)
        return self._remarks.cell(self._line, moment, str(seconds), name) if seconds else None

    def flag(self, name: str) -> bool:
        return self._ad.get(name.lower(), "").lower() == "true"


def _number(text: str, name: str, most: int) -> int | None:
    text = text.strip('"')
    if re.fullmatch(r"[0-9]{1,20}(?:\.[0-9]*)?(?:[eE][+-]?[0-9]{1,2})?", text):
        if (number := round(float(text))) <= most:
            return number
    elif (
        not text or text.lower() in ("undefined", "null") or name.startswith(("Request", "Memory"))
    ):
        return None  # those are often expressions
    raise bad(name, text, "a count")


def describe(ad: Ad, line: int, remarks: Remarks) -> Described:
    it = _Attributes(ad, line, remarks)
    is_epoch = it.flag("Epoch") or it.has("EpochWriteDate")
    cluster, process, status = map(it.number, ("ClusterId", "ProcId", "JobStatus"))
    if cluster is None or process is None or status is None:
        raise NotUnderstood("the ad that begins here lacks a ClusterId, a ProcId or a JobStatus")
    number, execution = _execution(it, status, is_epoch)
    batch = "" if it.has("DAGManJobId") else it.text("JobBatchName")  # DAGMan's names the whole DAG
    account = it.text("AcctGroup") or it.text("AccountingGroup") or it.text("ProjectName")
    return Described(
        f"{cluster}.{process}",
        it.time("QDate"),
        batch or basename(it.text("Cmd")),
        labelled(_LABELS, (it.text("Owner"), account, it.text("GlobalJobId").partition("#")[0])),
        it.size("TransferInputSizeMB", MIB),
        is_epoch,
        number,
        execution,
    )


def _execution(it: _Attributes, status: int, is_epoch: bool) -> tuple[int, Execution]:
    starts = it.number("NumJobStarts")
    matched_at, started_at = it.time("JobCurrentStartDate"), it.time("JobCurrentStartExecutingDate")
    if matched_at and started_at and started_at < matched_at:  # that start was an earlier match's
        started = not is_epoch
    else:
        started = bool(
            starts or started_at or status == _COMPLETED or (starts is None and matched_at)
        )
    end = _end_of_epoch(it, started_at) if is_epoch else _end_in_queue(it, status, started)
    requeued = ends.is_requeued(it.number("VacateReasonCode") or 0) if is_epoch else status == _IDLE
    limit = it.number("AllowedExecuteDuration") or it.number("AllowedJobDuration")
    asked = Execution(
        memory=it.size("MemoryProvisioned", MIB) or it.size("RequestMemory", MIB),
        walltime=timedelta(seconds=limit) if limit else None,
        cores=it.number("CpusProvisioned") or it.number("RequestCpus"),
        gpus=it.number("GPUsProvisioned") or it.number("RequestGPUs"),
        end=end,
        ended_at=_ended_at(it, started, is_epoch) if end else None,
    )
    if not started:
        return (starts or 0) + 1, asked._replace(held=it.text("HoldReason") or None)
    # The queue rounds ResidentSetSize and keeps it raw; in an epoch the raw one is the last run's.
    raw = None if is_epoch else it.size("ResidentSetSize_RAW", 1024)
    cpu_seconds = (it.number("RemoteUserCpu") or 0) + (it.number("RemoteSysCpu") or 0)
    return starts or 1, asked._replace(
        started=True,
        started_at=started_at or matched_at,
        node=ends.host_of(it.text("RemoteHost") or it.text("LastRemoteHost")),
        peak=raw or it.size("ResidentSetSize", 1024) or it.size("MemoryUsage", MIB),
        cpu_time=timedelta(seconds=cpu_seconds) or None,
        requeued=requeued,
    )


def _ended_at(it: _Attributes, started: bool, is_epoch: bool) -> At:
    if is_epoch:
        return it.time("EpochWriteDate")
    vacated_at, matched_at = it.time("LastVacateTime"), it.time("JobCurrentStartDate")
    if not (started and vacated_at and matched_at and vacated_at >= matched_at):
        vacated_at = None
    return it.time("CompletionDate") or vacated_at or it.time("EnteredCurrentStatus")


def _end_of_epoch(it: _Attributes, started_at: At) -> ExecutionEnd:
    if it.has("HoldReasonCode"):
        return ends.stopped(it.number("HoldReasonCode") or 0, it.text("HoldReason"))
    if it.has("RemoveReason"):
        return ends.removed(it.text("RemoveReason"), running=True)
    vacated_at = it.time("LastVacateTime")
    if it.has("VacateReasonCode") or (vacated_at and started_at and vacated_at > started_at):
        return ends.stopped(it.number("VacateReasonCode") or 0, it.text("VacateReason"))
    return _exit(it)


def _end_in_queue(it: _Attributes, status: int, started: bool) -> ExecutionEnd | None:
    if status == _COMPLETED:
        return _exit(it)
    was_held = status == _REMOVED and it.number("LastJobStatus") == _HELD
    if status == _HELD or was_held:
        hold = "HoldReason" if it.has("HoldReasonCode") else "LastHoldReason"
        code = it.number(f"{hold}Code") or 0
        if started or ends.is_a_fault(code):
            return ends.stopped(code, it.text(hold))
    if status == _REMOVED:
        running = started and it.number("LastJobStatus") != _IDLE
        return ends.removed(it.text("RemoveReason"), running=running)
    if status == _IDLE and started:
        return ExecutionEnd(Cause.UNKNOWN, "it is waiting to run again")
    return None


def _exit(it: _Attributes) -> ExecutionEnd:
    """An earlier execution may have left its ExitSignal or ExitCode behind."""
    if it.flag("ExitBySignal") and (signal := it.number("ExitSignal")):
        return ExecutionEnd(None, signal=signal)
    if not it.flag("ExitBySignal") and (code := it.number("ExitCode")) is not None:
        return ExecutionEnd(None, exit_code=code)
    return ExecutionEnd(Cause.UNKNOWN, "its ad has neither an ExitCode nor an ExitSignal")
