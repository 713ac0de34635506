"""What the terminal and the page both show of one job, before either lays it out."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lifecycle.analysis.efficiency import (
    cpu_efficiency,
    memory_efficiency,
    peak_tells_little,
    percent,
)
from lifecycle.analysis.explain import owed_words
from lifecycle.analysis.explain_amounts import jumps
from lifecycle.analysis.explain_story import Line, Tone
from lifecycle.core.attempt import Attempt
from lifecycle.core.job import Job
from lifecycle.core.rows import is_inferred
from lifecycle.core.units import show
from lifecycle.core.vocabulary import Cause, Phase
from lifecycle.core.wording import counted, listed, with_words
from lifecycle.report.text import brief, clipped

_TAIL_LINES = 8
_MAX_TAIL_LINE = 400
_MAX_DEBTS = 50
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,20}[mK]")

_TONES = {
    **dict.fromkeys([*Cause, "failed"], Tone.BAD),
    **dict.fromkeys(["cancelled", "cancelling", "blocked"], Tone.NOTICE),
    "succeeded": Tone.GOOD,
}


class Marked(NamedTuple):
    text: str
    tone: Tone


Row = Sequence[str | Marked]


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Row]
    numeric: Collection[str] = ()
    prose: bool = False  # the last column holds sentences
    optional: Sequence[str] = ()  # columns that give way in a narrow terminal, in this order


def tone_of(phase_or_outcome: str | None) -> Tone:
    return _TONES.get(phase_or_outcome or "", Tone.PLAIN)


def in_phase(count: int, phase: str) -> str:
    return f"{count:,} {'in backoff' if phase == Phase.BACKOFF else phase.replace('_', ' ')}"


def attempts(job: Job) -> Table:
    jumped = {jump.attempt for jump in jumps(job)}
    header = ["#", "destination", "memory", "peak", "walltime", "queued", "ran", "outcome"]
    rows = [_attempt(job, attempt, attempt.number in jumped) for attempt in job.attempts]
    # The history gives all of these again.
    optional = ["queued", "peak", "walltime", "destination", "ran"]
    return Table(header, rows, header[2:7], optional=optional)


def _attempt(job: Job, attempt: Attempt, jumped: bool) -> list[str | Marked]:
    given, peak = attempt.resources, attempt.ending and attempt.ending.peak_memory
    return [
        str(attempt.number),
        attempt.destination.id if attempt.destination else "",
        Marked(f"JUMP {given.memory}", Tone.BAD) if jumped else str(given.memory or ""),
        str(peak or ""),
        show(given.walltime) if given.walltime else "",
        *("" if span is None else brief(span) for span in (attempt.time_queued, attempt.time_run)),
        Marked(outcome(job, attempt), tone_of(attempt.outcome)),
    ]


def outcome(job: Job, attempt: Attempt) -> str:
    if attempt.outcome is None:
        return "not recorded" if attempt.closed else f"({job.phase})"
    return f"{attempt.outcome} (inferred)" if is_inferred(attempt) else attempt.outcome


def efficiency(job: Job) -> str | None:
    """Say how much the last attempt that ended used of what it was given."""
    if (attempt := next((a for a in reversed(job.attempts) if a.ending), None)) is None:
        return None
    given, ran, parts = attempt.resources, attempt.time_run, []
    if (memory := memory_efficiency(attempt)) is not None:
        parts.append(f"{percent(memory)} of its {given.memory}")
    if (cpu := cpu_efficiency(attempt)) is not None:
        parts.append(f"{percent(cpu)} of its {counted(given.cores or 0, 'core')}")
    if ran is not None and given.walltime:
        parts.append(f"{percent(ran / given.walltime)} of its {show(given.walltime)}")
    words = f"attempt {attempt.number} used {listed(parts)}"
    if peak_tells_little(attempt):
        words += "; a peak at the request may be file cache, and tells little of the need"
    return words if parts else None


def restart(line: Line) -> str:
    return f"Restart: {line.entry.writer} takes over from {line.took_over_from}"


def stderr_tail(stderr: str | None) -> list[str]:
    """Return the last lines as a terminal would have left them, less their colours."""
    lines = (stderr or "").rstrip().split("\n")[-_TAIL_LINES:]
    shown = (_COLOUR.sub("", line.rstrip().rpartition("\r")[2]).expandtabs(4) for line in lines)
    return [clipped(line, _MAX_TAIL_LINE) for line in shown if line]


def retries(job: Job) -> str:
    if job.observed:
        return "not known, since its host decides"
    if job.verdict:
        return "none, since it has its verdict"
    left = job.retries_left
    some = ", ".join(f"{cause} {n}" for cause, n in left.items() if n)
    return f"{some}; none for other causes" if some else "none"


def left_over(job: Job) -> list[tuple[str, str]]:
    """Return what is owed beside clean-up, and what was kept, each under a title."""
    lines = [("Kill owed", f"the stray submission {id}") for _, id in job.strays]
    for notice in job.notices[:1]:
        failed = f", after {counted(notice.tries, 'failed try', 'failed tries')}"
        words = f"of the verdict at entry {notice.seq}{failed if notice.tries else ''}"
        lines.append(("Notice owed", with_words(words, notice.message)))
    return lines + [("Kept", owed_words(kept)) for kept in job.kept[-_MAX_DEBTS:]]


def cleanup(job: Job) -> Table:
    owed = job.cleanup_owed
    rows = [
        [
            debt.resource,
            debt.node,
            str(debt.attempt),
            with_words(counted(debt.tries, "try", "tries"), debt.message) if debt.tries else "",
        ]
        for debt in owed[:_MAX_DEBTS]
    ]
    if len(owed) > _MAX_DEBTS:
        rows.append([f"and {len(owed) - _MAX_DEBTS:,} more", "", "", ""])
    return Table(["resource", "node", "attempt", "failed releases"], rows, prose=True)


def nothing_owed(job: Job) -> str:
    held = sorted(job.ledger.open.values(), key=lambda debt: debt.order)
    return f"none yet; in use: {listed([owed_words(debt) for debt in held])}" if held else "none"
