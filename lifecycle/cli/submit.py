"""lifecycle submit"""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from lifecycle.cli import arrays, handling, new_job
from lifecycle.cli.options import parsed_by, store_option
from lifecycle.cli.schedulers import Command
from lifecycle.core.escaping import escaped
from lifecycle.journal import Journal


def _order(flag: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag, multiple=True, metavar="JOB", help=help)


@click.command(context_settings=new_job.COMMAND_LAST)
@store_option
@handling.work_option
@click.option(
    "--array",
    type=parsed_by(arrays.Range.parse),
    metavar="RANGE",
    help="Make the jobs ID_1, ID_2 and so on. 1-30%6 lets 6 of 30 run at once.",
)
@click.option(
    "--from",
    "listing",
    type=Path,
    metavar="FILE",
    help="Make a job of each line: a shell command, or the last argument of COMMAND.",
)
@_order("--after", "Wait for this job or array to succeed.")
@_order("--after-any", "Wait for it to end in any way.")
@_order("--after-each", "Let task i wait for task i of this array to succeed.")
@click.option("--handler-env", is_flag=True, help="Use the handler's environment, and save none.")
@new_job.job_options
def submit(
    store: str,
    work: Path | None,
    array: arrays.Range | None,
    listing: Path | None,
    handler_env: bool,
    **options: Any,
) -> None:
    """Queue a command or a batch for a handler, and print its id.

    The command will start in this directory and environment. Submitting the same --job again
    queues nothing new.

    \b
    Example:
      lifecycle submit --job trim --array 1-30%6 --memory 2GiB -- ./trim.sh
      lifecycle submit --job merge --after trim -- ./merge.sh
      lifecycle handler --until-idle
    """
    order = {key: options.pop(key) for key in ("after", "after_any", "after_each")}
    asked = new_job.Asked(**options)
    if not (asked.command or listing):
        raise click.UsageError("Give the command to queue, after --.")
    handling.log_to_stderr(logging.WARNING, "lifecycle: %(message)s")
    lines = arrays.read_lines(listing) if listing else None
    name, policy = asked.check(listing)
    with Journal.open(store) as journal:
        details = asked.details(journal, name, policy)
        details |= {key: (*details.get(key, ()), *names) for key, names in order.items()}
        if (in_script := details.pop("array", None)) and not array:
            array = arrays.Range.parse(in_script)
        if array or lines:
            jobs = arrays.tasks(name, details, array or arrays.Range(), lines)
        elif details.pop("after_each"):
            raise click.UsageError("--after-each pairs the tasks of two arrays. Give --array.")
        else:
            jobs = {name: details}
        work = None if handler_env else handling.work_path(journal, work)
        new_job.create(journal, jobs, work)
    click.echo(escaped(name))
