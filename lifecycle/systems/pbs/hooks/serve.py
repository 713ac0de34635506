"""What each of PBS's events means for a node.

Only the primary is told how an attempt ended. Any node may miss its last hooks, or get them twice.
"""

import json
from collections.abc import Mapping, Sequence
from time import monotonic

from attrs import Factory, frozen

from lifecycle.core import events as e
from lifecycle.core.admit import check_job_id
from lifecycle.core.errors import LifecycleError
from lifecycle.core.policy import Destination
from lifecycle.hooks import shell
from lifecycle.hooks.node import NOT_RERUNNABLE, Node, Refusal, boot_id
from lifecycle.hooks.settings import OnFailure, SetUpEvent
from lifecycle.hooks.spool import JobRecord, Visit
from lifecycle.systems.pbs.hooks import endings

_SET_UP_EVENTS = {f"execjob_{moment}": moment for moment in SetUpEvent}
_LAST_EVENTS = ("execjob_epilogue", "execjob_end")
_LABELS = {"user": "euser", "group": "egroup", "account": "Account_Name"}
_VARIABLES = {"LIFECYCLE_USER": "euser", "LIFECYCLE_GROUP": "egroup"}


@frozen(kw_only=True)
class HookEvent:
    """An event, as the hook script describes it. Installed scripts outlive releases."""

    event: str
    node: str
    deadline: float
    job: str = ""
    primary: bool = False
    attributes: Mapping[str, str | None] = Factory(dict)
    jobs: Sequence[str] | None = None  # those on the node, which a start-up hook is not given

    @classmethod
    def parse(cls, text: bytes) -> "HookEvent":
        try:
            return cls(**json.loads(text))
        except (ValueError, TypeError):
            raise LifecycleError(
                'The input is not an event. Only what "lifecycle hook script" prints calls this.'
            ) from None

    @property
    def known(self) -> dict[str, str]:
        known = {name: value for name, value in self.attributes.items() if value}
        if self.event != "execjob_epilogue":  # the end's is 0 for a job that the server discarded
            known.pop("Exit_status", None)
        return known

    @property
    def run(self) -> int:
        # run_count can be edited, so PBS itself prefers run_version.
        number = self.known.get("run_version") or self.known.get("run_count", "")
        return max(int(number), 1) if number.isdecimal() else 1


def serve(node: Node, event: HookEvent) -> Refusal | None:
    """Act on an event. A refusal is to be passed on to PBS."""
    if event.event.startswith("exechost_"):
        node.sweep(lambda record: _check(node, record, event.jobs))
        return None
    check_job_id(event.job)
    with node.open(event.job) as record:
        visit = record.visit(event.run)
        if moment := _SET_UP_EVENTS.get(event.event):
            if visit is None or (visit.left and moment is SetUpEvent.BEGIN):
                visit = _add_attempt(node, record, event)
            return None if visit is None else _start(node, record, visit, moment)
        if visit is None and event.primary and event.event in _LAST_EVENTS and not record.visits:
            visit = _add_attempt(node, record, event)
        return None if visit is None else _finish(node, record, visit, event)


def _add_attempt(node: Node, record: JobRecord, event: HookEvent) -> Visit | None:
    if any(visit.run > event.run and not visit.left for visit in record.visits):
        return None
    known = event.known
    variables = {name: known[key] for name, key in _VARIABLES.items() if key in known}
    visit = node.add_attempt(record, event.run, {"PBS_JOBID": event.job, **variables})
    visit.notes = {**known, "primary": event.primary}
    visit.to_report = event.primary
    for earlier in record.visits[:-1]:
        endings.report_departure(node, record, earlier)
    labels = {label: known[name] for label, name in _LABELS.items() if name in known}
    record.report(e.Created(tool=known.get("Job_Name", ""), labels=labels))
    if event.primary:
        params = NOT_RERUNNABLE if endings.is_rerunnable(visit) is False else {}
        resources = endings.resources(visit)
        place = Destination(id=known.get("queue", ""), resources=resources, params=params)
        record.report(
            e.Mapped(attempt=visit.attempt, destination=place, by_host=True),
            e.Submitted(attempt=visit.attempt, external_id=event.job),
        )
    return visit


def _start(node: Node, record: JobRecord, visit: Visit, moment: SetUpEvent) -> Refusal | None:
    if visit.left:
        return None
    first_time, visit.notes["reached"] = visit.notes.get("reached") != moment, moment
    refusal = node.set_up(record, visit, moment)
    if refusal is None:
        if first_time and moment is SetUpEvent.LAUNCH and visit.notes["primary"]:
            visit.notes.pop("preterm", None)  # a qdel has no effect until the job has a process
            nodes = endings.hosts(visit) or (node.name,)
            record.report(e.Started(attempt=visit.attempt, nodes=nodes))
        return None
    endings.report_refusal(record, visit, moment, refusal)
    if moment is SetUpEvent.BEGIN:  # neither abort nor end will follow
        visit.left = True
        node.clean_up(record)
    return refusal


def _finish(node: Node, record: JobRecord, visit: Visit, event: HookEvent) -> Refusal | None:
    visit.heard = monotonic()
    visit.notes |= event.known
    match event.event:
        case "execjob_preterm":
            visit.notes["preterm"] = True
        case "execjob_epilogue":
            endings.report_epilogue(node, record, visit, event.known)
            return _ask_for_rerun(node, visit)
        case "execjob_abort":
            visit.left = True
            node.clean_up(record)
        case "execjob_end":
            visit.notes["end_status"] = event.attributes.get("Exit_status")
            endings.report_end(node, record, visit)
            visit.left = True
            node.clean_up(record)
    return None


def _ask_for_rerun(node: Node, visit: Visit) -> Refusal | None:
    command, status = node.settings.rerun_if, endings.exit_status(visit)
    if not (command and visit.to_report and endings.ran_to_its_end(visit)):
        return None
    if (rerunnable := endings.is_rerunnable(visit)) is None:
        node.warnings.append("rerun_if is not used: the server did not say if the job may rerun")
    if not rerunnable:  # PBS would obey us even after qsub -r n
        return None
    variables = {**visit.variables, "LIFECYCLE_EXIT_STATUS": str(status)}
    if (outcome := shell.run(command, variables, node.deadline)).failure:
        return None
    why = "the epilogue asked for a rerun" + (f": {outcome.output}" if outcome.output else "")
    visit.notes["rerun"] = why
    return Refusal(why, OnFailure.REQUEUE)


def _check(node: Node, record: JobRecord, listed: Sequence[str] | None) -> None:
    for visit in record.visits:
        if listed is None:
            visit.notes["mom_restarted"] = True
            gone = visit.boot != boot_id()
        else:
            gone = record.id not in listed and node.is_overdue(visit)
        if gone:
            endings.report_departure(node, record, visit)
            visit.left = True
