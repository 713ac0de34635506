"""``lifecycle status``: the live jobs, and what each waits for."""

import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime, timedelta

import click

from lifecycle.admin.sources import StoreSource
from lifecycle.analysis.explain import headline, waits_for
from lifecycle.analysis.secrets import masked
from lifecycle.cli.choosing import secrets_option
from lifecycle.cli.options import json_option, store_option
from lifecycle.core.job import Job
from lifecycle.core.rows import waiting_since
from lifecycle.core.vocabulary import Phase
from lifecycle.core.wording import counted
from lifecycle.report import views
from lifecycle.report.as_json import iso, job_to_json
from lifecycle.report.postmortem import STYLES, print_table
from lifecycle.report.prometheus import gauge, job_metrics
from lifecycle.report.summary import pages
from lifecycle.report.terminal import Terminal
from lifecycle.report.text import brief, clipped, json_line, safe
from lifecycle.store import open_store

_MAX_WAIT = 400  # characters


@click.command()
@click.argument("job", required=False)
@store_option
@json_option
@click.option("--prometheus", is_flag=True, help="Print metrics in Prometheus's text format.")
@click.option(
    "--live", is_flag=True, help="With --prometheus: read only live jobs, as a large store needs."
)
@secrets_option
def status(
    job: str | None, store: str, as_json: bool, prometheus: bool, live: bool, secrets: bool
) -> None:
    """Show the live jobs, and what each waits for.

    A job is live until it has its verdict and owes no clean-up. JOB may be a scheduler's id.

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
        logs = source.logs(unsettled=live or not prometheus) if job is None else [source.find(job)]
        shown = logs if secrets or prometheus else map(masked, logs)
        if prometheus:
            metrics = job_metrics((log.job for log in shown), now)
            sys.stdout.write(metrics + gauge("damaged_logs", "Unreadable logs.", source.damaged))
        elif as_json:
            for log in shown:
                waiting = {"waits_for": waits_for(log.job, now), "since": iso(_since(log.job))}
                sys.stdout.write(json_line(job_to_json(log, secrets=True) | waiting))
        elif job is None:
            _print_live((log.job for log in shown), source.name, now, bool(opened.holders()))
        else:
            _print_one(next(iter(shown)).job, now)
    for remark in source.remarks():
        click.echo(safe(remark), err=True)


def _since(job: Job) -> datetime | None:
    started = job.attempts[-1].started_at if job.phase is Phase.RUNNING else None
    return started or waiting_since(job) or job.updated_at


def _age(job: Job, now: datetime) -> str:
    since = _since(job)
    return brief(timedelta(seconds=round((now - since).total_seconds()))) if since else ""


def _print_live(jobs: Iterable[Job], name: str, now: datetime, handled: bool) -> None:
    terminal, phases, stranded = Terminal(), Counter[str](), False
    header = ["job", "phase", "attempt", "time", "waits for"]
    for page in pages(jobs):
        phases.update(job.phase for job in page)
        stranded |= not handled and any(job.created.command and not job.observed for job in page)
        rows: list[views.Row] = [
            [
                job.id,
                views.Marked(job.phase, views.tone_of(job.phase)),
                str(job.standing.attempt or ""),
                _age(job, now),
                clipped(waits_for(job, now) or "", _MAX_WAIT),
            ]
            for job in page
        ]
        print_table(terminal, views.Table(header, rows, ["attempt", "time"], prose=True), indent=0)
    if phases:
        counts = ", ".join(views.in_phase(n, phase) for phase, n in phases.most_common())
        terminal.heading(f"{counted(phases.total(), 'live job')}: {counts}.")
    else:
        terminal.say(f"{name} has no live jobs.")
    if stranded:
        terminal.say("No handler is running. To start one, run: lifecycle handler", "yellow")


def _print_one(job: Job, now: datetime) -> None:
    terminal = Terminal()
    terminal.say(headline(job), f"bold {STYLES[views.tone_of(job.phase)]}")
    if awaited := waits_for(job, now):
        terminal.say(awaited, lead="Waits for: ", hang=2)
    if not job.verdict:
        terminal.say(views.retries(job), lead="Retries left: ", hang=2)
