"""Staging, releasing and notifying: they may take long, and so may run beside the rounds."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue

from attrs import asdict

from lifecycle.core.actions import Notify, Release, Stage
from lifecycle.core.errors import quoted
from lifecycle.core.events import (
    Notified,
    NotifyFailed,
    Released,
    ReleaseFailed,
    Staged,
    StageFailed,
)
from lifecycle.core.evolve import fold
from lifecycle.core.job import Job
from lifecycle.core.log import Log
from lifecycle.core.vocabulary import Direction, Phase, StageFault
from lifecycle.handler.runner import Releases, Runner, Stages
from lifecycle.handler.waiting import in_words, log
from lifecycle.journal import Journal

Chore = tuple[Runner, Stage | Release]
Deliver = Callable[[Log], None]  # it raises unless it has delivered
Work = Callable[[], list[Release]]

_MOST_THREADS = 32


class ChoreThreads:
    """ThreadPoolExecutor takes no more work once the main thread has returned, and we must."""

    def __init__(self, on_done: Callable[[], None]) -> None:
        self._on_done = on_done
        self._queue: SimpleQueue[tuple[Work, Future[list[Release]]] | None] = SimpleQueue()
        self._free = threading.Semaphore(0)
        self._threads: list[threading.Thread] = []

    def submit(self, work: Work) -> Future[list[Release]]:
        future: Future[list[Release]] = Future()
        if not self._free.acquire(blocking=False) and len(self._threads) < _MOST_THREADS:
            thread = threading.Thread(target=self._serve, name="lifecycle")
            try:
                thread.start()
            except RuntimeError:  # the process is at its limit of threads, or is shutting down
                self._do(work, future)
                return future
            self._threads.append(thread)
        self._queue.put((work, future))
        return future

    def finish(self) -> None:
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while task := self._queue.get():
            self._do(*task)
            self._free.release()

    def _do(self, work: Work, future: Future[list[Release]]) -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        self._on_done()


def do_chores(
    journal: Journal, job: Job, chores: Sequence[Chore], may_go_on: Callable[[], bool]
) -> list[Release]:
    """Do one job's chores in order, recording each. Return the releases that are someone else's."""
    not_ours = []
    for runner, action in chores:
        if isinstance(action, Stage):
            if _is_wanted(job, action):
                job = journal.record(job.id, _stage(runner, job, action))
        elif _is_owed(job, action):
            if fact := _release(runner, job, action):
                job = journal.record(job.id, fact)
            else:
                not_ours.append(action)
        if not may_go_on():
            break
    return not_ours


def notify(journal: Journal, job: Job, action: Notify, deliver: Deliver) -> list[Release]:
    """Tell of the job as it stood at that verdict, though it may have been reopened since."""
    entries = journal.history(job.id)[: action.seq]
    try:
        deliver(Log(fold(entries), entries))
    except Exception as error:
        words = in_words(error)
        log.warning("job %s: the notice of its verdict is still owed: %s", quoted(job.id), words)
        failed = NotifyFailed(seq=action.seq, try_number=action.try_number, message=words)
        journal.record(job.id, failed)
    else:
        journal.record(job.id, Notified(seq=action.seq))
    return []


def _is_wanted(job: Job, action: Stage) -> bool:
    """A cancel, or an input given up, may have come since the chores were listed."""
    phase = Phase.STAGING_IN if action.direction is Direction.IN else Phase.STAGING_OUT
    attempt = job.attempts[-1]
    current = job.phase is phase and attempt.number == action.attempt
    return current and not attempt.staging.transfer(action.direction, action.file).done


def _is_owed(job: Job, action: Release) -> bool:
    debt = job.ledger.open.get((action.node, action.resource))
    return debt is not None and debt.attempt == action.attempt


def _stage(runner: Runner, job: Job, action: Stage) -> Staged | StageFailed:
    reason, message = StageFault.REFUSED, "the runner does not stage files"
    if isinstance(runner, Stages):
        try:
            if isinstance(fact := runner.stage(job, action), Staged | StageFailed):
                return fact
            raise TypeError(f"stage returned {quoted(fact)}, not Staged or StageFailed")
        except Exception as error:
            log.debug("job %s: staging raised", quoted(job.id), exc_info=True)
            reason, message = StageFault.TRANSFER, in_words(error)
    return StageFailed(**asdict(action), reason=reason, message=message)


def _release(runner: Runner, job: Job, action: Release) -> Released | ReleaseFailed | None:
    if not isinstance(runner, Releases):
        return None
    try:
        return runner.release(job, action)
    except Exception as error:
        words = in_words(error)
        log.warning("job %s: cannot release %s: %s", quoted(job.id), action.resource, words)
        return ReleaseFailed(**asdict(action), message=words)
