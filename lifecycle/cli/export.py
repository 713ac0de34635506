"""lifecycle export"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from lifecycle.admin.archive import save_export
from lifecycle.admin.export import write_export
from lifecycle.cli.options import open_existing, store_option
from lifecycle.core.admit import check_job_id
from lifecycle.core.errors import DamagedLog
from lifecycle.core.log import Log
from lifecycle.core.wording import counted
from lifecycle.report.text import safe
from lifecycle.store.logs import Logs


class LeftOut:
    """Names each damaged log as it is met."""

    count = 0

    def __call__(self, damage: DamagedLog) -> None:
        self.count += 1
        click.echo(f"Left out: {safe(damage)}.", err=True)


@click.command()
@click.argument("jobs", metavar="[JOB]...", nargs=-1)
@store_option
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="Write a new file, which only you can read. A name ending in .gz is compressed.",
)
@click.option("--json", is_flag=True, expose_value=False, help="An export is JSON Lines anyway.")
def export(jobs: tuple[str, ...], store: str, output: str) -> None:
    """Write logs as JSON Lines, for replay or import.

    With no JOB, every job is written. Secrets are not masked. A damaged log is named and left
    out, and the exit status is then 1.

    \b
    Example:
      lifecycle export --store jobs.db --output backup.jsonl.gz
      lifecycle export | lifecycle import --store postgresql://db/site -
    """
    left_out = LeftOut()
    with open_existing(store, read_only=True) as journal:
        source = journal.recorder.logs
        # Named jobs are read first, so that a mistyped one leaves no half of an export.
        logs = list(_named(source, jobs, left_out)) if jobs else source.scan(left_out)
        if output == "-":
            write_export(logs, sys.stdout.buffer)
            sys.stdout.flush()
        else:
            count = save_export(logs, Path(output))
            click.echo(f"Exported {counted(count, 'job')} to {safe(output)}.", err=True)
    if left_out.count:
        raise click.exceptions.Exit(1)


def _named(source: Logs, jobs: Iterable[str], left_out: LeftOut) -> Iterator[Log]:
    for job in dict.fromkeys(jobs):
        check_job_id(job)
        try:
            yield source.read(job)
        except DamagedLog as damage:
            left_out(damage)
