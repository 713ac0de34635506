"""What has to be done for each part of a job, and after what wait."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from lifecycle.core.actions import Action, Expire, Find, Kill, Notify, Release, Stage, Submit, Watch
from lifecycle.core.attempt import Attempt, Submission
from lifecycle.core.cleanup import Notice, Obligation
from lifecycle.core.errors import quoted
from lifecycle.core.rules import StagingBudgets
from lifecycle.core.staging import Files
from lifecycle.core.units import show
from lifecycle.core.vocabulary import Cause, Direction
from lifecycle.core.wait import Wait, wait_of

Timed = tuple[Wait | None, Action]  # None means at once

# The first wait and the longest. Each failure doubles it.
_RESEND = timedelta(seconds=1), timedelta(minutes=5)
_RELEASE = timedelta(seconds=5), timedelta(hours=1)

# An attempt in an unknown state is given up after this many walltimes, and this long in that state.
_OVERRUN = 2
_GRACE = timedelta(minutes=10)


def kills(strays: Iterable[Submission]) -> Iterator[Timed]:
    for attempt, external_id in strays:
        yield None, Kill(attempt=attempt, external_id=external_id)
        yield None, Watch(attempt=attempt, external_id=external_id)


def releases(owed: Iterable[Obligation]) -> Iterator[Timed]:
    for debt in owed:
        release = Release(
            attempt=debt.attempt, resource=debt.resource, node=debt.node, try_number=debt.tries + 1
        )
        yield _backed_off(debt.failed_at, debt.tries, *_RELEASE), release


def notice(owed: Notice, attempt: int) -> Timed:
    notify = Notify(attempt=attempt, seq=owed.seq, try_number=owed.tries + 1)
    return _backed_off(owed.failed_at, owed.tries, *_RELEASE), notify


def expiry(attempt: Attempt) -> Iterator[Timed]:
    """Yield the deadline of an attempt that is queued, or in an unknown state, if it has one."""
    number, destination, walltime = attempt.number, attempt.destination, attempt.resources.walltime
    if since := attempt.unrecognized_at:
        if walltime:
            until = max((attempt.started_at or since) + walltime * _OVERRUN, since + _GRACE)
            state = f"the unknown state {quoted(attempt.unrecognized)}"
            message = f"it was in {state} long past its walltime of {show(walltime)}"
            yield Wait(None, until), Expire(attempt=number, cause=Cause.UNKNOWN, message=message)
    elif destination and (most := destination.max_wait) and attempt.submitted_at:
        message = f"it did not start on {quoted(destination.id)} within max_wait, {show(most)}"
        expire = Expire(attempt=number, cause=Cause.ABORTED, message=message)
        yield Wait(None, attempt.submitted_at + most), expire


def watches(attempt: Attempt, *, cancelling: bool) -> Iterator[Timed]:
    number, external_id, token = attempt.number, attempt.external_id, attempt.token
    if attempt.in_doubt and token:
        yield None, Find(attempt=number, token=token)
        return
    if cancelling:
        yield None, Kill(attempt=number, external_id=external_id, token=token)
    yield None, Watch(attempt=number, external_id=external_id, token=token)
    if attempt.may_expire and not cancelling:
        yield from expiry(attempt)


def submission(attempts: Sequence[Attempt]) -> Timed:
    last = attempts[-1]
    assert last.destination is not None
    left = [attempt for attempt in attempts if attempt.retry and attempt.retry.elsewhere]
    shunned = tuple(dict.fromkeys(node for attempt in left for node in attempt.nodes))
    submit = Submit(attempt=last.number, destination=last.destination, avoid_nodes=shunned)
    return _backed_off(last.withdrawn_at, len(last.withdrawn), *_RESEND), submit


def transfers(
    attempt: Attempt, files: Files, direction: Direction, budgets: StagingBudgets
) -> Iterator[Timed]:
    for file, transfer in attempt.staging.unfinished(files, direction):
        stage = Stage(
            attempt=attempt.number, file=file, direction=direction, try_number=transfer.tries + 1
        )
        yield attempt.staging.wait_for(transfer, budgets), stage


def _backed_off(
    failed_at: datetime | None, failures: int, first: timedelta, longest: timedelta
) -> Wait | None:
    return wait_of(min(first * 2 ** min(failures - 1, 20), longest), failed_at)
