"""Where each attempt's memory and walltime came from, and where one jumped."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from lifecycle.core import events as e
from lifecycle.core.attempt import Attempt
from lifecycle.core.errors import quoted
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.policy import Tool
from lifecycle.core.reasons import Reason, Why
from lifecycle.core.rows import JobRow, row_of
from lifecycle.core.units import Size, show

# A step of memory is a jump from this factor on. A rule's own step is meant, so it may be larger.
JUMP = 4
JUMP_BY_RULE = 16


class Derivation(NamedTuple):
    amount: Any
    origin: str  # "as the job asked", "by rules[0]: 6 GiB x 2 = 12 GiB"


class Jump(NamedTuple):
    attempt: int
    before: Size
    after: Size
    factor: float

    def __str__(self) -> str:
        return f"from {self.before} to {self.after} ({times(self.factor)})"


def times(factor: float) -> str:
    return f"x {factor:,.0f}" if factor >= 100 else f"x {factor:.3g}"


def jumps(job: Job) -> Iterator[Jump]:
    return jumps_in(row_of(job))


def jumps_in(row: JobRow) -> Iterator[Jump]:
    """Yield each attempt that was given far more memory than the one before, or than was asked."""
    before = row.first_memory_bytes
    for attempt in row.attempts:
        if (memory := attempt.memory_bytes) is None:
            continue
        if before and memory / before >= (JUMP_BY_RULE if attempt.memory_by_rule else JUMP):
            yield Jump(attempt.number, Size(before), Size(memory), memory / before)
        before = memory


def derivations(log: Log, resource: str) -> dict[int, Derivation]:
    """Return, for each attempt that has an amount of *resource*, how it came by it."""
    job, created = log.job, log.job.created
    found: dict[int, Derivation] = {}
    wanted, origin = getattr(created.request, resource), _first_origin(created, resource)
    previous: Attempt | None = None
    governed = created.policy is not None
    for *_, event in log.entries:
        governed = governed or isinstance(event, e.PolicyChanged)
        if isinstance(event, e.RequestRevised) and getattr(event.request, resource) != wanted:
            wanted, origin = getattr(event.request, resource), "from the new policy"
        elif isinstance(event, e.Reopened) and getattr(event.resources, resource):
            wanted, origin = getattr(event.resources, resource), "as it was reopened"
        elif isinstance(event, e.RetryScheduled) and event.request and governed:
            wanted = getattr(event.request, resource)
            for step in event.steps:
                if isinstance(step, Reason) and step.details.get("resource") == resource:
                    origin = f"by {event.rule}: {arithmetic(step)}"
        elif isinstance(event, e.Mapped):
            given = getattr(event.destination.resources, resource)
            if previous and previous.number == event.attempt:  # a revision
                previous = job.attempt(event.attempt - 1)
            had = getattr(previous.resources, resource) if previous else None
            if given is not None:
                if not governed:
                    how = _compared(given, had, previous) or "as recorded"
                elif given != wanted:
                    refused = wanted if origin else None  # a stale request is not worth naming
                    how = _replaced(event, refused, _compared(given, had, previous))
                else:
                    how = origin or _compared(given, had, previous) or "as requested"
                found[event.attempt] = Derivation(given, how)
            previous, origin = job.attempt(event.attempt), ""
    return found


def arithmetic(step: Reason) -> str:
    """Word a step that grew an amount or set a delay, without naming which."""
    cut = ", cut to {amount}, {bound}" if step.kind is Why.GROWN_AND_CUT else ""
    return step.details["arithmetic"] + cut.format_map(step.details)


def _first_origin(created: e.Created, resource: str) -> str:
    policy, asked, size = created.policy, created.asked, created.input_size
    origin = policy.source_of(created.tool, asked, resource, size) if policy else "job"
    if not isinstance(origin, Tool):
        return "as the job asked" if origin == "job" else "from the policy's defaults"
    text = f"from the policy's {origin.path}"
    if getattr(origin.request, resource) != getattr(created.request, resource):
        text += f", for {size} of input"
    own = getattr(asked, resource)
    return f"{text}, in place of the {show(own)} asked" if own else text


def _replaced(mapped: e.Mapped, wanted: Any, compared: str | None) -> str:
    if mapped.mapper:
        who = f"set by mapper {quoted(mapped.mapper)}"
    else:
        who = "set by the host" if mapped.by_host else "fixed by the destination"
    instead = "" if wanted is None else f" in place of the {show(wanted)} requested"
    return f"{who}{instead}" + (f": {compared}" if compared else "")


def _compared(given: Any, had: Any, previous: Attempt | None) -> str | None:
    if had is None or previous is None:
        return None
    if given == had:
        return "unchanged"
    was, now = (getattr(amount, "bytes", amount) for amount in (had, given))
    return f"attempt {previous.number}'s {show(had)} {times(now / was)}" if was else None
