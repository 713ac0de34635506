"""What would have happened, for a terminal and as JSON."""

from math import inf
from typing import Any

from lifecycle.analysis.what_if import Comparison, Totals
from lifecycle.analysis.what_if.costs import ANY, Bounds, Cost
from lifecycle.analysis.what_if.rerun import Course
from lifecycle.analysis.what_if.totals import change_of
from lifecycle.core.units import show
from lifecycle.core.wording import counted
from lifecycle.report.terminal import Terminal
from lifecycle.report.text import show_amount

Json = dict[str, Any]

_CHANGES = ("saved", "lost", "maybe_saved", "maybe_lost")
_TITLES = ("attempts", "GiB-hours", "core-hours", "hours to result")
_MAX_COURSES_SHOWN = 6


def comparison_to_json(comparison: Comparison) -> Json:
    recorded = comparison.recorded
    return {
        "job": comparison.job,
        "change": change_of(comparison),
        "determined": comparison.determined,
        "overruled": list(comparison.overruled),
        "recorded": {"verdict": recorded.verdict, **_exact(recorded.cost)},
        "what_if": {"verdicts": comparison.verdicts, **_ranges(comparison.cost)},
    }


def totals_to_json(totals: Totals) -> Json:
    return {
        "jobs": totals.jobs,
        "undetermined": totals.undetermined,
        "overruled": dict(totals.overruled),
        **{change: totals.changes[change] for change in _CHANGES},
        "recorded": {
            "succeeded": totals.recorded_succeeded,
            **_exact(totals.known(totals.recorded)),
        },
        "what_if": {"succeeded": list(totals.succeeded), **_ranges(totals.known(totals.rerun))},
    }


def _exact(cost: Cost) -> Json:
    return {
        name: round(it.least, 9) if it.is_exact else None for name, it in cost._asdict().items()
    }


def _ranges(cost: Cost) -> Json:
    return {
        name: [round(least, 9), None if most == inf else round(most, 9)]
        for name, (least, most) in cost._asdict().items()
    }


def show_totals(totals: Totals, out: Terminal, *, may_name_policy: bool) -> None:
    changes = totals.changes
    saved, lost = (Bounds(changes[c], changes[c] + changes[f"maybe_{c}"]) for c in _CHANGES[:2])
    out.say(
        f"Of {counted(totals.jobs, 'job')}, this policy would have saved {_range(saved)} "
        f"and lost {_range(lost)}.",
        "bold",
    )
    out.print()
    succeeded = ["jobs that succeed", f"{totals.recorded_succeeded:,}", _range(totals.succeeded)]
    _show_costs([succeeded], totals.known(totals.recorded), totals.known(totals.rerun), out)
    for change, named in totals.named.items():
        if named:
            shown = f", the first {len(named)}" if changes[change] > len(named) else ""
            out.heading(f"{change.title()}{shown}")
            rows = [[each.job, _story(each.courses[0])] for each in named]
            out.table(["job", "what if"], rows, prose=True)
    out.print()
    if totals.undetermined:
        out.say(
            f"Undetermined: {counted(totals.undetermined, 'job')}, where the records cannot tell "
            "how some attempt would have ended. Name a job to see how it could go."
        )
    else:
        out.say("Undetermined: none.")
    for name, count in totals.overruled.items():
        out.say(_overruled(name, counted(count, "job")))
    if totals.without_request:
        hint = " If a policy set one, name it with --recorded-under." if may_name_policy else ""
        jobs = counted(totals.without_request, "job")
        out.say(f"The GiB-hours leave out {jobs} with no known memory request.{hint}")


def show_comparison(comparison: Comparison, out: Terminal) -> None:
    verdicts = " or ".join(comparison.verdicts)
    out.say(
        f"Job {comparison.job}: {comparison.recorded.verdict} on record, "
        f"and {verdicts} under this policy.",
        "bold",
    )
    out.print()
    _show_costs([], comparison.recorded.cost, comparison.cost, out)
    out.heading("Recorded")
    out.say(_story(comparison.recorded), lead="  ")
    out.heading("What if" if comparison.determined else "What if: the records allow any of these")
    stories = sorted({_story(course) for course in comparison.courses}, key=lambda s: (len(s), s))
    for story in stories[:_MAX_COURSES_SHOWN]:
        out.say(story, lead="  " if comparison.determined else "  - ")
    if len(stories) > _MAX_COURSES_SHOWN:
        out.say(f"and {len(stories) - _MAX_COURSES_SHOWN:,} more", lead="  ")
    for name in comparison.overruled:
        out.print()
        out.say(_overruled(name, "this job"))


def show_estimate(headroom: float, out: Terminal) -> None:
    out.say(
        "An estimate: where the records prove nothing, a job is taken to need its peak"
        + (f" plus {headroom * 100:g}%." if headroom else ".")
    )


def _overruled(name: str, jobs: str) -> str:
    return (
        f"The policy's new {name} did nothing for {jobs}, since a job's own request wins. "
        "To replace that, set override = true in an entry of tools."
    )


def _show_costs(rows: list[list[str]], recorded: Cost, rerun: Cost, out: Terminal) -> None:
    for title, was, would_be in zip(_TITLES, recorded, rerun, strict=True):
        rows.append([title, _range(was), _range(would_be)])
    out.table(["total", "recorded", "what if"], rows, right=["recorded", "what if"])


def _story(course: Course) -> str:
    steps = []
    for given, outcome in course.attempts:
        amounts = " and ".join(show(amount) for amount in (given.memory, given.walltime) if amount)
        steps.append(f"{outcome or 'no ending'}{f' at {amounts}' if amounts else ''}")
    if course.verdict != "succeeded" or course.reason:
        steps.append(f"{course.verdict}{f': {course.reason}' if course.reason else ''}")
    return ", then ".join(steps)


def _range(amounts: Bounds) -> str:
    if amounts == ANY:
        return "not known"
    least, most = (f"{n:,}" if type(n) is int else n != inf and show_amount(n) for n in amounts)
    return f"{least} or more" if not most else f"{least}" if least == most else f"{least} to {most}"
