"""One job under another policy.

While its attempts get what the recorded ones got, they end as those did. From the first that
differs, every ending that the records leave possible is followed.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import islice
from math import inf
from typing import NamedTuple

from lifecycle.analysis import imagined
from lifecycle.analysis.what_if import record
from lifecycle.analysis.what_if.costs import UNKNOWN_COST, Bounds, Cost
from lifecycle.analysis.what_if.needs import Trial, possible_ends
from lifecycle.analysis.what_if.record import Recorded, RecordedAttempt, RefusedAnswer
from lifecycle.core import events as e
from lifecycle.core.decide import Step, decide, decide_placement
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.machine import UNPLACED
from lifecycle.core.place import AskMapper, outages_at
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Resources
from lifecycle.core.units import MAX_DURATION
from lifecycle.core.vocabulary import Cause, Outcome

MAX_COURSES = 500

UNFINISHED = "unfinished"


class Course(NamedTuple):
    """One way that the job could go."""

    verdict: str
    reason: str | None
    attempts: tuple[tuple[Resources, Outcome | None], ...]
    cost: Cost


class Comparison(NamedTuple):
    job: str
    tool: str
    recorded: Course
    courses: Sequence[Course]
    overruled: Sequence[str] = ()  # the amounts that the policy changes in vain

    @property
    def determined(self) -> bool:
        return len({(course.verdict, course.attempts) for course in self.courses}) == 1

    @property
    def verdicts(self) -> list[str]:
        return sorted({course.verdict for course in self.courses})

    @property
    def cost(self) -> Cost:
        return reduce(Cost.or_else, (course.cost for course in self.courses))


def what_if(
    log: Log, policy: Policy, *, recorded_under: Policy | None = None, headroom: float | None = None
) -> Comparison:
    """With *headroom* it is an estimate, which takes a job to need that share above its peak."""
    job, happened = log.job, record.read(log)
    if recorded_under and job.created.policy is None:
        happened = record.with_requests(job, happened, recorded_under)
    runs = [run for run in happened if isinstance(run, RecordedAttempt)]
    attempts = tuple((run.given, run.outcome) for run in runs)
    cost = reduce(Cost.plus, (run.cost for run in runs), Cost())
    recorded = Course(_verdict(job), job.reason, attempts, cost)
    overruled = record.overruled(job, policy)

    rerun, cost, rest = _follow(record.anew(job, policy), happened)
    goes_further = job.verdict and (rerun.phase in UNPLACED or _is_stuck(job, rerun))
    if not (rest or goes_further):
        return Comparison(job.id, job.tool, recorded, [_course(rerun, cost)], overruled)
    reopenings = sum(isinstance(item, e.Reopened) for item in rest)
    explored = _Explorer(job, policy, runs, headroom).courses(rerun, cost, reopenings)
    courses = list(islice(explored, MAX_COURSES + 1))
    if len(courses) > MAX_COURSES:
        courses = _unknown_end(rerun, cost, f"it could go in more than {MAX_COURSES} ways")
    if recorded.verdict in (UNFINISHED, e.Cancelled.tag):  # it may have got anywhere on the way
        courses = [
            course._replace(verdict=recorded.verdict, reason=None)
            for course in (*courses, _course(rerun, cost))
        ]
    return Comparison(job.id, job.tool, recorded, courses, overruled)


def _follow(job: Job, happened: Sequence[Recorded]) -> tuple[Job, Cost, Sequence[Recorded]]:
    """Go along with the record, and return the rest of it from where the rerun parts from it."""
    cost = Cost()
    for index, item in enumerate(happened):
        if isinstance(item, e.Reopened):  # what it sets aside may be a failure to place the job
            step = decide_placement(job, imagined.WHEN_DUE)
            job = step.job if isinstance(step, Step) and step.job.verdict else job
        if isinstance(item, e.Event):
            job = decide(job, item, imagined.START).job
        elif isinstance(item, RefusedAnswer):
            if job.verdict or _question(job) != _question(item.before):
                return job, cost, happened[index:]
            job = decide(job, e.Abandoned(reason="the same answer is refused"), imagined.START).job
        elif (placed := _placed_as(job, item)) is None:
            return job, cost, happened[index:]
        else:
            job, run = placed, item._replace(delay_seconds=0)
            if run.ending and run.outcome:
                times = run.seconds or 0, run.queued_seconds
                job = imagined.run_attempt(job, run.ending, run.outcome, *times)[-1].job
                run = run._replace(delay_seconds=imagined.delay_seconds(job))
            cost = cost.plus(run.cost)
    return job, cost, ()


def _is_stuck(recorded: Job, rerun: Job) -> bool:
    """Tell whether a rule could not grow an amount that the job had, and its record leaves out."""
    failed = rerun.verdict
    if recorded.created.policy or not (isinstance(failed, e.Failed) and failed.passed_over):
        return False
    given = _given(rerun)
    amounts: dict[str | None, object] = {Cause.OOM: given.memory, Cause.WALLTIME: given.walltime}
    return amounts.get(failed.cause, True) is None


def _question(job: Job) -> object:
    return job.next_request, job.policy and (job.policy.limits, job.policy.destinations)


def _placed_as(job: Job, run: RecordedAttempt) -> Job | None:
    """Place the job, if it then gets what the run got. The same question gets the same answer."""
    mapped = run.mapped if job.next_request == run.request else None
    unavailable = outages_at(run.mapped) if run.mapped else {}
    choice = mapped.destination if mapped and mapped.by_host else None
    step = decide_placement(job, imagined.WHEN_DUE, unavailable=unavailable, choice=choice)
    if isinstance(step, AskMapper) and mapped and mapped.mapper:
        answers = {step.mapper: mapped.destination}
        step = decide_placement(job, imagined.WHEN_DUE, unavailable=unavailable, answers=answers)
    if not (isinstance(step, Step) and any(isinstance(each, e.Mapped) for each in step.events)):
        return None
    placed = step.job.destination
    assert placed is not None
    same_kind = run.mapped is None or placed.preemptible == run.mapped.destination.preemptible
    return step.job if placed.resources == run.given and same_kind else None


class _Explorer:
    def __init__(
        self, recorded: Job, policy: Policy, runs: Sequence[RecordedAttempt], headroom: float | None
    ) -> None:
        self.recorded, self.runs, self.headroom = recorded, runs, headroom
        self.trials, self.mishaps = record.evidence(runs, policy)
        texts = (str(text) for _, rule in policy.all_rules() for text in (rule.when, rule.delay))
        self.timing_decides = any("seconds_" in text for text in texts)

    def courses(self, job: Job, cost: Cost, reopenings: int) -> Iterator[Course]:
        pending = [(job, cost, self.trials, reopenings)]
        while pending:
            job, cost, trials, reopenings = pending.pop()
            step = decide_placement(job, imagined.WHEN_DUE)
            if isinstance(step, AskMapper):
                yield from _unknown_end(job, cost, f"it comes to the mapper {step.mapper}")
            elif _is_stuck(self.recorded, job := step.job):
                yield from _unknown_end(job, cost, "the records do not say what it asked for")
            elif job.verdict or job.destination is None:
                yield _course(job, cost)
                if reopenings and isinstance(job.verdict, e.Failed):  # someone did, on record
                    reopened = decide(job, e.Reopened(), imagined.START).job
                    pending.append((reopened, cost, trials, reopenings - 1))
            else:
                possible = possible_ends(trials, _given(job), self.headroom)
                ends = [(end, [*trials, end]) for end in possible]
                ends += [(mishap, list(trials)) for mishap in self._mishaps(job, job.destination)]
                for end, known in ends:
                    for after in self._after(job, end):
                        more = Cost.of(end.given, end.seconds, imagined.delay_seconds(after))
                        pending.append((after, cost.plus(more), known, reopenings))

    def _after(self, job: Job, end: Trial) -> Iterator[Job]:
        for seconds in set(end.seconds if self.timing_decides else end.seconds[:1]):
            run = min(seconds, MAX_DURATION.total_seconds())
            yield imagined.run_attempt(job, end.ending, end.outcome, run)[-1].job

    def _mishaps(self, job: Job, placed: Destination) -> Iterator[Trial]:
        """A recorded mishap may strike the same attempt again, and spot nodes are a new risk."""
        given = placed.resources
        anytime = Bounds(0, given.walltime.total_seconds() if given.walltime else inf)
        was_spot = any(run.mapped and run.mapped.destination.preemptible for run in self.runs)
        if (run := self.mishaps.get(job.standing.attempt - 1)) and run.ending and run.outcome:
            spared = run.outcome is Cause.PREEMPTED and was_spot and not placed.preemptible
            if not spared:
                seconds = anytime if run.seconds is None else Bounds(0, run.seconds)
                yield Trial(given, run.outcome, seconds, run.ending)
        elif placed.preemptible and not was_spot and any(run.mapped for run in self.runs):
            yield Trial(
                given, Cause.PREEMPTED, anytime, e.Aborted(attempt=1, cause=Cause.PREEMPTED)
            )


def _given(job: Job) -> Resources:
    return job.attempts[-1].resources


def _verdict(job: Job) -> str:
    return job.verdict.tag if job.verdict else UNFINISHED


def _course(job: Job, cost: Cost) -> Course:
    attempts = tuple((a.resources, a.outcome if a.ending else None) for a in job.attempts)
    return Course(_verdict(job), job.reason, attempts, cost)


def _unknown_end(job: Job, cost: Cost, why: str) -> list[Course]:
    so_far = _course(job, cost.plus(UNKNOWN_COST))._replace(reason=why)
    return [so_far._replace(verdict=verdict.tag) for verdict in (e.Succeeded, e.Failed)]
