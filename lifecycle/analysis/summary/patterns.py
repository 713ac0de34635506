"""The users, tools and nodes that need a look: what no single job shows."""

from lifecycle.analysis.efficiency import percent
from lifecycle.analysis.summary.concerns import Concern, ConcernKind
from lifecycle.analysis.summary.groups import Groups
from lifecycle.analysis.summary.requests import MIN_JOBS_FOR_USUAL
from lifecycle.analysis.summary.shortlist import KEPT
from lifecycle.analysis.summary.tally import Hours, Tally
from lifecycle.analysis.summary.totals import Summary
from lifecycle.core.wording import counted

# A user or tool is wasteful if it wastes all of these.
MIN_SHARE_OF_OWN = 0.5  # of the hours that it asked for
MIN_SHARE_OF_ALL = 0.01  # of all that was wasted
MIN_HOURS = 1

Found = list[tuple[Concern, int]]  # each with the number of its jobs


def needs_a_look(summary: Summary, most: int = KEPT) -> list[ConcernKind]:
    """Return each kind of concern, whether or not there is any, with its *most* worst cases."""

    def kind(key: str, title: str, noun: str, found: Found) -> ConcernKind:
        worst = [concern for concern, _ in found[:most]]
        return ConcernKind(key, title, noun, len(found), sum(jobs for _, jobs in found), worst)

    total, tools = summary.total(), summary.groups["tool"]
    return [
        kind("failing_nodes", "Jobs fail here that succeed elsewhere", "node", _failing(summary)),
        kind("wasteful_users", "Waste most", "user", _wasteful(summary.users, total)),
        kind("wasteful_tools", "Waste most", "tool", _wasteful(tools, total)),
        kind("retried_tools", "Usually need a retry", "tool", _retried(tools)),
        *summary.concerns.kinds(summary.now, summary.read, most),
    ]


def _failing(summary: Summary) -> Found:
    found = []
    for name, jobs, failed, elsewhere in summary.nodes.suspects():
        share = percent(elsewhere) if elsewhere else "none"
        text = f"{failed:,} of {counted(jobs, 'job')} failed here, and {share} of such jobs"
        found.append((Concern(name, f"{text} elsewhere"), failed))
    return found


def _wasteful(groups: Groups, total: Tally) -> Found:
    found = []
    for name, tally in groups.ranked():
        memory = _waste(tally.memory, total.memory, "GiB-hours", "memory")
        cores = _waste(tally.cores, total.cores, "core-hours", "cores")
        if name and (memory or cores):
            found.append((Concern(name, "; ".join(filter(None, (memory, cores)))), tally.jobs))
    return found


def _waste(hours: Hours, total: Hours, unit: str, resource: str) -> str | None:
    least = max(MIN_SHARE_OF_OWN * hours.asked, MIN_SHARE_OF_ALL * total.wasted, MIN_HOURS)
    if hours.wasted < least:
        return None
    if hours.failed >= hours.unused or hours.efficiency is None:
        how = "mostly in failed attempts" if hours.unused else "in failed attempts"
    else:
        how = f"using {percent(hours.efficiency)} of the {resource} asked for"
    digits = 0 if hours.wasted >= 100 else 1
    return f"wasted {hours.wasted:,.{digits}f} of {hours.asked:,.{digits}f} {unit}, {how}"


def _retried(tools: Groups) -> Found:
    found = []
    for name, tally in sorted(tools.ranked(), key=lambda tool: -tool[1].retried_jobs):
        if name and tally.jobs >= MIN_JOBS_FOR_USUAL and tally.retried_jobs * 2 > tally.jobs:
            text = f"{tally.retried_jobs:,} of {counted(tally.jobs, 'job')} needed a retry"
            if cause := next(iter(tally.causes), None):
                text += f"; its commonest failure is {cause}"
            found.append((Concern(name, text), tally.retried_jobs))
    return found
