"""One Slurm cluster, as a batch runner sees it."""

import logging
import os
import re
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta
from time import monotonic
from typing import Any

from attrs import evolve

from lifecycle.core.actions import Submit
from lifecycle.core.events import Ending, OutOfMemory, Stopped
from lifecycle.runners.attempt_files import AttemptFiles
from lifecycle.runners.batch import wrapper
from lifecycle.runners.batch.cluster import Failure, Gone, Listed
from lifecycle.runners.batch.commands import CommandError, NotInstalled
from lifecycle.systems.slurm import Row, ending, expand_nodes, is_over, marks, queries
from lifecycle.systems.slurm.endings import state_in_output
from lifecycle.systems.slurm.fields import array_indices
from lifecycle.systems.slurm.pending import why_pending
from lifecycle.systems.slurm.runner import nodes
from lifecycle.systems.slurm.runner.arrays import by_array, task_label
from lifecycle.systems.slurm.runner.commands import Commands
from lifecycle.systems.slurm.runner.sbatch import Submission, failure, job_name
from lifecycle.systems.slurm.runner.script import own_id
from lifecycle.systems.slurm.sacct.rows import Record
from lifecycle.systems.slurm.sacct.text import is_known_state

_NODES_FRESH_SECONDS = 10
_ID = re.compile(r"([0-9]+)(_[0-9]+)?")
_HAS_STARTED = ("RUNNING", "SUSPENDED", "STOPPED", "COMPLETING", "SIGNALING", "STAGE_OUT")

log = logging.getLogger("lifecycle")


class SlurmCluster:
    title = "Slurm"
    failure = staticmethod(failure)

    def __init__(self, name: str) -> None:
        self._slurm = Commands(name)
        self.task_tokens: dict[str, str] = {}  # of the attempts in Slurm arrays, by their labels
        self._known_arrays: set[str] = set()  # as of the last poll
        self._last_found: dict[str, str] = {}
        self._max_array_size: int | None = None
        self._groups: tuple[float, list[nodes.Group]] | None = None

    def send(self, files: AttemptFiles, action: Submit, token: str) -> str:
        submission = Submission.of(files, action.destination, token)
        excluded = action.avoid_nodes and nodes.can_spare(
            self.node_groups(), action.avoid_nodes, submission.flags, action.destination.resources
        )
        try:
            return submission.send(self._slurm, excluded)
        except CommandError as error:
            if not excluded or failure(error) is not Failure.REFUSED:
                raise
        # Only the excluded nodes meet the job's constraints.
        return submission.send(self._slurm)

    def send_as_it_is(self, submission: Submission) -> str:
        return submission.send(self._slurm)

    def max_array_size(self) -> int:
        """Return one more than the highest task id, or 0 if no array can be sent now."""
        if self._max_array_size is None:
            with suppress(CommandError):
                found = re.search(
                    r"MaxArraySize += (\d+)", self._slurm.call("scontrol", "show", "config")
                )
                self._max_array_size = int(found[1]) if found else 0
        return self._max_array_size or 0

    def look_up(self, files: AttemptFiles, token: str) -> str | None:
        # The tasks of a Slurm array are in doubt together, and one listing finds them all.
        names = [token, task_label(files, token) or token]
        if not self._last_found.keys() & names:
            self._last_found = {it.token: it.id for it in self._listed()}
        ids = [id for name in names if (id := self._last_found.pop(name, None))]
        if not ids and (since := files.job.created_at):
            # The accounts only add a job that ended unstarted, so they are not worth waiting for.
            with suppress(CommandError):
                # Whatever our time zone and Slurm's, the day before began earlier.
                day = since - timedelta(days=1)
                records = self._records(
                    f"--name={job_name(files.job)}", f"--starttime={day:%Y-%m-%d}"
                )
                ids = [id for id, its_token in records or () if its_token == token]
        return max(ids, key=lambda id: (len(id), id), default=None)

    def queue(self, id: str | None = None) -> list[Listed]:
        try:
            listed = self._listed(*([f"--jobs={id}"] if id and _ID.fullmatch(id) else []))
        except CommandError as error:
            if id and "Invalid job id" in error.words:
                return []
            raise
        self._known_arrays = {it.id.partition("_")[0] for it in listed if it.token}
        return listed

    def accounts(self, ids: Collection[str]) -> dict[tuple[str, str], Record] | None:
        # Tasks that never started share a row, which only their array's id finds.
        whole = dict.fromkeys(found[1] for found in map(_ID.fullmatch, ids) if found)
        records = self._records(f"--jobs={','.join(whole)}") if whole else None
        self._known_arrays |= {id.partition("_")[0] for id, token in records or () if token}
        return records

    def ending(self, gone: Gone, record: Record | None, **known: Any) -> Ending | None:
        plain_id = ("_" in gone.id and own_id(gone.files, gone.token)) or gone.id
        found = _ending(gone, record, known | {"external_id": plain_id})
        array, is_task, _ = gone.id.partition("_")
        # Slurm keeps no record of tasks that scancel takes out of a waiting array.
        vanished = not (found or record or gone.listed) and is_task and array in self._known_arrays
        if vanished and not gone.files.withdraw(gone.token):
            return Stopped(message="it was taken out of its waiting array", inferred=True, **known)
        return found and evolve(found, external_id=known["external_id"])

    def cancel(self, *ids: str) -> None:
        self._slurm.call("scancel", *by_array(ids))

    def node_groups(self) -> list[nodes.Group]:
        """Return nothing while the controller is silent: the submission waits that out."""
        if self._groups is None or monotonic() >= self._groups[0]:
            try:
                groups = nodes.read_groups(self._slurm)
            except NotInstalled:
                raise
            except CommandError as error:
                log.debug("%s", error)
                groups = []
            self._groups = monotonic() + _NODES_FRESH_SECONDS, groups
        return self._groups[1]

    def _listed(self, *only: str) -> list[Listed]:
        options = "--array", f"--user={os.getuid()}", *only
        printed = self._slurm.call(
            *queries.squeue(*options, id="JobArrayID", name="Name:|,Command")
        )
        return [_listing(it, self._token(it.id, it.name)) for it in queries.read_squeue(printed)]

    def _records(self, *only: str) -> dict[tuple[str, str], Record] | None:
        if (runs := self._slurm.accounts(*only, id="JobID", name="JobName,SubmitLine")) is None:
            return None
        records: dict[tuple[str, str], Record] = {}
        for id, run in runs:
            array, _, tasks = id.partition("_[")
            for task in (f"{array}_{it}" for it in array_indices(tasks) if run.is_complete):
                records.setdefault((task, self._token(task, run.job.name)), run)
            records[id, self._token(id, run.job.name)] = run
        return records

    def _token(self, id: str, name: str) -> str:
        token, task = marks.token_in(name), id.partition("_")[2]
        return self.task_tokens.get(label := f"{token}_{task}", label) if task else token


def _listing(job: queries.Queued, token: str) -> Listed:
    state = job.row.state
    running_on = expand_nodes(job.row.nodes) if state in _HAS_STARTED else ()
    unknown = None if is_known_state(state) else state
    return Listed(job.id, token, job.is_over, running_on, why_pending(job.reason), job.row, unknown)


def _ending(gone: Gone, record: Record | None, known: dict[str, Any]) -> Ending | None:
    result = wrapper.read_result(gone.files, gone.token)
    announced = state_in_output(known["stderr"] or "", known["external_id"])
    if record and is_over(record.job.state):
        found = record.ending(ran=gone.files.withdraw(gone.token) is not None, **known)
    elif gone.listed:
        found = ending(gone.listed.details, **known)
    else:
        return _from_files(announced, result, known)
    if isinstance(found, Stopped) and result and not announced:
        # After a crash the controller may launch a finished job again, and its node cancels it.
        return _from_files(announced, result, known)
    return found


def _from_files(state: str | None, result: wrapper.ToolExit | None, known: Any) -> Ending | None:
    """Tell the ending of a job that Slurm has forgotten, if the job left word of it."""
    own = "COMPLETED" if result and result.status == 0 else "FAILED"
    found = ending(Row(state or own), elapsed=result and result.elapsed, **known)
    if found and (state or result or isinstance(found, OutOfMemory)):
        return evolve(found, message=f"{found.message} (read from the job's files)")
    return None
