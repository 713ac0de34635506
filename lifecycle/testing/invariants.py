"""What holds for every policy and every history of a governed job.

Where it can, each check keeps its own count from the events, and does not trust the fold's.
"""

from collections import Counter
from collections.abc import Callable

from attrs import evolve, fields

from lifecycle.core import events as e
from lifecycle.core.actions import Release, Stage, Submit
from lifecycle.core.decide import Step, decide, decide_placement
from lifecycle.core.evolve import fold
from lifecycle.core.job import Job
from lifecycle.core.place import outages_at
from lifecycle.core.policy import Policy
from lifecycle.core.request import Request
from lifecycle.core.retry import EVIDENCE
from lifecycle.core.rules import Rule
from lifecycle.core.values import EMPTY
from lifecycle.core.vocabulary import Cause, Direction, Phase, StageFault
from lifecycle.store.wire import Wire, pack_policy, policy_named_by
from lifecycle.testing.moments import (
    FAR_FUTURE,
    History,
    Moment,
    at_rest,
    moments,
    require,
    retries_granted,
)


def terminates(history: History) -> None:
    """Attempts since the last reopening never exceed `limits.attempts`."""
    attempts = 0
    for moment in moments(history):
        if isinstance(moment.event, e.Reopened):
            attempts = 0
        elif isinstance(moment.event, e.Mapped):
            attempts += 1
            limit = moment.policy.limits.attempts
            require(attempts <= limit, moment.after, f"attempt {attempts} of at most {limit}")


def honest_budget(history: History) -> None:
    """`retries_left[c]` is how many retries follow if every attempt ends by `c`.

    It is an upper bound where a mapper or evidence decides. It foresees no outage, and takes a
    host that chooses destinations to stay with its last.
    """
    _promises_are_kept(history)
    turning = e.Mapped | e.RetryScheduled | e.PolicyChanged | e.Reopened | e.Verdict
    turned = {entry.seq for entry in history if isinstance(entry.event, turning)} | {1}
    for job in at_rest(history):
        if job.seq not in turned or job.standing.by_host or job.phase is Phase.STAGING_OUT:
            continue
        for cause, promised in job.retries_left.items():
            if cause is Cause.STAGING and not job.files.outputs:
                continue
            if (granted := retries_granted(job, Cause(cause))) is not None:
                honest = granted <= promised if _needs_evidence(job) else granted == promised
                require(honest, job, f"{promised} retries promised after {cause}, {granted} given")


def _promises_are_kept(history: History) -> None:
    """Hold each promise to what really followed, which covers the mappers' answers too."""
    left: dict[str, int] = {}
    for _, event, job, *_ in moments(history):
        if isinstance(event, e.PolicyChanged | e.Reopened) or job.standing.by_host:
            left = {}
        elif isinstance(event, e.Mapped):
            left = {} if outages_at(event) else left
            left = {cause: min(n, left.get(cause, n)) for cause, n in job.retries_left.items()}
        elif isinstance(event, e.RetryScheduled) and event.cause in left:
            cause = Cause(event.cause)
            require(left[cause] > 0, job, f"a retry after {cause} that was not promised")
            left = {cause: left[cause] - 1}
        elif isinstance(event, e.RetryScheduled):
            left = {}


def _needs_evidence(job: Job) -> bool:
    assert job.policy is not None
    rules = [rule for _, rule in job.policy.all_rules()]
    rules += job.destination.rules if job.destination else ()
    hidden = any(rule.when and name in rule.when.text for rule in rules for name in EVIDENCE)
    return hidden or any(destination.mapper for destination in job.policy.destinations)


def causes_do_not_mix(history: History) -> None:
    """A failure changes only what its rule names, and spends only that rule's budget."""
    spent: Counter[str | None] = Counter()
    for moment in moments(history):
        before, event, job, *_ = moment
        if isinstance(event, e.Reopened):
            spent.clear()
        may_change = set(_REQUEST) if isinstance(event, e.RequestRevised) else set()
        if isinstance(event, e.Reopened):
            may_change = {name for name, _ in event.resources.amounts()}
        if isinstance(event, e.RetryScheduled):
            rule = _rule(moment)
            spent[event.rule] += 1
            may_change = {name for name in _REQUEST if getattr(rule, _RULE_KEY.get(name, ""), None)}
            outcome = before.attempts[-1].outcome
            require(outcome in rule.cause, job, f"{event.rule} answered {outcome}")
            overspent = rule.retries is not None and spent[event.rule] > rule.retries
            require(not overspent, job, f"{event.rule} applied {spent[event.rule]} times")
        for name in set(_REQUEST) - may_change:
            same = getattr(before.next_request, name) == getattr(job.next_request, name)
            require(same, job, f"{event.tag} changed the request's {name}")
        require(job.standing.spent == spent, job, f"spent {job.standing.spent}, not {dict(spent)}")


_REQUEST = [field.name for field in fields(Request)]
_RULE_KEY = {name: name for name in ("memory", "walltime", "preemptible")} | {"destination": "to"}


def _rule(moment: Moment) -> Rule:
    job, retry = moment.before, moment.event
    assert job.destination is not None and isinstance(retry, e.RetryScheduled)
    rules = moment.policy.rules_for(job.tool, job.destination)
    return next(rule for path, rule in rules if (rule.name or path) == retry.rule)


def bounded_growth(history: History) -> None:
    """A request never exceeds its destination or `limits`, and grows only as its rule says."""
    for moment in moments(history):
        before, event, job, *_ = moment
        policy = moment.policy
        if isinstance(event, e.Mapped):
            declared = policy.destination(event.destination.id)
            for bound in (policy.limits, declared.max if declared else policy.limits):
                for name, most in bound.amounts():
                    given = getattr(event.destination.resources, name)
                    require(given is None or given <= most, job, f"{name} {given} is above {most}")
        elif isinstance(event, e.RetryScheduled):
            for name, growth in _rule(moment).growths():
                grown = getattr(job.next_request, name)
                if grown == getattr(before.next_request, name):
                    continue
                wanted = growth.after(getattr(before.attempts[-1].resources, name))
                cut = grown < wanted and grown in _bounds(policy, name)
                require(grown == wanted or cut, job, f"{name} grew to {grown}, not {wanted}")


def _bounds(policy: Policy, resource: str) -> list[object]:
    tables = [table for d in policy.destinations for table in (d.max, d.resources)]
    return [getattr(table, resource) for table in (policy.limits, *tables)]


def no_futile_rerun(history: History) -> None:
    """A rule that grows resources never repeats the request that failed."""
    named: list[str] = []
    for moment in moments(history):
        before, event, job, *_ = moment
        if isinstance(event, e.RetryScheduled):
            named = [name for name, _ in _rule(moment).growths()]
        elif isinstance(event, e.Reopened) and (event.memory or event.walltime):
            named = []  # an operator's amount stands
        elif isinstance(event, e.Mapped) and named:
            failed, given = before.attempts[-1].resources, event.destination.resources
            amounts = [(getattr(failed, name), getattr(given, name)) for name in named]
            grew = any(new is not None and (old is None or new > old) for old, new in amounts)
            require(grew, job, f"attempt {event.attempt} has no more {' or '.join(named)}")
            named = []


def restart_transparent(history: History) -> None:
    """A crash and recovery at any point changes no request, budget or verdict."""
    named = filter(None, (policy_named_by(entry.event) for entry in history))
    wire = Wire(dict(map(pack_policy, named)).get)
    stored = [wire.decode(entry.job, entry.seq, wire.encode(entry)) for entry in history]
    recovered = {job.seq: job for job in at_rest(stored)}
    for job, event, _, at, _ in moments(history):
        if not isinstance(event, e.Decision):
            remembered = decide(job, event, at).job
            same = remembered == recovered.get(remembered.seq)
            require(same, remembered, "the stored log folds to another job than the one in memory")


def isolated(history: History) -> None:
    """Decisions depend only on the job's own log, its policy and the inputs recorded with them."""
    for moment in moments(history):
        job, event, _, at, _ = moment
        if not isinstance(event, e.Decision):
            again = decide(evolve(job, id="another"), event, at).events
            logged = tuple(entry.event for entry in history[job.seq : job.seq + len(again)])
            require(again and again == logged, job, f"{event.tag} now gives {again}")
        elif isinstance(event, e.Mapped) and not (event.mapper or event.by_host):
            earlier = dict.fromkeys(job.awaits, EMPTY)  # that it was placed records their success
            step = decide_placement(job, at, unavailable=outages_at(event), earlier=earlier)
            same = isinstance(step, Step) and step.job.destination == event.destination
            require(same, job, f"attempt {event.attempt} would now be placed otherwise")


def one_live_attempt(history: History) -> None:
    """Nothing is submitted while a submission is live, in doubt or owed a kill."""
    claim: e.SubmitIntended | None = None
    for before, event, job, *_ in moments(history):
        if isinstance(event, e.SubmitIntended):
            require(claim is None, job, f"nothing has become of {claim}")
            require(not before.strays, job, f"{before.strays} are still owed a kill")
            alive = [attempt.number for attempt in before.attempts if attempt.may_be_alive]
            require(not alive, job, f"attempts {alive} may be alive")
            claim = event
        elif isinstance(event, e.Abandoned):
            claim = None
        elif claim and isinstance(event, e.Ending | e.NotSubmitted):
            claim = None if event.attempt == claim.attempt else claim


def idempotent(history: History) -> None:
    """Repeating a fact changes nothing."""
    rested = {job.seq: job for job in at_rest(history)}
    last = fold(history)
    for entry in history:
        fact = entry.event
        if isinstance(fact, e.Decision):
            continue
        jobs = [rested[min(seq for seq in rested if seq >= entry.seq)]]
        # These say how things stand, and things can come to stand that way again.
        if not isinstance(fact, e.Act | e.Abandoned | e.Pending | e.Unrecognized | e.Stopped):
            jobs.append(last)
        for job in jobs:
            require(not decide(job, fact, FAR_FUTURE).events, job, f"{fact} is news again")


def nothing_leaks(history: History) -> None:
    """Whatever was acquired is held, owed, released, kept or waived."""
    newest: dict[tuple[str, str], int] = {}  # a newer attempt takes over an older one's debt
    discharged: set[tuple[int, str, str]] = set()
    rested = {job.seq for job in at_rest(history)}
    for before, event, job, *_ in moments(history):
        if isinstance(event, e.Acquired):
            key = event.node, event.resource
            newest[key] = max(event.attempt, newest.get(key, 0))
        elif isinstance(event, e.Released | e.Kept):
            discharged.add((event.attempt, event.node, event.resource))
        elif isinstance(event, e.Waived):
            discharged |= {(d.attempt, d.node, d.resource) for d in before.waived_by(event)}
        if job.seq not in rested:
            continue
        due = job.due(FAR_FUTURE)
        owed = {(a.attempt, a.node, a.resource) for a in due if isinstance(a, Release)}
        running = job.verdict is None and job.attempts and not job.attempts[-1].retry
        for debt in {(attempt, *key) for key, attempt in newest.items()} - discharged:
            held = running and debt[0] == job.standing.attempt
            require((held or debt in owed) and not job.settled, job, f"{debt} has been forgotten")
        require(not owed & discharged, job, f"{owed & discharged} is owed twice")


def staging_budgets(history: History) -> None:
    """A missing file never spends the transfer budget; a staged file is never due again."""
    failures: Counter[tuple[int, str, str, str]] = Counter()
    staged: set[tuple[int, str, str]] = set()
    rested = {job.seq for job in at_rest(history)}
    for _, event, job, *_ in moments(history):
        if isinstance(event, e.Staged):
            staged.add((event.attempt, event.direction, event.file))
        elif isinstance(event, e.StageFailed):
            failures[event.attempt, event.direction, event.file, event.reason] += 1
        elif isinstance(event, e.StageAbandoned):
            file = event.attempt, event.direction, event.file
            spent = any(failures[*file, fault] > n for fault, n in _budgets(job, file[1]).items())
            require(spent, job, f"{file} was given up within its budgets")
        for action in job.due(FAR_FUTURE) if job.seq in rested else ():
            if isinstance(action, Stage):
                file = action.attempt, action.direction, action.file
                require(file not in staged, job, f"{file} is due again")
                last = job.attempts[-1].staging.transfer(action.direction, action.file).failure
                allowed = _budgets(job, action.direction)
                within = last is None or failures[*file, last.reason] <= allowed[last.reason]
                require(within, job, f"{file} is due beyond its budget")


def _budgets(job: Job, direction: str) -> dict[str, int]:
    assert job.policy is not None
    budgets, ending = job.policy.staging, job.attempts[-1].ending
    transfer = (direction == Direction.IN and budgets.transfer_in) or budgets.transfer
    tool_failed = ending is not None and isinstance(ending.outcome, Cause)
    return {
        StageFault.MISSING: 0 if tool_failed else budgets.missing.retries,
        StageFault.TRANSFER: transfer.retries,
        StageFault.REFUSED: 0,
    }


def no_silent_wait(history: History) -> None:
    """An unsettled job has an action due, a time to wake, an attempt to watch or a reason."""
    for job in at_rest(history):
        waits_openly = job.due(FAR_FUTURE) or (job.reason and not job.verdict)
        require(job.settled or waits_openly, job, f"it waits in {job.phase} for nothing")


def cancel_wins(history: History) -> None:
    """Nothing is submitted after a cancel request; a verdict stands until the job is reopened."""
    cancelled = False
    phase: Phase | None = None
    for _, event, job, *_ in moments(history):
        if isinstance(event, e.Reopened):
            cancelled, phase = False, None
        cancelled |= isinstance(event, e.CancelRequested)
        if cancelled or phase:
            goes_on = e.Mapped | e.SubmitIntended | e.RetryScheduled | e.Succeeded | e.Failed
            require(not isinstance(event, goes_on), job, f"{event.tag} came after the end")
            due = job.due(FAR_FUTURE)
            require(not any(isinstance(a, Submit | Stage) for a in due), job, f"{due} is due")
        if isinstance(event, e.Verdict):
            phase = Phase(event.tag)
        require(phase in (None, job.phase), job, f"{phase} became {job.phase}")


INVARIANTS: tuple[Callable[[History], None], ...] = (
    terminates,
    honest_budget,
    causes_do_not_mix,
    bounded_growth,
    no_futile_rerun,
    restart_transparent,
    isolated,
    one_live_attempt,
    idempotent,
    nothing_leaks,
    staging_budgets,
    no_silent_wait,
    cancel_wins,
)


def check_invariants(history: History) -> None:
    """Hold one governed job's history to every invariant."""
    for invariant in INVARIANTS:
        try:
            invariant(history)
        except AssertionError as error:
            raise AssertionError(f"{invariant.__name__}: {error}") from None
