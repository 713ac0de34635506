"""A progress bar on stderr, for whoever is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lifecycle.core.units import Size

Report = Callable[[str, int, int | None], None]


@contextmanager
def progress_bar(*, wanted: bool = True) -> Iterator[Report | None]:
    """Yield what the importers take as *progress*; None unless stderr is a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield None
        return

    from rich.progress import BarColumn, Progress, TaskID, TimeRemainingColumn

    from lifecycle.report.terminal import Terminal

    bar = Progress(
        *("{task.description}", BarColumn(), "{task.fields[done]}", TimeRemainingColumn()),
        console=Terminal(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    tasks: dict[str, TaskID] = {}

    def report(stage: str, done: int, total: int | None) -> None:
        words = str(Size(done)) if stage == "reading" else f"{done:,} jobs"
        if stage not in tasks:
            tasks[stage] = bar.add_task(stage.capitalize(), total=total, done=words)
        bar.update(tasks[stage], completed=done, total=total, done=words)

    with bar:
        yield report
