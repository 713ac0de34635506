"""lifecycle run"""

import getpass
import logging
import shlex
import signal
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from lifecycle.cli import handling, new_job, schedulers, stdin
from lifecycle.cli.options import open_existing, store_option
from lifecycle.cli.passthrough import Relay, hold_bookmark, tell
from lifecycle.core.errors import DamagedLog, LifecycleError, StoreError, quoted
from lifecycle.core.events import CancelRequested
from lifecycle.core.job import Job
from lifecycle.core.policy import Policy
from lifecycle.core.templates import escape
from lifecycle.core.vocabulary import Phase
from lifecycle.core.wording import counted, with_words
from lifecycle.handler import Handler, Runner
from lifecycle.handler.process import this_host
from lifecycle.handler.registry import Registry, runner_name
from lifecycle.journal import Journal
from lifecycle.runners import environment
from lifecycle.runners.attempt_files import STDIN_WORK, AttemptFiles, remove
from lifecycle.runners.local.runner import is_inside_an_attempt

_FAILED = 1
_SIGNALLED = 128


@click.command(context_settings=new_job.COMMAND_LAST)
@store_option
@handling.work_option
@new_job.job_options
@click.pass_context
def run(ctx: click.Context, /, store: str, work: Path | None, **options: Any) -> None:
    """Run a command to its verdict, with more memory or time whenever it runs out.

    The command starts in this directory and environment, and its input and output pass through.
    Ctrl-C cancels it. If run is killed the command goes on, and the same --job resumes it.

    \b
    Example:
      lifecycle run --job align --memory 2GiB --walltime 1h -- ./align.sh
      lifecycle run --job align
    """
    asked = new_job.Asked(**options)
    if not asked.command:
        if asked.job is None:
            raise click.UsageError("Give the command to run, after --, or the --job to resume.")
        if any(value for name, value in options.items() if name not in ("job", "scheduler")):
            raise click.UsageError("Give the command to run, after --, or resume with --job alone.")
    handling.log_to_stderr(logging.WARNING, "lifecycle: %(message)s")
    job_id, policy = asked.check()
    with Journal.open(store) if asked.command else open_existing(store) as journal:
        details = asked.details(journal, job_id, policy) if asked.command else None
        if details and (details.pop("array", None) or details.pop("after_each", None)):
            raise LifecycleError("The script is an array's, and run takes one job. Use submit.")
        if journal.recorder.order.is_array(job_id):
            raise LifecycleError(f"{quoted(job_id)} is an array, which only a handler runs.")
        known = new_job.existing(journal, job_id) if details else journal.get(job_id)
        work = handling.work_directory(journal, work)
        runners, offered = handling.runners_for(work), stdin.describe()
        if details and not known:
            _check_runners(details["policy"], runners)
            if offered is not None and "terminal" not in offered:
                details["env"][STDIN_WORK] = escape(str(work))
        if is_inside_an_attempt():
            tell("this run is inside another job, so its retries multiply that job's")
        with Handler(journal, runners, job=job_id) as handler:
            running = _Run(journal, handler, job_id, work)
            if details:
                new_job.create(journal, {job_id: details}, work, handler.rounds.holdings.holder.id)
            elif known:
                new_job.renew_environment(journal, work, [known])
            ctx.exit(running.to_its_end(offered, resumed=known is not None))


def _check_runners(policy: Policy, runners: dict[str, Runner]) -> None:
    """A handler would leave the job blocked for another to take, but here none is expected."""
    registry, destinations = Registry(runners), policy.candidates(None)
    absent = [None if d.mapper else registry.why_absent(runner_name(d)) for d in destinations]
    if all(absent):
        hints = {it.name: f" ({it.submit_command} is not on PATH)" for it in schedulers.ALL}
        hint = hints.get(runner_name(destinations[0]), "")
        raise LifecycleError(
            f"No destination of the policy can be used here: {absent[0]}{hint}. "
            'Install that runner, or add a destination with runner = "local".'
        )


class _Run:
    def __init__(self, journal: Journal, handler: Handler, job_id: str, work: Path) -> None:
        self._journal = journal
        self._handler = handler
        self._id = job_id
        self._work = work
        self._signal: signal.Signals | None = None
        self._cancelling = False
        self._input = stdin.Spooler(tell, handler.wake)
        store = shlex.quote(journal.recorder.store.name)
        job = shlex.join(["--", job_id] if job_id.startswith("-") else [job_id])
        self._replay = f"lifecycle replay {store} {job}"
        self._reopen = f"lifecycle reopen --store {store} {job}"
        self._resume = f"lifecycle run --store {store} --job {shlex.quote(job_id)}"
        self._patience = handling.Patience(handler, f"The job goes on. Resume with: {self._resume}")
        handling.on_signals(self._on_signal)

    def to_its_end(self, offered: dict[str, Any] | None, *, resumed: bool) -> int:
        found = self._journal.get(self._id)
        if found.observed or not found.created.command:
            raise LifecycleError(f"job {quoted(self._id)} has no command: its own host runs it")
        if resumed and not found.verdict:
            tell(f"resuming job {self._id}, which is {found.phase.replace('_', ' ')}")
        if found.host not in (None, this_host()):
            tell(f"its attempt is on {found.host}, so only a handler or a run there can move it")
        files = AttemptFiles.of(self._work, found, 1)
        if offered is not None and not found.verdict:
            self._input.keep(files, offered, resumed=resumed)
        first = 1 + sum(attempt.closed for attempt in found.attempts)
        bookmark = None if found.verdict else hold_bookmark(files.passed_on)
        relay = Relay(found, partial(AttemptFiles.of, self._work), first, bookmark=bookmark)
        while not self._is_over(relay):
            if self._signal in (signal.SIGTERM, signal.SIGHUP):
                relay.tell(f"job {self._id} goes on. Resume with: {self._resume}")
                return _SIGNALLED + self._signal
            self._handler.run(until=lambda: self._is_over(relay))
        self._handler.close()  # a slow reader is no reason to hold on to the job
        relay.finish()
        with suppress(OSError):
            remove(files.stdin)
        if not resumed or relay.job.phase is Phase.SUCCEEDED:  # the next run brings its own
            environment.discard(relay.job)
        if isinstance(relay.error, BrokenPipeError):
            raise relay.error
        if relay.error:
            raise LifecycleError(
                f"Cannot pass the output on: {relay.error.strerror}. See: {self._replay}"
            )
        if found.phase is Phase.SUCCEEDED and self._tell_of_lost_outputs(found):
            return _FAILED
        self._tell_verdict(relay, relay.job, already=found.verdict is not None)
        if relay.job.phase is Phase.SUCCEEDED:
            return 0
        return _SIGNALLED + signal.SIGINT if self._signal is signal.SIGINT else _FAILED

    def _on_signal(self, number: signal.Signals) -> None:
        self._signal = number
        self._handler.stop()

    def _is_over(self, relay: Relay) -> bool:
        self._patience.check()
        if self._signal is None:
            self._input.confirm_end()
        try:
            if (self._signal is signal.SIGINT or relay.error) and not self._cancelling:
                self._cancel(relay)
            relay.job = self._journal.get(self._id)
        except DamagedLog:
            raise
        except StoreError:
            pass  # the handler meets it too, and tells of it
        return relay.job.verdict is not None and (relay.job.settled or self._handler.idle)

    def _cancel(self, relay: Relay) -> None:
        who = None
        with suppress(KeyError, OSError):  # a container's user may have no name
            who = getpass.getuser()
        why = (
            f"its output could not be passed on ({relay.error.strerror})"
            if relay.error
            else "Ctrl-C"
        )
        self._journal.record(self._id, CancelRequested(who=who, why=why))
        self._cancelling = True

    def _tell_of_lost_outputs(self, job: Job) -> bool:
        files = AttemptFiles.of(self._work, job, job.attempts[-1].number)
        lost = [name for name in job.created.outputs if not files.home(name).exists()]
        for name in lost[:10]:
            tell(f"job {job.id} had already succeeded, but its output {files.home(name)} is gone")
        if lost:
            tell(f"to run it again, first: {self._reopen}")
        return bool(lost)

    def _tell_verdict(self, relay: Relay, job: Job, *, already: bool) -> None:
        succeeded = job.phase is Phase.SUCCEEDED
        if already:
            had = "had already been" if job.phase is Phase.CANCELLED else "had already"
            why = None if job.phase is Phase.CANCELLED else job.reason
            relay.tell(with_words(f"job {job.id} {had} {job.phase}", why))
            if job.attempts:
                files = AttemptFiles.of(self._work, job, job.attempts[-1].number)
                if files.stdout.exists():
                    relay.tell(f"its output is in {files.directory}")
            if not succeeded:
                relay.tell(f"to try again, first: {self._reopen}")
        elif job.phase is Phase.CANCELLED:
            relay.tell(f"job {job.id} was {job.reason}")
        elif not succeeded:
            relay.tell(f"job {job.id} failed: {job.reason}")
            relay.tell(f"for the whole story: {self._replay}")
        elif len(job.attempts) > 1:
            relay.tell(f"job {job.id} succeeded after {counted(len(job.attempts), 'attempt')}")
        if owed := job.cleanup_owed:
            relay.tell(f"clean-up is still owed: {', '.join(debt.resource for debt in owed[:5])}")
