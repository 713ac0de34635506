"""A log as a rerun needs it: what each attempt was given and how it ended, and who stepped in."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from attrs import asdict

from lifecycle.analysis import imagined
from lifecycle.analysis.what_if.costs import ANY, Bounds, Cost
from lifecycle.analysis.what_if.needs import Trial
from lifecycle.core import events as e
from lifecycle.core.attempt import Attempt
from lifecycle.core.decide import Step, decide_placement
from lifecycle.core.evolve import evolve, fold
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.machine import UNPLACED
from lifecycle.core.policy import Destination, Policy, Tool
from lifecycle.core.request import NO_REQUEST, NOTHING, RESOURCES, Request, Resources
from lifecycle.core.values import replace
from lifecycle.core.vocabulary import SYSTEM_CAUSES, Cause, Outcome, Result
from lifecycle.core.wording import met_another_limit

_NEAR_LIMIT = 0.98  # recorded run times are rounded, and may leave out the start


class RecordedAttempt(NamedTuple):
    """A recorded attempt. It has no *ending* if none led to a decision."""

    destination: Destination | None
    ending: e.Ending | None
    outcome: Outcome | None
    seconds: float | None
    queued_seconds: float = 0
    delay_seconds: float = 0
    mapped: e.Mapped | None = None  # of a governed job, with the request that it answered
    request: Request | None = None

    @property
    def given(self) -> Resources:
        return self.destination.resources if self.destination else NOTHING

    @property
    def cost(self) -> Cost:
        return Cost.of(self.given, Bounds.exactly(self.seconds or 0), self.delay_seconds)


class RefusedAnswer(NamedTuple):
    """A mapper's or a host's answer, which the log does not keep, failed the job."""

    before: Job


Recorded = RecordedAttempt | RefusedAnswer | e.Abandoned | e.CancelRequested | e.Reopened


def read(log: Log) -> list[Recorded]:
    if log.job.created.policy:
        return list(_governed(log))
    runs: list[Recorded] = [_run(attempt, decided=True) for attempt in log.job.attempts]
    return [*runs, e.CancelRequested()] if isinstance(log.job.verdict, e.Cancelled) else runs


def _governed(log: Log) -> Iterator[Recorded]:
    job, last = fold(log.entries[:1]), None
    opened: tuple[e.Mapped, Request] | None = None
    for entry in log.entries[1:]:
        before, event = job, entry.event
        job = evolve(job, event, entry.at)
        abandoned, last = isinstance(last, e.Abandoned), event
        if isinstance(event, e.Mapped):
            opened = event, before.next_request
        elif opened and isinstance(event, e.RetryScheduled | e.Verdict):
            decided = not (abandoned or isinstance(event, e.Cancelled))
            run = _run(job.attempts[-1], decided, entry)
            yield run._replace(mapped=opened[0], request=opened[1])
            opened = None
        if isinstance(event, e.Cancelled):
            yield e.CancelRequested()
        elif isinstance(event, e.Reopened):
            yield event
        elif isinstance(event, e.Failed) and abandoned:
            yield e.Abandoned(reason=event.reason or "")
        elif isinstance(event, e.Failed) and before.phase in UNPLACED:
            unaided = decide_placement(before, imagined.WHEN_DUE)
            if not (isinstance(unaided, Step) and unaided.events == (event,)):
                yield RefusedAnswer(before)
    if opened:
        yield _run(job.attempts[-1], False)._replace(mapped=opened[0], request=opened[1])


def _run(attempt: Attempt, decided: bool, closing: e.Entry | None = None) -> RecordedAttempt:
    outcome, ending, run = attempt.outcome, attempt.ending, attempt.time_run
    if not decided or outcome in (None, Result.CANCELLED):
        outcome = ending = None
    elif ending is None or outcome is Cause.STAGING:
        ending = imagined.ending_by(outcome)
    seconds = run.total_seconds() if run is not None else None
    waited = attempt.evidence()["seconds_since_queued"]
    assert isinstance(waited, float)
    retry_at = attempt.retry and attempt.retry.not_before
    delay = (retry_at - closing.at).total_seconds() if retry_at and closing and closing.at else 0
    return RecordedAttempt(
        attempt.destination, ending, outcome, seconds, waited - (seconds or 0), delay
    )


def anew(recorded: Job, policy: Policy) -> Job:
    """Return the job as it would have been created under *policy*."""
    stages = any(attempt.outcome is Cause.STAGING for attempt in recorded.attempts)
    asked = asked_of(recorded, policy)
    return imagined.new_job(
        recorded.id, recorded.tool, policy, asked, input_size=recorded.input_size, stages=stages
    )


def with_requests(job: Job, record: Sequence[Recorded], policy: Policy) -> list[Recorded]:
    """Fill in what the attempts asked for, by walking the policy that made the record."""
    walker = anew(job, policy)
    filled = list(record)
    for index, run in enumerate(record):
        step = decide_placement(walker, imagined.WHEN_DUE)
        if not (isinstance(run, RecordedAttempt) and isinstance(step, Step) and step.events):
            break
        if (placed := step.job.destination) is None or step.job.verdict:
            break
        known = replace(placed, resources=placed.resources.under(run.given))
        filled[index] = run = _against_its_limit(run._replace(destination=known))
        if not (run.ending and run.outcome):
            break
        walker = imagined.run_attempt(step.job, run.ending, run.outcome, run.seconds or 0)[-1].job
    return filled


def _against_its_limit(run: RecordedAttempt) -> RecordedAttempt:
    """A kill whose cause was a guess is a timeout, if it turns out to have come at the limit."""
    guessed = run.ending and (run.ending.inferred or run.outcome is Cause.UNKNOWN)
    limit = run.given.walltime
    if guessed and limit and (run.seconds or 0) >= limit.total_seconds() * _NEAR_LIMIT:
        return run._replace(ending=imagined.ending_by(Cause.WALLTIME), outcome=Cause.WALLTIME)
    return run


def asked_of(job: Job, policy: Policy) -> Request:
    """Return what the job would ask for.

    What an observed job first asked for beats the policy's defaults, but not its tool's entries.
    """
    if job.created.policy:
        return job.created.asked
    first = job.created.request.under(job.attempts[0].resources if job.attempts else NOTHING)
    by_tool = {
        name
        for name in RESOURCES
        if isinstance(policy.source_of(job.tool, NO_REQUEST, name, job.input_size), Tool)
    }
    return Request(**{k: v for k, v in asdict(first, recurse=False).items() if k not in by_tool})


def overruled(job: Job, policy: Policy) -> list[str]:
    """Return the amounts that *policy* sets anew, but where the job's own request wins."""
    own, old = job.created.asked, job.created.policy
    if old is None or not (asked := [name for name, _ in own.amounts()]):
        return []
    was, offered = (each.request_for(job.tool, input_size=job.input_size) for each in (old, policy))
    gets = policy.request_for(job.tool, own, job.input_size)
    return [
        name
        for name in asked
        if getattr(offered, name) not in (None, getattr(was, name), getattr(gets, name))
    ]


def evidence(
    runs: Sequence[RecordedAttempt], policy: Policy
) -> tuple[list[Trial], dict[int, RecordedAttempt]]:
    """Part the runs into those that show what the job needs, and mishaps by their place."""
    trials, mishaps = [], {}
    for index, run in enumerate(runs):
        if not (run.ending and (outcome := _as_classified(run, policy))):
            continue
        overcome = any(later.outcome is Result.SUCCEEDED for later in runs[index + 1 :])
        if (
            outcome in (*SYSTEM_CAUSES, Cause.REJECTED)
            or (overcome and outcome in (Cause.TOOL_ERROR, Cause.STAGING))
            or (outcome is Cause.WALLTIME and met_another_limit(run.ending, run.given))
        ):
            mishaps[index] = run
            continue
        seconds = ANY if run.seconds is None else Bounds.exactly(run.seconds)
        if outcome is Cause.WALLTIME and run.given.walltime:
            seconds = Bounds.exactly(run.given.walltime.total_seconds())
        trials.append(Trial(run.given, outcome, seconds, run.ending))
    return trials, mishaps


def _as_classified(run: RecordedAttempt, policy: Policy) -> Outcome | None:
    if run.ending and run.outcome is Cause.TOOL_ERROR:
        for classifier in policy.classify:
            if classifier.signs(run.ending.exit_code, run.ending.stderr, run.ending.signal):
                return classifier.cause
    return run.outcome
