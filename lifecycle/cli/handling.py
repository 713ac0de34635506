"""What the commands that run a handler share: runners, signals, and patience with the store."""

import logging
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

import click

from lifecycle.cli import schedulers
from lifecycle.core.errors import LifecycleError, StoreError
from lifecycle.handler import Handler, Runner
from lifecycle.journal import Journal
from lifecycle.report.text import safe
from lifecycle.runners.local.runner import LocalRunner
from lifecycle.runners.supervisor.files import give_to_owner

_PATIENCE_SECONDS = 60

work_option = click.option(
    "--work",
    envvar="LIFECYCLE_WORK",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where attempts keep their files. Default: $LIFECYCLE_WORK, then STORE.work.",
)


def work_path(journal: Journal, given: Path | None) -> Path:
    store = journal.recorder.store.name
    if given is None and ("://" in store or store == "memory:"):
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        given = Path(state, "lifecycle")
    return (given or Path(f"{store}.work")).absolute()


def make_work(journal: Journal, work: Path) -> None:
    if not work.is_dir():
        work.mkdir(mode=0o700, parents=True, exist_ok=True)
        store = journal.recorder.store.name
        give_to_owner(work, like=store if os.path.isfile(store) else None)


def work_directory(journal: Journal, given: Path | None) -> Path:
    """Make it now, so that a wrong path is an error and not a job that waits for ever."""
    work = work_path(journal, given)
    try:
        make_work(journal, work)
        problem = None if os.access(work, os.W_OK | os.X_OK) else "it cannot be written"
    except OSError as error:
        problem = error.strerror
    if problem:
        raise LifecycleError(f"Cannot keep files in {work}: {problem}. Choose another --work.")
    return work


def runners_for(work: Path) -> dict[str, Runner]:
    runners: dict[str, Runner] = {"local": LocalRunner(work)}
    for system in filter(schedulers.is_installed, schedulers.ALL):
        runners[system.name] = schedulers.load(system).runner(work)
    return runners


def on_signals(react: Callable[[signal.Signals], None]) -> None:
    """The same signal a second time ends the process at once, which loses nothing either."""

    def once(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        react(signal.Signals(number))

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, once)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, once)


class Patience:
    """A command that is expected to end waits out a store's restart, and not a full disk."""

    def __init__(self, handler: Handler, way_on: str) -> None:
        self._handler = handler
        self._way_on = way_on
        self._fine_at = time.monotonic()

    def check(self) -> None:
        if self._handler.outage is None:
            self._fine_at = time.monotonic()
        elif time.monotonic() - self._fine_at > _PATIENCE_SECONDS:
            raise StoreError(f"The store has not come back in a minute. {self._way_on}")


class _SafeFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return safe(super().format(record))


def log_to_stderr(level: int, layout: str) -> None:
    stream = logging.StreamHandler()
    stream.setFormatter(_SafeFormatter(layout, "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("lifecycle")
    logger.addHandler(stream)
    logger.setLevel(level)
