"""What a job's records add to its log in a store.

Files overlap, and each numbers only the attempts that it has seen. So attempts are matched by
their scheduler's ids and their times, and never by their numbers.
"""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import NamedTuple

import attrs

from lifecycle.core import events as e
from lifecycle.core.admit import admit
from lifecycle.core.attempt import Attempt
from lifecycle.core.evolve import evolve
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.policy import Destination
from lifecycle.core.vocabulary import MAX_ATTEMPTS, Cause, Phase, Result
from lifecycle.importers.history import At, alike

_ZONE_STEP = timedelta(minutes=15)
_MOST_BETWEEN_ZONES = timedelta(hours=26)
_VAGUE = (Result.SUCCEEDED, Result.CANCELLED, Cause.TOOL_ERROR, Cause.UNKNOWN)


class Addition(NamedTuple):
    job: Job
    entries: list[e.Entry]
    too_early: int  # attempts from before the stored ones, for which a log has no place


def addition(stored: Log, found: Log) -> Addition | None:
    """Return what to append, or None if the two are different jobs that share an id."""
    old, new = stored.job, found.job
    if stored.entries[0].writer != found.entries[0].writer:
        return None
    matches = _matches(old, new)
    if not _same_job(old, new, overlap=bool(matches)):
        return None
    if not old.observed:  # it has been given a policy since, and now makes its own history
        return Addition(old, [], 0)
    numbers = _renumbered(old, new, matches)
    job, entries = old, []
    for at, event in _news(old, found, numbers):
        if _is_better(job, event) and admit(job, event):
            job = evolve(job, event, at)
            entries.append(e.Entry(job.id, job.seq, at, found.entries[0].writer, event))
    return Addition(job, entries, len(new.attempts) - len(numbers))


def _same_job(old: Job, new: Job, *, overlap: bool) -> bool:
    ours, theirs = old.created.labels, new.created.labels
    if not all(alike(ours.get(key, ""), theirs.get(key, "")) for key in ("cluster", "user")):
        return False
    if overlap and old.created_at and new.created_at:
        return True
    if not alike(old.tool, new.tool):
        return False
    earlier = new if _before(new.created_at, old.created_at) else old
    return overlap or earlier.phase is not Phase.SUCCEEDED


def _matches(old: Job, new: Job) -> dict[int, int]:
    """Return the stored number of each new attempt that the store has."""
    stored = {_outline(attempt) for attempt in old.attempts}
    matches = {each.number: each.number for each in new.attempts if _outline(each) in stored}
    free = [attempt for attempt in old.attempts if attempt.number not in matches]
    # A rotated log goes on with the stored attempt. With no times to tell by, the last goes
    # first, since that is the one which sacct shows without --duplicates.
    timed = all(map(_began, (*old.attempts, *new.attempts)))
    for test in (
        _same_attempt,
        partial(_same_submission, old.id),
        _same_in_another_zone,
        _could_be_same,
    ):
        for attempt in new.attempts if timed else reversed(new.attempts):
            if attempt.number in matches:
                continue
            twin = next((n for n in reversed(range(len(free))) if test(free[n], attempt)), None)
            if twin is not None:
                matches[attempt.number] = free.pop(twin).number
    return matches


def _outline(attempt: Attempt) -> tuple[object, ...]:
    return attempt.number, attempt.external_id, attempt.outcome, _began(attempt), attempt.ended_at


def _shifts(one: Attempt, other: Attempt) -> list[timedelta]:
    """Return the differences of the times that both have, the most telling first."""
    times = (
        (one.started_at, other.started_at),
        (one.submitted_at, other.submitted_at),
        (one.ended_at, other.ended_at),
        (_dispatched_at(one), _dispatched_at(other)),
    )
    return [a - b for a, b in times if a and b]


def _dispatched_at(attempt: Attempt) -> At:
    """Where a source gives no time for the mapping, it has that of the submission."""
    return None if attempt.mapped_at == attempt.submitted_at else attempt.mapped_at


def _same_attempt(one: Attempt, other: Attempt) -> bool:
    shifts = _shifts(one, other)
    return bool(shifts) and not shifts[0] and _ids_agree(one, other)


def _same_submission(job_id: str, one: Attempt, other: Attempt) -> bool:
    """A scheduler's id tells attempts apart only where it is not the job's own, as in Galaxy."""
    id = one.external_id
    if not id or id != other.external_id or id == job_id.partition("@")[0]:
        return False
    return not (one.submitted_at and other.submitted_at)


def _same_in_another_zone(one: Attempt, other: Attempt) -> bool:
    shifts = _shifts(one, other)
    if len(set(shifts)) != 1 or abs(shifts[0]) > _MOST_BETWEEN_ZONES or shifts[0] % _ZONE_STEP:
        return False
    ends_alike = len(shifts) > 1 and one.outcome == other.outcome
    return (ends_alike or None in (one.outcome, other.outcome)) and _ids_agree(one, other)


def _could_be_same(one: Attempt, other: Attempt) -> bool:
    if _shifts(one, other) or not _ids_agree(one, other):
        return False
    if _before(one.ended_at, _began(other)) or _before(other.ended_at, _began(one)):
        return False
    return None in (one.outcome, other.outcome) or one.outcome == other.outcome or not _began(other)


def _ids_agree(one: Attempt, other: Attempt) -> bool:
    return not (one.external_id and other.external_id) or one.external_id == other.external_id


def _began(attempt: Attempt) -> At:
    return attempt.started_at or attempt.submitted_at or attempt.mapped_at or attempt.ended_at


def _before(one: At, other: At) -> bool:
    return bool(one and other and one < other)


def _renumbered(old: Job, new: Job, matches: dict[int, int]) -> dict[int, int]:
    numbers = dict(matches)
    last, last_matched = old.standing.attempt, max(matches, default=0)
    latest = _began(old.attempts[-1]) if old.attempts else None
    for attempt in new.attempts:
        own = attempt.number
        if own in matches:
            continue
        if own < last_matched or _before(_began(attempt), latest):
            if own < last and not old.attempt(own):  # the source's numbers have left a gap for it
                numbers[own] = own
        elif (last := max(last + 1, own)) <= MAX_ATTEMPTS:
            numbers[own] = last
    return numbers


def _news(old: Job, found: Log, numbers: dict[int, int]) -> Iterator[tuple[At, e.Event]]:
    last = old.attempts[-1] if old.attempts else None
    retry = None
    if last and isinstance(last.outcome, Cause):
        retry = last.ended_at, e.RetryScheduled(attempt=last.number, cause=last.outcome)
    for _, _, at, _, event in found.entries[1:]:
        own = getattr(event, "attempt", None)
        if own is None:
            yield at, event
        elif number := numbers.get(own):
            # The stored job had seemed to end there, and the new file may not go back so far.
            if retry and number > old.standing.attempt:
                yield retry
                retry = None
            known = old.attempt(number)
            if isinstance(event, e.Mapped) and known and known.destination:
                if _progress(found.job.attempt(own)) <= _progress(known):
                    continue
                event = _revised(event, known.destination)
            yield at, attrs.evolve(event, attempt=number)  # type: ignore[misc]
            if isinstance(event, e.Ending) and known and known.outcome is Cause.UNKNOWN:
                yield from _explanation(at, event, number)


def _progress(attempt: Attempt | None) -> tuple[bool, ...]:
    """Only a record from later in an attempt's life may revise where it ran, and with what."""
    return (attempt.is_over, attempt.started, bool(attempt.external_id)) if attempt else ()


def _revised(mapped: e.Mapped, was: Destination) -> e.Mapped:
    now = mapped.destination
    whole = attrs.evolve(now, id=now.id or was.id, resources=was.resources.under(now.resources))
    return attrs.evolve(mapped, destination=whole)


def _explanation(at: At, ending: e.Ending, number: int) -> Iterator[tuple[At, e.Event]]:
    """A log that was copied between the news of a failure and its cause gave no cause."""
    if isinstance(cause := ending.outcome, Cause) and cause is not Cause.UNKNOWN:
        yield at, e.Classified(attempt=number, cause=cause, reason=ending.message)


def _is_better(job: Job, event: e.Event) -> bool:
    """Keep an older or a poorer file from adding anything to what a better one said."""
    number = getattr(event, "attempt", None)
    if number is None:
        return job.verdict is None
    if (attempt := job.attempt(number)) is None:
        return True
    match event:
        case e.Verdict():
            return number == job.standing.attempt and not (job.verdict or attempt.retry)
        case e.RetryScheduled():
            return isinstance(attempt.outcome, Cause)
        case e.Ending() if attempt.ending:
            return attempt.outcome in _VAGUE and event.outcome not in _VAGUE and not event.inferred
        case e.Pending():
            return attempt.pending is None
    return True
