"""lifecycle import"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice

import click

from lifecycle.admin.export import import_export, is_export
from lifecycle.admin.sources import is_store
from lifecycle.cli.options import store_option
from lifecycle.core.errors import LifecycleError, quoted
from lifecycle.core.wording import counted
from lifecycle.importers import FORMATS, Input, open_input, read_records
from lifecycle.importers.storing import Stored, store_records
from lifecycle.journal import Journal
from lifecycle.report.progress import progress_bar
from lifecycle.report.text import json_line, safe

_NAMED_JOBS = 5


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@store_option
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="Read the files as this. Default: tell by their content.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the counts as JSON.")
def import_(files: tuple[str, ...], store: str, format: str | None, as_json: bool) -> None:
    """Store the jobs in others' records, or in an export.

    A FILE has the records of a system that --format lists, or is what "lifecycle export" wrote.
    It may be a gzip, or - for standard input. Importing the same or an overlapping file again
    adds only what is new.

    \b
    Example:
      lifecycle import sacct-monday.txt sacct-tuesday.txt
      lifecycle import --store galaxy.db handler_0.log handler_1.log.gz
    """
    stored = Stored()
    with ExitStack() as stack:
        progress = stack.enter_context(progress_bar())
        exports: list[str | Input] = []
        reading = read_records(_records(files, format, exports), format=format, progress=progress)
        # All records are read before the first job comes, so a bad file leaves no new store.
        found = reading.found()
        first = list(islice(found, 1))
        journal = stack.enter_context(Journal.open(store))
        for export in exports:
            stored.include(_import_export(journal, export))
        stored.include(store_records(journal.recorder.logs, chain(first, found)))
        name = journal.recorder.store.name
    for remark in (*reading.remarks(), *_remarks(stored)):
        click.echo("\n".join(map(safe, remark.split("\n"))), err=True)
    counts = {"added": stored.added, "extended": stored.extended, "unchanged": stored.unchanged}
    if as_json:
        left_out = {"refused": stored.refused + stored.damaged, "incomplete": stored.incomplete}
        lines = {"lines_not_understood": reading.lines_not_understood}
        click.echo(json_line(counts | left_out | lines))
    else:
        click.echo(
            f"{safe(name)}: {counted(stored.added, 'job')} added, {stored.extended:,} extended, "
            f"{stored.unchanged:,} already there."
        )
    if refusals := list(_refusals(stored)):
        raise LifecycleError("\n".join(refusals))


def _import_export(journal: Journal, export: str | Input) -> Stored:
    with export if isinstance(export, Input) else open_input(export) as source:
        try:
            done = import_export(journal, source.stream, source.name)
        except LifecycleError as error:
            raise LifecycleError(
                f"{error}\nAny whole jobs before that are stored, and a repeat adds only the rest."
            ) from None
    counts = done.added, done.extended, done.unchanged
    return Stored(*counts, refused=done.differing, damaged=done.damaged)


def _records(
    files: Sequence[str], format: str | None, exports: list[str | Input]
) -> Iterator[Input]:
    """Open the files of records one by one, since there may be thousands. Set exports aside."""
    for file in files:
        if is_store(file):
            raise LifecycleError(
                "a store cannot be imported as it is. Pipe it from: lifecycle export --store STORE"
            )
        source = open_input(file)
        if format or not is_export(source.head):
            yield source
        elif source.size is None or file == "-":  # a pipe can be read only once
            exports.append(source)
        else:
            source.close()
            exports.append(file)


def _remarks(stored: Stored) -> Iterator[str]:
    if stored.nameless:
        jobs = counted(stored.nameless, "waiting job")
        yield f"Left for a later import, since their records do not name them yet: {jobs}."
    if stored.renamed:
        yield f"{_some(stored.renamed)} named so because another job has the source's id."
    if stored.incomplete:
        yield (
            f"{_some(stored.incomplete)} already stored from a later attempt on, and a log only "
            "grows at its end. To have the earlier attempts, import into a new store: the oldest "
            "file first, or all at once."
        )


def _refusals(stored: Stored) -> Iterator[str]:
    if stored.refused:
        yield (
            f"{_some(stored.refused)} not imported, since the store has another log under the same "
            "id. Import into another store with --store."
        )
    if stored.damaged:
        yield (
            f"{_some(stored.damaged)} not imported, since the store's own log is damaged. "
            "Remove it with lifecycle verify --discard JOB, and import again."
        )


def _some(ids: Sequence[str]) -> str:
    named = ", ".join(map(quoted, ids[:_NAMED_JOBS])) + (", ..." if len(ids) > _NAMED_JOBS else "")
    return f"{counted(len(ids), 'job')} ({named}) {'was' if len(ids) == 1 else 'were'}"
