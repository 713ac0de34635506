"""What became of a job and why, what it waits for, and how it stood at an earlier moment."""

from collections import Counter
from datetime import datetime, timedelta
from math import ceil

from lifecycle.analysis.explain_amounts import jumps
from lifecycle.core import events as e
from lifecycle.core.attempt import Attempt
from lifecycle.core.cleanup import Obligation
from lifecycle.core.errors import quoted
from lifecycle.core.evolve import fold
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.machine import STAGING
from lifecycle.core.rows import is_inferred
from lifecycle.core.units import show
from lifecycle.core.vocabulary import Cause, Phase, Result
from lifecycle.core.wording import awaited, by_reason, counted, describe_failure, listed, with_words

_SETBACKS = {
    Cause.OOM: "running out of memory",
    Cause.WALLTIME: "running out of time",
    Cause.PREEMPTED: "being preempted",
    Cause.NODE_LOST: "losing its node",
    Cause.ABORTED: "being aborted",
    Cause.REJECTED: "being refused",
    Cause.TOOL_ERROR: "ending in an error",
    Cause.STAGING: "failing to stage a file",
    Cause.UNKNOWN: "ending for an unknown reason",
    Result.SUCCEEDED: "running to its end",
    Result.CANCELLED: "being cancelled",
}


def as_of(log: Log, moment: int | datetime) -> Log | None:
    """Return the log as it stood after that seq, or at that time; None before it began."""
    length = moment if isinstance(moment, int) else len(log.entries)
    if isinstance(moment, datetime):
        # Clocks step, and only a beginning of a log makes a job: stop at the first later entry.
        later = (n for n, entry in enumerate(log.entries) if entry.at and entry.at > moment)
        length = next(later, length)
    if length >= len(log.entries):
        return log
    entries = log.entries[:length]
    return Log(fold(entries), entries) if length > 0 else None


def headline(job: Job) -> str:
    """Say in one sentence what became of the job, and why."""
    clauses = [f"Job {job.id} {fate(job)}".rstrip(".")]
    if jump := next(jumps(job), None):
        clauses.append(f"its memory jumped at attempt {jump.attempt}")
    if owed := job.cleanup_owed:
        nodes = listed([debt.node for debt in owed if debt.node])
        clauses.append(f"clean-up is still owed{f' on {nodes}' if nodes else ''}")
    if job.notices and job.notices[0].tries:
        clauses.append("the notice of its verdict could not be delivered yet")
    return "; ".join(clauses) + "."


def fate(job: Job) -> str:
    """Return the headline's predicate: "failed after 2 attempts: the tool ..."."""
    if not job.attempts:
        return _fate_unplaced(job)
    last = job.attempts[-1]
    match job.phase:
        case Phase.SUCCEEDED:
            memory = last.resources.memory
            grown = (
                f" with {memory}" if memory and memory != job.attempts[0].resources.memory else ""
            )
            ordinal = "its first attempt" if last.number == 1 else f"attempt {last.number}"
            return f"succeeded on {ordinal}{grown}{_setbacks(job)}"
        case Phase.FAILED:
            after = f" after {last.number} attempts" if last.number > 1 else ""
            said_twice = f"{describe_failure(Cause.TOOL_ERROR, None, last.resources)}: "
            return with_words(f"failed{after}", (why_ended(job) or "").removeprefix(said_twice))
        case Phase.BACKOFF if job.observed:
            return f"was requeued after attempt {last.number}{_why_requeued(last)}"
        case Phase.BACKOFF:
            return f"waits for {_next_attempt(job)}, since {failure_of(last)}"
        case Phase.STAGING_OUT:
            ended = failure_of(last) or "the tool succeeded"
            if job.observed:
                return f"has no verdict yet: in attempt {last.number} {ended}"
            return f"is staging the outputs of attempt {last.number}, in which {ended}"
        case Phase.NEW | Phase.BLOCKED | Phase.CANCELLING | Phase.CANCELLED:
            return _fate_unplaced(job)
    doing = {
        Phase.MAPPED: "is ready to submit attempt {}",
        Phase.STAGING_IN: "is staging the inputs of attempt {}",
        Phase.SUBMITTING: "is submitting attempt {}",
        Phase.QUEUED: "has attempt {} queued",
    }.get(job.phase, "is running attempt {}")
    return with_words(f"{doing.format(last.number)}{_where(last)}{_setbacks(job)}", job.reason)


def _fate_unplaced(job: Job) -> str:
    match job.phase:
        case Phase.CANCELLED:
            return f"was {cancellation(why_ended(job))}"
        case Phase.CANCELLING:
            by = f" by {job.cancel.who}" if job.cancel and job.cancel.who else ""
            return with_words(f"is being cancelled{by}", job.cancel.why if job.cancel else None)
        case Phase.BLOCKED if job.blocked and job.blocked.for_jobs:
            return f"is blocked, since {job.reason}"
        case Phase.BLOCKED if job.blocked:
            reasons = by_reason(job.blocked.reasons)
            return f"is blocked, since no destination can take it now ({reasons})"
        case Phase.FAILED:
            return with_words("failed before any attempt", job.reason)
        case Phase.SUCCEEDED:
            return "succeeded"
    return f"was reopened, and waits for {_next_attempt(job)}" if job.attempts else "is new"


def cancellation(reason: str | None) -> str:
    """Return "cancelled by root: ...", whether or not the reason has the verb already."""
    verb, space, rest = (reason or "").partition(" ")
    if verb.lower().rstrip(":") in ("cancelled", "deleted"):
        return f"{verb.lower()}{space}{rest}"
    return with_words("cancelled", reason)


def why_ended(job: Job) -> str | None:
    """Return the verdict's reason; or, if the host gave none, what the last attempt shows."""
    if job.reason or not job.attempts:
        return job.reason
    last = job.attempts[-1]
    return failure_of(last) or (last.ending.message if last.ending else None)


def failure_of(attempt: Attempt) -> str | None:
    if not isinstance(cause := attempt.outcome, Cause):
        return None
    if cause is Cause.STAGING and attempt.staging.lost:
        return attempt.staging.lost.reason
    what = describe_failure(cause, attempt.ending, attempt.resources)
    return f"{what} (inferred)" if is_inferred(attempt) else what


def _why_requeued(attempt: Attempt) -> str:
    since = f", since {failure_of(attempt)}" if attempt.ending and failure_of(attempt) else ""
    steps = "; ".join(attempt.retry.steps if attempt.retry else ())
    return f"{since} ({steps})" if steps else since


def _setbacks(job: Job) -> str:
    counts = Counter(attempt.outcome for attempt in job.attempts[:-1] if attempt.outcome)
    often = {1: "once", 2: "twice"}
    told = [f"{_SETBACKS[outcome]} {often.get(n, f'{n} times')}" for outcome, n in counts.items()]
    return f", after {listed(told, len(told))}" if told else ""


def _next_attempt(job: Job) -> str:
    had, wants = job.attempts[-1].resources, job.next_request
    more = [show(amount) for name, amount in wants.amounts() if amount != getattr(had, name)]
    return f"attempt {job.attempts[-1].number + 1}" + (f" with {listed(more)}" if more else "")


def _where(attempt: Attempt) -> str:
    if attempt.nodes:
        return f" on {listed(attempt.nodes)}"
    return f" on {attempt.destination.id}" if attempt.destination and attempt.destination.id else ""


def show_span(span: timedelta) -> str:
    """Spell a measured time for a sentence, no more exactly than anyone cares for."""
    seconds = span.total_seconds()
    return show(timedelta(seconds=round(seconds, 2 if seconds < 1 else 1 if seconds < 10 else 0)))


def kind_of(resource: str) -> str:
    """Return the "scratch" of "scratch:/a/long/path", which is how runners name theirs."""
    return resource.partition(":/")[0] or resource


def owed_words(debt: Obligation | e.Kept) -> str:
    return f"{debt.resource} on {debt.node}" if debt.node else debt.resource


def waits_for(job: Job, now: datetime) -> str | None:
    """Say what has to happen next for an unsettled job."""
    waits = [f"the kill of the stray submission {external_id}" for _, external_id in job.strays]
    if not job.verdict:
        waits.append(_awaited(job, now))
    if debts := job.cleanup_owed or (tuple(job.ledger.open.values()) if job.verdict else ()):
        failed = next((debt.message for debt in debts if debt.message), None)
        owed = listed([owed_words(debt) for debt in debts], 3)
        waits.append(with_words(f"the clean-up of {owed}", failed))
    if job.notices:
        waits.append(with_words("the notice of its verdict", job.notices[0].message))
    return "; ".join(waits) or None


def _awaited(job: Job, now: datetime) -> str:
    if job.phase is Phase.BLOCKED and job.blocked:
        if job.blocked.for_jobs:
            return awaited(job.blocked, job.created)
        return f"a destination ({by_reason(job.blocked.reasons)})"
    if job.observed and job.phase not in (Phase.QUEUED, Phase.RUNNING):
        decides = job.phase in (Phase.STAGING_OUT, Phase.CANCELLING)
        return "its host's verdict" if decides else "its host to submit it"
    runner = "a handler" if job.created.command else "its host"
    if job.phase is Phase.NEW or not job.attempts:
        return f"{runner} to map it"
    last = job.attempts[-1]
    known_as = f" {last.external_id}" if last.external_id else " it"
    match job.phase:
        case Phase.BACKOFF:
            if last.backoff and not last.backoff.is_over(now):
                left = timedelta(seconds=ceil((last.backoff.until - now).total_seconds()))
                return f"{_next_attempt(job)}, due in {show(left)}"
            return f"{runner} to map {_next_attempt(job)}"
        case Phase.MAPPED:
            return with_words(f"{runner} to submit it", job.reason)
        case Phase.SUBMITTING:
            return "word of whether its submission arrived"
        case Phase.QUEUED:
            return with_words(f"the scheduler to start{known_as}", job.reason)
        case Phase.STAGING_IN | Phase.STAGING_OUT:
            return _awaited_files(job, last)
        case Phase.CANCELLING:
            return "its attempt to stop"
    where = f" on {listed(last.nodes)}" if last.nodes else ""
    return with_words(f"the tool to end{where}", job.reason)


def _awaited_files(job: Job, attempt: Attempt) -> str:
    direction = STAGING[job.phase]
    unfinished = list(attempt.staging.unfinished(job.files, direction))
    if not unfinished:
        return f"the host to name its last {direction}put"
    files = f"the {direction}put {quoted(unfinished[0][0])}"
    if len(unfinished) > 1:
        files += f" and {len(unfinished) - 1:,} more"
    failure: e.StageFailed | None = next((t.failure for _, t in unfinished if t.failure), None)
    if failure is None:
        return files
    tries = counted(failure.try_number, "failed try", "failed tries")
    return with_words(f"{files}, after {tries}", failure.message or str(failure.reason))
