"""Whether a reported event is news, a repeat, or impossible."""

from lifecycle.core import events as e
from lifecycle.core.errors import InvalidFact, PolicyError, quoted, suggestion
from lifecycle.core.evolve import identity, stray_ended_by
from lifecycle.core.fit import excess
from lifecycle.core.job import Job
from lifecycle.core.machine import UNPLACED
from lifecycle.core.reasons import Why
from lifecycle.core.request import refuse_zero
from lifecycle.core.vocabulary import (
    MAX_ATTEMPTS,
    MAX_EARLIER,
    MAX_FILES,
    MAX_ID_LENGTH,
    MAX_OBLIGATIONS,
    SYSTEM_CAUSES,
    Cause,
    Phase,
)

_ABORTS = sorted(SYSTEM_CAUSES | {Cause.REJECTED})


def check_creation(job_id: str, created: e.Created) -> None:
    check_job_id(job_id)
    if problem := _impossible_job(job_id, created):
        raise InvalidFact(f"job {quoted(job_id)}: {problem}")
    for name in (*created.after, *created.after_any):
        check_job_id(name)
    if created.array is not None:
        check_job_id(created.array)


def _impossible_job(job_id: str, created: e.Created) -> str | None:
    earlier = {*created.after, *created.after_any}
    if len({*created.outputs, *created.optional_outputs}) + len(created.inputs) > MAX_FILES:
        return f"a job may have at most {MAX_FILES:,} files"
    if len(earlier) > MAX_EARLIER:
        return f"a job may come after at most {MAX_EARLIER:,} names. Name their array instead."
    if job_id in earlier or created.array in earlier:
        return "a job cannot come after itself, nor after its own array"
    if created.throttle is not None and (created.array is None or created.throttle < 1):
        return "a throttle is for an array, and is at least 1"
    return None


def check_job_id(job_id: object) -> None:
    if not isinstance(job_id, str) or not job_id:
        raise InvalidFact(f'{quoted(job_id)} is not a job id. Give text, like "42".')
    if len(job_id) > MAX_ID_LENGTH:
        raise InvalidFact(
            f"{quoted(job_id)} is above a job id's limit of {MAX_ID_LENGTH} characters"
        )
    if not job_id.isprintable() and any(c == "\0" or "\ud800" <= c <= "\udfff" for c in job_id):
        raise InvalidFact(f"the job id {quoted(job_id)} has a character that cannot be stored")


def admit(job: Job, event: e.Event) -> bool:
    """Tell whether the event is news. Raise InvalidFact if it cannot be true."""
    if problem := _impossible(job, event):
        raise InvalidFact(f"job {quoted(job.id)}: {event.tag}: {problem}")
    match event:
        case e.CancelRequested():
            return job.verdict is None and job.phase is not Phase.CANCELLING
        case e.Abandoned():
            cancelled = job.phase is Phase.CANCELLING and not job.attempts[-1].may_be_alive
            return job.verdict is None and not cancelled
        case e.Reopened():
            return job.verdict is not None
        case e.PolicyChanged():
            return event.policy != job.policy
        case e.Waived():
            return bool(job.waived_by(event) or (job.notices and event.of_everything))
        case e.Subscribed():
            return not job.subscribed
        case e.Notified():
            return any(owed.seq == event.seq for owed in job.notices)
        case e.NotifyFailed():
            return any(n.seq == event.seq and n.tries < event.try_number for n in job.notices)
        case e.Unrecognized():
            attempt = job.attempt(event.attempt)
            return not attempt or not (
                attempt.is_over or attempt.unrecognized == (event.state or None)
            )
        case e.Expired() if job.policy and (attempt := job.attempt(event.attempt)):
            # It may have started or ended since the action came due.
            return attempt.may_expire and event.external_id in (None, attempt.external_id)
        case e.Blocked():
            return event != job.blocked and job.phase in UNPLACED
        case e.Mapped() if (attempt := job.attempt(event.attempt)) and attempt.destination:
            # A scheduler may move or resize what it has, and a host that we observe says so.
            return not attempt.is_over and attempt.destination != event.destination
        case e.Declared():
            return bool(_undeclared(job, event)) or (
                event.last and event.direction in job.files.open
            )
        case e.Pending():
            attempt = job.attempt(event.attempt)
            return not attempt or (
                not (attempt.is_over or attempt.started) and attempt.pending != event.reason
            )
        case e.Stopped() if job.strays and stray_ended_by(job, event) in job.strays:
            return True
    return identity(job, event) not in job.seen


def _undeclared(job: Job, event: e.Declared) -> set[str]:
    named = job.files.named(event.direction)
    return {file for file in event.files if file not in named}


def _impossible(job: Job, event: e.Event) -> str | None:
    number = getattr(event, "attempt", None)
    if number is not None and not 1 <= number <= MAX_ATTEMPTS:
        return f"there is no attempt {number}: they run from 1 to the limit of {MAX_ATTEMPTS:,}"
    if not job.observed and (problem := _impossible_if_governed(job, event, number)):
        return problem
    match event:
        case e.Created() | e.RequestRevised() | e.StageAbandoned() | e.Kept():
            return "only the library appends this"
        case e.PolicyChanged() if job.observed and job.verdict:
            return "the job was only observed, and has ended"
        case e.PolicyChanged() if job.attempts and job.attempts[-1].destination is None:
            return "the job is only observed, and its last attempt has no destination on record"
        case e.Abandoned() if job.observed:
            return "the job is only observed: report failed"
        case e.Reopened():
            return _impossible_request(job, event)
        case e.Submitted(external_id="") | e.FoundAlive(external_id=""):
            return "external_id is empty"
        case e.Exited(exit_code=None, signal=None, ok=None):
            return "give exit_code, signal or ok"
        case e.Aborted() if event.cause not in _ABORTS:
            return f"the cause of an abort is one of {', '.join(_ABORTS)}, not {event.cause}"
        case e.StageFailed() | e.ReleaseFailed() | e.NotifyFailed() if event.try_number < 1:
            return "try_number counts from 1"
        case e.Acquired() if job.ledger.acquired >= MAX_OBLIGATIONS:
            if event.identity() not in job.seen:
                return f"a job may have at most {MAX_OBLIGATIONS:,} obligations"
        case e.Declared() if new := _undeclared(job, event):
            if event.direction not in job.files.open:
                return "the job takes no more files. Create it with open_files=True."
            if len(new) + len(job.files.inputs) + len(job.files.outputs) > MAX_FILES:
                return f"a job may have at most {MAX_FILES:,} files"
    return None


def _impossible_request(job: Job, event: e.Reopened) -> str | None:
    try:
        refuse_zero(event.resources)
    except PolicyError as error:
        return f"{error.path} must be above zero"
    return excess(event.resources, job.policy.limits, Why.ABOVE_LIMIT) if job.policy else None


def _impossible_if_governed(job: Job, event: e.Event, number: int | None) -> str | None:
    if isinstance(event, e.Decision):
        return "this is a decision, and the library makes those for a governed job"
    if isinstance(event, e.Reopened) and job.verdict and job.standing.attempt >= MAX_ATTEMPTS:
        return f"the job has had the limit of {MAX_ATTEMPTS:,} attempts"
    if number is None:
        return None
    if (attempt := job.attempt(number)) is None:
        last = f"the last is {job.standing.attempt}" if job.attempts else "the job has none yet"
        return f"attempt {number} has not been mapped: {last}"
    if isinstance(event, e.NotSubmitted) and event.token not in (attempt.token, *attempt.withdrawn):
        return f"attempt {number} was never given the token {quoted(event.token)}"
    if isinstance(event, e.Staged | e.StageFailed):
        named = job.files.named(event.direction)
        if event.file not in named:
            hint = suggestion(event.file, sorted(named.keys())[:1_000])
            return f"{quoted(event.file)} is not one of the job's {event.direction}puts. {hint}"
    return None
