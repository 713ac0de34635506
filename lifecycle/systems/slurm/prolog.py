"""Slurm's Prolog, Epilog and HealthCheckProgram.

An Epilog is not told how the job ended, so the sweep asks the controller that too.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import click

from lifecycle.core import events as e
from lifecycle.core.errors import LifecycleError
from lifecycle.core.policy import Destination
from lifecycle.core.units import parse_duration
from lifecycle.core.values import at
from lifecycle.core.vocabulary import Cause
from lifecycle.core.wording import verdict_of
from lifecycle.hooks.command import config_option, serving
from lifecycle.hooks.node import Node, Refusal, boot_id, requeue
from lifecycle.hooks.settings import SetUpEvent
from lifecycle.hooks.shell import PATH
from lifecycle.hooks.spool import JobRecord, Visit
from lifecycle.runners.batch.commands import CommandError, CutShort, NotCalled
from lifecycle.systems.slurm import Row, ending, expand_nodes, is_over
from lifecycle.systems.slurm.queries import read_squeue, squeue
from lifecycle.systems.slurm.runner.commands import Commands

_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD")
_OF_THE_JOB = ("SLURM", "CUDA_", "ROCR_", "GPU_", "ZE_")
_LABELS = {"user": "SLURM_JOB_USER", "account": "SLURM_JOB_ACCOUNT"}


class _Listed(NamedTuple):
    row: Row
    run: int
    name: str

    @property
    def is_waiting(self) -> bool:
        return self.row.state in _WAITING

    def holds(self, node: str) -> bool:
        """Tell whether the job may have processes on the node. An unknown state is a live one."""
        if self.is_waiting or is_over(self.row.state):
            return False
        return self.row.state != "RUNNING" or node in expand_nodes(self.row.nodes)


@click.command("slurm")
@click.argument("event", type=click.Choice(["prolog", "epilog", "sweep"], case_sensitive=False))
@config_option
@click.option(
    "--timeout",
    default="45s",
    metavar="DURATION",
    help="The time for all the commands together. Default: 45s.",
)
def command(event: str, config: Path, timeout: str) -> None:
    """Serve Slurm's Prolog, Epilog or HealthCheckProgram.

    The exit status is 1 if a set-up failed. A clean-up that fails stays owed, and is tried again
    by the sweep.

    \b
    Example:
      lifecycle hook slurm prolog
      SLURMD_NODENAME=n4 lifecycle hook slurm sweep
    """
    os.environ.setdefault("PATH", PATH)  # slurmd sets none
    name = os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
    deadline = monotonic() + at("--timeout", parse_duration, timeout).total_seconds()
    with serving(config, name, deadline, sweeping=event == "sweep", name_of=_name_of) as node:
        if event == "sweep":
            sweep(node)
        elif event == "epilog":
            epilog(node, os.environ)
        elif refusal := prolog(node, os.environ):
            node.warnings.append(refusal.why)
            raise click.exceptions.Exit(1)


COMMANDS = (command,)


def prolog(node: Node, environ: Mapping[str, str]) -> Refusal | None:
    restarts = environ.get("SLURM_JOB_RESTART_COUNT", "")
    run = int(restarts) + 1 if restarts.isdecimal() else 1
    with node.open(_job_id(environ)) as record:
        visit = record.visit(run)
        if visit is None or visit.left or visit.boot != boot_id():
            visit = _add_attempt(node, record, run, environ)
        if refusal := node.set_up(record, visit, *SetUpEvent):
            visit.left = True
            record.report(e.Aborted(attempt=visit.attempt, message=refusal.why))
            node.clean_up(record)
        else:
            nodes = expand_nodes(environ.get("SLURM_NODELIST") or node.name)
            record.report(e.Started(attempt=visit.attempt, nodes=nodes))
        return refusal


def epilog(node: Node, environ: Mapping[str, str]) -> None:
    with node.open(_job_id(environ)) as record:
        if record.visits and not _is_of_an_earlier_run(node, visit := record.visits[-1]):
            visit.left = visit.notes["epilog"] = True
        node.clean_up(record)


def sweep(node: Node) -> None:
    slurm = Commands()

    def check(record: JobRecord) -> None:
        for visit in record.visits:
            visit.left = visit.left or visit.boot != boot_id()
            if visit.to_report and (visit.left or node.is_overdue(visit)):
                try:
                    _check(node, slurm, record, visit)
                except CommandError as error:
                    if (warning := f"{error}; the next sweep will ask again") not in node.warnings:
                        node.warnings.append(warning)

    node.sweep(check)


def _job_id(environ: Mapping[str, str]) -> str:
    if not environ.get("SLURM_JOB_ID", "").isdecimal():
        raise LifecycleError("$SLURM_JOB_ID is not set. Call this from Slurm's Prolog or Epilog.")
    return f"{environ['SLURM_JOB_ID']}.{environ.get('SLURM_CLUSTER_NAME', 'slurm')}"


def _add_attempt(node: Node, record: JobRecord, run: int, environ: Mapping[str, str]) -> Visit:
    variables = {name: text for name, text in environ.items() if name.startswith(_OF_THE_JOB)}
    if user := environ.get("SLURM_JOB_USER"):
        variables["LIFECYCLE_USER"] = user
    visit = node.add_attempt(record, run, variables)
    visit.to_report = True
    readable = {
        name: text.encode(errors="replace").decode() for name, text in visit.variables.items()
    }
    labels = {label: readable[name] for label, name in _LABELS.items() if readable.get(name)}
    record.report(e.Created(tool=readable.get("SLURM_JOB_NAME", ""), labels=labels))
    if partition := readable.get("SLURM_JOB_PARTITION"):
        place = Destination(id=partition)
        record.report(e.Mapped(attempt=visit.attempt, destination=place, by_host=True))
    record.report(e.Submitted(attempt=visit.attempt, external_id=_slurm_id(visit)))
    return visit


def _slurm_id(visit: Visit) -> str:
    return visit.variables["SLURM_JOB_ID"]


def _name_of(record: JobRecord) -> str:
    """slurmd does not tell a Prolog the job's name."""
    try:
        listed = _listed(Commands(), record.visits[0])
    except CommandError:
        return ""
    return listed.name if listed else ""


def _is_of_an_earlier_run(node: Node, latest: Visit) -> bool:
    """An Epilog does not name its run. In doubt it touches nothing, and the sweep decides."""
    if latest.attempt == 1 or latest.left:
        return False
    try:
        listed = _listed(Commands(), latest)
    except CommandError:
        return True
    return listed is not None and listed.row.state != "COMPLETING" and listed.holds(node.name)


def _check(node: Node, slurm: Commands, record: JobRecord, visit: Visit) -> None:
    listed = _listed(slurm, visit)
    if not visit.left:
        if (listed and listed.holds(node.name)) or _has_processes(slurm, node, visit):
            return
        visit.left = True
    if listed and (listed.is_waiting or listed.run > visit.run):
        cause = Cause.ABORTED if visit.notes.get("epilog") else Cause.NODE_LOST
        words = "it was requeued" if cause is Cause.ABORTED else f"no Epilog ran on {node.name}"
        inferred = cause is Cause.NODE_LOST
        end = e.Aborted(attempt=visit.attempt, cause=cause, message=words, inferred=inferred)
        record.report(end, requeue(end, "Slurm requeued it"), guess=True)
    elif final := _ending(slurm, listed, visit):
        record.report(final, verdict_of(final), guess=listed is None)
    else:
        return
    visit.to_report = False


def _ending(slurm: Commands, listed: _Listed | None, visit: Visit) -> e.Ending | None:
    if listed:
        return ending(listed.row, attempt=visit.attempt)
    runs = slurm.accounts(f"--jobs={_slurm_id(visit)}") or ()
    found = [run for id, run in runs if id == _slurm_id(visit)]
    if found and (end := found[-1].ending(visit.attempt)):
        return end
    words = "Slurm had forgotten the job before a sweep could ask"
    return e.Aborted(attempt=visit.attempt, cause=Cause.UNKNOWN, message=words)


def _listed(slurm: Commands, visit: Visit) -> _Listed | None:
    """Ask about one job: for two, squeue would fetch the whole queue, and on every node."""
    id = _slurm_id(visit)
    if conf := visit.variables.get("SLURM_CONF"):
        os.environ.setdefault("SLURM_CONF", conf)  # slurmd tells a Prolog, but not a health check
    try:
        printed = slurm.call(*squeue(f"--jobs={id}"))
    except CommandError as error:
        if "Invalid job id" in error.words:
            return None
        raise
    if not (jobs := read_squeue(printed)) and printed.strip():
        raise CommandError("squeue", "its answer was not understood")
    # An array's id lists all its tasks.
    return next(
        (_Listed(job.row, job.restarts + 1, job.name) for job in jobs if job.id == id), None
    )


def _has_processes(slurm: Commands, node: Node, visit: Visit) -> bool:
    """The controller gives up on a job whose node is silent, though the job may be running."""
    try:
        listing = slurm.call("scontrol", "listpids", _slurm_id(visit), node.name)
    except (NotCalled, CutShort):
        raise
    except CommandError:  # which is how it says that there are none
        return False
    return re.search(r"(?m)^\s*\d+\s", listing) is not None
