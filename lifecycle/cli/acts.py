"""An operator's acts: ``cancel``, ``reopen``, ``waive`` and ``set-policy``."""

import getpass
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any

import click

from lifecycle.admin.sources import StoreSource
from lifecycle.analysis.explain import kind_of, owed_words
from lifecycle.cli.choosing import Command, filter_options
from lifecycle.cli.options import (
    DURATION,
    SIZE,
    jobs_named,
    json_option,
    open_existing,
    store_option,
)
from lifecycle.core import events
from lifecycle.core.cleanup import Obligation
from lifecycle.core.decide import decide
from lifecycle.core.errors import InvalidFact, quoted
from lifecycle.core.filters import Filters, any_match
from lifecycle.core.job import Job
from lifecycle.core.units import Size, show
from lifecycle.core.vocabulary import Cause, Phase
from lifecycle.core.wording import counted, listed
from lifecycle.report.text import json_line, safe

# What to append to a job, given who acts and why.
Plan = Callable[[Job, dict[str, Any]], Sequence[events.Act]]


def _act_options(command: Command) -> Command:
    options = [
        click.option("--all", "every", is_flag=True, help="Act on every job that it applies to."),
        click.option("--dry-run", is_flag=True, help="Show what would be done, and do nothing."),
        click.option("--why", metavar="TEXT", help="The reason, which the log keeps."),
        click.option("--who", metavar="NAME", help="Who acts. Default: your user name."),
        store_option,
        json_option,
    ]
    command = filter_options(command)
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("jobs", metavar="[JOB]...", nargs=-1)
@_act_options
def cancel(**options: Any) -> None:
    """Cancel jobs, by id or by filter.

    A job with an attempt alive is "cancelling" until a handler has stopped that attempt.

    \b
    Examples:
      lifecycle cancel align --why "wrong reference"
      lifecycle cancel --tool 'trinity*' --phase blocked --dry-run
    """
    _carry_out(
        ("cancel", "Cancelled"),
        lambda job, by: [events.CancelRequested(**by)],
        unchanged=lambda job: f"it is already {job.phase}" if job.cancel else f"it has {job.phase}",
        live_only=True,
        **options,
    )


@click.command()
@click.argument("jobs", metavar="[JOB]...", nargs=-1)
@click.option("--memory", type=SIZE, metavar="SIZE", help="Ask for this much next, like 64GiB.")
@click.option("--walltime", type=DURATION, metavar="DURATION", help="Likewise, like 2d.")
@_act_options
def reopen(memory: Size | None, walltime: timedelta | None, **options: Any) -> None:
    """Give ended jobs a fresh set of retries.

    A job keeps the request that it had reached, unless you give another, and a handler takes it
    from there. Filters and an array's name choose only failed jobs, unless --phase says otherwise.

    \b
    Examples:
      lifecycle reopen align --memory 64GiB
      lifecycle reopen --cause node_lost --since 12h --dry-run
    """
    _carry_out(
        ("reopen", "Reopened"),
        lambda job, by: [events.Reopened(memory=memory, walltime=walltime, **by)],
        unchanged=lambda job: f"it is {job.phase}, and has no verdict to set aside",
        usual=lambda job: job.phase is Phase.FAILED,
        **options,
    )


@click.command()
@click.argument("jobs", metavar="[JOB]...", nargs=-1)
@click.option(
    "--resource", metavar="NAME", help="Waive only this resource, or this kind, such as scratch."
)
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Waive only this attempt's.")
@_act_options
def waive(resource: str | None, attempt: int | None, **options: Any) -> None:
    """Give up clean-up that is owed, and will not be done.

    With --node, only what is owed on that node is waived.

    \b
    Examples:
      lifecycle waive align --resource scratch
      lifecycle waive --node n17 --why "n17 was reinstalled"
    """
    nodes = options["filters"].nodes

    def plan(job: Job, by: dict[str, Any]) -> list[events.Act]:
        waiver = events.Waived(resource=resource, attempt=attempt, **by)
        if not nodes and resource is None:
            return [waiver]
        owed = job.waived_by(events.Waived(attempt=attempt))
        debts = job.waived_by(waiver) or [d for d in owed if kind_of(d.resource) == resource]
        return [
            events.Waived(resource=debt.resource, attempt=debt.attempt, node=debt.node, **by)
            for debt in debts
            if not nodes or any_match([debt.node], nodes)
        ]

    narrowed = resource is not None or attempt is not None or nodes
    _carry_out(
        ("waive the clean-up of", "Waived the clean-up of"),
        plan,
        unchanged=lambda job: f"it owes {'nothing that matches' if narrowed else 'nothing'}",
        live_only=True,
        observed_too=True,
        **options,
    )


@click.command("set-policy")
@click.argument("jobs", metavar="[JOB]... POLICY", nargs=-1)
@click.option("--policy", "path", metavar="FILE", help="The same as giving POLICY last.")
@_act_options
def set_policy(jobs: Sequence[str], path: str | None, **options: Any) -> None:
    """Make jobs' later decisions by another policy.

    What a job has spent stays spent, and a verdict stands until the job is reopened. Filters
    leave out jobs that succeeded, unless --phase says otherwise.

    \b
    Examples:
      lifecycle set-policy align bigger.toml
      lifecycle set-policy --tool 'trinity*' bigger.toml --dry-run
    """
    from lifecycle.config import load_policy

    if path is None:
        if not jobs:
            raise click.UsageError("Name the policy's file, after any jobs.")
        *jobs, path = jobs
        if not os.path.exists(path):
            raise click.UsageError(f"{quoted(path)} is no file. The policy comes after the jobs.")
    policy = load_policy(path)
    _carry_out(
        ("change the policy of", "Changed the policy of"),
        lambda job, by: [events.PolicyChanged(policy=policy, **by)],
        unchanged=lambda job: "it has that policy already",
        usual=lambda job: job.phase is not Phase.SUCCEEDED,
        jobs=jobs,
        **options,
    )


def _carry_out(
    verbs: tuple[str, str],
    plan: Plan,
    *,
    unchanged: Callable[[Job], str],
    usual: Callable[[Job], bool] = lambda job: True,
    live_only: bool = False,
    observed_too: bool = False,
    jobs: Sequence[str],
    filters: Filters,
    every: bool,
    dry_run: bool,
    why: str | None,
    who: str | None,
    store: str,
    as_json: bool,
) -> None:
    if not (jobs or filters or every):
        raise click.UsageError("Name a job, or give a filter such as --tool, or --all.")
    if jobs and every:
        raise click.UsageError("Name jobs or give --all, not both.")
    by = {"who": who or _user(), "why": why}
    changed = refused = 0
    with open_existing(store, read_only=dry_run) as journal:
        source = StoreSource(journal.recorder.store)
        # Every name is looked up first, so that a mistyped one leaves all the jobs as they were.
        named = {job.id: job for name in jobs for job in jobs_named(journal, name)}
        chosen: Iterable[Job] = named.values()
        if not jobs:
            scanned = (log.job for log in source.logs(unsettled=live_only))
            ours = (job for job in scanned if observed_too or not job.observed)
            chosen = (job for job in ours if filters.phases or usual(job))
        for job in chosen:
            after, passes = job, filters.match(job)
            # An array's name chooses among its tasks, as a filter does.
            in_array = job.created.array in jobs and job.id not in jobs
            if in_array and not (filters.phases or usual(job)):
                continue
            singled_out = bool(jobs) and not in_array
            acts = plan(job, by) if passes else ()
            try:
                for act in acts:
                    after = decide(after, act, journal.now()).job
                if after is not job and not dry_run:
                    after = journal.record(job.id, *acts)
            except InvalidFact as error:
                refused += 1
                click.echo(f"Error: {safe(error)}", err=True)
                continue
            changed += after is not job
            if as_json and (singled_out or after is not job):
                sys.stdout.write(json_line(_described(job, after, dry_run)))
            elif after is not job:
                click.echo(safe(f"{job.id}: {_effect(job, after)}"))
            elif singled_out:
                reason = unchanged(job) if passes else "it does not pass the filters"
                click.echo(safe(f"{job.id}: unchanged, since {reason}"))
    for remark in source.remarks():
        click.echo(safe(remark), err=True)
    if not as_json and (
        dry_run or not jobs or any(it.created.array in jobs for it in named.values())
    ):
        count = counted(changed, "job")
        click.echo(
            f"Would {verbs[0]} {count}. Nothing was changed." if dry_run else f"{verbs[1]} {count}."
        )
    if refused:
        raise click.exceptions.Exit(2)


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's uid may have no name
        return None


def _waived(before: Job, after: Job) -> list[Obligation]:
    gone = (debt for key, debt in before.ledger.open.items() if key not in after.ledger.open)
    return sorted(gone, key=lambda debt: debt.order)


def _described(before: Job, after: Job, dry_run: bool) -> dict[str, object]:
    return {
        "job": before.id,
        "changed": after is not before,
        "dry_run": dry_run,
        "phase_before": before.phase,
        "phase": after.phase,
        "waived": [
            {"attempt": debt.attempt, "node": debt.node, "resource": debt.resource}
            for debt in _waived(before, after)
        ],
    }


def _next_request(before: Job, after: Job) -> str:
    """An edit of the script or of the policy's file does not reach a job that exists."""
    old, new = before.next_request, after.next_request
    ended = before.attempts[-1].outcome if before.attempts else None
    words = ""
    for name, cause in (("memory", Cause.OOM), ("walltime", Cause.WALLTIME)):
        if (amount := getattr(new, name)) != getattr(old, name):
            words += f", with {name} {show(amount)}"
        elif amount and ended is cause:
            words += f", with {name} {show(amount)} again, which was too little. See --{name}"
    return words


def _effect(before: Job, after: Job) -> str:
    if before.policy != after.policy:
        note = f"; it stays {after.phase} until it is reopened" if after.verdict else ""
        return f"new policy{note}"
    if waived := _waived(before, after):
        return f"waived {listed([owed_words(debt) for debt in waived])}"
    effect = f"{before.phase} -> {after.phase}"
    if before.verdict and not (after.verdict or after.observed):
        return effect + _next_request(before, after)
    if after.observed:
        return f"{effect}, in the log only: the job is observed, and its host decides"
    return f"{effect}, until its attempt is stopped" if after.phase is Phase.CANCELLING else effect
