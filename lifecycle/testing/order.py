"""What holds between jobs. It keeps its own count from the events, and folds nothing."""

from collections import defaultdict

from lifecycle.core import events as e
from lifecycle.testing.moments import History

_ENDS_AN_ATTEMPT = (e.Ending, e.StageAbandoned, e.RetryScheduled)


def in_order(entries: History) -> None:
    """No job is placed before those that it comes after, nor beyond its array's throttle.

    *entries* are those of all the jobs concerned, in the order in which they were stored.
    """
    created: dict[str, e.Created] = {}
    members: dict[str | None, list[str]] = defaultdict(list)
    verdicts: dict[str, e.Verdict] = {}
    placed: set[str] = set()  # since it was last reopened
    slots: dict[str | None, dict[str, int]] = defaultdict(dict)  # by array and job, the attempt
    for job, seq, _, _, event in entries:
        if isinstance(event, e.Created):
            created[job] = event
            for name in (job, event.array):
                members[name].append(job)
        details, held = created[job], slots[created[job].array]
        if isinstance(event, e.Mapped):
            held[job] = event.attempt
            problem = None if job in placed else _too_early(details, members, verdicts)
            if details.throttle and len(held) > details.throttle:
                problem = f"{sorted(held)} hold slots, and the throttle is {details.throttle}"
            if problem:
                raise AssertionError(f"job {job!r}, at seq {seq}: {problem}")
            placed.add(job)
        elif isinstance(event, e.Reopened):
            del verdicts[job]
            placed.discard(job)
        elif isinstance(event, e.Verdict):
            verdicts[job] = event
            held.pop(job, None)
        elif isinstance(event, _ENDS_AN_ATTEMPT) and held.get(job) == event.attempt:
            del held[job]


def _too_early(
    details: e.Created, members: dict[str | None, list[str]], verdicts: dict[str, e.Verdict]
) -> str | None:
    for names, needed in ((details.after, e.Succeeded), (details.after_any, e.Verdict)):
        for earlier in (job for name in names for job in members[name] or [name]):
            if not isinstance(verdict := verdicts.get(earlier), needed):
                return f"it was placed while {earlier!r} had {verdict or 'no verdict'}"
    return None
