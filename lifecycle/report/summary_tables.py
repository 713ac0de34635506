"""The summary of many jobs: its sentences and tables, and its JSON."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from lifecycle.analysis.explain import fate, listed
from lifecycle.analysis.summary.concerns import Concern
from lifecycle.analysis.summary.totals import MAX_GROUPS, Groups, Summary, Tally
from lifecycle.core.job import Job
from lifecycle.core.machine import FINAL
from lifecycle.core.vocabulary import Cause, Phase, Result
from lifecycle.core.wording import counted
from lifecycle.report.as_json import Json, iso
from lifecycle.report.text import clipped, local, show_amount
from lifecycle.report.views import Marked, Row, Table, in_phase, tone_of

_MAX_SENTENCE = 300


def phases(summary: Summary) -> list[tuple[Phase, int]]:
    order = [*FINAL, *(phase for phase in Phase if phase not in FINAL)]
    return [(phase, summary.phases[phase]) for phase in order if summary.phases[phase]]


def opening(summary: Summary) -> str:
    counts = [in_phase(count, phase) for phase, count in phases(summary)]
    return f"{counted(summary.total.jobs, 'job')}: {listed(counts, len(counts))}."


def period(summary: Summary) -> str:
    total = summary.total
    words = f"{counted(total.attempts, 'attempt')}, of which {total.failed_attempts:,} failed"
    if summary.first_at and summary.last_at:
        first, last = local(summary.first_at), local(summary.last_at)
        end = f"{last:%H:%M %Z}" if first.date() == last.date() else f"{last:%Y-%m-%d %H:%M %Z}"
        words += f", from {first:%Y-%m-%d %H:%M} to {end}"
    return f"{words}."


def cost(summary: Summary) -> Table:
    total, measured = summary.total, summary.measured

    def row(label: str, part: str, *known: str) -> list[str]:
        cells = [label]
        for unit, needs in zip(("core_hours", "gib_hours"), known, strict=True):
            amount, whole = getattr(total, unit + part), getattr(total, unit)
            share = f" ({amount / whole:.0%})" if part and whole else ""
            cells.append(show_amount(amount) + share if measured[needs] else "not known")
        return cells

    rows = [
        row("asked for", "", "cores", "memory"),
        row("lost to failed attempts", "_failed", "cores", "memory"),
        row("lost to over-asking", "_unused", "cpu_time", "peak"),
    ]
    header = ["", "core-hours", "GiB-hours"]
    return Table(header, rows if measured["cores"] or measured["memory"] else [], header[1:])


def cost_caveat(summary: Summary) -> str | None:
    """Say how many attempts the figures leave out, since the records are silent on them."""
    measured, total = summary.measured, summary.total
    ended, succeeded = sum(total.outcomes.values()), total.outcomes.get(Result.SUCCEEDED, 0)
    if not measured["cores"] and not measured["memory"]:
        lacking = "what attempts asked for" if measured["time"] else "how long attempts ran"
        return f"The cost is not known: the records do not say {lacking}." if ended else None
    gaps = [
        f"{what} {whole - measured[key]:,} of {counted(whole, *noun)}"
        for what, key, whole, noun in [
            ("core-hours for", "cores", ended, ["attempt"]),
            ("GiB-hours for", "memory", ended, ["attempt"]),
            ("the CPU time of", "cpu_time", succeeded, ["success", "successes"]),
            ("the peak memory of", "peak", succeeded, ["success", "successes"]),
        ]
        if 0 < measured[key] < whole
    ]
    return f"Not known: {'; '.join(gaps)}." if gaps else None


def causes(summary: Summary) -> Table:
    rows: list[Row] = [
        [
            Marked(cause, tone_of(cause)),
            f"{tally.attempts:,}",
            show_amount(tally.core_hours) if tally.core_hours else "",
            show_amount(tally.gib_hours) if tally.gib_hours else "",
        ]
        for cause, tally in summary.by_cause.ranked()
    ]
    header = ["cause", "attempts", "core-hours", "GiB-hours"]
    return Table(header, rows, header[1:], optional=["core-hours"])


def causes_caveat(summary: Summary) -> str | None:
    if not summary.inferred:
        return None
    return f"For {counted(summary.inferred, 'attempt')} the cause is inferred, not reported."


def breakdowns(summary: Summary, most: int) -> Iterator[tuple[str, Table, str | None]]:
    """Yield the title, table and footnote of the tools, the destinations and the nodes."""
    for noun, groups in _groupings(summary):
        ranked = groups.ranked()
        if not any(name for name, _ in ranked):
            continue
        rows = [_group(name or "(none)", tally, noun == "tool") for name, tally in ranked[:most]]
        header = [noun, "jobs", "failed", "attempts", "succeeded", "lost core-h", "lost GiB-h"]
        header += ["unused GiB-h", "failed attempts"]
        optional = ["unused GiB-h", "lost core-h", "succeeded", "lost GiB-h"]
        optional += ["attempts"] if noun == "tool" else []
        table = Table(header, rows, header[1:-1], prose=True, optional=optional)
        more = counted(len(ranked) - most, f"more {noun}") if len(ranked) > most else None
        if groups.others.attempts or groups.others.jobs:
            more = f"{more}, and others past the first {MAX_GROUPS:,}"
        yield f"By {noun}", table, more and f"and {more}"


def _groupings(summary: Summary) -> list[tuple[str, Groups]]:
    return [("tool", summary.tools), ("destination", summary.destinations), ("node", summary.nodes)]


def _group(name: str, tally: Tally, has_jobs: bool) -> Row:
    lost = tally.core_hours_failed, tally.gib_hours_failed, tally.gib_hours_unused
    return [
        name,
        *(f"{n:,}" if has_jobs else "" for n in (tally.jobs, tally.failed_jobs)),
        f"{tally.attempts:,}",
        "" if has_jobs else f"{tally.outcomes.get(Result.SUCCEEDED, 0):,}",
        *(show_amount(hours) if hours else "" for hours in lost),
        ", ".join(f"{cause} {n:,}" for cause, n in tally.causes.items()),
    ]


def concerns(found: Iterable[Concern]) -> Table:
    rows = [[f.job, f.tool, clipped(f.text, _MAX_SENTENCE)] for f in found]
    return Table(["job", "tool", "what"], rows, prose=True, optional=["tool"])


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


def named_jobs(summary: Summary, *, secrets: bool) -> tuple[str, list[Job]]:
    """Return a title and the jobs to name: all if they are few, or else the latest to fail."""
    few = summary.latest.offered == summary.total.jobs
    logs = (summary.latest if few else summary.latest_failed).logs(secrets=secrets)
    return "Jobs" if few else "Latest failed jobs", [log.job for log in logs]


def summary_to_json(summary: Summary, *, secrets: bool = False) -> Json:
    measured = summary.measured
    return {
        "jobs": summary.total.jobs,
        "phases": dict(summary.phases),
        "first_at": iso(summary.first_at),
        "last_at": iso(summary.last_at),
        **_tally(summary.total, measured),
        "inferred": summary.inferred,
        "by_cause": {cause: _tally(t, measured) for cause, t in summary.by_cause.ranked()},
        **{f"by_{noun}": _groups(noun, groups, measured) for noun, groups in _groupings(summary)},
        "needs_a_look": {
            kind.key: {
                "jobs": kind.jobs,
                "worst": [
                    {"job": f.job, "tool": f.tool or None, "text": f.text} for f in kind.worst
                ],
            }
            for kind in summary.concerns.kinds(summary.now, secrets=secrets)
        },
    }


def _groups(noun: str, groups: Groups, measured: Mapping[str, int]) -> list[Json]:
    named: list[tuple[str | None, Tally]] = [*groups.ranked()]
    if groups.others.attempts or groups.others.jobs:
        named.append((None, groups.others))
    return [
        {noun: name}
        | ({"jobs": tally.jobs, "failed_jobs": tally.failed_jobs} if noun == "tool" else {})
        | _tally(tally, measured)
        for name, tally in named
    ]


def _tally(tally: Tally, measured: Mapping[str, int]) -> Json:
    needs = {
        **dict.fromkeys(["core_hours", "core_hours_failed"], "cores"),
        "core_hours_unused": "cpu_time",
        **dict.fromkeys(["gib_hours", "gib_hours_failed"], "memory"),
        "gib_hours_unused": "peak",
    }
    outcomes = {name: n for name in (*Result, *Cause) if (n := tally.outcomes.get(name))}
    return {"attempts": tally.attempts, "outcomes": outcomes} | {
        key: round(getattr(tally, key), 6) if measured[need] else None
        for key, need in needs.items()
    }
