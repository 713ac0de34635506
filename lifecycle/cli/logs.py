"""lifecycle logs"""

import time
from functools import partial
from pathlib import Path

import click

from lifecycle.cli.options import jobs_named, open_existing, store_option
from lifecycle.cli.passthrough import Relay, tell
from lifecycle.core.errors import LifecycleError, quoted
from lifecycle.core.job import Job
from lifecycle.core.wording import counted
from lifecycle.journal import Journal
from lifecycle.runners.attempt_files import AttemptFiles

_LOOK_SECONDS = 0.3


@click.command()
@click.argument("name", metavar="JOB")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Default: the latest.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the verdict, or --attempt's end.")
@store_option
def logs(name: str, attempt: int | None, follow: bool, store: str) -> None:
    """Show what an attempt wrote: its stdout on stdout, and its stderr on stderr.

    \b
    Example:
      lifecycle logs align --follow
      lifecycle logs trim_7 --attempt 1 2>&1 | less
    """
    with open_existing(store, read_only=True) as journal:
        job, *others = jobs_named(journal, name)
        if others:
            raise LifecycleError(f"{quoted(name)} is an array. Name a task, like {quoted(job.id)}.")
        begun = [it.number for it in job.attempts if it.token]
        if attempt and attempt not in begun and (job.verdict or not follow):
            had = counted(len(begun), "attempt")
            raise LifecycleError(f"job {quoted(job.id)} has no attempt {attempt}: it has had {had}")
        first = attempt or max(begun, default=1)
        files_of = partial(_files, journal)
        if job.observed or (first in begun and not files_of(job, first)):
            raise LifecycleError(
                f"job {quoted(job.id)}: its runner keeps no output that we know of"
            )
        relay = Relay(job, files_of, first, last=attempt if follow else first, scripts_too=True)
        while follow and not (job.verdict or relay.is_done or relay.error):
            time.sleep(_LOOK_SECONDS)
            relay.job = job = journal.get(job.id)
        relay.finish()
        if relay.error:
            raise relay.error
        if not (files := files_of(job, first)):
            tell(f"job {job.id} has had no attempt: it is {job.phase}")
        elif (ended := job.attempt(first)) and ended.ending and not files.outputs()[0].exists():
            where = files.outputs()[0].resolve()
            raise LifecycleError(f"The output of job {quoted(job.id)} is no longer in {where}.")


def _files(journal: Journal, job: Job, attempt: int) -> AttemptFiles | None:
    work = AttemptFiles.work_in(journal.history(job.id), job, attempt)
    return AttemptFiles.of(Path(work), job, attempt) if work else None
