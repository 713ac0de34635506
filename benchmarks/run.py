"""``make bench``: every row of docs/evidence/performance.md."""

import compileall
import os
import platform
import sqlite3
import tempfile
from importlib.metadata import version
from pathlib import Path

import click

import lifecycle
from benchmarks import growth, overhead, questions, sizing
from benchmarks.compare import Comparison

PARTS = {
    "questions": questions.at_a_site,
    "replay": Comparison.replay,
    "batch": questions.in_batches,
    "import": questions.importing,
    "released": questions.beside_the_first_release,
    "start-up": Comparison.start_up,
    "sqlite": Comparison.sqlite,
    "postgres": Comparison.postgres,
    "stored": growth.with_more_stored,
    "wide": growth.with_more_per_job,
    "idle": growth.idle_round,
    "waiting": growth.idle_round_while_waiting,
    "array": growth.queuing_an_array,
    "memory": growth.memory,
    "overhead": overhead.beside_parallel,
    "sizing": sizing.rows,
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--stored", default=100_000, show_default=True, help="Jobs loaded beforehand.")
@click.option("--appended", default=1_000, show_default=True, help="Jobs run in a timed round.")
@click.option("--rounds", default=3, show_default=True)
@click.option(
    "--folder",
    default=".real/bench",
    show_default=True,
    help="Where, and so on which disk. The large stores stay there, and later runs use them again.",
)
def main(parts: tuple[str, ...], folder: str, **sizes: int) -> None:
    compileall.compile_dir(Path(lifecycle.__file__).parent, quiet=1)  # as an installed wheel is
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, "
        f"SQLite {sqlite3.sqlite_version}, eventsourcing {version('eventsourcing')}"
    )
    os.makedirs(folder, exist_ok=True)
    for part in parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=folder) as scratch:
            for row in PARTS[part](Comparison(Path(scratch), **sizes)):
                print(row, flush=True)


if __name__ == "__main__":
    main()
