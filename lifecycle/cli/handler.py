"""lifecycle handler"""

import logging
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

import click

from lifecycle.cli import handling, schedulers
from lifecycle.cli.on_verdict import run_hook
from lifecycle.cli.options import DURATION, store_option
from lifecycle.core.errors import LifecycleError, quoted
from lifecycle.handler import Handler
from lifecycle.handler.process import is_in_sight
from lifecycle.handler.waiting import log
from lifecycle.journal import Journal
from lifecycle.systems import System

_ROUND_SECONDS = 2


@click.command()
@store_option
@handling.work_option
@click.option("--until-idle", is_flag=True, help="Exit once no job can move without outside help.")
@schedulers.flags("Refuse to start unless {}'s commands are here.")
@click.option(
    "--lease",
    type=DURATION,
    default="1min",
    metavar="DURATION",
    help="How long it may be silent before other handlers take its jobs. Default: 1min.",
)
@click.option(
    "--on-verdict",
    metavar="CMD",
    help="Run this for each verdict until it succeeds, with the job as JSON on its stdin.",
)
def handler(
    store: str,
    work: Path | None,
    until_idle: bool,
    scheduler: System | None,
    lease: timedelta,
    on_verdict: str | None,
) -> None:
    """Work off the jobs that were submitted.

    Any number of handlers may share a store. SIGTERM or Ctrl-C hands the jobs back and leaves
    them running, for the next handler to pick up.

    \b
    Example:
      lifecycle submit --memory 2GiB -- ./align.sh
      lifecycle handler --until-idle
    """
    if scheduler:
        schedulers.require(scheduler)
    handling.log_to_stderr(logging.INFO, "%(asctime)s %(message)s")
    with Journal.open(store) as journal:
        if next(journal.recorder.store.scan(), None) is None:
            log.info("%s has no jobs yet", journal.recorder.store.name)
        runners = handling.runners_for(handling.work_directory(journal, work))
        with Handler(journal, runners, lease=lease) as working:
            if on_verdict:
                working.rounds.steps.deliver = partial(run_hook, on_verdict)
            handling.on_signals(lambda _: working.stop())
            patience = handling.Patience(working, "The jobs go on. Start a handler again.")
            # By then the lease of a handler that had died before we began has run out.
            sure_at = time.monotonic() + lease.total_seconds() + _ROUND_SECONDS

            def is_done() -> bool:
                if not until_idle:
                    return False
                patience.check()
                return working.idle and (
                    time.monotonic() > sure_at or not _may_inherit(working, journal)
                )

            working.run(is_done)
            left = [held.job for held in working.rounds.holdings if not held.job.settled]
            stuck = working.rounds.stuck()
    if until_idle and working.idle:
        for job in left[:10]:
            owes = "the notice of its verdict" if job.notices else "clean-up"
            why = f"it still owes {owes}" if job.verdict else job.reason or f"it is {job.phase}"
            log.warning("job %s is left: %s", quoted(job.id), stuck.get(job.id, why))
        if stuck:
            raise LifecycleError(
                f"A runner has kept failing for five minutes. Jobs held up: {len(stuck):,}. "
                "They are handed back. Mend the runner, and start a handler again."
            )
    if left:
        log.info("jobs handed back: %s. See: lifecycle status", f"{len(left):,}")


def _may_inherit(working: Handler, journal: Journal) -> bool:
    """Tell whether a handler elsewhere holds jobs. It may have died with its node."""
    unseen = (other for other in working.rounds.holdings.others if not is_in_sight(other))
    return any(journal.recorder.store.held(other.id) for other in unseen)
