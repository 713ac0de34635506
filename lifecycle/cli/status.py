"""``lifecycle status``: the live jobs, and what each waits for."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime

import click

from lifecycle.admin.sources import StoreSource
from lifecycle.analysis.explain import waits_for
from lifecycle.analysis.secrets import masked
from lifecycle.cli.choosing import secrets_option
from lifecycle.cli.options import json_option, store_option
from lifecycle.core.filters import Filters
from lifecycle.core.log import Log
from lifecycle.core.rows import row_of
from lifecycle.handler.process import is_gone
from lifecycle.report.as_json import Json, iso, job_to_json
from lifecycle.report.prometheus import gauge, job_metrics
from lifecycle.report.status import print_array, print_latest, print_live, print_one, since
from lifecycle.report.terminal import Terminal
from lifecycle.report.text import json_line, safe
from lifecycle.store import open_store

_LATEST = 100


@click.command()
@click.argument("job", required=False)
@store_option
@json_option
@click.option("--prometheus", is_flag=True, help="Print metrics in Prometheus's text format.")
@click.option("--live", is_flag=True, help="With --prometheus: count only the live jobs.")
@secrets_option
def status(
    job: str | None, store: str, as_json: bool, prometheus: bool, live: bool, secrets: bool
) -> None:
    """Show the live jobs, and what each waits for.

    A job is live until it has its verdict and owes no clean-up. JOB may be a scheduler's id,
    or an array's name.

    \b
    Examples:
      lifecycle status
      lifecycle status align
      lifecycle status --prometheus
    """
    if prometheus and (as_json or job is not None):
        raise click.UsageError("--prometheus takes neither a job nor --json.")
    now = datetime.now(UTC)
    with closing(open_store(store, read_only=True)) as opened:
        source = StoreSource(opened)
        hosts = [holder.host for holder in opened.holders() if not is_gone(holder)]

        def shown(logs: Iterable[Log]) -> Iterator[Log]:
            return iter(logs) if secrets else map(masked, logs)

        is_array = job is not None and source.has_array(job)
        if job is None:
            logs = source.logs(unsettled=True)
        else:
            logs = source.logs(Filters(arrays=[job])) if is_array else iter([source.find(job)])
        jobs = (log.job for log in shown(logs))
        if prometheus:
            sys.stdout.write(_metrics(source, now, hosts, live))
        elif as_json:
            sys.stdout.writelines(json_line(_described(log, now, hosts)) for log in shown(logs))
        elif job is not None and not is_array:
            print_one(Terminal(), next(jobs), now, hosts)
        elif job is not None:
            print_array(Terminal(), job, jobs, now, hosts)
        elif not print_live(terminal := Terminal(), jobs, now, hosts):
            terminal.say(f"{source.name} has no live jobs.")
            print_latest(terminal, [log.job for log in shown(source.latest(_LATEST))])
    for remark in source.remarks():
        click.echo(safe(remark), err=True)


def _metrics(source: StoreSource, now: datetime, hosts: Sequence[str], live: bool) -> str:
    if live:
        metrics = job_metrics((row_of(log.job) for log in source.logs(unsettled=True)), now, hosts)
    else:
        phases, retries, rows = source.census()
        metrics = job_metrics(rows, now, hosts, phases, retries)
    return metrics + gauge("damaged_logs", "Unreadable logs.", source.damaged)


def _described(log: Log, now: datetime, hosts: Sequence[str]) -> Json:
    return job_to_json(log, secrets=True) | {
        "waits_for": waits_for(log.job, now),
        "since": iso(since(log.job)),
        "unattended": row_of(log.job).is_unattended(hosts),
    }
