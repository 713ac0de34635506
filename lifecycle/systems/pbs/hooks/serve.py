"""What each of PBS's events means for a node.

Only the primary is told how an attempt ended. Any node may miss its last hooks, or get them twice.
"""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from time import monotonic

from attrs import Factory, frozen

from lifecycle.core import events as e
from lifecycle.core.admit import check_job_id
from lifecycle.core.errors import LifecycleError
from lifecycle.core.policy import Destination
from lifecycle.hooks import shell
from lifecycle.hooks.node import Node, Refusal, this_boot
from lifecycle.hooks.settings import Moment, OnFailure
from lifecycle.hooks.spool import Record, Visit
from lifecycle.systems.pbs import statuses as pbs
from lifecycle.systems.pbs.hooks import endings

_MOMENTS = {f"execjob_{moment}": moment for moment in Moment}
_VARIABLES = {"LIFECYCLE_USER": "euser", "LIFECYCLE_GROUP": "egroup"}


@frozen(kw_only=True)
class Told:
    """An event, as the hook script describes it. Installed scripts outlive releases."""

    event: str
    node: str
    deadline: float
    job: str = ""
    primary: bool = False
    attributes: Mapping[str, str | None] = Factory(dict)
    jobs: Sequence[str] | None = None  # those on the node, which a start-up hook is not given

    @classmethod
    def parse(cls, text: bytes) -> "Told":
        try:
            return cls(**json.loads(text))
        except (ValueError, TypeError):
            raise LifecycleError(
                'The input is not an event. Only what "lifecycle hook script" prints calls this.'
            ) from None

    @property
    def known(self) -> dict[str, str]:
        known = {name: value for name, value in self.attributes.items() if value}
        if self.event not in ("execjob_epilogue", "execjob_end"):
            known.pop("Exit_status", None)  # PBS sets it for these alone
        return known

    @property
    def run(self) -> int:
        # run_count can be edited, so PBS itself prefers run_version.
        number = self.known.get("run_version") or self.known.get("run_count", "")
        return max(int(number), 1) if number.isdecimal() else 1


def script(command: Sequence[str]) -> str:
    """Return the hook script, made to call this command."""
    text = files(__package__).joinpath("hook_script.py").read_text()
    return text.replace('["lifecycle", "hook", "pbs"]', ascii(list(command)), 1)


def serve(node: Node, told: Told) -> Refusal | None:
    """Act on an event. A refusal is to be passed on to PBS."""
    if told.event.startswith("exechost_"):
        node.sweep(lambda record: _look_into(node, record, told.jobs))
        return None
    check_job_id(told.job)
    with node.open(told.job) as record:
        visit = record.visit(told.run)
        if moment := _MOMENTS.get(told.event):
            if visit is None or (visit.left and moment is Moment.BEGIN):
                visit = _arrive(node, record, told)
            return None if visit is None else _start(node, record, visit, moment)
        if visit is None and told.primary and told.event == "execjob_end" and not record.visits:
            visit = _arrive(node, record, told)
        return None if visit is None else _finish(node, record, visit, told)


def _arrive(node: Node, record: Record, told: Told) -> Visit | None:
    if any(visit.run > told.run and not visit.left for visit in record.visits):
        return None
    known = told.known
    variables = {name: known[key] for name, key in _VARIABLES.items() if key in known}
    visit = node.arrive(record, told.run, {"PBS_JOBID": told.job, **variables})
    visit.notes = {**known, "primary": told.primary}
    visit.to_report = told.primary
    for earlier in record.visits[:-1]:
        endings.report_departure(node, record, earlier)
    labels = {"user": known.get("euser"), "group": known.get("egroup")}
    given = {label: value for label, value in labels.items() if value}
    record.tell(e.Created(tool=known.get("Job_Name", ""), labels=given))
    if told.primary:
        place = Destination(id=known.get("queue", ""), resources=endings.resources(visit))
        record.tell(
            e.Mapped(attempt=visit.attempt, destination=place, by_host=True),
            e.Submitted(attempt=visit.attempt, external_id=told.job),
        )
    return visit


def _start(node: Node, record: Record, visit: Visit, moment: Moment) -> Refusal | None:
    if visit.left:
        return None
    first_time, visit.notes["reached"] = visit.notes.get("reached") != moment, moment
    refusal = node.set_up(record, visit, moment)
    if refusal is None:
        if first_time and moment is Moment.LAUNCH and visit.notes["primary"]:
            nodes = pbs.hosts(visit.notes.get("exec_host", node.name))
            record.tell(e.Started(attempt=visit.attempt, nodes=nodes))
        return None
    endings.report_refusal(record, visit, moment, refusal)
    if moment is Moment.BEGIN:  # neither abort nor end will follow
        visit.left = True
        node.clean_up(record)
    return refusal


def _finish(node: Node, record: Record, visit: Visit, told: Told) -> Refusal | None:
    visit.heard = monotonic()
    visit.notes |= told.known
    match told.event:
        case "execjob_preterm":
            visit.notes["preterm"] = True
        case "execjob_epilogue":
            visit.notes["epilogue"] = True
            return _ask_for_rerun(node, visit)
        case "execjob_abort":
            visit.left = True
            node.clean_up(record)
        case "execjob_end":
            endings.report_end(node, record, visit)
            visit.left = True
            node.clean_up(record)
    return None


def _ask_for_rerun(node: Node, visit: Visit) -> Refusal | None:
    command, status = node.settings.rerun_if, endings.exit_status(visit)
    if not (command and visit.to_report and endings.may_be_rerun(visit)):
        return None
    variables = {**visit.variables, "LIFECYCLE_EXIT_STATUS": str(status)}
    if (outcome := shell.run(command, variables, node.deadline)).failure:
        return None
    why = "the epilogue asked for a rerun" + (f": {outcome.output}" if outcome.output else "")
    visit.notes["rerun"] = why
    return Refusal(why, OnFailure.REQUEUE)


def _look_into(node: Node, record: Record, listed: Sequence[str] | None) -> None:
    for visit in record.visits:
        if listed is None:
            gone = visit.boot != this_boot()
        else:
            gone = record.id not in listed and node.is_overdue(visit)
        if gone:
            endings.report_departure(node, record, visit)
            visit.left = True
