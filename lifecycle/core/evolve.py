"""Folding events into a job.

Nothing here consults a rule or refuses an event. What was decided is in the log, so an old log
means the same under every later release.
"""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from lifecycle.core import events as e
from lifecycle.core.attempt import Attempt, Submission
from lifecycle.core.cleanup import Notice
from lifecycle.core.errors import DamagedLog
from lifecycle.core.job import Job
from lifecycle.core.machine import TARGETS, advance
from lifecycle.core.staging import Files
from lifecycle.core.standing import Standing
from lifecycle.core.values import EMPTY, replace
from lifecycle.core.vocabulary import Cause, Direction, Outcome, Phase, Result
from lifecycle.core.wait import Wait

At = datetime | None

_OF_A_SUBMISSION = (e.Submitted, e.Started, e.Ending)
_STATES = (e.Pending, e.Unrecognized)  # which can come about again


def begin(job_id: str, created: e.Created, at: At) -> Job:
    return Job(
        id=job_id,
        created=created,
        created_at=at,
        updated_at=at,
        policy=created.policy,
        standing=Standing(
            tool=created.tool, request=created.request, input_size=created.input_size
        ),
        files=Files.of(created),
    )


def evolve(job: Job, event: e.Event, at: At) -> Job:
    if job.policy is None:
        job = _opened_by(job, event)
    key = identity(job, event)
    job = _STEPS[type(event)](job, event, at)
    seen = job.seen if key is None else job.seen.insert(key)
    return replace(job, seq=job.seq + 1, updated_at=at or job.updated_at, seen=seen)


def fold(entries: Iterable[e.Entry]) -> Job:
    """Return the job that a log makes, or any beginning of one."""
    first, *rest = entries
    assert isinstance(first.event, e.Created)
    job = begin(first.job, first.event, first.at)
    for entry in rest:
        job = evolve(job, entry.event, entry.at)
    return job


def identity(job: Job, event: e.Event) -> e.Identity | None:
    """Return what a repeat of the event would share with it; None if only its effect can tell."""
    if job.policy is None:
        if isinstance(event, e.Submitted):
            return event.tag, event.attempt, event.external_id
        if isinstance(event, e.Decision):
            return _identity_of_a_hosts_decision(job, event)
    elif isinstance(event, _OF_A_SUBMISSION):
        attempt = job.attempt(event.attempt)
        if attempt and job.is_stray(attempt, event):
            return event.tag, event.attempt, "stray", event.external_id
    return event.identity() if isinstance(event, e.Fact) and type(event) not in _STATES else None


def _identity_of_a_hosts_decision(job: Job, event: e.Decision) -> e.Identity | None:
    if isinstance(event, e.Verdict):
        return event.tag, event.attempt or job.standing.attempt
    if isinstance(event, e.SubmitIntended):
        return event.tag, event.attempt, event.token
    if isinstance(event, e.Mapped | e.Classified | e.RetryScheduled):
        return event.tag, event.attempt
    return None


def _put(job: Job, attempt: Attempt, trigger: str = "") -> Job:
    """Replace an attempt. News of an earlier attempt never moves the job."""
    if attempt.number == job.attempts[-1].number:
        attempts = (*job.attempts[:-1], attempt)
        return replace(job, attempts=attempts, phase=advance(job.phase, trigger))
    attempts = tuple(attempt if old.number == attempt.number else old for old in job.attempts)
    return replace(job, attempts=attempts)


def _named(job: Job, number: int) -> Attempt:
    if (attempt := job.attempt(number)) is None:
        raise DamagedLog(job.id, f"record {job.seq + 1} names attempt {number}, which never began")
    return attempt


def _decided(job: Job, trigger: str) -> Phase:
    """A host that only lets us observe needs no leave from our machine."""
    return TARGETS[trigger] if job.policy is None else advance(job.phase, trigger)


def _opened_by(job: Job, event: e.Event) -> Job:
    """Open the attempt of an observed job that the event names, closing those before it."""
    number = getattr(event, "attempt", None)
    if number is None or isinstance(event, e.Waived) or job.attempt(number):
        return job
    if number < job.standing.attempt:
        attempts = sorted((*job.attempts, Attempt(number, closed=True)), key=lambda a: a.number)
        return replace(job, attempts=tuple(attempts))
    earlier = (old if old.closed else replace(old, closed=True) for old in job.attempts)
    return replace(
        job,
        attempts=(*earlier, Attempt(number)),
        standing=replace(job.standing, attempt=number),
        phase=Phase.MAPPED,
        blocked=None,
        cancel=None,
        verdict=None,
    )


# Placement and submission


def _mapped(job: Job, event: e.Mapped, at: At) -> Job:
    if known := job.attempt(event.attempt):  # observed
        job = _put(job, replace(known, destination=event.destination, mapped_at=at))
        is_last = event.attempt == job.standing.attempt
        return replace(job, standing=job.standing.after_mapping(event)) if is_last else job
    phase = advance(job.phase, "map")
    if job.files.inputs or Direction.IN in job.files.open:
        phase = advance(phase, "await_inputs")
    return replace(
        job,
        phase=phase,
        attempts=(*job.attempts, Attempt(event.attempt, event.destination, at)),
        standing=job.standing.after_mapping(event),
        blocked=None,
    )


def _blocked(job: Job, event: e.Blocked, at: At) -> Job:
    phase = advance(job.phase, "block")
    return replace(job, phase=phase, blocked=event) if phase is Phase.BLOCKED else job


def _submit_intended(job: Job, event: e.SubmitIntended, at: At) -> Job:
    attempt = replace(_named(job, event.attempt), token=event.token, host=event.host)
    return _put(job, attempt, "intend")


def _not_submitted(job: Job, event: e.NotSubmitted, at: At) -> Job:
    attempt = _named(job, event.attempt)
    if not attempt.in_doubt or attempt.token != event.token:
        return job
    withdrawn = (*attempt.withdrawn, event.token)
    attempt = replace(
        attempt, token=None, host=None, withdrawn=withdrawn, withdrawn_at=at, pending=event.message
    )
    return _put(job, attempt, "withdraw")


def _submitted(job: Job, event: e.Submitted, at: At) -> Job:
    attempt = _named(job, event.attempt)
    if job.is_stray(attempt, event):
        return _with_stray(job, (event.attempt, event.external_id))
    if not (attempt.started or attempt.is_over or attempt.submitted_at):
        attempt = replace(attempt, submitted_at=at, pending=None)
    attempt = replace(attempt, external_id=attempt.external_id or event.external_id)
    return _put(job, attempt, "submit")


def _pending(job: Job, event: e.Pending, at: At) -> Job:
    return _put(job, replace(_named(job, event.attempt), pending=event.reason))


def _unrecognized(job: Job, event: e.Unrecognized, at: At) -> Job:
    attempt = _named(job, event.attempt)
    since = (attempt.unrecognized_at or at) if event.state else None
    return _put(job, replace(attempt, unrecognized=event.state or None, unrecognized_at=since))


def _started(job: Job, event: e.Started, at: At) -> Job:
    attempt = _named(job, event.attempt)
    if event.external_id and job.is_stray(attempt, event):
        return _with_stray(job, (event.attempt, event.external_id))
    attempt = replace(
        attempt,
        started=True,
        started_at=None if attempt.is_over else at,
        nodes=attempt.nodes or event.nodes,
        external_id=attempt.external_id or event.external_id,
        pending=None,
        unrecognized=None,
        unrecognized_at=None,
    )
    return _put(job, attempt, "start")


def _found_alive(job: Job, event: e.FoundAlive, at: At) -> Job:
    attempt = _named(job, event.attempt)
    if job.policy and (attempt.is_over or attempt.external_id not in (None, event.external_id)):
        return _with_stray(job, (event.attempt, event.external_id))
    return job


def _with_stray(job: Job, stray: Submission) -> Job:
    if stray in job.strays or stray in job.ended_strays:
        return job
    return replace(job, strays=(*job.strays, stray))


# Endings


def stray_ended_by(job: Job, ending: e.Ending) -> Submission | None:
    attempt = _named(job, ending.attempt)
    if ending.external_id and job.is_stray(attempt, ending):
        return attempt.number, ending.external_id
    # The attempt's own submission is a stray too once it is found alive after its ending.
    own = attempt.number, attempt.external_id or ending.external_id or ""
    return own if own in job.strays else None


def _ended(job: Job, event: e.Ending, at: At) -> Job:
    if stray := stray_ended_by(job, event):
        strays = tuple(other for other in job.strays if other != stray)
        return replace(job, strays=strays, ended_strays=(*job.ended_strays, stray))
    attempt = _named(job, event.attempt)
    if attempt.ending or (attempt.is_over and job.policy):
        return _put(job, replace(attempt, late=(*attempt.late, event)))
    attempt = replace(
        attempt,
        ending=event,
        ended_at=at,
        outcome=Result.CANCELLED if job.cancel and job.policy else event.outcome,
        external_id=attempt.external_id or event.external_id,
        nodes=attempt.nodes or event.nodes,
        pending=None,
        closed=job.policy is None,
    )
    return _put(job, attempt, "cancel" if isinstance(event, e.Stopped) else "end")


def _expired(job: Job, event: e.Expired, at: At) -> Job:
    job = _ended(job, event, at)
    external_id = _named(job, event.attempt).external_id
    return _with_stray(job, (event.attempt, external_id)) if job.policy and external_id else job


def _abandoned(job: Job, event: e.Abandoned, at: At) -> Job:
    if not job.attempts or job.attempts[-1].is_over:
        return job
    outcome = Result.CANCELLED if job.cancel else Cause.ABORTED
    return _put(job, replace(job.attempts[-1], outcome=outcome, ended_at=at, pending=None), "end")


def _classified(job: Job, event: e.Classified, at: At) -> Job:
    attempt = _named(job, event.attempt)
    return _put(job, replace(attempt, classified=event, outcome=Cause(event.cause)))


def _retry_scheduled(job: Job, event: e.RetryScheduled, at: At) -> Job:
    attempt = _named(job, event.attempt)
    outcome = attempt.outcome or Cause(event.cause)
    backoff = Wait(at, until) if (until := event.not_before) else None
    job = _put(job, replace(attempt, retry=event, backoff=backoff, outcome=outcome, closed=True))
    if event.attempt != job.standing.attempt:
        return job
    standing = job.standing.after_retry(event)
    return replace(job, phase=_decided(job, "retry"), standing=standing, verdict=None)


def _verdict(job: Job, event: e.Verdict, at: At) -> Job:
    outcome: Outcome | None
    if isinstance(event, e.Failed):
        trigger, outcome = "fail", Cause(event.cause) if event.cause else None
    elif isinstance(event, e.Cancelled):
        trigger, outcome = "confirm_cancel", Result.CANCELLED
    else:
        trigger, outcome = "succeed", Result.SUCCEEDED
    number = event.attempt or job.standing.attempt
    if (attempt := job.attempt(number)) and not attempt.closed:
        job = _put(job, replace(attempt, outcome=attempt.outcome or outcome, closed=True))
    if number != job.standing.attempt:
        return job
    return _owing_notice(replace(job, phase=_decided(job, trigger), verdict=event, blocked=None))


# Notices


def _owing_notice(job: Job) -> Job:
    owed = job.subscribed and job.verdict
    return replace(job, notices=(*job.notices, Notice(job.seq + 1))) if owed else job


def _subscribed(job: Job, event: e.Subscribed, at: At) -> Job:
    return _owing_notice(replace(job, subscribed=True))


def _notified(job: Job, event: e.Notified, at: At) -> Job:
    return replace(job, notices=tuple(owed for owed in job.notices if owed.seq != event.seq))


def _notify_failed(job: Job, event: e.NotifyFailed, at: At) -> Job:
    failed = Notice(event.seq, event.try_number, at, event.message)
    return replace(job, notices=tuple(failed if n.seq == event.seq else n for n in job.notices))


# Files and clean-up


def _declared(job: Job, event: e.Declared, at: At) -> Job:
    return _with_inputs(replace(job, files=job.files.after(event)))


def _staging(job: Job, event: e.Staged | e.StageFailed | e.StageAbandoned, at: At) -> Job:
    attempt = _named(job, event.attempt)
    attempt = replace(attempt, staging=attempt.staging.after(event, at))
    if attempt.staging.lost is event and attempt.outcome in (None, Result.SUCCEEDED):
        return _put(job, replace(attempt, outcome=Cause.STAGING), "end")
    return _with_inputs(_put(job, attempt))


def _with_inputs(job: Job) -> Job:
    if job.phase is Phase.STAGING_IN and job.attempts[-1].staging.is_complete(
        job.files, Direction.IN
    ):
        return replace(job, phase=advance(job.phase, "have_inputs"))
    return job


def _acquired(job: Job, event: e.Acquired, at: At) -> Job:
    released = (e.Released.tag, *event.identity()[1:]) in job.seen
    return replace(job, ledger=job.ledger.after_acquiring(event, already_released=released))


def _release(job: Job, event: e.Released | e.ReleaseFailed, at: At) -> Job:
    return replace(job, ledger=job.ledger.after_release(event, at))


def _kept(job: Job, event: e.Kept, at: At) -> Job:
    return replace(job, ledger=job.ledger.after_release(event, at), kept=(*job.kept, event))


# Operators' acts


def _cancel_requested(job: Job, event: e.CancelRequested, at: At) -> Job:
    return replace(job, phase=advance(job.phase, "cancel"), cancel=event, blocked=None)


def _reopened(job: Job, event: e.Reopened, at: At) -> Job:
    phase, standing = advance(job.phase, "reopen"), job.standing.after_reopening(event.resources)
    return replace(job, phase=phase, standing=standing, cancel=None, verdict=None)


def _policy_changed(job: Job, event: e.PolicyChanged, at: At) -> Job:
    return replace(job if job.policy else _adopted(job), policy=event.policy)


def _adopted(job: Job) -> Job:
    """Count the attempts that the host made against the limit, and none against a rule."""
    seen = job.seen
    for attempt in job.attempts:
        seen = seen.insert((e.Submitted.tag, attempt.number)) if attempt.external_id else seen
    standing = replace(job.standing, used=job.standing.attempt, spent=EMPTY)
    return replace(job, standing=standing, seen=seen)


def _request_revised(job: Job, event: e.RequestRevised, at: At) -> Job:
    return replace(job, standing=replace(job.standing, request=event.request))


def _waived(job: Job, event: e.Waived, at: At) -> Job:
    notices = () if event.of_everything else job.notices
    return replace(job, ledger=job.ledger.without(job.waived_by(event)), notices=notices)


_STEPS: dict[type[e.Event], Callable[[Job, Any, At], Job]] = {
    e.Mapped: _mapped,
    e.Blocked: _blocked,
    e.SubmitIntended: _submit_intended,
    e.NotSubmitted: _not_submitted,
    e.Submitted: _submitted,
    e.Pending: _pending,
    e.Unrecognized: _unrecognized,
    e.Started: _started,
    e.FoundAlive: _found_alive,
    **dict.fromkeys([e.Exited, e.OutOfMemory, e.WalltimeExceeded, e.Aborted, e.Stopped], _ended),
    e.Expired: _expired,
    e.Abandoned: _abandoned,
    e.Classified: _classified,
    e.RetryScheduled: _retry_scheduled,
    **dict.fromkeys([e.Succeeded, e.Failed, e.Cancelled], _verdict),
    e.Subscribed: _subscribed,
    e.Notified: _notified,
    e.NotifyFailed: _notify_failed,
    e.Declared: _declared,
    **dict.fromkeys([e.Staged, e.StageFailed, e.StageAbandoned], _staging),
    e.Acquired: _acquired,
    **dict.fromkeys([e.Released, e.ReleaseFailed], _release),
    e.Kept: _kept,
    e.CancelRequested: _cancel_requested,
    e.Reopened: _reopened,
    e.PolicyChanged: _policy_changed,
    e.RequestRevised: _request_revised,
    e.Waived: _waived,
}
