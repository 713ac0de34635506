"""Many jobs in a terminal: their summary, or a line each."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from rich.text import Text

from lifecycle.analysis.summary import Summary, needs_a_look
from lifecycle.core.job import Job
from lifecycle.core.wording import counted
from lifecycle.report import summary_tables as tables
from lifecycle.report.postmortem import print_table
from lifecycle.report.terminal import Terminal
from lifecycle.report.views import Table

T = TypeVar("T")

_GROUPS = 8
_CONCERNS = 5
_PAGE = 500


def print_summary(terminal: Terminal, summary: Summary, top: int | None = None) -> None:
    """Print the summary. Groupings that were asked for take the place of the usual tables."""
    terminal.say(tables.opening(summary), "bold")
    terminal.say(tables.period(summary))
    _section(terminal, "Cost", tables.cost(summary), tables.cost_caveat(summary))
    if not summary.by:
        _section(terminal, "Failed attempts", tables.causes(summary), tables.causes_caveat(summary))
    for noun, outcomes, use, more in tables.breakdowns(
        summary, top or (None if summary.by else _GROUPS)
    ):
        _section(terminal, f"By {noun}", outcomes, more)
        if noun == "tool" and (hint := tables.names_hint(summary)):
            terminal.say(hint, "dim", lead="  ")
        _section(terminal, f"What successes used, by {noun}", use)
    if not summary.by:
        _section(terminal, *tables.named_jobs(summary, _CONCERNS))
    _print_concerns(terminal, summary, top or _CONCERNS)


def _print_concerns(terminal: Terminal, summary: Summary, most: int) -> None:
    kinds = [kind for kind in needs_a_look(summary, most) if kind.found]
    if not kinds:
        terminal.heading("No job needs a look.")
    for kind in kinds:
        table = tables.concerns(kind.noun, kind.worst)
        title = f"Needs a look: {kind.title.lower()} ({counted(kind.found, kind.noun)})"
        rest = kind.found - len(table.rows)
        _section(terminal, Text(title, "yellow"), table, f"and {rest:,} more" if rest else None)


def _section(terminal: Terminal, title: str | Text, table: Table, note: str | None = None) -> None:
    if table.rows or note:
        terminal.heading(title)
        print_table(terminal, table)
    if note:
        terminal.say(note, "dim", lead="  ")


def print_list(terminal: Terminal, jobs: Iterable[Job]) -> None:
    for page in pages(jobs):
        print_table(terminal, tables.fates(page, timed=True), indent=0)


def pages(items: Iterable[T]) -> Iterator[list[T]]:
    """Yield rows a table at a time: its columns can be measured, and memory stays flat."""
    rest = iter(items)
    while page := list(islice(rest, _PAGE)):
        yield page
