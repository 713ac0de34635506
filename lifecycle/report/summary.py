"""Many jobs in a terminal: their summary, or a line each."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from rich.text import Text

from lifecycle.analysis.summary import Summary
from lifecycle.core.job import Job
from lifecycle.core.wording import counted
from lifecycle.report import summary_tables
from lifecycle.report.postmortem import print_table
from lifecycle.report.terminal import Terminal
from lifecycle.report.views import Table

T = TypeVar("T")

_GROUPS = 8
_CONCERNS = 5
_PAGE = 500


def print_summary(terminal: Terminal, summary: Summary, *, secrets: bool = False) -> None:
    terminal.say(summary_tables.opening(summary), "bold")
    terminal.say(summary_tables.period(summary))
    _section(terminal, "Cost", summary_tables.cost(summary), summary_tables.cost_caveat(summary))
    _section(
        terminal,
        "Failed attempts",
        summary_tables.causes(summary),
        summary_tables.causes_caveat(summary),
    )
    for title, table, more in summary_tables.breakdowns(summary, _GROUPS):
        _section(terminal, title, table, more)

    title, jobs = summary_tables.named_jobs(summary, secrets=secrets)
    few = len(jobs) == summary.total.jobs
    _section(terminal, title, summary_tables.fates(jobs if few else jobs[:_CONCERNS]))

    kinds = [kind for kind in summary.concerns.kinds(summary.now, secrets=secrets) if kind.jobs]
    if not kinds:
        terminal.heading("No job needs a look.")
    for kind in kinds:
        table = summary_tables.concerns(kind.worst[:_CONCERNS])
        title = f"Needs a look: {kind.title.lower()} ({counted(kind.jobs, 'job')})"
        rest = kind.jobs - len(table.rows)
        _section(terminal, Text(title, "yellow"), table, f"and {rest:,} more" if rest else None)


def _section(terminal: Terminal, title: str | Text, table: Table, note: str | None = None) -> None:
    if table.rows or note:
        terminal.heading(title)
        print_table(terminal, table)
    if note:
        terminal.say(note, "dim", lead="  ")


def print_list(terminal: Terminal, jobs: Iterable[Job]) -> None:
    for page in pages(jobs):
        print_table(terminal, summary_tables.fates(page, timed=True), indent=0)


def pages(items: Iterable[T]) -> Iterator[list[T]]:
    """Yield rows a table at a time: its columns can be measured, and memory stays flat."""
    rest = iter(items)
    while page := list(islice(rest, _PAGE)):
        yield page
