"""``lifecycle replay``: the postmortem of one job, or the summary of many."""

import io
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from itertools import chain, islice
from pathlib import Path
from typing import TextIO, TypeVar

import click
from attrs import evolve, frozen

from lifecycle.admin.sources import JobSource, StoreSource, is_store, open_source
from lifecycle.analysis.efficiency import DEFAULT_HEADROOM
from lifecycle.analysis.explain import as_of
from lifecycle.analysis.names import Names
from lifecycle.analysis.secrets import masked
from lifecycle.analysis.summary import Summary
from lifecycle.analysis.summary.groups import LABEL_PREFIX
from lifecycle.cli.choosing import (
    filter_options,
    format_option,
    headroom_option,
    names_option,
    parse_time,
    secrets_option,
    split_sources,
)
from lifecycle.cli.options import json_option, parsed_by
from lifecycle.core.errors import LifecycleError, PolicyError, quoted
from lifecycle.core.filters import Filters
from lifecycle.core.log import Log
from lifecycle.report.as_csv import write_csv, write_groups_csv
from lifecycle.report.as_json import job_to_json
from lifecycle.report.postmortem import print_postmortem
from lifecycle.report.progress import progress_bar
from lifecycle.report.summary import print_list, print_summary
from lifecycle.report.summary_json import group_keys, groups_to_json, summary_to_json
from lifecycle.report.summary_tables import grouping_remarks
from lifecycle.report.terminal import Terminal
from lifecycle.report.text import json_line, safe, show_time
from lifecycle.store.durable import whole_file

T = TypeVar("T")
SeqOrTime = int | datetime


def _seq_or_time(text: str) -> SeqOrTime:
    return int(text) if text.isdecimal() and len(text) < 20 else parse_time(text, end=True)


def _grouping(key: str) -> str:
    if not key.removeprefix(LABEL_PREFIX):
        raise PolicyError('name a label, such as "user", or tool, destination, node, day or week.')
    if key in ("cause", *group_keys()):  # the JSON has these already
        raise PolicyError(
            f"the summary always gives {quoted(key)}. "
            f'For a label of that name, write "{LABEL_PREFIX}{key}".'
        )
    return key


@frozen(kw_only=True)
class _OutputOptions:
    as_json: bool
    as_csv: bool
    as_list: bool
    summarised: bool
    html: Path | None
    secrets: bool
    by: Sequence[str]
    top: int | None
    names: Names

    @property
    def is_of_summary(self) -> bool:
        """Tell whether an option asks for the summary, in whichever form."""
        return self.summarised or bool(self.by or self.top or self.names)

    @property
    def streams(self) -> bool:
        """Tell whether each job is printed as it is read."""
        return (self.as_csv or self.as_list or self.as_json) and not self.is_of_summary


@click.command()
@click.argument("arguments", metavar="[SOURCE [JOB]]", nargs=-1)
@click.option(
    "--at",
    type=parsed_by(_seq_or_time),
    metavar="SEQ|TIME",
    help="Show the job as it stood after that entry, or at that time.",
)
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, a row for each attempt.")
@click.option("--list", "as_list", is_flag=True, help="Print a sentence for each job.")
@click.option(
    "--summary", "summarised", is_flag=True, help="With --json: the summary, not each job."
)
@click.option(
    "--by",
    multiple=True,
    metavar="KEY",
    type=parsed_by(_grouping),
    help="Group the summary by a label such as user, or by tool, destination, node, day or week.",
)
@click.option(
    "--top", type=click.IntRange(1), metavar="N", help="Show the N groups that waste most."
)
@names_option
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a self-contained page to share.",
)
@secrets_option
@click.option("--policy", metavar="FILE", help="Show what would have happened under this policy.")
@click.option(
    "--recorded-under",
    metavar="FILE",
    help="With --policy: the policy that made records which lack their requests.",
)
@click.option(
    "--trust-peaks",
    is_flag=True,
    help="With --policy: estimate, taking a job to need its peak and --headroom.",
)
@headroom_option
@format_option
@click.option("--store", metavar="PATH|URL", help="The same as giving the store as SOURCE.")
@filter_options
def replay(
    arguments: Sequence[str],
    at: SeqOrTime | None,
    policy: str | None,
    recorded_under: str | None,
    trust_peaks: bool,
    headroom: float | None,
    format: str | None,
    store: str | None,
    filters: Filters,
    **output_options: object,
) -> None:
    """Explain one job, or summarise many.

    SOURCE is a store, an export, or the records of Slurm (sacct), PBS, Grid Engine, HTCondor,
    Galaxy or Nextflow: one file or several, gzipped or not, or - for standard input. JOB may be a
    scheduler's id, or in a store an array's name.

    \b
    Examples:
      lifecycle replay lifecycle.db align
      lifecycle replay lifecycle.db --phase failed --since 12h
      lifecycle replay sacct.txt --html report.html
      lifecycle replay sacct.txt --by user --top 10
      lifecycle replay sacct.txt --policy other.toml
    """
    output = _OutputOptions(**output_options)  # type: ignore[arg-type]
    sources, job = split_sources([store, *arguments] if store else arguments, format)
    if (trust_peaks and not policy) or (headroom is not None and not trust_peaks):
        raise click.UsageError("--trust-peaks needs --policy, and --headroom needs both.")
    if trust_peaks and headroom is None:
        headroom = DEFAULT_HEADROOM
    # A bar would garble what is printed meanwhile, unless that goes to a file.
    show_bar = not output.streams or _prints_to_file()
    with ExitStack() as opened, ExitStack() as reading:
        progress = reading.enter_context(progress_bar(wanted=show_bar))
        source = opened.enter_context(open_source(*sources, format=format, progress=progress))
        if job is not None and isinstance(source, StoreSource) and source.has_array(job):
            filters = evolve(filters, arrays=[job, *filters.arrays])
            job = None
        _check_usage(output, sources, job, at, filters, policy, recorded_under)
        if job is None:
            logs = _then(_chosen(source, at, filters), reading.close)
        else:
            whole = source.find(job)
            reading.close()
            logs = iter([_job_at(whole, at)])
        if policy:
            from lifecycle.cli.what_if import compare

            each_job = job is not None or (output.as_json and not output.summarised)
            compare(
                logs,
                policy,
                recorded_under,
                headroom=headroom,
                as_json=output.as_json,
                each_job=each_job,
            )
        elif job is not None:
            _show_one(next(logs), whole, output)
        else:
            summary = Summary(
                at if isinstance(at, datetime) else source.now,
                by=output.by,
                names=output.names,
                find=source.find,
                secrets=output.secrets,
            )
            if isinstance(source, StoreSource) and at is None and not output.streams:
                for row in _then(source.rows(filters), reading.close):
                    summary.add_row(row)
                found = bool(summary.jobs)
            else:
                found = _read_many(logs, summary, output)
            _show_summary(summary, found, source, filters, output)
    sys.stdout.flush()
    for remark in source.remarks():
        click.echo("\n".join(map(safe, remark.split("\n"))), err=True)


def _prints_to_file() -> bool:
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return False


def _then(jobs: Iterable[T], done: Callable[[], object]) -> Iterator[T]:
    yield from jobs
    done()


def _check_usage(
    output: _OutputOptions,
    sources: Sequence[str],
    job: str | None,
    at: SeqOrTime | None,
    filters: Filters,
    policy: str | None,
    recorded_under: str | None,
) -> None:
    listing = output.as_csv or output.as_list
    if output.as_json + output.as_csv + output.as_list > 1:
        raise click.UsageError("Choose one of --json, --csv and --list.")
    if output.summarised and (job or listing):
        raise click.UsageError("--summary does not go with a job, --csv or --list.")
    if (output.by or output.top or output.names) and (job or output.as_list or policy):
        raise click.UsageError(
            "--by, --top and --group-names do not go with a job, --list or --policy."
        )
    if output.is_of_summary and output.as_csv and len(set(output.by)) != 1:
        raise click.UsageError("A summary as --csv is one table: give --by once.")
    if job is not None and filters:
        raise click.UsageError("Give a job or filters, not both.")
    if isinstance(at, int) and job is None:
        raise click.UsageError("--at SEQ needs a job, since each log counts its own entries.")
    if recorded_under and not policy:
        raise click.UsageError("--recorded-under needs --policy.")
    if policy and (listing or output.html):
        raise click.UsageError("--policy prints text or --json: not --csv, --list or --html.")
    if (page := output.html) and page.is_file():
        is_source = any(os.path.exists(source) and page.samefile(source) for source in sources)
        if is_source or is_store(str(page)):
            raise LifecycleError(
                f"--html would overwrite the records in {page}. Name another file."
            )
    elif page and not page.parent.is_dir():
        raise LifecycleError(f"--html: there is no folder {page.parent} to write the page in.")


def _job_at(log: Log, at: SeqOrTime | None) -> Log:
    job = log.job
    if isinstance(at, int) and not 1 <= at <= job.seq:
        raise LifecycleError(f"--at {at}: job {quoted(job.id)} has entries 1 to {job.seq}.")
    if (then := log if at is None else as_of(log, at)) is None:
        began = show_time(job.created_at) if job.created_at else "a later time"
        raise LifecycleError(f"--at: job {quoted(job.id)} did not exist yet. It began at {began}.")
    return then


def _chosen(source: JobSource, at: SeqOrTime | None, filters: Filters) -> Iterable[Log]:
    if at is None:
        return source.logs(filters)
    logs = filter(None, (as_of(log, at) for log in source.logs()))
    return (log for log in logs if filters.match(log.job)) if filters else logs


def _show_one(log: Log, whole: Log, output: _OutputOptions) -> None:
    note = None
    if log.job.seq < whole.job.seq:
        when = f", at {show_time(at)}" if (at := log.entries[-1].at) else ""
        note = f"This is how it stood after entry {log.job.seq} of {whole.job.seq}{when}."
    log = log if output.secrets else masked(log)
    if output.as_json:
        sys.stdout.write(json_line(job_to_json(log, secrets=True, history=True)))
    elif output.streams:
        _print_each([log], output)
    elif not output.html:
        print_postmortem(Terminal(), log, note=note)
    if output.html:
        from lifecycle.report.page import job_page

        _write_page(output.html, job_page(log, note=note))


def _read_many(logs: Iterator[Log], summary: Summary, output: _OutputOptions) -> bool:
    """Print the jobs, add them to the summary, or both. Tell whether there were any."""

    def summed(log: Log) -> Log:
        summary.add(log)
        return log

    first = list(islice(logs, 1))
    if output.streams:
        _print_each(map(summed, chain(first, logs)) if output.html else chain(first, logs), output)
    else:
        for log in chain(first, logs):
            summary.add(log)
    return bool(first)


def _print_each(logs: Iterable[Log], output: _OutputOptions) -> None:
    shown = logs if output.secrets else map(masked, logs)
    if output.as_list:
        print_list(Terminal(), (log.job for log in shown))
    elif output.as_csv:
        write_csv((job_to_json(log, secrets=True) for log in shown), _utf8_stdout())
    else:
        sys.stdout.writelines(json_line(job_to_json(log, secrets=True)) for log in shown)


def _utf8_stdout() -> TextIO:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    return sys.stdout


def _show_summary(
    summary: Summary, found: bool, source: JobSource, filters: Filters, output: _OutputOptions
) -> None:
    if output.as_json and output.is_of_summary:
        sys.stdout.write(json_line(summary_to_json(summary, output.top)))
    elif output.as_csv and output.is_of_summary:
        key = output.by[0]
        write_groups_csv(key, groups_to_json(summary, key, output.top), _utf8_stdout())
    elif not found:
        which = " that can be read" if source.remarks() else "s"
        which = " that passes the filters" if filters else which
        Terminal(stderr=output.streams).say(f"{source.name} has no job{which}.")
    elif not (output.streams or output.html):
        print_summary(Terminal(), summary, output.top)
    if output.html:
        from lifecycle.report.page import summary_page

        name = f"{source.name}, filtered" if filters else source.name
        _write_page(output.html, summary_page(summary, name, source.remarks(), output.top))
    sys.stdout.flush()
    for remark in grouping_remarks(summary):
        click.echo(safe(remark), err=True)


def _write_page(path: Path, page: str) -> None:
    try:
        with whole_file(path) as file:
            file.write(page.encode())
    except OSError as error:
        raise LifecycleError(f"{path}: the page cannot be written: {error.strerror}.") from None
    click.echo(f"Wrote {safe(path)}", err=True)
