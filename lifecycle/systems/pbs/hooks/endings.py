"""Whether PBS requeued or deleted a job, and why, from what one node's hooks were told."""

from collections.abc import Callable
from typing import TypeVar

from lifecycle.core import events as e
from lifecycle.core.request import Resources
from lifecycle.core.vocabulary import Cause
from lifecycle.hooks.node import Node, Refusal, boot_id, requeue, verdict
from lifecycle.hooks.settings import OnFailure, SetUpEvent
from lifecycle.hooks.spool import JobRecord, Visit
from lifecycle.systems.pbs import flags
from lifecycle.systems.pbs import statuses as pbs

_T = TypeVar("_T")

_NOT_RERUNNABLE = "PBS deleted it, since it is not rerunnable"
# By the last hook that the primary had reached.
_WHO_DELETED = {
    SetUpEvent.BEGIN: "a begin hook on a sister deleted it",
    SetUpEvent.PROLOGUE: "a prologue hook deleted it",
    SetUpEvent.LAUNCH: "PBS deleted it, since a launch hook rejected it",
}


def exit_status(visit: Visit) -> int | None:
    return _noted(visit, "Exit_status", flags.parse_integer)


def resources(visit: Visit) -> Resources:
    asked = {name.removeprefix("Resource_List."): text for name, text in visit.notes.items()}
    memory, walltime, cores, gpus, _ = flags.read_amounts(asked)
    return Resources(memory=memory, walltime=walltime, cores=cores, gpus=gpus)


def may_be_rerun(visit: Visit) -> bool:
    """Tell whether the attempt ran to an end of its own, and PBS would run it again if asked."""
    status = exit_status(visit)
    return status is not None and status >= 0 and _is_rerunnable(visit) and not _was_deleted(visit)


def report_refusal(record: JobRecord, visit: Visit, moment: SetUpEvent, refusal: Refusal) -> None:
    """Say why our own hook turned the attempt away, which PBS's status will not."""
    ending = e.Aborted(attempt=visit.attempt, message=refusal.why)
    decision: e.Decision = (
        verdict(ending, f"the {moment} hook deleted it")
        if refusal.then is OnFailure.DELETE
        else requeue(ending, f"the {moment} hook asked PBS to requeue it")
    )
    # A sister's launch is that of one task, and the job goes on without it.
    if visit.notes["primary"] or not (moment is SetUpEvent.LAUNCH or _outlives_sisters(visit)):
        record.report(ending, decision)
        visit.to_report = False


def report_end(node: Node, record: JobRecord, visit: Visit) -> None:
    if visit.to_report:
        report_departure(node, record, visit, ended=True)
    elif not (visit.left or visit.notes.get("epilogue") or _outlives_sisters(visit)):
        # The primary may never be back to say so, and until then its clean-up would not be owed.
        _report_loss(record, visit, f"the server discarded it from {node.name}")


def report_departure(node: Node, record: JobRecord, visit: Visit, *, ended: bool = False) -> None:
    """Say what became of an attempt that has left its primary, with or without an end hook."""
    if not visit.to_report:
        return
    visit.to_report = False
    if (status := exit_status(visit)) is not None:
        ending = _ending(visit, status)
        saw_all = ended and "reached" in visit.notes
        record.report(ending, _decision(visit, status, ending), guess=not saw_all)
    elif visit.boot != boot_id():
        _report_loss(record, visit, f"{node.name} was restarted")
    elif visit.left or visit.notes.get("reached") == SetUpEvent.BEGIN:
        words = f"it left {node.name} before it had started"
        ending = e.Aborted(attempt=visit.attempt, message=words, inferred=True)
        why = "PBS requeues a job that could not start, unless a hook deletes it"
        record.report(ending, requeue(ending, why), guess=True)
    else:
        _report_loss(record, visit, f"it left {node.name} with no epilogue")


def _report_loss(record: JobRecord, visit: Visit, words: str) -> None:
    ending = e.Aborted(attempt=visit.attempt, cause=Cause.NODE_LOST, message=words, inferred=True)
    kept = requeue(ending, "PBS requeues a job that is rerunnable")
    decision = kept if _is_rerunnable(visit) else verdict(ending, _NOT_RERUNNABLE)
    record.report(ending, decision, guess=True)


def _ending(visit: Visit, status: int) -> e.Ending:
    given, peak = resources(visit), _noted(visit, "resources_used.mem", flags.parse_size)
    return pbs.ending(
        status,
        attempt=visit.attempt,
        deleted_by="qdel" if _was_deleted(visit) else None,
        memory=given.memory,
        walltime=given.walltime,
        peak_memory=peak if peak and peak.bytes else None,
        elapsed=_noted(visit, "resources_used.walltime", flags.parse_time),
        cpu_time=_noted(visit, "resources_used.cput", flags.parse_time) or None,
    )


def _decision(visit: Visit, status: int, ending: e.Ending) -> e.Decision:
    if "rerun" in visit.notes:
        return requeue(ending, visit.notes["rerun"])
    if status in pbs.HELD:
        return requeue(ending, f"PBS holds a job after Exit_status {status}, until it is released")
    if status in pbs.REQUEUED or (status in pbs.RERUN and _is_rerunnable(visit)):
        return requeue(ending, f"PBS requeues a job after Exit_status {status}")
    if status in pbs.RERUN:
        return verdict(ending, _NOT_RERUNNABLE)
    if status in pbs.DELETED_BY_HOOK:
        return verdict(ending, _WHO_DELETED.get(visit.notes.get("reached", ""), "PBS deleted it"))
    return verdict(ending, given=resources(visit))


def _was_deleted(visit: Visit) -> bool:
    """A preterm hook heralds a qdel, which a later hook may yet refuse: so look for the signal."""
    return bool(visit.notes.get("preterm")) and (exit_status(visit) or 0) > 128


def _is_rerunnable(visit: Visit) -> bool:
    return visit.notes.get("Rerunable", "True").lower() not in ("false", "0", "n")


def _outlives_sisters(visit: Visit) -> bool:
    return bool(visit.notes.get("tolerate_node_failures", "none") != "none")


def _noted(visit: Visit, name: str, parse: Callable[[str], _T]) -> _T | None:
    try:
        return parse(visit.notes[name])
    except (KeyError, ValueError):
        return None
