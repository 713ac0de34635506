"""What ``status`` prints: the live jobs, what each waits for, and whether a handler is there."""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby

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
_UNSUCCESSFUL = 20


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
    table = _LiveTable(now, handler_hosts)
    table.print(terminal, jobs)
    if phases := table.phases:
        terminal.heading(f"{counted(phases.total(), 'live job')}: {', '.join(_in_phases(phases))}.")
    _print_missing_handlers(terminal, table.unattended, handler_hosts)
    return bool(phases)


def print_array(
    terminal: Terminal, name: str, jobs: Iterable[Job], now: datetime, hosts: Collection[str]
) -> None:
    """Print an array's live jobs, those that ended badly, and how all of them stand."""
    table, settled, unsuccessful = _LiveTable(now, hosts), Counter[str](), list[Job]()

    def live() -> Iterator[Job]:
        for job in jobs:
            if not job.settled:
                yield job
                continue
            settled[job.phase] += 1
            if job.phase is not Phase.SUCCEEDED and len(unsuccessful) < _UNSUCCESSFUL:
                unsuccessful.append(job)

    table.print(terminal, live())
    if table.phases:
        terminal.print()
    if unsuccessful:
        print_list(terminal, unsuccessful)
        if more := settled.total() - settled[Phase.SUCCEEDED] - len(unsuccessful):
            terminal.say(f"and {more:,} more, which replay --list shows", "dim")
        terminal.print()
    phases = settled + table.phases
    counts = listed(_in_phases(phases), len(phases))
    terminal.say(f"Array {name} has {counted(phases.total(), 'job')}: {counts}.", "bold")
    _print_missing_handlers(terminal, table.unattended, hosts)


class _LiveTable:
    """Neighbours in an array that wait for the same thing share a row."""

    def __init__(self, now: datetime, handler_hosts: Collection[str]) -> None:
        self.phases = Counter[str]()
        self.unattended = set[str | None]()  # the hosts of jobs that lack a handler
        self._now, self._handler_hosts = now, handler_hosts

    def print(self, terminal: Terminal, jobs: Iterable[Job]) -> None:
        header = ["job", "phase", "attempt", "time", "waits for"]
        for rows in pages(self._rows(jobs)):
            table = views.Table(header, rows, ["attempt", "time"], prose=True)
            print_table(terminal, table, indent=0)

    def _state(self, job: Job) -> tuple[str, Phase, int, str]:
        awaited = clipped(waits_for(job, self._now) or "", _MAX_WAIT)
        return job.created.array or job.id, job.phase, job.standing.attempt, awaited

    def _rows(self, jobs: Iterable[Job]) -> Iterator[views.Row]:
        for (_, phase, attempt, awaited), alike in groupby(map(self._count, jobs), self._state):
            first = next(alike)
            name = first.id
            for more, last in deque(enumerate(alike, 1), maxlen=1):
                name = f"{first.id} to {last.id} ({more + 1:,})"
            marked = views.Marked(phase, views.tone_of(phase))
            yield [name, marked, str(attempt or ""), _age(first, self._now), awaited]

    def _count(self, job: Job) -> Job:
        self.phases[job.phase] += 1
        self.unattended |= _unattended_hosts(job, self._handler_hosts)
        return job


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
    terminal.say(opening := headline(job), f"bold {STYLES[views.tone_of(job.phase)]}")
    if (awaited := waits_for(job, now)) and awaited not in opening:
        terminal.say(awaited, lead="Waits for: ", hang=2)
    if not job.verdict:
        terminal.say(views.retries(job), lead="Retries left: ", hang=2)
    _print_missing_handlers(terminal, _unattended_hosts(job, handler_hosts), handler_hosts)


def _unattended_hosts(job: Job, handler_hosts: Collection[str]) -> set[str | None]:
    return {job.host} if row_of(job).is_unattended(handler_hosts) else set()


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
