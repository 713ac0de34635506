"""The read model: one flat row for a job, and one for each of its attempts.

Filters, summaries, metrics and tuning read these, so that a store can answer without folding.
A store keeps them in tables, so they hold plain numbers and text, and facts but no judgement:
a threshold that a later release changes must not make a stored row wrong. None means not known.
"""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from lifecycle.core.attempt import Attempt
from lifecycle.core.job import Job
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Phase

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class AttemptRow(NamedTuple):
    number: int
    destination: str  # "" if not known
    nodes: tuple[str, ...]
    outcome: str | None  # a Cause or a Result; None while the attempt is open
    inferred: bool  # nobody reported the cause
    exit_code: int | None
    retried_for: str | None  # the Cause for which a retry was granted after it

    # What it was given
    memory_bytes: int | None
    memory_by_rule: bool  # it is the amount that a rule granted after the attempt before
    walltime_seconds: float | None
    cores: int | None
    gpus: int | None

    # What it used
    peak_bytes: int | None
    cpu_seconds: float | None
    queued_seconds: float | None
    run_seconds: float | None
    ended_us: int | None

    # Empty once the job is settled, so a store need not keep it.
    held_nodes: tuple[str, ...] = ()  # where it still holds a resource


class JobRow(NamedTuple):
    id: str
    tool: str
    phase: str
    labels: Mapping[str, str]
    array: str | None  # the name of the array that it is a task of
    created_us: int | None  # its last known time, if the creation has none
    updated_us: int | None
    input_bytes: int | None
    own_memory: bool  # the job itself asked for an amount, which beats the policy's
    first_memory_bytes: int | None  # its request when it was created
    next_memory_bytes: int | None  # its request now
    attempts: tuple[AttemptRow, ...]

    # These have their defaults once the job is settled, so a store need not keep them.
    waiting_since_us: int | None = None
    cleanup_owed: int = 0
    needs_handler: bool = False  # otherwise it is its embedding host's to move
    host: str | None = None  # the one machine whose handler can reach it

    def is_unattended(self, handler_hosts: Collection[str]) -> bool:
        """Tell whether the job needs a handler, and none of those alive could take it."""
        reachable = self.host in handler_hosts if self.host else bool(handler_hosts)
        return self.needs_handler and not reachable


def row_of(job: Job) -> JobRow:
    created = job.created
    held: dict[int, set[str]] = {}
    for debt in job.ledger.open.values():
        held.setdefault(debt.attempt, set()).add(debt.node)
    attempts, granted = [], None
    for attempt in job.attempts:
        attempts.append(_attempt_row(attempt, granted, tuple(sorted(held.get(attempt.number, ())))))
        if attempt.resources.memory is not None:
            request = attempt.retry.request if job.policy and attempt.retry else None
            granted = request.memory if request else None
    return JobRow(
        id=job.id,
        tool=created.tool,
        phase=job.phase,
        labels=created.labels,
        array=job.created.array,
        created_us=to_us(job.created_at or job.updated_at),
        updated_us=to_us(job.updated_at),
        input_bytes=job.input_size.bytes if job.input_size else None,
        own_memory=_has_own_memory(job),
        first_memory_bytes=_bytes(created.request.memory),
        next_memory_bytes=_bytes(job.next_request.memory),
        attempts=tuple(attempts),
        waiting_since_us=to_us(waiting_since(job)),
        cleanup_owed=len(job.cleanup_owed),
        needs_handler=bool(created.command) and not job.observed and not job.settled,
        host=None if job.settled else job.host,
    )


def _has_own_memory(job: Job) -> bool:
    created = job.created
    if created.policy:
        return created.asked.memory is not None
    # No policy of ours chose what an observed job began with.
    began_with = job.attempts[0].resources.memory if job.attempts else None
    return (created.asked.memory or created.request.memory or began_with) is not None


def _attempt_row(attempt: Attempt, granted: Size | None, held: tuple[str, ...]) -> AttemptRow:
    given, ending = attempt.resources, attempt.ending
    return AttemptRow(
        number=attempt.number,
        destination=attempt.destination.id if attempt.destination else "",
        nodes=attempt.nodes,
        outcome=attempt.outcome,
        inferred=is_inferred(attempt),
        exit_code=ending.exit_code if ending else None,
        retried_for=attempt.retry.cause if attempt.retry else None,
        memory_bytes=_bytes(given.memory),
        memory_by_rule=granted is not None and granted == given.memory,
        walltime_seconds=_seconds(given.walltime),
        cores=given.cores,
        gpus=given.gpus,
        peak_bytes=_bytes(ending.peak_memory) if ending else None,
        cpu_seconds=_seconds(ending.cpu_time) if ending else None,
        queued_seconds=_seconds(attempt.time_queued),
        run_seconds=_seconds(attempt.time_run),
        ended_us=to_us(attempt.ended_at),
        held_nodes=held,
    )


def is_inferred(attempt: Attempt) -> bool:
    return attempt.classified is not None or bool(attempt.ending and attempt.ending.inferred)


def waiting_since(job: Job) -> datetime | None:
    """Return since when the job has been waiting to run; None unless it is."""
    last = job.attempts[-1] if job.attempts else None
    match job.phase:
        case Phase.BLOCKED if job.blocked and job.blocked.for_jobs and not job.blocked.failed:
            return None  # its turn has not come
        case Phase.QUEUED if last:
            return last.submitted_at or last.mapped_at or job.updated_at
        case Phase.MAPPED | Phase.STAGING_IN | Phase.SUBMITTING if last:
            return last.mapped_at or job.updated_at
        case Phase.NEW | Phase.BLOCKED | Phase.BACKOFF if last:
            return (last.ended_at if last.retry else None) or job.updated_at
        case Phase.NEW | Phase.BLOCKED:
            return job.created_at
    return None


def to_us(at: datetime | None) -> int | None:
    """Return the microseconds since 1970, which is how a row holds a time."""
    return None if at is None else (at - _EPOCH) // _MICROSECOND


def from_us(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def _bytes(size: Size | None) -> int | None:
    return None if size is None else size.bytes


def _seconds(span: timedelta | None) -> float | None:
    return None if span is None else span.total_seconds()
