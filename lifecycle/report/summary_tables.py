"""The summary of many jobs, as the sentences and tables that the terminal and the page share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lifecycle.analysis.efficiency import percent
from lifecycle.analysis.explain import fate
from lifecycle.analysis.local_time import local
from lifecycle.analysis.names import without_numbers
from lifecycle.analysis.summary import Summary
from lifecycle.analysis.summary.concerns import Concern
from lifecycle.analysis.summary.groups import LABEL_PREFIX, MAX_GROUPS, label_of
from lifecycle.analysis.summary.tally import SUCCEEDED, Hours, Tally
from lifecycle.core.errors import quoted, suggestion
from lifecycle.core.job import Job
from lifecycle.core.machine import FINAL
from lifecycle.core.rows import from_us
from lifecycle.core.vocabulary import Phase
from lifecycle.core.wording import counted, listed
from lifecycle.report.text import clipped, show_amount, show_size
from lifecycle.report.views import Marked, Row, Table, in_phase, tone_of

_MAX_SENTENCE = 300
_MIN_NUMBERED_NAMES = 4


class Breakdown(NamedTuple):
    noun: str
    outcomes: Table
    use: Table
    more: str | None  # what the tables leave out


def phases(summary: Summary) -> list[tuple[Phase, int]]:
    order = [*FINAL, *(phase for phase in Phase if phase not in FINAL)]
    return [(phase, summary.phases[phase]) for phase in order if phase in summary.phases]


def opening(summary: Summary) -> str:
    counts = [in_phase(count, phase) for phase, count in phases(summary)]
    opening = f"{counted(summary.jobs, 'job')}: {listed(counts, len(counts))}."
    retried = summary.total().retried_jobs
    return f"{opening} {retried:,} needed a retry." if retried else opening


def period(summary: Summary) -> str:
    total = summary.total()
    words = f"{counted(total.attempts, 'attempt')}, of which {total.failed_attempts:,} failed"
    if summary.first_us is not None and summary.last_us is not None:
        first, last = local(from_us(summary.first_us)), local(from_us(summary.last_us))
        end = f"{last:%H:%M %Z}" if first.date() == last.date() else f"{last:%Y-%m-%d %H:%M %Z}"
        words += f", from {first:%Y-%m-%d %H:%M} to {end}"
    return f"{words}."


def cost(summary: Summary) -> Table:
    total, known = summary.total(), summary.known

    def column(hours: Hours, asked: int, used: int) -> list[str]:
        def part(amount: float) -> str:
            return show_amount(amount) + (
                f" ({percent(amount / hours.asked)})" if hours.asked else ""
            )

        cells = [show_amount(hours.asked), part(hours.failed), part(hours.unused)]
        shown = zip(cells, (asked, asked, used), strict=True)
        return [cell if is_known else "not known" for cell, is_known in shown]

    rows = zip(
        ["asked for", "lost to failed attempts", "lost to over-asking"],
        column(total.cores, known.cores, known.cpu_time),
        column(total.memory, known.memory, known.peak),
        strict=True,
    )
    header = ["", "core-hours", "GiB-hours"]
    return Table(header, list(rows) if known.cores or known.memory else [], header[1:])


def cost_caveat(summary: Summary) -> str | None:
    """Say how many attempts the figures leave out, since the records are silent on them."""
    known, total = summary.known, summary.total()
    ended, succeeded = (
        total.attempts - total.outcomes.get(None, 0),
        total.outcomes.get(SUCCEEDED, 0),
    )
    if not known.cores and not known.memory:
        lacking = "what attempts asked for" if known.time else "how long attempts ran"
        return f"The cost is not known: the records do not say {lacking}." if ended else None
    gaps = [
        f"{what} {whole - part:,} of {counted(whole, *noun)}"
        for what, part, whole, noun in [
            ("core-hours for", known.cores, ended, ["attempt"]),
            ("GiB-hours for", known.memory, ended, ["attempt"]),
            ("the CPU time of", known.cpu_time, succeeded, ["success", "successes"]),
            ("the peak memory of", known.peak, succeeded, ["success", "successes"]),
        ]
        if 0 < part < whole
    ]
    caveats = [f"Not known: {'; '.join(gaps)}."] if gaps else []
    if known.peak_at_request:
        successes = counted(known.peak_at_request, "success", "successes")
        caveats.append(
            f"For {successes} the peak is at the request. That may be file cache, and hide waste."
        )
    return " ".join(caveats) or None


def causes(summary: Summary) -> Table:
    rows: list[Row] = [
        [Marked(cause, tone_of(cause)), f"{t.attempts:,}", *_hours(t.cores.asked, t.memory.asked)]
        for cause, t in summary.causes.ranked()
    ]
    header = ["cause", "attempts", "core-hours", "GiB-hours"]
    return Table(header, rows, header[1:], optional=["core-hours"])


def causes_caveat(summary: Summary) -> str | None:
    if not summary.known.inferred:
        return None
    return f"For {counted(summary.known.inferred, 'attempt')} the cause is inferred, not reported."


def breakdowns(summary: Summary, most: int | None) -> Iterator[Breakdown]:
    """Yield the groupings that were asked for, or else the usual ones, cut to *most* rows."""
    usual = {"tool": summary.groups["tool"], "user": summary.users} | summary.groups
    for key, groups in ({key: summary.groups[key] for key in summary.by} or usual).items():
        ranked, noun = groups.ranked(), key.removeprefix(LABEL_PREFIX)
        if not any(name for name, _ in ranked):
            continue
        shown = [(name or "(none)", tally) for name, tally in ranked[:most]]
        more = f"and {len(ranked) - len(shown):,} more" if len(ranked) > len(shown) else None
        if groups.others.jobs:
            others = f"others past the first {MAX_GROUPS:,}"
            more = f"{more}, and {others}" if more else f"and {others}"
        use = _use(noun, shown if summary.by or key in ("tool", "user") else [])
        yield Breakdown(noun, _outcomes(noun, shown), use, more)


def _outcomes(noun: str, groups: Iterable[tuple[str, Tally]]) -> Table:
    rows = [
        [
            name,
            *(f"{n:,}" for n in (tally.jobs, tally.failed_jobs, tally.attempts)),
            *_hours(tally.cores.wasted, tally.memory.wasted),
            ", ".join(f"{cause} {n:,}" for cause, n in tally.causes.items()),
        ]
        for name, tally in groups
    ]
    numeric = ["jobs", "failed", "attempts", "wasted core-h", "wasted GiB-h"]
    optional = ["attempts", "wasted core-h", "failed"]
    return Table([noun, *numeric, "failed attempts"], rows, numeric, True, optional)


def _use(noun: str, groups: Iterable[tuple[str, Tally]]) -> Table:
    rows = []
    for name, tally in groups:
        shares = tally.memory.efficiency, tally.cores.efficiency
        cells = ["" if share is None else percent(share) for share in shares]
        cells += [show_size(tally.peak(percentile)) for percentile in (50, 95, 100)]
        if any(cells):
            rows.append([name, *cells])
    numeric = ["memory used", "CPU used", "median peak", "95th pct", "largest"]
    return Table([noun, *numeric], rows, numeric, optional=["95th pct", "median peak"])


def _hours(*amounts: float) -> list[str]:
    return [show_amount(amount) if amount else "" for amount in amounts]


def grouping_remarks(summary: Summary) -> Iterator[str]:
    """Say why a grouping that was asked for is empty, and where names could be read as one."""
    for key in summary.by:
        if summary.jobs and not any(summary.groups[key]):
            if (label := label_of(key)) is None:
                yield f"--by {key}: the records give no job's {key}."
            else:
                known = [*sorted(summary.label_keys), "tool", "destination", "node", "day", "week"]
                yield f"--by: no job has the label {quoted(label)}. {suggestion(label, known)}"


def names_hint(summary: Summary) -> str | None:
    patterns = Counter(map(without_numbers, summary.groups["tool"]))
    for pattern, count in patterns.most_common(1):
        if count >= _MIN_NUMBERED_NAMES:
            return f"{count:,} names match {pattern}. To read them as one: --group-names auto"
    return None


def concerns(noun: str, found: Iterable[Concern]) -> Table:
    rows = [[it.name, it.tool, clipped(it.text, _MAX_SENTENCE)] for it in found]
    return Table([noun, "tool", "what"], rows, prose=True, optional=["tool"])


def fates(jobs: Sequence[Job], *, timed: bool = False) -> Table:
    rows: list[Row] = [
        [job.id, job.tool, Marked(clipped(fate(job), _MAX_SENTENCE), tone_of(job.phase))]
        for job in jobs
    ]
    heads = ["job", "tool", "what became of it"]
    if timed:
        heads.insert(2, "last entry")
        times = (f"{local(job.updated_at):%b %d %H:%M}" if job.updated_at else "" for job in jobs)
        rows = [[*row[:2], time, *row[2:]] for row, time in zip(rows, times, strict=True)]
    return Table(heads, rows, prose=True, optional=["tool", "last entry"])


def named_jobs(summary: Summary, most_failed: int) -> tuple[str, Table]:
    """Return a title and the jobs to name: all if they are few, or else the latest to fail."""
    if summary.first.offered == summary.jobs:
        return "Jobs", fates([log.job for log in summary.first.logs(summary.read)])
    logs = summary.latest_failed.logs(summary.read, most_failed)
    return "Latest failed jobs", fates([log.job for log in logs])
