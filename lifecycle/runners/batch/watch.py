"""One polling round: one look at the queue, and one at the accounts if anything has ended.

The queue knows at once that a job has ended, and forgets it within minutes. The accounts
know best why, lag by seconds, and may be down or absent. The attempt's files are the last resort.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import Any

from attrs import evolve

from lifecycle.core.actions import Watch
from lifecycle.core.attempt import Attempt
from lifecycle.core.errors import quoted
from lifecycle.core.events import (
    Aborted,
    Ending,
    Exited,
    Fact,
    Pending,
    Started,
    Stopped,
    Submitted,
    Unrecognized,
)
from lifecycle.core.job import Job
from lifecycle.core.vocabulary import Cause, Phase, Result
from lifecycle.runners.attempt_files import AttemptFiles
from lifecycle.runners.batch import wrapper
from lifecycle.runners.batch.cluster import Cluster, Gone, Listed
from lifecycle.runners.batch.commands import CommandError

# How long the accounts, or a shared file system, may take to catch up with the queue.
LAG_SECONDS = 60

# The list of ids is one argument, and Linux allows that 128 KiB.
_MAX_IDS = 7_000

log = logging.getLogger("lifecycle")


class Watcher:
    def __init__(self, cluster: Cluster, files: Callable[[Job, int], AttemptFiles]) -> None:
        self._cluster = cluster
        self._files = files
        self._gone_since: dict[str, float] = {}  # by token; a restart only waits anew

    def poll(self, watched: Sequence[tuple[Job, Watch]]) -> list[tuple[str, Fact]]:
        by_token = defaultdict(list)
        for it in self._cluster.queue():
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
                gone.append(Gone(files, watch.external_id or "", watch.token or "", listed))
        return [*facts, *self._endings(gone[:_MAX_IDS])]

    def _endings(self, gone: Sequence[Gone]) -> Iterator[tuple[str, Fact]]:
        now = monotonic()
        self._gone_since = {it.token: self._gone_since.get(it.token, now) for it in gone}
        answered = True
        try:
            records = self._cluster.accounts([it.id for it in gone]) if gone else None
        except CommandError as error:
            log.debug("%s", error)
            records, answered = {}, False
        for it in gone:
            record = records.get((it.id, it.token)) if records else None
            overdue = now - self._gone_since[it.token] >= LAG_SECONDS
            try:
                if not (record or it.listed) and _cancelled_unstarted(it):
                    yield it.files.job.id, Stopped(attempt=it.files.attempt, external_id=it.id)
                elif (records is None or overdue or (record and record.is_complete)) and (
                    fact := _ending(self._cluster, it, record, give_up=overdue and answered)
                ):
                    it.files.withdraw(it.token)  # a controller that crashes can bring a job back
                    if wrapper.ran_in_scratch(it.files):
                        fact = evolve(fact, message=it.files.with_directory_note(fact.message))
                    yield it.files.job.id, fact
            except OSError as error:
                log.warning("job %s: its files cannot be read: %s", quoted(it.files.job.id), error)


def tokens_of(attempt: Attempt) -> list[str]:
    return [token for token in (attempt.token, *attempt.withdrawn) if token]


def _cancelled_unstarted(gone: Gone) -> bool:
    """The accounts may never tell of such a job, and have nothing to add."""
    return gone.files.job.phase is Phase.CANCELLING and not gone.files.withdraw(gone.token)


def _twins(job: Job, attempt: Attempt, sent: Sequence[Listed]) -> Iterator[Submitted]:
    """Report a submission that arrived after all. It cannot run the tool, but it holds a place."""
    for it in sent:
        known = it.id == attempt.external_id or (attempt.number, it.id) in job.strays
        if not known and not it.is_over:
            yield Submitted(attempt=attempt.number, external_id=it.id, token=it.token)


def _progress(attempt: Attempt, listed: Listed) -> Iterator[Fact]:
    if listed.unknown_state != attempt.unrecognized:
        yield Unrecognized(attempt=attempt.number, state=listed.unknown_state)
    if attempt.started:
        return
    if listed.nodes:
        yield Started(attempt=attempt.number, external_id=listed.id, nodes=listed.nodes)
    elif listed.pending != attempt.pending:
        yield Pending(attempt=attempt.number, reason=listed.pending)


def _ending(cluster: Cluster, gone: Gone, record: object, *, give_up: bool) -> Ending | None:
    stderr, path = wrapper.read_stderr(gone.files)
    known: dict[str, Any] = {
        "attempt": gone.files.attempt,
        "external_id": gone.id or None,
        "stderr": stderr,
        "stderr_path": str(path) if stderr else None,
    }
    found = cluster.ending(gone, record, **known)
    if isinstance(found, Exited):
        return _as_the_tool_ended(gone, found, known)
    if found or not give_up:
        return found
    ran = gone.files.withdraw(gone.token)
    words = "nothing tells how it ended" if ran else "it never started the tool"
    message = f"{cluster.title} has no record of job {gone.id}, and {words}"
    return Aborted(cause=Cause.UNKNOWN if ran else Cause.ABORTED, message=message, **known)


def _as_the_tool_ended(gone: Gone, exited: Exited, known: dict[str, Any]) -> Ending:
    """A scheduler knows only how our script ended, and may garble a status above 127."""
    result = wrapper.read_result(gone.files, gone.token)
    if result:
        return evolve(exited, exit_code=result.status, signal=None, ok=None)
    if exited.outcome is Result.SUCCEEDED:
        return exited
    if gone.files.withdraw(gone.token) != gone.id:
        message = f"{exited.message} before it started the tool"
    elif exited.exit_code == wrapper.NOT_STARTED:
        message = "the job was lost as it ran, and its second launch did not start the tool again"
    else:
        return exited
    return Aborted(message=message, nodes=exited.nodes, elapsed=exited.elapsed, **known)
