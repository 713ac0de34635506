"""lifecycle submit"""

from typing import Any

import click

from lifecycle.cli import new_job
from lifecycle.cli.options import store_option
from lifecycle.journal import Journal
from lifecycle.report.text import safe


@click.command(context_settings=new_job.COMMAND_LAST)
@store_option
@new_job.job_options
def submit(store: str, **options: Any) -> None:
    """Queue a command for a handler, and print the job's id.

    The command will start in this directory, with the handler's environment and what --env adds.
    Submitting the same --job again changes nothing.

    \b
    Example:
      lifecycle submit --job align --memory 2GiB -- ./align.sh
      lifecycle handler --until-idle
    """
    asked = new_job.Asked(**options)
    if not asked.command:
        raise click.UsageError("Give the command to queue, after --.")
    job_id, policy = asked.check()
    with Journal.open(store) as journal:
        new_job.create(journal, job_id, asked.details(journal, job_id, policy), holder=None)
    click.echo(safe(job_id))
