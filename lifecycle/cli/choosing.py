"""How commands choose jobs: their sources, the filters, and the times that those take."""

import os
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import partial, wraps
from typing import Any

import attrs
import click

from lifecycle.admin.sources import holds_records, is_store
from lifecycle.analysis.efficiency import DEFAULT_HEADROOM
from lifecycle.analysis.names import Names
from lifecycle.cli.options import SIZE, parsed_by
from lifecycle.core import values as v
from lifecycle.core.errors import LifecycleError, PolicyError, quoted
from lifecycle.core.filters import Filters
from lifecycle.core.units import parse_duration
from lifecycle.core.vocabulary import Cause, Phase
from lifecycle.systems import offering

Command = Callable[..., None]

_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_time(text: str, *, end: bool = False) -> datetime:
    """Read a date and time, local unless it has a zone; or a duration, meaning that long ago.

    With *end*, return the last instant of the day, minute or second that is named.
    """
    if months := re.search(r"([0-9.]+)\s*M(?![A-Za-z])", text):
        raise PolicyError(
            f'{quoted(text)} is ambiguous. Write "{months[1]}min", or months as days: "90days".'
        )
    word = re.sub(r"\s*(utc|z)$", "Z", text.strip().lower())
    if (day := word.partition(" ")[0]) in _DAYS_AGO:
        word = word.replace(
            day, str(datetime.now().astimezone().date() - timedelta(_DAYS_AGO[day]))
        )
    try:
        if not (
            form := re.fullmatch(r"\d{4}-\d\d-\d\d(?:[ t]([\d:.]+)\s*(?:Z|[-+][\d:]+)?)?", word)
        ):
            if ":" in word and not word.endswith("ago"):
                raise ValueError  # a time of day, which would be read as a duration
            return datetime.now(UTC) - parse_duration(word.removesuffix("ago"))
        at = datetime.fromisoformat(word)
        unit = {0: 86_400, 2: 3_600, 5: 60, 8: 1}.get(len(form[1] or ""))
        return (at + timedelta(0, unit, -1) if end and unit else at).astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise PolicyError(
            f'{quoted(text)} is not a time. Write "2026-01-31 09:00", "2026-01-31T09:00Z", '
            '"yesterday 18:00", or "12h" for that long ago.'
        ) from None


def _members(kind: type[StrEnum], _: click.Context, __: object, given: Sequence[str]) -> object:
    read = parsed_by(partial(v.member, kind))
    return tuple(read(word.replace("-", "_")) for words in given for word in words.split(","))


def _globs(flag: str, help: str) -> Any:
    return click.option(f"--{flag}", f"{flag}s", multiple=True, metavar="GLOB", help=help)


def _words(flag: str, kind: type[StrEnum], help: str) -> Any:
    callback = partial(_members, kind)
    return click.option(
        f"--{flag}", f"{flag}s", multiple=True, metavar=flag.upper(), callback=callback, help=help
    )


def _labels(_: click.Context, __: object, given: Sequence[str]) -> object:
    for text in given:
        if "=" not in text[1:]:
            raise click.BadParameter(f"{quoted(text)} is not KEY=VALUE, as in user=ann.")
    return tuple(tuple(text.split("=", 1)) for text in given)


_OPTIONS = [
    _globs("tool", "Only jobs of this tool."),
    click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_labels,
        help="Only jobs with this label, such as user=ann.",
    ),
    click.option(
        "--array", "arrays", multiple=True, metavar="NAME", help="Only jobs of this array."
    ),
    _words("phase", Phase, "Only jobs in this phase, such as failed."),
    _words("cause", Cause, "Only jobs with an attempt that failed so, such as oom."),
    _globs("destination", "Only jobs with an attempt there."),
    _globs("node", "Only jobs with an attempt on this node."),
    click.option(
        "--min-memory", type=SIZE, metavar="SIZE", help="Only jobs that asked for at least this."
    ),
    click.option(
        "--since",
        type=parsed_by(parse_time),
        metavar="TIME",
        help='Only jobs alive since then: "2026-01-31 18:00", or 12h.',
    ),
    click.option(
        "--until",
        type=parsed_by(partial(parse_time, end=True)),
        metavar="TIME",
        help="Only jobs begun by then.",
    ),
]


def filter_options(command: Command) -> Command:
    """Add the filters to a command, which gets them as one argument, *filters*."""

    @wraps(command)
    def gathered(**arguments: Any) -> None:
        filters = Filters(**{name: arguments.pop(name) for name in attrs.fields_dict(Filters)})
        if filters.since and filters.until and filters.since > filters.until:
            raise click.UsageError("--since is after --until, so no job could match.")
        command(filters=filters, **arguments)

    decorated: Command = gathered
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


secrets_option = click.option(
    "--show-secrets", "secrets", is_flag=True, help="Do not mask values that look like secrets."
)

names_option = click.option(
    "--group-names",
    "names",
    multiple=True,
    metavar="GLOB|auto",
    callback=lambda _, __, patterns: Names(patterns),
    help="Read the names that match as one tool; with auto, those that differ only in numbers.",
)


def _percentage(text: str) -> float:
    if not (match := re.fullmatch(r"\s*([0-9]{1,4}(?:\.[0-9]+)?)\s*%\s*|(0)", text)):
        raise PolicyError(f'{quoted(text)} is not a percentage below 10000. Write it like "20%".')
    return float(match[1] or match[2]) / 100


headroom_option = click.option(
    "--headroom",
    type=parsed_by(_percentage),
    metavar="PERCENT",
    help=f"How much more than its peak a job may need. Default: {DEFAULT_HEADROOM:.0%}.",
)


def _format(name: str) -> str:
    from lifecycle.importers import FORMATS  # a store's replay has no need of the importers

    return str(click.Choice(FORMATS, case_sensitive=False).convert(name, None, None))


format_option = click.option(
    "--format",
    type=_format,
    metavar="NAME",
    help="What the records are, if that is not recognised: "
    + ", ".join(it.format or it.name for it in offering("importer"))
    + ".",
)


def split_sources(arguments: Sequence[str], format: str | None) -> tuple[list[str], str | None]:
    """Tell the sources from the job. Only files of records come several at a time."""
    default = os.environ.get("LIFECYCLE_STORE") or "lifecycle.db"
    first, *rest = arguments or [default]
    if is_store(first):
        if len(rest) > 1:
            raise click.UsageError("Give one store, and at most one job.")
        return [first], rest[0] if rest else None
    if first != "-" and not os.path.exists(first):
        hint = "Give a store, an export or a file of records."
        if arguments and not rest and os.path.isfile(default):
            hint = f"If that is a job, name its store first: lifecycle replay {default} {first}"
        raise LifecycleError(f"{quoted(first)}: there is no such file. {hint}")
    if rest and not holds_records(rest[-1], format):
        return [first, *rest[:-1]], rest[-1]
    return [first, *rest], None
