"""The handler as hosts see it: a loop of rounds, which can be stopped and woken."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from queue import Empty, SimpleQueue
from typing import Self

from lifecycle.core.errors import LifecycleError, StoreError
from lifecycle.core.job import Job
from lifecycle.core.units import show
from lifecycle.core.values import EMPTY, text_table
from lifecycle.handler import process
from lifecycle.handler.chores import ChoreThreads
from lifecycle.handler.holdings import Holdings
from lifecycle.handler.rounds import Rounds
from lifecycle.handler.runner import Runner
from lifecycle.journal import Journal

_SHORTEST_LEASE = timedelta(seconds=1)
_SHORTEST_SLEEP_SECONDS = 0.01
_LONGEST_SLEEP_SECONDS = 0.5


class Handler:
    """Runs a store's jobs, beside any number of other handlers. Its clock is the journal's.

    *lease* is how long a handler may be silent before others take its jobs. *host* names the
    machine for runners that run jobs on it. With *job*, it handles that job alone, and with
    *labels* only the jobs that have them all. After each round, *on_change* is called with each
    job that is new to the handler or has moved.
    """

    def __init__(
        self,
        journal: Journal,
        runners: Mapping[str, Runner] = EMPTY,
        *,
        job: str | None = None,
        host: str | None = None,
        lease: timedelta = timedelta(minutes=1),
        labels: Mapping[str, str] = EMPTY,
        on_change: Callable[[Job], object] | None = None,
    ) -> None:
        if lease < _SHORTEST_LEASE:
            raise LifecycleError(f"A lease of {show(lease)} is too short. Give 1s or more.")
        holder = process.new_holder(host or process.this_host())
        holdings = Holdings(journal, holder, lease, process.is_gone, job, text_table(labels))
        self.rounds = Rounds(journal, runners, holdings, on_change)
        """Internal."""
        # In its spare time, it fills in the rows of jobs that an older release settled.
        self._rows = journal.recorder.row_filler if job is None else None
        self._wake_ups: SimpleQueue[None] = SimpleQueue()  # a signal handler may put to it

    @property
    def idle(self) -> bool:
        """Whether the last round left nothing that could move without outside help."""
        return self.rounds.idle

    @property
    def outage(self) -> StoreError | None:
        """Why the store failed the last round, if it did."""
        return self.rounds.outage

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def round(self) -> bool:
        """Do what is due, and tell whether any job moved. It neither sleeps nor starts a thread."""
        return self.rounds.round()

    def run(self, until: Callable[[], bool] = lambda: False) -> None:
        """Do rounds, with staging and clean-up in threads, till ``stop`` or *until* says so."""
        steps, sleep = self.rounds.steps, _SHORTEST_SLEEP_SECONDS
        steps.threads = ChoreThreads(on_done=self.wake)
        try:
            while not steps.stopping:
                cost = time.thread_time()
                moved = self.round()
                cost = time.thread_time() - cost
                if until():
                    break
                if not moved and self._rows:
                    with suppress(StoreError):  # the next round meets it too
                        self._rows.step()
                sleep = min(sleep * 1.3, _LONGEST_SLEEP_SECONDS)
                if moved:
                    sleep = _SHORTEST_SLEEP_SECONDS
                with suppress(Empty):
                    # Watching tens of thousands of jobs must not take a whole core.
                    self._wake_ups.get(timeout=0 if moved else max(sleep, 4 * cost))
                    while True:  # one round answers them all
                        self._wake_ups.get_nowait()
        finally:
            steps.stopping = True
            steps.threads.finish()
            steps.threads, steps.stopping = None, False

    def wake(self) -> None:
        """Make ``run`` begin its next round at once. Any thread or signal may call it."""
        self._wake_ups.put(None)

    def stop(self) -> None:
        """Make ``run`` return once the steps in hand are done. Any thread or signal may call it."""
        self.rounds.steps.stopping = True
        self.wake()

    def close(self) -> None:
        """Hand the jobs back, and leave their attempts running."""
        self.rounds.close()
