"""Moving one job's files, each when the journal says that it is due."""

import logging
import threading
from collections.abc import Callable, Sequence

from attrs import define, field

from lifecycle.core.actions import Stage
from lifecycle.core.events import CancelRequested, Declared, StageFailed
from lifecycle.core.job import Job
from lifecycle.core.vocabulary import Direction, StageFault
from lifecycle.integrations.pulsar.redact import Redactor
from lifecycle.integrations.pulsar.transfers import Move, as_exception, try_once
from lifecycle.journal import Journal

log = logging.getLogger("lifecycle")

CANCEL = CancelRequested(who="Galaxy")
_CHECK_SECONDS = 0.5  # during a wait, for a cancel or a shutdown


@define
class Stager:
    journal: Journal
    job: Job
    direction: Direction
    redact: Redactor
    was_cancelled: Callable[[], object]
    stopping: threading.Event
    moves: dict[str, Move] = field(factory=dict)

    def stage(self, moves: Sequence[Move], *, last: bool = False) -> None:
        """Declare the files, and return once each has arrived or been given up."""
        self.moves |= {move.name: move for move in moves}
        if self.direction in self.job.files.open:
            needed = [move.name for move in moves if not move.optional]
            optional = [move.name for move in moves if move.optional]
            self.job = self.journal.record(
                self.job.id,
                Declared(files=optional, direction=self.direction, optional=True),
                Declared(files=needed, direction=self.direction, last=last),
            )
        while True:
            now = self.journal.now()
            if due := [action for action in self.job.due(now) if isinstance(action, Stage)]:
                self._try(due)
            elif wake_at := self.job.wake_at:
                self.stopping.wait(min((wake_at - now).total_seconds(), _CHECK_SECONDS))
                self._check_for_stop()
            else:
                return

    def error(self, move: Move) -> Exception | None:
        """Return what to tell Pulsar of a file: None only if it has arrived."""
        transfer = self.job.attempts[-1].staging.transfer(self.direction, move.name)
        if transfer.staged:
            return None
        if transfer.abandoned and transfer.failure:
            return as_exception(move.name, transfer.failure)
        return OSError(f"{move.name} was not staged: {self.job.reason or self.job.phase}")

    def _try(self, due: Sequence[Stage]) -> None:
        for stage in due:
            self._check_for_stop()
            if self.job.cancel or self.job.verdict:
                return
            fact = try_once(stage, self.moves.get(stage.file), self.redact)
            # An upload that Pulsar skips for a cancel returns just as one that it has made.
            self.job = self.journal.record(self.job.id, CANCEL if self.was_cancelled() else fact)
            if isinstance(fact, StageFailed) and fact.reason != StageFault.MISSING:
                log.info(
                    "job %s: %s: try %d: %s", self.job.id, fact.file, fact.try_number, fact.message
                )

    def _check_for_stop(self) -> None:
        # Python waits for staging threads before Pulsar hears of the shutdown.
        if self.stopping.is_set() or not threading.main_thread().is_alive():
            # This ends the thread alone, with nothing reported: the next start takes the job up.
            raise SystemExit
        if self.was_cancelled():
            self.journal.record(self.job.id, CANCEL)
        self.job = self.journal.get(self.job.id)
