"""Whether PBS requeued or deleted a job, and why, from what one node's hooks were told."""

from collections.abc import Callable, Iterator, Mapping
from signal import SIGTERM
from typing import Any, TypeVar

from attrs import evolve

from lifecycle.core import events as e
from lifecycle.core.request import Resources
from lifecycle.core.vocabulary import Cause
from lifecycle.core.wording import verdict_of
from lifecycle.hooks.node import Node, Refusal, boot_id, requeue
from lifecycle.hooks.settings import OnFailure, SetUpEvent
from lifecycle.hooks.spool import JobRecord, Visit
from lifecycle.systems.pbs import flags
from lifecycle.systems.pbs import statuses as pbs

_T = TypeVar("_T")

_HELD_AFTER_RUNS = 21
# What the server had of the attempt, when the primary's epilogue asked.
_RUNNING, _REQUEUED, _DELETED = "running", "requeued", "deleted"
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


def hosts(visit: Visit) -> tuple[str, ...]:
    """A MoM has an exec_host only once some of the job's nodes have been released."""
    return flags.hosts(visit.notes.get("exec_host") or visit.notes.get("exec_host2", ""))


def is_rerunnable(visit: Visit) -> bool | None:
    """Return None if the server has not said."""
    said = visit.notes.get("Rerunable")
    return None if said is None else said.lower() not in ("false", "0", "n")


def ran_to_its_end(visit: Visit) -> bool:
    status = exit_status(visit)
    ended_by_others = visit.notes.get("preterm") or _was_discarded(visit)
    return status is not None and status >= 0 and not ended_by_others


def report_refusal(record: JobRecord, visit: Visit, moment: SetUpEvent, refusal: Refusal) -> None:
    """Say why our own hook turned the attempt away, which PBS's status will not."""
    ending = e.Aborted(attempt=visit.attempt, message=refusal.why)
    decision: e.Decision = (
        verdict_of(ending, fate=f"the {moment} hook deleted it")
        if refusal.then is OnFailure.DELETE
        else requeue(ending, f"the {moment} hook asked PBS to requeue it")
    )
    # A sister's launch is that of one task, and the job goes on without it.
    if visit.notes["primary"] or not (moment is SetUpEvent.LAUNCH or _outlives_sisters(visit)):
        record.report(ending, decision, *_hold(visit, decision))
        visit.to_report = False


def report_epilogue(node: Node, record: JobRecord, visit: Visit, known: Mapping[str, str]) -> None:
    visit.notes["epilogue"] = True
    if known.get("server.has_job") == "True":
        same_run = known.get("server.run_version", str(visit.run)) == str(visit.run)
        unplaced = "server.exec_host" in visit.notes and "server.exec_host" not in known
        visit.notes["server"] = _RUNNING if same_run and not unplaced else _REQUEUED
    elif "server.has_job" in known and is_rerunnable(visit) is not None:
        visit.notes["server"] = _DELETED  # since it has answered before, it is hiding nothing
    if "end_status" in visit.notes:
        report_departure(node, record, visit, ended=True)
    status = exit_status(visit)
    if not visit.notes["primary"] and status in pbs.OVER_A_LIMIT:
        # The primary is only told to kill the job.
        end = pbs.ending(status, attempt=visit.attempt)
        end = evolve(end, message=f"{end.message} on {node.name}")
        record.report(end, verdict_of(end, given=resources(visit)))


def report_end(node: Node, record: JobRecord, visit: Visit) -> None:
    if visit.to_report:
        # When the server discards a job, the end may come first. The epilogue will tell more.
        if visit.notes.get("epilogue"):
            report_departure(node, record, visit, ended=True)
    elif not (visit.left or visit.notes.get("epilogue") or _outlives_sisters(visit)):
        # The primary may never be back to say so, and until then its clean-up would not be owed.
        _report_loss(record, visit, f"the server discarded it from {node.name}")


def report_departure(node: Node, record: JobRecord, visit: Visit, *, ended: bool = False) -> None:
    """Say what became of an attempt that has left its primary, with or without an end hook."""
    if not visit.to_report:
        return
    visit.to_report = False
    if _was_discarded(visit):
        _report_discard(node, record, visit)
    elif (status := exit_status(visit)) is not None:
        ending = _ending(visit, status)
        decision = _decision(visit, status, ending)
        sure = ended and "reached" in visit.notes and ending.outcome is not Cause.UNKNOWN
        held = _hold(visit, decision) if status in pbs.REQUEUED else ()
        record.report(ending, decision, *held, guess=not sure)
    elif visit.boot != boot_id():
        _report_loss(record, visit, f"{node.name} was restarted")
    elif visit.left or visit.notes.get("reached") == SetUpEvent.BEGIN:
        words = f"it left {node.name} before it had started"
        ending = e.Aborted(attempt=visit.attempt, message=words, inferred=True)
        again = requeue(ending, "PBS requeues a job that could not start, unless a hook deletes it")
        record.report(ending, again, *_hold(visit, again), guess=True)
    else:
        _report_loss(record, visit, f"it left {node.name} with no epilogue")


def _was_discarded(visit: Visit) -> bool:
    """Tell whether the server may have given the attempt up, so that its status means nothing."""
    notes, status = visit.notes, exit_status(visit)
    if status is None:
        return "end_status" in notes
    if status < 0:
        return False
    if "server" in notes:
        return bool(notes["server"] != _RUNNING)
    # A MoM that has restarted is not the parent of its jobs, and gives 0 for one that it kills.
    blind = status == 0 and notes.get("mom_restarted", False)
    return bool(blind or notes.get("end_status") not in (None, str(status)))


def _report_discard(node: Node, record: JobRecord, visit: Visit) -> None:
    server = visit.notes.get("server")
    if server == _REQUEUED:
        _report_loss(record, visit, f"the server had requeued it while it ran on {node.name}")
        return
    if server == _DELETED and not is_rerunnable(visit):
        words = f"the server had deleted it while it ran on {node.name}, as qdel -W force also does"
        _report_loss(record, visit, words)
        return
    ending: e.Ending
    if server == _DELETED:
        ending = e.Stopped(attempt=visit.attempt, message="deleted by qdel -W force", inferred=True)
    else:
        words = f"the server may have discarded it from {node.name}, and could not be asked"
        ending = e.Aborted(attempt=visit.attempt, cause=Cause.UNKNOWN, message=words)
    record.report(ending, verdict_of(ending), guess=True)


def _report_loss(record: JobRecord, visit: Visit, words: str) -> None:
    ending = e.Aborted(attempt=visit.attempt, cause=Cause.NODE_LOST, message=words, inferred=True)
    kept = requeue(ending, "PBS requeues a job that is rerunnable")
    decision = verdict_of(ending, fate=_NOT_RERUNNABLE) if is_rerunnable(visit) is False else kept
    record.report(ending, decision, guess=True)


def _hold(visit: Visit, decision: e.Decision) -> Iterator[e.Fact]:
    if isinstance(decision, e.RetryScheduled) and visit.run >= _HELD_AFTER_RUNS:
        why = f"PBS holds a job that fails to start in run {visit.run}. Release it with qrls -h s"
        yield e.Submitted(attempt=visit.attempt + 1, external_id=visit.variables["PBS_JOBID"])
        yield e.Pending(attempt=visit.attempt + 1, reason=why)


def _ending(visit: Visit, status: int) -> e.Ending:
    given, alone = resources(visit), len(hosts(visit)) < 2
    cpu_limits = (_noted(visit, f"Resource_List.{n}", flags.parse_time) for n in ("cput", "pcput"))
    peak = _noted(visit, "resources_used.mem", flags.parse_size)
    cpu_time = _noted(visit, "resources_used.cput", flags.parse_time)
    # What the primary of several hosts has used is not what the job has used.
    evidence: dict[str, Any] = {
        "attempt": visit.attempt,
        "elapsed": _noted(visit, "resources_used.walltime", flags.parse_time),
        "peak_memory": peak if alone and peak and peak.bytes else None,
        "cpu_time": cpu_time if alone and cpu_time else None,
    }
    limits = pbs.PbsLimits(given.memory, given.walltime, next(filter(None, cpu_limits), None))
    deleted_by = "qdel or by preemption" if visit.notes.get("preterm") else None
    ending = pbs.ending(status, deleted_by=deleted_by, limits=limits, **evidence)
    if isinstance(ending, e.Stopped) and status == 0:
        why = "Exit_status 0 after a qdel, which the job may have trapped or another hook refused"
    elif isinstance(ending, e.Exited) and ending.signal == SIGTERM and not alone:
        why = f"Exit_status {status}: it was killed, perhaps for what it used on a sister"
    else:
        return evolve(ending, inferred=True) if isinstance(ending, e.Stopped) else ending
    return e.Aborted(cause=Cause.UNKNOWN, message=why, **evidence)


def _decision(visit: Visit, status: int, ending: e.Ending) -> e.Decision:
    if "rerun" in visit.notes:
        return requeue(ending, visit.notes["rerun"])
    if status in pbs.HELD:
        return requeue(ending, f"PBS holds a job after Exit_status {status}, until it is released")
    if status in pbs.RERUN and is_rerunnable(visit) is False:
        return verdict_of(ending, fate=_NOT_RERUNNABLE)
    if status in pbs.REQUEUED | pbs.RERUN:
        return requeue(ending, f"PBS requeues a job after Exit_status {status}")
    if status in pbs.DELETED_BY_HOOK:
        reached = visit.notes.get("reached", "")
        why = _WHO_DELETED.get(reached, "PBS deleted it")
        if reached == SetUpEvent.LAUNCH and len(hosts(visit)) > 1:
            why += " or a sister's prologue hook deleted it"  # which may come after the launch
        return verdict_of(ending, fate=why)
    return verdict_of(ending, given=resources(visit))


def _outlives_sisters(visit: Visit) -> bool:
    return bool(visit.notes.get("tolerate_node_failures", "none") != "none")


def _noted(visit: Visit, name: str, parse: Callable[[str], _T]) -> _T | None:
    try:
        return parse(visit.notes[name])
    except (KeyError, ValueError):
        return None
