"""One job's postmortem, in a terminal."""

from collections.abc import Sequence
from datetime import date

from rich.text import Text

from lifecycle.analysis.explain import headline
from lifecycle.analysis.explain_story import Line, Tone, abridged, story
from lifecycle.analysis.local_time import local
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.report import views
from lifecycle.report.terminal import Cell, Terminal, styled
from lifecycle.report.text import clipped

STYLES = {
    Tone.PLAIN: "",
    Tone.GOOD: "green",
    Tone.BAD: "red",
    Tone.DECISION: "cyan",
    Tone.NOTICE: "yellow",
}

_ROOMY = 60  # columns; with fewer, nothing is indented under an entry's time
_LABEL_WIDTH = 8
_MAX_DETAIL = 2_000


def print_postmortem(terminal: Terminal, log: Log, *, note: str | None = None) -> None:
    """Print the job's fate and any *note*, its attempts, its history, and what is left."""
    job = log.job
    terminal.say(headline(job), f"bold {STYLES[views.tone_of(job.phase)]}")
    if note:
        terminal.say(note, "yellow")
    if job.attempts:
        terminal.print()
        print_table(terminal, views.attempts(job))
    _print_story(terminal, story(log))
    _print_what_is_left(terminal, job)


def print_table(terminal: Terminal, table: views.Table, indent: int = 2) -> None:
    rows = [[_cell(cell) for cell in row] for row in table.rows]
    terminal.table(
        table.header,
        rows,
        right=table.numeric,
        optional=table.optional,
        prose=table.prose,
        indent=indent,
    )


def _cell(cell: str | views.Marked) -> Cell:
    return cell if isinstance(cell, str) else styled(cell.text, STYLES[cell.tone])


def _print_story(terminal: Terminal, lines: Sequence[Line]) -> None:
    times = [local(line.entry.at) for line in lines if line.entry.at]
    day: date | None = times[0].date() if times else None
    terminal.heading(
        Text.assemble("History", (f", from {times[0]:%Y-%m-%d %Z}" if times else "", "not bold"))
    )
    digits = len(str(lines[-1].entry.seq))
    gutter = 2 + digits + 2 + (len("00:00:00  ") if times else 0)
    margin = " " * (gutter if terminal.width >= _ROOMY else digits + 4)
    attempt = 0
    for line in abridged(lines):
        if isinstance(line, str):
            terminal.say(f"... {line}", "dim", lead=margin)
            continue
        if line.attempt != attempt:
            attempt = line.attempt
            terminal.heading(f"Attempt {attempt}")
        at = line.entry.at and local(line.entry.at)
        if at and at.date() != day:
            day = at.date()
            terminal.say(f"{at:%Y-%m-%d %Z}", "dim", lead=" " * (digits + 4))
        if line.took_over_from:
            terminal.say(
                views.restart(line),
                "magenta",
                lead=styled(f"  {'-' * (len(margin) - 4)}  ", "magenta"),
            )
        clock = f"{at:%H:%M:%S}" if at else ""
        lead = styled(f"  {line.entry.seq:>{digits}}  {clock}".ljust(gutter), "dim")
        terminal.say(line.note.text, STYLES[line.note.tone], lead=lead, hang=len(margin))
        _print_details(terminal, line, margin + "  " if terminal.width >= _ROOMY else margin)


def _print_details(terminal: Terminal, line: Line, margin: str) -> None:
    roomy = terminal.width >= _ROOMY
    for label, text, tone in line.note.details:
        style = STYLES[tone]
        label = label.ljust(_LABEL_WIDTH + 1) if roomy else f"{label}:"
        lead = styled(f"{margin}{label} ", f"bold {style}" if style else "dim")
        hang = None if roomy else len(margin) + 2
        terminal.say(clipped(text, _MAX_DETAIL), style, lead=lead, hang=hang)
    for text in views.stderr_tail(line.note.stderr):
        terminal.say(text, lead=styled(f"{margin}| ", "dim"))


def _print_what_is_left(terminal: Terminal, job: Job) -> None:
    terminal.print()
    if efficiency := views.efficiency(job):
        terminal.say(efficiency, lead=styled("Efficiency: ", "bold"), hang=2)
    terminal.say(views.retries(job), lead=styled("Retries left: ", "bold"), hang=2)
    for what, words in views.left_over(job):
        terminal.say(words, lead=styled(f"{what}: ", "bold"), hang=2)
    owed = views.cleanup(job)
    title = styled("Clean-up owed: ", "bold")
    terminal.say("" if owed.rows else views.nothing_owed(job), lead=title, hang=2)
    print_table(terminal, owed)
