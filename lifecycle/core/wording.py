"""The sentences that decisions give as their reasons."""

from collections.abc import Mapping, Sequence

from lifecycle.core.errors import quoted
from lifecycle.core.events import Blocked, Cancelled, Created, Ending, Failed, Succeeded, Verdict
from lifecycle.core.request import NOTHING, Resources
from lifecycle.core.units import show
from lifecycle.core.vocabulary import Cause, Result

_ENDINGS = {
    Cause.OOM: "the tool ran out of memory",
    Cause.WALLTIME: "the tool ran out of time",
    Cause.PREEMPTED: "the attempt was preempted",
    Cause.NODE_LOST: "the node was lost",
    Cause.ABORTED: "the attempt was aborted",
    Cause.REJECTED: "the scheduler refused the request",
    Cause.TOOL_ERROR: "the tool failed",
    Cause.STAGING: "a file could not be staged",
    Cause.UNKNOWN: "the attempt ended for an unknown reason",
}
_MAX_QUOTE = 500


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def by_reason(reasons: Mapping[str, str]) -> str:
    """Join reasons by name, giving once what several names share."""
    names: dict[str, list[str]] = {}
    for name, why in reasons.items():
        names.setdefault(why, []).append(name)
    return "; ".join(f"{', '.join(sharing)}: {why}" for why, sharing in names.items())


def listed(names: Sequence[str], most: int = 4) -> str:
    """Join names as a sentence does: "a, b and c", or "a, b, c and 20 more"."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) > most:
        distinct[most - 1 :] = [f"{len(distinct) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(distinct[:-1]), *distinct[-1:])))


def awaited(blocked: Blocked, created: Created) -> str:
    """Say what a job that is blocked by other jobs waits for."""
    if blocked.throttled:
        return f"a slot in {quoted(created.array)}, which runs {created.throttle} at a time"
    must_succeed = set(created.after)
    to_succeed = listed([quoted(name) for name in blocked.after if name in must_succeed])
    to_end = listed([quoted(name) for name in blocked.after if name not in must_succeed])
    waits = ((to_succeed, "succeed"), (to_end, "end"))
    text = " and ".join(f"{names} to {verb}" for names, verb in waits if names)
    if blocked.failed:
        text += f", which needs {listed([quoted(id) for id in blocked.failed])} to be reopened"
    return text


def why_blocked(blocked: Blocked, created: Created) -> str:
    if blocked.for_jobs:
        return f"it waits for {awaited(blocked, created)}"
    return f"no destination can take the job now: {by_reason(blocked.reasons)}"


def describe_failure(cause: Cause, ending: Ending | None, given: Resources) -> str:
    what = _ENDINGS[cause]
    if cause is Cause.OOM:
        return f"{what} at {given.memory}" if given.memory else what
    if cause is Cause.WALLTIME and ending and met_another_limit(ending, given):
        return f"{what} after {show(ending.elapsed)}"
    if cause is Cause.WALLTIME:
        return f"{what} at {show(given.walltime)}" if given.walltime else what
    if ending is None:
        return what
    if cause is Cause.TOOL_ERROR and ending.signal:
        return f"the tool was killed by signal {ending.signal}"
    if cause is Cause.TOOL_ERROR and ending.exit_code:
        return f"the tool exited with status {ending.exit_code}"
    return with_words(what, ending.message)


def verdict_of(ending: Ending, given: Resources = NOTHING, fate: str = "") -> Verdict:
    """Return the verdict on an observed job that ended so. *fate* says why it is not run again."""
    attempt, outcome = ending.attempt, ending.outcome
    if outcome is Result.SUCCEEDED:
        return Succeeded(attempt=attempt)
    if not isinstance(outcome, Cause):
        return Cancelled(attempt=attempt, reason=with_words("cancelled", ending.message))
    what = describe_failure(outcome, ending, given) + (" (inferred)" if ending.inferred else "")
    return Failed(attempt=attempt, cause=outcome, reason=f"{fate}; {what}" if fate else what)


def met_another_limit(timeout: Ending, given: Resources) -> bool:
    """Tell whether a timeout came well before the attempt's own limit, as a step's does."""
    return bool(timeout.elapsed and given.walltime and timeout.elapsed < given.walltime / 2)


def with_words(sentence: str, words: str | None) -> str:
    """Add someone else's words to a sentence of ours, on one line."""
    return f"{sentence}: {' '.join(words[:_MAX_QUOTE].split())}" if words else sentence
