"""lifecycle verify and lifecycle archive"""

import os
from collections import Counter
from datetime import datetime
from pathlib import Path

import click

from lifecycle.admin import archive as archiving
from lifecycle.admin.verify import Damage, Part, Verification, discard
from lifecycle.cli.choosing import parse_time
from lifecycle.cli.export import LeftOut
from lifecycle.cli.options import json_option, open_existing, parsed_by, store_option
from lifecycle.core.admit import check_job_id
from lifecycle.core.errors import quoted
from lifecycle.core.log import Log
from lifecycle.core.wording import counted
from lifecycle.report.terminal import Terminal
from lifecycle.report.text import json_line, safe, show_time
from lifecycle.runners import attempt_files, environment
from lifecycle.runners.attempt_files import AttemptFiles

_WAYS_OUT = {
    Part.INDEX: "The index can be rebuilt from the logs: run this again with --repair.",
    Part.LOG: (
        "A damaged log costs that job alone. To give it up, or to import it again from an export, "
        "remove it with --discard JOB."
    ),
    Part.POLICY: (
        "A damaged policy hides logs that may be sound. It is mended by importing an export of one "
        "of those jobs, or by the next new job with that policy."
    ),
    Part.STORE: (
        "The database itself is damaged. Restore a backup, "
        "or export what can be read and import it into a new store."
    ),
}


@click.command()
@store_option
@click.option(
    "--repair",
    is_flag=True,
    help="Rebuild the index wherever it is wrong, and fill in missing rows.",
)
@click.option(
    "--discard",
    "discarded",
    metavar="JOB",
    multiple=True,
    help="First delete this job's log, if it is damaged. May be repeated.",
)
@json_option
def verify(store: str, repair: bool, discarded: tuple[str, ...], as_json: bool) -> None:
    """Check a store's checksums, sequence and index.

    Each damaged job is named. Handlers may keep running. The exit status is 1 if damage remains.

    \b
    Example:
      lifecycle verify --store jobs.db
      lifecycle verify --store jobs.db --repair
    """
    terminal = Terminal(stderr=as_json)
    remaining: Counter[Part] = Counter()
    repaired = 0
    with open_existing(store, read_only=not (repair or discarded)) as journal:
        for job in dict.fromkeys(discarded):
            check_job_id(job)
            discard(journal, job)
            terminal.say(f"Discarded the log of job {quoted(job)}.")
        verification = Verification(journal, repair=repair)
        for damage in verification:
            if damage.repaired:
                repaired += 1
            else:
                remaining[damage.part] += 1
            if as_json:
                click.echo(json_line(damage._asdict()), nl=False)
            else:
                terminal.say(_described(damage), "" if damage.repaired else "red", hang=2)
    if not as_json:
        jobs = counted(verification.jobs, "job")
        entries = counted(verification.entries, "entry", "entries")
        terminal.say(f"Checked {jobs} and {entries}: {_findings(remaining.total(), repaired)}.")
        if verification.rows_filled:
            terminal.say(f"Filled in the rows of {counted(verification.rows_filled, 'job')}.")
        for part in remaining:
            terminal.say(_WAYS_OUT[part])
    if remaining:
        raise click.exceptions.Exit(1)


def _described(damage: Damage) -> str:
    where = "store" if damage.job is None else f"job {quoted(damage.job)}"
    return f"{where}: {damage.problem}{' (repaired)' if damage.repaired else ''}"


def _findings(remaining: int, repaired: int) -> str:
    if not repaired:
        return counted(remaining, "problem") if remaining else "no damage"
    return f"{counted(repaired, 'problem')} repaired, {remaining or 'none'} left"


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--before",
    type=parsed_by(parse_time),
    required=True,
    metavar="TIME|AGE",
    help="Take jobs last heard of before this, like 2026-01-31 or 90days.",
)
@store_option
@click.option(
    "--remove-work",
    is_flag=True,
    help="Also delete those jobs' work folders, with their stdout, stderr and any kept scratch.",
)
@click.option("--dry-run", is_flag=True, help="Count the jobs, and change nothing.")
def archive(file: Path, before: datetime, store: str, remove_work: bool, dry_run: bool) -> None:
    """Move old, settled jobs from the store to a new export.

    They are deleted only once FILE is on disk and has been read back. A name ending in .gz is
    compressed. Replay reads the file, and import brings its jobs back.

    \b
    Example:
      lifecycle archive --store jobs.db --before 90days old.jsonl.gz
    """
    if str(file) == "-":
        raise click.BadParameter(
            "an archive is read back, so it must be a file.", param_hint="FILE"
        )
    archiving.require_new(file)
    terminal, left_out, files = Terminal(), LeftOut(), _JobFiles(remove_work)
    when = f"settled before {show_time(before)}"
    with open_existing(store, read_only=dry_run) as journal:
        logs = archiving.settled_before(journal, before, left_out)
        if dry_run:
            terminal.say(f"Would move {counted(sum(1 for _ in logs), 'job')} {when} to {file}.")
        else:
            written, removed = archiving.archive(journal, logs, file, files.of, files.remove)
            if written:
                terminal.say(f"Moved {counted(removed, 'job')} {when} to {file}.")
            else:
                terminal.say(f"No job was {when}, so no file was written.")
            if kept := written - removed:
                terminal.say(f"{counted(kept, 'job')} changed meanwhile, and stayed in the store.")
            if remove_work and removed:
                terminal.say(f"Removed {counted(files.folders, 'work folder')}.")
    if left_out.count or files.failures:
        raise click.exceptions.Exit(1)


class _JobFiles:
    """What archived jobs leave on disk. A saved environment always goes: it may hold secrets."""

    def __init__(self, with_folders: bool) -> None:
        self._with_folders = with_folders
        self.folders = self.failures = 0

    def of(self, log: Log) -> set[Path]:
        job, saved = log.job, environment.path_of(log.job)
        found = {saved} if saved and os.path.isfile(saved) else set()
        for attempt in job.attempts if self._with_folders else ():
            if work := AttemptFiles.work_in(log.entries, job, attempt.number):
                files = AttemptFiles.of(work, job, attempt.number)
                found |= {files.directory.parent, files.stdin.parent}
        return found

    def remove(self, path: Path) -> None:
        try:
            is_folder = path.is_dir()
            attempt_files.remove(path)
            self.folders += is_folder
        except OSError as error:
            self.failures += 1
            click.echo(safe(f"{path} could not be removed: {error.strerror}"), err=True)
