"""What ``status`` prints: the live jobs, what each waits for, and whether a handler is there."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

from lifecycle.analysis.explain import headline, waits_for
from lifecycle.core.job import Job
from lifecycle.core.rows import row_of, waiting_since
from lifecycle.core.vocabulary import Phase
from lifecycle.core.wording import counted, listed
from lifecycle.report import views
from lifecycle.report.postmortem import STYLES, print_table
from lifecycle.report.summary import pages, print_list
from lifecycle.report.terminal import Terminal
from lifecycle.report.text import brief, clipped

_MAX_WAIT = 400  # characters
_LATEST = 5


def since(job: Job) -> datetime | None:
    """Return since when the job has been in its present state."""
    started = job.attempts[-1].started_at if job.phase is Phase.RUNNING else None
    return started or waiting_since(job) or job.updated_at


def _age(job: Job, now: datetime) -> str:
    began = since(job)
    return brief(timedelta(seconds=round((now - began).total_seconds()))) if began else ""


def _in_phases(phases: Counter[str]) -> list[str]:
    return [views.in_phase(n, phase) for phase, n in phases.most_common()]


def print_live(
    terminal: Terminal, jobs: Iterable[Job], now: datetime, handler_hosts: Collection[str]
) -> bool:
    """Print the jobs, and tell whether there were any."""
    phases, unattended = Counter[str](), set[str | None]()
    header = ["job", "phase", "attempt", "time", "waits for"]
    for page in pages(jobs):
        phases.update(job.phase for job in page)
        unattended |= _unattended_hosts(page, handler_hosts)
        rows: list[views.Row] = [
            [
                job.id,
                views.Marked(job.phase, views.tone_of(job.phase)),
                str(job.standing.attempt or ""),
                _age(job, now),
                clipped(waits_for(job, now) or "", _MAX_WAIT),
            ]
            for job in page
        ]
        print_table(terminal, views.Table(header, rows, ["attempt", "time"], prose=True), indent=0)
    if phases:
        terminal.heading(f"{counted(phases.total(), 'live job')}: {', '.join(_in_phases(phases))}.")
    _print_missing_handlers(terminal, unattended, handler_hosts)
    return bool(phases)


def print_latest(terminal: Terminal, jobs: Sequence[Job]) -> None:
    """Say how the last jobs ended. Name the latest few, and a few more that did not succeed."""
    if not jobs:
        return
    counts = _in_phases(Counter(job.phase for job in jobs))
    terminal.say(f"Of the last {counted(len(jobs), 'job')} to end, {listed(counts)}.")
    terminal.print()
    others = [job for job in jobs[_LATEST:] if job.phase is not Phase.SUCCEEDED]
    print_list(terminal, [*jobs[:_LATEST], *others[:_LATEST]])
    if others[_LATEST:]:
        terminal.say("For all failures, run: lifecycle replay --phase failed --list", "dim")


def print_one(terminal: Terminal, job: Job, now: datetime, handler_hosts: Collection[str]) -> None:
    terminal.say(headline(job), f"bold {STYLES[views.tone_of(job.phase)]}")
    if awaited := waits_for(job, now):
        terminal.say(awaited, lead="Waits for: ", hang=2)
    if not job.verdict:
        terminal.say(views.retries(job), lead="Retries left: ", hang=2)
    _print_missing_handlers(terminal, _unattended_hosts([job], handler_hosts), handler_hosts)


def _unattended_hosts(jobs: Iterable[Job], handler_hosts: Collection[str]) -> set[str | None]:
    return {row.host for row in map(row_of, jobs) if row.is_unattended(handler_hosts)}


def _print_missing_handlers(
    terminal: Terminal, unattended: Collection[str | None], handler_hosts: Collection[str]
) -> None:
    if not unattended:
        return
    words = "No handler is running. To start one"
    if tied_to := listed(sorted(filter(None, unattended))):
        where = f" on {tied_to}" if handler_hosts else ""
        words = (
            f"No handler is running{where}. Work begun on {tied_to} needs one there. To start it"
        )
    terminal.say(f"{words}, run: lifecycle handler", "yellow")
