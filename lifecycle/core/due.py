"""What has to be done for a job, and from when."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from lifecycle.core.actions import Action, Find, Kill, Map, Release, Stage, Submit, Watch
from lifecycle.core.machine import UNPLACED
from lifecycle.core.vocabulary import Direction, Phase
from lifecycle.core.wait import Wait, wait_of

if TYPE_CHECKING:
    from lifecycle.core.job import Job

Timed = tuple[Wait | None, Action]  # None means at once

# The first wait and the longest. Each failure doubles it.
_RESEND = timedelta(seconds=1), timedelta(minutes=5)
_RELEASE = timedelta(seconds=5), timedelta(hours=1)


def schedule(job: "Job") -> Iterator[Timed]:
    """Yield kills, then clean-up, then progress: what is in the way of an attempt goes first."""
    for attempt, external_id in job.strays:
        yield None, Kill(attempt=attempt, external_id=external_id)
        yield None, Watch(attempt=attempt, external_id=external_id)
    for debt in job.cleanup_owed:
        release = Release(
            attempt=debt.attempt, resource=debt.resource, node=debt.node, try_number=debt.tries + 1
        )
        yield _backed_off(debt.failed_at, debt.tries, *_RELEASE), release
    if not job.observed:
        yield from _progress(job)


def _progress(job: "Job") -> Iterator[Timed]:
    if job.phase in UNPLACED:
        backoff = job.attempts[-1].backoff if job.phase is Phase.BACKOFF else None
        yield backoff, Map(attempt=job.standing.attempt + 1)
        return
    if job.verdict or not job.attempts:
        return
    attempt = job.attempts[-1]
    number, external_id, token = attempt.number, attempt.external_id, attempt.token
    if attempt.in_doubt and token:
        yield None, Find(attempt=number, token=token)
    elif attempt.may_be_alive:
        if job.phase is Phase.CANCELLING:
            yield None, Kill(attempt=number, external_id=external_id, token=token)
        yield None, Watch(attempt=number, external_id=external_id, token=token)
    elif job.phase is Phase.MAPPED and attempt.destination and not job.strays:
        submit = Submit(attempt=number, destination=attempt.destination, avoid_nodes=_shunned(job))
        yield _backed_off(attempt.withdrawn_at, len(attempt.withdrawn), *_RESEND), submit
    elif job.phase in (Phase.STAGING_IN, Phase.STAGING_OUT) and job.policy:
        direction = Direction.IN if job.phase is Phase.STAGING_IN else Direction.OUT
        for file, transfer in attempt.staging.unfinished(job.files, direction):
            stage = Stage(
                attempt=number, file=file, direction=direction, try_number=transfer.tries + 1
            )
            yield attempt.staging.wait_for(transfer, job.policy.staging), stage


def _shunned(job: "Job") -> tuple[str, ...]:
    left = [attempt for attempt in job.attempts if attempt.retry and attempt.retry.elsewhere]
    return tuple(dict.fromkeys(node for attempt in left for node in attempt.nodes))


def _backed_off(
    failed_at: datetime | None, failures: int, first: timedelta, longest: timedelta
) -> Wait | None:
    return failed_at and wait_of(min(first * (1 << min(failures - 1, 20)), longest), failed_at)
