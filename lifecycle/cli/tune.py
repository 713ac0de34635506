"""`lifecycle tune`: propose what each tool should ask for."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from lifecycle import systems
from lifecycle.admin.sources import is_store, open_source
from lifecycle.analysis import tune as tuner
from lifecycle.analysis.efficiency import DEFAULT_HEADROOM
from lifecycle.analysis.names import Names
from lifecycle.cli.choosing import (
    filter_options,
    format_option,
    headroom_option,
    names_option,
    split_sources,
)
from lifecycle.cli.options import SIZE, json_option
from lifecycle.config import builtin_policy, load_policy, policy_to_toml
from lifecycle.core.errors import LifecycleError, quoted
from lifecycle.core.filters import Filters
from lifecycle.core.units import MIB, Size
from lifecycle.report.progress import progress_bar
from lifecycle.report.terminal import Terminal
from lifecycle.report.text import json_line, safe
from lifecycle.report.tune import print_tuning
from lifecycle.report.tune_json import tuning_to_json
from lifecycle.store.durable import whole_file

_POLICY = "policy"
_WRITERS = {system.sizing_format: system for system in systems.offering("sizing_writer")}
_FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
_STDOUT = Path("-")


@click.command()
@click.argument("arguments", metavar="[SOURCE]...", nargs=-1)
@click.option("--output", "-o", type=_FILE, help="Write the result here, or to - for stdout.")
@click.option("--policy", metavar="FILE", help="The policy to build on. Default: the built-in one.")
@click.option(
    "--limit",
    type=SIZE,
    metavar="SIZE",
    help="The most memory that a job may get. Default: what the policy allows.",
)
@headroom_option
@click.option(
    "--override/--no-override",
    default=True,
    help="Whether a proposal replaces the requests that a tool's jobs make. Default: it does.",
)
@click.option(
    "--as",
    "written_as",
    type=click.Choice([_POLICY, *_WRITERS], case_sensitive=False),
    default=_POLICY,
    help="What to write: a policy, or another system's configuration.",
)
@json_option
@click.option("--html", type=_FILE, help="Write a self-contained page to share.")
@format_option
@names_option
@filter_options
def tune(
    arguments: Sequence[str],
    output: Path | None,
    policy: str | None,
    limit: Size | None,
    headroom: float | None,
    override: bool,
    written_as: str,
    as_json: bool,
    html: Path | None,
    format: str | None,
    names: Names,
    filters: Filters,
) -> None:
    """Propose each tool's first request and OOM ladder, from the peaks of its past jobs.

    SOURCE is a store, or any records that replay reads. --headroom 0% trusts every peak.

    \b
    Examples:
      lifecycle tune sacct.txt --policy site.toml -o tuned.toml
      lifecycle tune trace.tsv --limit 128GiB --headroom 0% -o tuned.toml
    """
    sources, job = split_sources(arguments, format)
    if job is not None:
        raise click.UsageError(f"{quoted(job)} is no file of records. Choose jobs with --tool.")
    if limit is not None and limit.bytes < MIB:
        raise click.BadParameter("it must be at least 1MiB.", param_hint="--limit")
    if written_as != _POLICY and not output:
        raise click.UsageError(f"--as {written_as} needs --output.")
    if [output, html, as_json and _STDOUT].count(_STDOUT) > 1 or (html and html == output):
        raise click.UsageError("--output, --html and --json must each go to a place of their own.")
    for path in filter(None, (output, html)):
        _refuse_inputs(path, [*sources, *([policy] if policy else [])])
    base = load_policy(policy) if policy else builtin_policy()
    headroom = DEFAULT_HEADROOM if headroom is None else headroom

    with (
        progress_bar(wanted=True) as bar,
        open_source(*sources, format=format, progress=bar) as read,
    ):
        rows = read.rows(filters)
        tuning = tuner.tune(
            rows, base, limit=limit, headroom=headroom, names=names, override=override
        )
    for remark in read.remarks():
        click.echo("\n".join(map(safe, remark.split("\n"))), err=True)
    if not tuning.proposals:
        raise LifecycleError(f"{read.name}: {_why_none(tuning, bool(filters))}")

    texts = {}
    if output:
        is_policy = written_as == _POLICY
        texts[output] = (
            policy_to_toml(tuning.policy)
            if is_policy
            else _WRITERS[written_as].load("sizing_writer")(tuning.changes)
        )
    if html:
        from lifecycle.report.tune_page import tuning_page

        texts[html] = tuning_page(tuning, read.name, read.remarks())
    for path, text in texts.items():  # first, since a pager may close before the report ends
        _write(path, text)
    if as_json:
        sys.stdout.write(json_line(tuning_to_json(tuning)))
    elif not html:
        print_tuning(Terminal(stderr=output == _STDOUT), tuning)
    sys.stdout.flush()
    for path in (path for path in texts if path != _STDOUT):
        click.echo(f"Wrote {safe(path)}", err=True)
    if not (texts or as_json):
        click.echo("To write the policy, add -o tuned.toml.", err=True)


def _why_none(tuning: tuner.Tuning, filtered: bool) -> str:
    if not tuning.jobs:
        return f"there is no job{' that passes the filters' if filtered else ''} to learn from."
    if tuning.left_out:
        return f"no tool can be tuned: {'; '.join(dict.fromkeys(tuning.left_out.values()))}."
    hints = [f"In {each.records}, ask for {each.peaks}." for each in systems.offering("peaks")]
    return " ".join(["no job that succeeded has a peak of memory on record.", *hints])


def _refuse_inputs(path: Path, inputs: Sequence[str]) -> None:
    if path.is_file():
        if is_store(str(path)) or any(os.path.exists(it) and path.samefile(it) for it in inputs):
            raise LifecycleError(f"{path} is an input, and would be lost. Name another file.")
    elif not path.parent.is_dir():
        raise LifecycleError(f"{path}: there is no folder {path.parent} to write it in.")


def _write(path: Path, text: str) -> None:
    if path == _STDOUT:
        sys.stdout.buffer.write(text.encode())
        return
    try:
        with whole_file(path) as file:
            file.write(text.encode())
    except OSError as error:
        raise LifecycleError(f"{path}: it cannot be written: {error.strerror}.") from None
