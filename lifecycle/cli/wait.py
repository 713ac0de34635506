"""lifecycle wait"""

import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

import click

from lifecycle.analysis.awaited import Awaited
from lifecycle.cli.options import jobs_named, open_existing, store_option
from lifecycle.cli.passthrough import tell
from lifecycle.core.job import Job
from lifecycle.core.vocabulary import Phase
from lifecycle.core.wording import counted, listed
from lifecycle.handler.process import is_gone
from lifecycle.store.base import Store

_LOOK_SECONDS = 0.3
_HANDLER_GRACE_SECONDS = 3  # one may have been started just before us
_MOST_NAMED = 10


@click.command()
@click.argument("names", metavar="JOB...", nargs=-1, required=True)
@store_option
@click.pass_context
def wait(ctx: click.Context, /, names: Sequence[str], store: str) -> None:
    """Wait for jobs or arrays to end. Exit with 0 if all of them succeeded.

    It exits with 1 once nothing more can move, and one of them has failed, was cancelled, or is
    blocked behind such a job. It moves no job itself: that is a handler's work.

    \b
    Example:
      lifecycle wait merge && less merged.txt
    """
    with open_existing(store, read_only=True) as journal:
        awaited = Awaited(names, partial(jobs_named, journal), journal.get)
        try:
            _until_at_rest(awaited, journal.recorder.store)
        finally:
            _show("")
    if all(job.phase is Phase.SUCCEEDED for job in awaited.named):
        return
    lost = [job for job in awaited.jobs if job.verdict and job.phase is not Phase.SUCCEEDED]
    for job in lost[:_MOST_NAMED]:
        tell(f"job {job.id} {'failed:' if job.phase is Phase.FAILED else 'was'} {job.reason}")
    if len(lost) > _MOST_NAMED:
        tell(f"and {counted(len(lost) - _MOST_NAMED, 'more job')}. See: lifecycle replay")
    if behind := [job.id for job in awaited.named if not job.verdict]:
        why = "until that is reopened and succeeds" if lost else "behind a job that is archived"
        tell(f"blocked {why}: {listed(behind)}")
    ctx.exit(1)


def _until_at_rest(awaited: Awaited, store: Store) -> None:
    handled_at, told = time.monotonic(), False
    while True:
        cost = time.thread_time()
        if not (moving := awaited.refresh()):
            return
        has_handler = any(not is_gone(holder) for holder in store.holders())
        if has_handler or not any(job.created.command for job in moving):
            handled_at, told = time.monotonic(), False
        elif not told and time.monotonic() - handled_at > _HANDLER_GRACE_SECONDS:
            _show("")
            tell("no handler is alive, so nothing moves. Start one: lifecycle handler")
            told = True
        _show(_progress(awaited.jobs))
        time.sleep(max(_LOOK_SECONDS, 10 * (time.thread_time() - cost)))


def _progress(jobs: Sequence[Job]) -> str:
    phases = Counter(job.phase for job in jobs)
    done = f"{phases.pop(Phase.SUCCEEDED, 0):,} of {len(jobs):,} succeeded"
    return ", ".join([done, *(f"{phases[it]:,} {it}" for it in Phase if it in phases)])


def _show(line: str) -> None:
    """Keep one line up to date, on a terminal only."""
    if sys.stderr.isatty():
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        print(f"\r{line[: width - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
