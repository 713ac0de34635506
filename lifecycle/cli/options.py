"""The options and values that several commands share."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from lifecycle.core.errors import PolicyError
from lifecycle.core.job import Job
from lifecycle.core.units import Size, parse_duration
from lifecycle.journal import Journal
from lifecycle.store import open_store

store_option = click.option(
    "--store",
    envvar="LIFECYCLE_STORE",
    default="lifecycle.db",
    metavar="PATH|URL",
    help="The store. Default: $LIFECYCLE_STORE, then lifecycle.db.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")


def parsed_by(parse: Callable[[str], object]) -> Callable[[str], Any]:
    """Make a parser of ours into the type of an option, so that its error names the option."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except PolicyError as error:
            raise click.BadParameter(str(error)) from None

    return convert


SIZE = parsed_by(Size.parse)
DURATION = parsed_by(parse_duration)


def jobs_named(journal: Journal, name: str) -> Sequence[Job]:
    """Return the job with that id or that scheduler's id, or else the tasks of that array."""
    from lifecycle.admin.sources import StoreSource

    store = journal.recorder.store
    tasks = [] if store.read(name) else journal.recorder.order.tasks(name)
    return tasks or [StoreSource(store).find(name).job]


def open_existing(store: str, *, read_only: bool = False) -> Journal:
    """Open a store without creating one, so that a mistyped path leaves nothing behind."""
    return Journal(open_store(store, read_only=read_only, create=False))
