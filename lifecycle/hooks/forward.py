"""Carries a node's reports to the store, where they join those of the job's other nodes."""

import fcntl
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic

from lifecycle.core import events as e
from lifecycle.core.attempt import Attempt
from lifecycle.core.errors import DamagedLog, InvalidFact, LifecycleError, UnknownJob, quoted
from lifecycle.core.job import Job
from lifecycle.core.vocabulary import Cause
from lifecycle.core.wording import verdict_of
from lifecycle.hooks.node import NOT_RERUNNABLE
from lifecycle.hooks.spool import JobRecord, Report, Spool
from lifecycle.journal import Journal

# Asks the scheduler for the name of a job that is new to the store, if no hook was told it.
NameOf = Callable[[JobRecord], str]

# A forwarder that hangs must not keep the next one out for ever.
_LIFETIME_SECONDS = 300
_LOCK_SECONDS = 60

_RAN_AGAIN = "it ran again, so an epilogue hook or an operator had asked for a rerun"


def forward(
    spool: Spool, store: str, name_of: NameOf | None = None, *, wait: bool = True
) -> list[str]:
    """Send all the reports, and return what went wrong. Unless *wait*, yield to another sender."""
    problems: list[str] = []
    failed: set[str] = set()
    # Looking again after unlocking catches the report of a hook that found the lock held.
    while any(_unsent(spool, failed, problems)):
        with (spool.directory / "forward.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                return problems
            try:
                _send_all(spool, store, name_of, failed, problems)
            except (LifecycleError, OSError) as error:
                problems.append(str(error))
                break
    with suppress(OSError):
        if problems:
            (spool.directory / "forward.error").write_text("\n".join(problems))
        else:
            (spool.directory / "forward.error").unlink()
    return problems


def forward_in_background(spool: Spool, store: str, name_of: NameOf | None) -> None:
    """Forward from a process that outlives the hook, so that no job waits for the store."""
    with suppress(OSError):  # the next hook will try again
        if os.fork():
            # PBS and Slurm kill the hook's process group, which the child must have left by then.
            os.wait()
            return
        try:
            os.setsid()
            if not os.fork():
                nowhere = os.open(os.devnull, os.O_RDWR)
                for stream in range(3):
                    os.dup2(nowhere, stream)
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(_LIFETIME_SECONDS)
                forward(spool, store, name_of, wait=False)
        finally:
            os._exit(0)


def last_problems(spool: Spool) -> list[str]:
    """Return what the last forwarder had no way to say."""
    try:
        lines = (spool.directory / "forward.error").read_text(errors="replace").splitlines()
    except FileNotFoundError:
        return []
    return [f"reports for the store are kept on the node: {line}" for line in lines[:10]]


def _unsent(spool: Spool, failed: set[str], problems: list[str]) -> Iterator[JobRecord]:
    for id in spool.ids():
        try:
            if id not in failed and (record := spool.read(id)).sent < len(record.reports):
                yield record
        except LifecycleError as error:
            failed.add(id)
            problems.append(str(error))


def _send_all(
    spool: Spool, store: str, name_of: NameOf | None, failed: set[str], problems: list[str]
) -> None:
    clock = _Clock()
    with Journal.open(store, writer="hook", clock=clock) as journal:
        for record in _unsent(spool, failed, problems):
            try:
                waivers = _waivers(journal, _send(journal, clock, record, name_of), record)
            except (InvalidFact, DamagedLog) as error:
                failed.add(record.id)
                problems.append(str(error))
                continue
            with spool.open(record.id, monotonic() + _LOCK_SECONDS) as current:
                current.sent = min(len(record.reports), len(current.reports))
                current.report(*waivers)


class _Clock:
    """Dates an entry when it happened on the node, however late it is sent."""

    def __init__(self) -> None:
        self.now = datetime.now(UTC)

    def __call__(self) -> datetime:
        return self.now


def _send(journal: Journal, clock: _Clock, record: JobRecord, name_of: NameOf | None) -> Job:
    try:
        job, unsent = journal.get(record.id), record.reports[record.sent :]
    except UnknownJob:  # it is new, or was archived while this node was away
        clock.now = record.reports[0].at
        job, unsent = _observe(journal, record, name_of), record.reports
    if not job.observed:
        raise InvalidFact(
            f"the store governs another job named {quoted(job.id)}. Give the hooks their own store."
        )
    for report in unsent:
        clock.now = report.at
        if events := list(_reconciled(job, report)):
            job = journal.record(job.id, *events)
    return job


def _observe(journal: Journal, record: JobRecord, name_of: NameOf | None) -> Job:
    events = (report.event for report in record.reports)
    created = next((event for event in events if isinstance(event, e.Created)), e.Created())
    tool = created.tool or (name_of(record) if name_of else "")
    try:
        return journal.observe(record.id, tool=tool, labels=created.labels)
    except InvalidFact:  # another node came first, and knew it by another name
        return journal.get(record.id)


def _reconciled(job: Job, report: Report) -> Iterator[e.Event]:
    """Yield what to record for this report, given what other nodes have reported."""
    event = report.event
    if (number := getattr(event, "attempt", None)) is None:
        return
    attempt, latest = job.attempt(number), job.standing.attempt
    if report.guess and attempt:
        decided = attempt.retry or (job.verdict and number == latest)
        if attempt.ending if isinstance(event, e.Ending) else decided:
            return
        if isinstance(event, e.RetryScheduled) and attempt.ending and _was_the_last(attempt):
            event = verdict_of(attempt.ending, fate="it was deleted, since it is not rerunnable")
    # No hook is told that another asked for a rerun. Only the next attempt shows it.
    if job.verdict and number > latest > 0:
        yield _ran_again(job, latest)
    yield _ran_again(job, number) if isinstance(event, e.Verdict) and number < latest else event


def _was_the_last(attempt: Attempt) -> bool:
    params = attempt.destination.params if attempt.destination else {}
    return attempt.started and NOT_RERUNNABLE.items() <= params.items()


def _ran_again(job: Job, number: int) -> e.RetryScheduled:
    attempt = job.attempt(number)
    cause = attempt.outcome if attempt and isinstance(attempt.outcome, Cause) else Cause.ABORTED
    return e.RetryScheduled(attempt=number, cause=cause, steps=(_RAN_AGAIN,))


def _waivers(journal: Journal, job: Job, record: JobRecord) -> list[e.Waived]:
    """Return a waiver for each failing clean-up that an operator has given up."""
    dropped = [
        debt
        for debt in record.job().cleanup_owed
        if debt.tries and debt not in job.ledger.open.values()
    ]
    history = journal.history(job.id) if dropped else ()
    given = [entry.event for entry in history if isinstance(entry.event, e.Waived)]
    return [
        e.Waived(attempt=debt.attempt, resource=debt.resource, node=debt.node)
        for debt in dropped
        if any(debt.matches(waiver) for waiver in given)
    ]
