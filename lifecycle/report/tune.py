"""A tuning for people: what the terminal and the page both say."""

import re
from collections.abc import Iterator, Sequence
from datetime import timedelta

from lifecycle.analysis.efficiency import percent
from lifecycle.analysis.tune import Proposal, Tuning
from lifecycle.analysis.tune.plans import FEW_JOBS
from lifecycle.analysis.tune.samples import SHORT_SECONDS, Doubt
from lifecycle.core.units import show
from lifecycle.core.wording import counted
from lifecycle.report.postmortem import print_table
from lifecycle.report.terminal import Terminal
from lifecycle.report.text import brief, show_amount, show_size
from lifecycle.report.views import Table

_HEADER = ("tool", "jobs", "asks", "peak", "max", "proposal", "time", "retried", "saved")
_MAX_NAMED = 8

COLUMNS = (
    "asks: the usual request. peak: the median. retried: the share of jobs that are expected to "
    "outgrow the proposal. saved: GiB-hours, on the latest 30% of the tool's jobs."
)
_MEANINGS = {
    "kept": "it already asks well, so its request stays. It still gets a ladder.",
    "cautious": f"it has fewer than {FEW_JOBS} jobs, so it starts above its largest need.",
    "by size": "the request follows the input's size. The one shown is for an unknown size.",
    "short jobs": f"a job under {SHORT_SECONDS} s may have ended between two samples, so its "
    "peak was distrusted and raised.",
    "peaks at request": "page cache and a JVM fill what they get, so such a peak shows only that "
    "the request was enough. That was taken as the need.",
    "headroom": "jobs were killed above their final peak, so the peaks mislead, and the tool got "
    "this much headroom.",
    "over limit": "jobs needed more than the ladder's top, and would be lost. Raise the limit.",
}


def print_tuning(out: Terminal, tuning: Tuning) -> None:
    out.say(headline(tuning), "bold")
    out.print()
    print_table(out, _narrow(table(tuning.proposals)), indent=0)
    out.print()
    out.say(COLUMNS, "dim")
    for mark, meaning in meanings(tuning):
        out.say(meaning, lead=f"{mark}: ", hang=2)
    out.print()
    for remark in remarks(tuning):
        out.say(remark, hang=2)


def headline(tuning: Tuning) -> str:
    seen = f"Tuned {counted(len(tuning.proposals), 'tool')} from {counted(tuning.jobs, 'job')}."
    if (total := tuning.held_out) is None or total.recorded_gib_hours is None:
        return f"{seen} No saving can be measured: that needs several jobs, with their requests."
    recorded, saved = total.recorded_gib_hours, total.saved_gib_hours or 0
    return (
        f"{seen} On the latest {counted(total.jobs, 'job')}, held out from a first fit, that "
        f"{_saves(saved)} ({percent(abs(saved) / recorded)}), and "
        f"{percent(total.proposed_retried / total.jobs)} of them are retried, against "
        f"{percent(total.recorded_retried / total.jobs)} on record."
    )


def table(proposals: Sequence[Proposal]) -> Table:
    rows = [[*_cells(each), ", ".join(marks(each).values())] for each in proposals]
    return Table([*_HEADER, "note"], rows, numeric=_HEADER[1:], prose=True, optional=["time"])


def _narrow(wide: Table) -> Table:
    """Put the names last, where long ones can wrap, and spell sizes as 1.5G."""
    rows = []
    for tool, *cells, note in wide.rows:
        cells = [re.sub(r" ([KMGTPE])iB", r"\1", str(cell)) for cell in cells]
        rows.append([*cells, f"{tool} ({note})" if note else tool])
    return wide._replace(header=[*_HEADER[1:], "tool"], rows=rows)


def _cells(proposal: Proposal) -> list[str]:
    peaks, saved = proposal.peaks, proposal.saved_gib_hours
    return [
        proposal.tool,
        f"{proposal.jobs:,}",
        show_size(proposal.usual_request),
        show_size(peaks[len(peaks) // 2] if peaks else None),
        show_size(peaks[-1] if peaks else None),
        show_size(proposal.plan.ladder[0]),
        brief(proposal.walltime.first) if proposal.walltime else "",
        percent(proposal.plan.retried),
        "" if saved is None else "-" * (saved <= -0.005) + show_amount(abs(saved)),
    ]


def marks(proposal: Proposal) -> dict[str, str]:
    """Return what is special about a proposal, by its key in the legend."""
    doubts = proposal.doubts
    applies = {
        "kept": proposal.kept,
        "cautious": proposal.cautious,
        "by size": proposal.plan.sized,
        "short jobs": doubts.get(Doubt.SHORT),
        "peaks at request": doubts.get(Doubt.AT_REQUEST),
        "headroom": doubts.get(Doubt.KILLED_ABOVE_PEAK),
        "over limit": proposal.above_limit,
    }
    words = {"headroom": f"headroom {proposal.headroom:.0%}"}
    return {mark: words.get(mark, mark) for mark, does in applies.items() if does}


def meanings(tuning: Tuning) -> list[tuple[str, str]]:
    used = {mark for proposal in tuning.proposals for mark in marks(proposal)}
    return [(mark, meaning) for mark, meaning in _MEANINGS.items() if mark in used]


def remarks(tuning: Tuning) -> Iterator[str]:
    if tuning.headroom:
        yield f"A job is taken to need {tuning.headroom * 100:g}% more than its peak (--headroom)."
    else:
        yield "With no headroom, every peak is trusted to be the job's need."
    if tuning.assumed_limit:
        yield (
            f"The policy sets no limit, so the new ladders end at {tuning.assumed_limit}. "
            "Its other rules may go further. See --limit."
        )
    if replaced := sum(proposal.override for proposal in tuning.proposals):
        yield (
            f"For {counted(replaced, 'tool')}, the policy replaces the jobs' own requests "
            "(override = true). --no-override turns that off."
        )
    if first := tuning.destinations_first:
        yield f"The OOM rules of {_some(first)} are tried before any tool's ladder."
    for why in dict.fromkeys(tuning.left_out.values()):
        tools = [tool or '""' for tool, reason in tuning.left_out.items() if reason == why]
        yield f"No proposal for {_some(tools)}: {why}."


def change_words(proposal: Proposal) -> str:
    usual, first = show_size(proposal.usual_request), show_size(proposal.plan.ladder[0])
    change = f"keep {first}" if proposal.kept else f"{usual} → {first}" if usual else first
    words = (
        f"{counted(proposal.jobs, 'job')}: {change}, with {percent(proposal.plan.retried)} retried."
    )
    if proposal.kept or not (saved := proposal.saved_gib_hours):
        return words
    return f"{words} On its latest jobs that {_saves(saved)}."


def _saves(gib_hours: float) -> str:
    amount = f"{show_amount(abs(gib_hours))} GiB-hours"
    return f"saves {amount}" if gib_hours >= 0 else f"takes {amount} more"


def ladder_words(proposal: Proposal) -> Iterator[str]:
    plan, walltime = proposal.plan, proposal.walltime
    rungs = " → ".join(map(show_size, plan.ladder))
    if sized := plan.sized:
        factors = ", ".join(f"x{factor:g}" for factor in sized.factors)
        yield f"Memory in MiB: {sized.first.formula()}" + (factors and f", then {factors}")
        yield f"Where the input's size is unknown: {rungs}"
    else:
        yield f"Memory: {rungs}"
    if walltime:
        growth = f", then x{walltime.factor} at each timeout" if walltime.retries else ""
        longest = timedelta(hours=max(sample.hours for sample in proposal.samples))
        yield f"Walltime: {show(walltime.first)}{growth}. The longest run took {show(longest)}."


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if names[_MAX_NAMED:] else ""
    return ", ".join(names[:_MAX_NAMED]) + more
