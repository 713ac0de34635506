"""``lifecycle replay``: the postmortem of one job, or the summary of many."""

import io
import os
import stat
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import click
from attrs import frozen

from lifecycle.admin.sources import Source, is_store, open_source
from lifecycle.analysis.explain import as_of
from lifecycle.analysis.secrets import masked
from lifecycle.analysis.summary import Summary
from lifecycle.cli.choosing import (
    filter_options,
    format_option,
    parse_time,
    secrets_option,
    split_sources,
)
from lifecycle.cli.options import json_option, parsed_by
from lifecycle.core.errors import LifecycleError, quoted
from lifecycle.core.filters import Filters
from lifecycle.core.log import Log
from lifecycle.report.as_csv import write_csv
from lifecycle.report.as_json import job_to_json
from lifecycle.report.postmortem import print_postmortem
from lifecycle.report.progress import progress_bar
from lifecycle.report.summary import print_list, print_summary
from lifecycle.report.summary_tables import summary_to_json
from lifecycle.report.terminal import Terminal
from lifecycle.report.text import json_line, safe, show_time

SeqOrTime = int | datetime


def _seq_or_time(text: str) -> SeqOrTime:
    return int(text) if text.isdecimal() and len(text) < 20 else parse_time(text, end=True)


@frozen(kw_only=True)
class _OutputOptions:
    as_json: bool
    as_csv: bool
    as_list: bool
    summarised: bool
    html: Path | None
    secrets: bool

    @property
    def streams(self) -> bool:
        """Tell whether each job is printed as it is read."""
        return self.as_csv or self.as_list or (self.as_json and not self.summarised)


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
@format_option
@click.option("--store", metavar="PATH|URL", help="The same as giving the store as SOURCE.")
@filter_options
def replay(
    arguments: Sequence[str],
    at: SeqOrTime | None,
    policy: str | None,
    recorded_under: str | None,
    format: str | None,
    store: str | None,
    filters: Filters,
    **output_options: object,
) -> None:
    """Explain one job, or summarise many.

    SOURCE is a store, an export, or the records of Slurm (sacct), PBS, Galaxy or Nextflow: one
    file or several, gzipped or not, or - for standard input. JOB may be a scheduler's id.

    \b
    Examples:
      lifecycle replay lifecycle.db align
      lifecycle replay lifecycle.db --phase failed --since 12h
      lifecycle replay sacct.txt --html report.html
      lifecycle replay sacct.txt --policy other.toml
    """
    output = _OutputOptions(**output_options)  # type: ignore[arg-type]
    sources, job = split_sources([store, *arguments] if store else arguments, format)
    _check_usage(output, sources, job, at, filters, policy, recorded_under)
    # A bar would garble what is printed meanwhile, unless that goes to a file.
    show_bar = not output.streams or _prints_to_file()
    with ExitStack() as opened, ExitStack() as reading:
        progress = reading.enter_context(progress_bar(wanted=show_bar))
        source = opened.enter_context(open_source(*sources, format=format, progress=progress))
        if job is None:
            logs = _then(_chosen(source, at, filters), reading.close)
        else:
            whole = source.find(job)
            reading.close()
            logs = iter([_job_at(whole, at)])
        if policy:
            from lifecycle.cli.what_if import compare

            each_job = job is not None or (output.as_json and not output.summarised)
            compare(logs, policy, recorded_under, as_json=output.as_json, each_job=each_job)
        elif job is not None:
            _show_one(next(logs), whole, output)
        else:
            summary = _read_many(logs, at if isinstance(at, datetime) else source.now, output)
            _show_summary(summary, source, filters, output)
    sys.stdout.flush()
    for remark in source.remarks():
        click.echo("\n".join(map(safe, remark.split("\n"))), err=True)


def _prints_to_file() -> bool:
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return False


def _then(logs: Iterable[Log], done: Callable[[], object]) -> Iterator[Log]:
    yield from logs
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


def _chosen(source: Source, at: SeqOrTime | None, filters: Filters) -> Iterable[Log]:
    logs: Iterable[Log] = source.logs()
    if at is not None:
        logs = filter(None, (as_of(log, at) for log in logs))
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


def _read_many(logs: Iterable[Log], now: datetime | None, output: _OutputOptions) -> Summary:
    summary = Summary(now)

    def summed() -> Iterator[Log]:
        for log in logs:
            summary.add(log)
            yield log

    if output.streams:
        _print_each(summed(), output)
    else:
        deque(summed(), maxlen=0)
    return summary


def _print_each(logs: Iterable[Log], output: _OutputOptions) -> None:
    shown = logs if output.secrets else map(masked, logs)
    if output.as_list:
        print_list(Terminal(), (log.job for log in shown))
    elif output.as_csv:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        write_csv((job_to_json(log, secrets=True) for log in shown), sys.stdout)
    else:
        sys.stdout.writelines(json_line(job_to_json(log, secrets=True)) for log in shown)


def _show_summary(
    summary: Summary, source: Source, filters: Filters, output: _OutputOptions
) -> None:
    if output.as_json and output.summarised:
        sys.stdout.write(json_line(summary_to_json(summary, secrets=output.secrets)))
    elif not summary.total.jobs:
        which = " that can be read" if source.remarks() else "s"
        which = " that passes the filters" if filters else which
        Terminal(stderr=output.streams).say(f"{source.name} has no job{which}.")
    elif not (output.streams or output.html):
        print_summary(Terminal(), summary, secrets=output.secrets)
    if output.html:
        from lifecycle.report.page import summary_page

        page = summary_page(
            summary,
            f"{source.name}, filtered" if filters else source.name,
            source.remarks(),
            secrets=output.secrets,
        )
        _write_page(output.html, page)


def _write_page(path: Path, page: str) -> None:
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise LifecycleError(f"{path}: the page cannot be written: {error.strerror}.") from None
    click.echo(f"Wrote {safe(path)}", err=True)
