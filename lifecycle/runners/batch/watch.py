"""One polling round: one squeue, and one sacct if anything has ended.

The controller knows at once that a job has ended, and forgets it within minutes. The accounts
know best why, lag by seconds, and may be down or absent. The attempt's files are the last resort.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import Any, NamedTuple

from attrs import evolve

from lifecycle.core.actions import Watch
from lifecycle.core.attempt import Attempt
from lifecycle.core.errors import quoted
from lifecycle.core.events import (
    Aborted,
    Ending,
    Exited,
    Fact,
    OutOfMemory,
    Pending,
    Started,
    Stopped,
    Submitted,
)
from lifecycle.core.job import Job
from lifecycle.core.vocabulary import Cause, Result
from lifecycle.runners.attempt_files import AttemptFiles
from lifecycle.runners.batch import wrapper
from lifecycle.runners.batch.commands import Commands, SlurmError
from lifecycle.systems.slurm import Row, ending, expand_nodes, is_over, queries
from lifecycle.systems.slurm.endings import state_in_output
from lifecycle.systems.slurm.pending import why_pending
from lifecycle.systems.slurm.queries import Listed, Record

# How long the accounts, or a shared file system, may take to catch up with the controller.
LAG_SECONDS = 60

_HAS_STARTED = ("RUNNING", "SUSPENDED", "STOPPED", "COMPLETING", "SIGNALING", "STAGE_OUT")

log = logging.getLogger("lifecycle")


class _Gone(NamedTuple):
    """An attempt's own submission, which the controller has ended or forgotten."""

    files: AttemptFiles
    id: str
    token: str
    listed: Listed | None


class Watcher:
    def __init__(self, slurm: Commands, files: Callable[[Job, int], AttemptFiles]) -> None:
        self._slurm = slurm
        self._files = files
        self._gone_since: dict[str, float] = {}  # by token; a restart only waits anew

    def poll(self, watched: Sequence[tuple[Job, Watch]]) -> list[tuple[str, Fact]]:
        by_token = defaultdict(list)
        for it in queries.queue(self._slurm):
            by_token[it.token].append(it)
        facts: list[tuple[str, Fact]] = []
        gone = []
        for job, watch in watched:
            attempt = job.attempt(watch.attempt)
            assert attempt
            sent = {it.id: it for token in tokens_of(attempt) for it in by_token.get(token, ())}
            listed = sent.get(watch.external_id or "")
            alive = listed if listed and not listed.is_over else None
            if (watch.attempt, watch.external_id) in job.strays:
                if not alive:
                    stopped = Stopped(attempt=watch.attempt, external_id=watch.external_id)
                    facts.append((job.id, stopped))
                continue
            facts += ((job.id, twin) for twin in _twins(job, attempt, list(sent.values())))
            if alive:
                facts += ((job.id, fact) for fact in _progress(attempt, alive))
            else:
                files = self._files(job, watch.attempt)
                gone.append(_Gone(files, watch.external_id or "", watch.token or "", listed))
        return [*facts, *self._endings(gone[: queries.MAX_IDS])]

    def _endings(self, gone: Sequence[_Gone]) -> Iterator[tuple[str, Fact]]:
        now = monotonic()
        self._gone_since = {it.token: self._gone_since.get(it.token, now) for it in gone}
        ids = [it.id for it in gone if it.id.isdecimal()]
        answered = True
        try:
            records = queries.records_by_id(self._slurm, ids) if ids else None
        except SlurmError as error:
            log.debug("%s", error)
            records, answered = {}, False
        for it in gone:
            record = records.get((it.id, it.token)) if records else None
            overdue = now - self._gone_since[it.token] >= LAG_SECONDS
            if not (records is None or overdue or (record and record.is_complete)):
                continue
            try:
                if fact := _ending(it, record, give_up=overdue and answered):
                    it.files.withdraw(it.token)  # a controller that crashes can bring a job back
                    yield it.files.job.id, fact
            except OSError as error:
                log.warning("job %s: its files cannot be read: %s", quoted(it.files.job.id), error)


def tokens_of(attempt: Attempt) -> list[str]:
    return [token for token in (attempt.token, *attempt.withdrawn) if token]


def _twins(job: Job, attempt: Attempt, sent: Sequence[Listed]) -> Iterator[Submitted]:
    """Report a submission that arrived after all. It cannot run the tool, but it holds a place."""
    for it in sent:
        known = it.id == attempt.external_id or (attempt.number, it.id) in job.strays
        if not known and not it.is_over:
            yield Submitted(attempt=attempt.number, external_id=it.id, token=it.token)


def _progress(attempt: Attempt, listed: Listed) -> Iterator[Fact]:
    if attempt.started:
        return
    nodes = expand_nodes(listed.row.nodes)
    if listed.row.state in _HAS_STARTED and nodes:
        yield Started(attempt=attempt.number, external_id=listed.id, nodes=nodes)
    elif (reason := why_pending(listed.reason)) != attempt.pending:
        yield Pending(attempt=attempt.number, reason=reason)


def _ending(gone: _Gone, record: Record | None, *, give_up: bool) -> Ending | None:
    stderr, path = wrapper.read_stderr(gone.files)
    known: dict[str, Any] = {
        "attempt": gone.files.attempt,
        "external_id": gone.id or None,
        "stderr": stderr,
        "stderr_path": str(path) if stderr else None,
    }
    result = wrapper.read_result(gone.files, gone.token)
    if record and is_over(record.row.state):
        found = ending(record.row, record.steps, cpu_time=record.cpu_time, **known)
    elif gone.listed:
        found = ending(gone.listed.row, **known)
    else:
        found = _from_files(gone, result, known)
    if isinstance(found, Stopped) and result and not state_in_output(stderr or "", gone.id):
        # After a crash the controller may launch a finished job again, and its node cancels that.
        found = _from_files(gone, result, known)
    if isinstance(found, Exited):
        return _as_the_tool_ended(gone, found, result, known)
    if isinstance(found, Stopped) and record and _given_up_by_its_node(gone, record.row):
        message = f"{found.message} as it was launched, which is how a node answers a failed Prolog"
        return Aborted(message=message, nodes=found.nodes, inferred=True, **known)
    if found or not give_up:
        return found
    ran = gone.files.withdraw(gone.token)
    words = "nothing tells how it ended" if ran else "it never started the tool"
    message = f"Slurm has no record of job {gone.id}, and {words}"
    return Aborted(cause=Cause.UNKNOWN if ran else Cause.ABORTED, message=message, **known)


def _given_up_by_its_node(gone: _Gone, row: Row) -> bool:
    """A node that cannot launch a job, and may not requeue it, cancels it in root's name."""
    by_root = row.state == "CANCELLED by 0" and bool(expand_nodes(row.nodes))
    return by_root and gone.files.withdraw(gone.token) is None


def _from_files(gone: _Gone, result: wrapper.Result | None, known: dict[str, Any]) -> Ending | None:
    """Tell the ending of a job that Slurm has forgotten, if the job left word of it."""
    state = state_in_output(known["stderr"] or "", gone.id)
    own = "COMPLETED" if result and result.status == 0 else "FAILED"
    found = ending(Row(state or own), elapsed=result and result.elapsed, **known)
    if found and (state or result or isinstance(found, OutOfMemory)):
        return evolve(found, message=f"{found.message} (read from the job's files)")
    return None


def _as_the_tool_ended(
    gone: _Gone, exited: Exited, result: wrapper.Result | None, known: dict[str, Any]
) -> Ending:
    """Slurm knows how our script ended, and garbles a status above 127."""
    if result:
        return evolve(exited, exit_code=result.status, signal=None, ok=None)
    if exited.outcome is Result.SUCCEEDED:
        return exited
    if gone.files.withdraw(gone.token) != gone.id:
        message = f"{exited.message} before it started the tool"
    elif exited.exit_code == wrapper.NOT_STARTED:
        message = "Slurm lost the job as it ran, and its second launch did not start the tool again"
    else:
        return exited
    return Aborted(message=message, nodes=exited.nodes, elapsed=exited.elapsed, **known)
