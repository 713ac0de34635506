"""One Slurm cluster, as a batch runner sees it."""

import logging
import os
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
from lifecycle.systems.slurm.pending import why_pending
from lifecycle.systems.slurm.runner import nodes
from lifecycle.systems.slurm.runner.commands import Commands
from lifecycle.systems.slurm.runner.sbatch import Submission, failure, job_name
from lifecycle.systems.slurm.sacct.rows import Record

_NODES_FRESH_SECONDS = 10
_HAS_STARTED = ("RUNNING", "SUSPENDED", "STOPPED", "COMPLETING", "SIGNALING", "STAGE_OUT")

log = logging.getLogger("lifecycle")


class SlurmCluster:
    title = "Slurm"
    failure = staticmethod(failure)

    def __init__(self, name: str) -> None:
        self._slurm = Commands(name)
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

    def look_up(self, files: AttemptFiles, token: str) -> str | None:
        ids = [it.id for it in self._listed() if it.token == token]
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
            return self._listed(*([f"--jobs={id}"] if id and id.isdecimal() else []))
        except CommandError as error:
            if id and "Invalid job id" in error.words:
                return []
            raise

    def accounts(self, ids: Collection[str]) -> dict[tuple[str, str], Record] | None:
        ids = [id for id in ids if id.isdecimal()]
        return self._records(f"--jobs={','.join(ids)}") if ids else None

    def ending(self, gone: Gone, record: Record | None, **known: Any) -> Ending | None:
        result = wrapper.read_result(gone.files, gone.token)
        announced = state_in_output(known["stderr"] or "", gone.id)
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

    def cancel(self, id: str) -> None:
        self._slurm.call("scancel", id)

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
        printed = self._slurm.call(
            *queries.squeue(f"--user={os.getuid()}", *only, name="Name:|,Command")
        )
        return [_listing(job) for job in queries.read_squeue(printed)]

    def _records(self, *only: str) -> dict[tuple[str, str], Record] | None:
        runs = self._slurm.accounts(*only, name="JobName,SubmitLine")
        return None if runs is None else {(id, marks.token_in(it.job.name)): it for id, it in runs}


def _listing(job: queries.Queued) -> Listed:
    running_on = expand_nodes(job.row.nodes) if job.row.state in _HAS_STARTED else ()
    token = marks.token_in(job.name)
    return Listed(job.id, token, job.is_over, running_on, why_pending(job.reason), job.row)


def _from_files(state: str | None, result: wrapper.Result | None, known: Any) -> Ending | None:
    """Tell the ending of a job that Slurm has forgotten, if the job left word of it."""
    own = "COMPLETED" if result and result.status == 0 else "FAILED"
    found = ending(Row(state or own), elapsed=result and result.elapsed, **known)
    if found and (state or result or isinstance(found, OutOfMemory)):
        return evolve(found, message=f"{found.message} (read from the job's files)")
    return None
