"""The summary as JSON. Keys may be added here; none may be renamed or removed."""

from lifecycle.analysis.summary import Summary, needs_a_look
from lifecycle.analysis.summary.concerns import Concern, ConcernKind
from lifecycle.analysis.summary.shortlist import KEPT
from lifecycle.analysis.summary.tally import Tally
from lifecycle.analysis.summary.totals import Coverage
from lifecycle.core.rows import from_us
from lifecycle.core.vocabulary import Cause, Result
from lifecycle.report.as_json import Json, iso

OUTCOMES = (*Result, *Cause)


def summary_to_json(summary: Summary, top: int | None = None) -> Json:
    known, total = summary.known, summary.total()
    first, last = (
        None if at is None else from_us(at) for at in (summary.first_us, summary.last_us)
    )
    return {
        "jobs": summary.jobs,
        "phases": dict(summary.phases),
        "first_at": iso(first),
        "last_at": iso(last),
        **_cost(total, known),
        **_use(total),
        "inferred": known.inferred,
        "peaks_at_request": known.peak_at_request,
        "by_cause": {cause: _cost(tally, known) for cause, tally in summary.causes.ranked()},
        **{f"by_{key}": groups_to_json(summary, key, top) for key in summary.groups},
        "needs_a_look": {kind.key: _kind(kind) for kind in needs_a_look(summary, KEPT)},
    }


def groups_to_json(summary: Summary, key: str, top: int | None = None) -> list[Json]:
    groups = summary.groups[key]
    named: list[tuple[str | None, Tally]] = [*groups.ranked()]
    if groups.others.jobs:
        named.append((None, groups.others))
    return [{key: name} | _group(tally, summary.known) for name, tally in named[:top]]


def group_keys() -> list[str]:
    """Return the keys that a group has beside its name."""
    return list(_group(Tally(), Coverage()))


def _group(tally: Tally, known: Coverage) -> Json:
    jobs = {"jobs": tally.jobs, "failed_jobs": tally.failed_jobs}
    return jobs | {"retried_jobs": tally.retried_jobs} | _cost(tally, known) | _use(tally)


def _cost(tally: Tally, known: Coverage) -> Json:
    outcomes = {name: n for name in OUTCOMES if (n := tally.outcomes.get(name))}
    hours = [
        ("core_hours", tally.cores.asked, known.cores),
        ("core_hours_failed", tally.cores.failed, known.cores),
        ("core_hours_unused", tally.cores.unused, known.cpu_time),
        ("gib_hours", tally.memory.asked, known.memory),
        ("gib_hours_failed", tally.memory.failed, known.memory),
        ("gib_hours_unused", tally.memory.unused, known.peak),
    ]
    return {"attempts": tally.attempts, "outcomes": outcomes} | {
        key: round(amount, 6) if is_known else None for key, amount, is_known in hours
    }


def _use(tally: Tally) -> Json:
    memory, cpu = tally.memory.efficiency, tally.cores.efficiency
    return {
        "memory_efficiency": memory and round(memory, 6),
        "cpu_efficiency": cpu and round(cpu, 6),
        "peak_median_bytes": tally.peak(50),
        "peak_p95_bytes": tally.peak(95),
        "peak_max_bytes": tally.peak(100),
    }


def _kind(kind: ConcernKind) -> Json:
    def case(concern: Concern) -> Json:
        named = {"job": None, "tool": concern.tool or None, kind.noun: concern.name}
        return named | {"text": concern.text}

    return {"jobs": kind.jobs, "worst": [case(concern) for concern in kind.worst]}
