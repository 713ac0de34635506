"""The journal, for threads that must outlive its store: they give up at once, wait, or defer."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from queue import Empty, Full, Queue
from typing import TypeVar

from lifecycle.core.errors import DamagedLog, LifecycleError, StoreError
from lifecycle.journal import Journal
from lifecycle.recorder import Mapper

log = logging.getLogger("lifecycle.galaxy")

T = TypeVar("T")
Work = Callable[[Journal], T]

_MAX_DEFERRED = 100_000
_FLUSH_SECONDS = 5


class StoreDown(Exception):
    """The store cannot be used for now. That has been logged."""


class Connection:
    def __init__(
        self,
        url: str,
        *,
        meanwhile: str,
        pause_seconds: float,
        mappers: Mapping[str, Mapper] | None = None,
    ) -> None:
        self._url = url
        self._mappers = mappers
        self._meanwhile = meanwhile
        self._pause_seconds = pause_seconds
        self._journal: Journal | None = None
        self._opening = threading.Lock()
        self._fault: str | None = None
        self._next_try = 0.0
        self._deferred: Queue[tuple[datetime, Work[object]] | None] = Queue(_MAX_DEFERRED)
        self._reporting = threading.local()
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def call(self, work: Work[T]) -> T:
        """Do the work now, or raise StoreDown. A store that has just failed is left alone."""
        if time.monotonic() < self._next_try:
            raise StoreDown
        try:
            result = work(self._journal or self._opened())
        except DamagedLog:
            raise
        except StoreError as error:
            if self._fault != str(error):
                log.error("The lifecycle store is down, so %s: %s", self._meanwhile, error)
            self._fault, self._next_try = str(error), time.monotonic() + self._pause_seconds
            raise StoreDown from error
        if self._fault:
            self._fault = None
            log.info("The lifecycle store is back")
        return result

    def call_until_done(self, work: Work[T]) -> T:
        """Do the work, however long the store is down."""
        while True:
            with suppress(StoreDown):
                return self.call(work)
            self.pause(self._pause_seconds)

    def pause(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            # This ends the thread quietly. Galaxy would answer any Exception by failing the job.
            raise SystemExit

    def defer(self, work: Work[object]) -> None:
        """Have our own thread do the work, in order, as of this moment."""
        try:
            self._deferred.put_nowait((datetime.now(UTC), work))
        except Full:
            log.error("%d reports wait for the lifecycle store, so one is lost", _MAX_DEFERRED)

    def start(self, sweep: Work[object], every_seconds: float) -> None:
        self._thread = threading.Thread(
            target=self._serve, args=(sweep, every_seconds), name="lifecycle", daemon=True
        )
        self._thread.start()

    def stop_waiting(self) -> None:
        self._stopping.set()

    def stop(self) -> None:
        with suppress(Full):
            self._deferred.put_nowait(None)
        if self._thread:
            self._thread.join(_FLUSH_SECONDS)

    def _serve(self, sweep: Work[object], every_seconds: float) -> None:
        sweep_at = 0.0
        while True:
            # Reports come first: they know more of a job's end than the sweep can learn.
            with suppress(Empty):
                while report := self._deferred.get(timeout=max(sweep_at - time.monotonic(), 0)):
                    at, work = report
                    self._do(at, partial(self.call_until_done, work))
                return
            self._do(None, partial(self.call, sweep))
            sweep_at = time.monotonic() + every_seconds

    def _do(self, at: datetime | None, task: Callable[[], object]) -> None:
        self._reporting.at = at
        try:
            with suppress(StoreDown):
                task()
        except LifecycleError as error:
            log.error("Not recorded: %s", error)
        except Exception:
            log.exception("Not recorded")

    def _now(self) -> datetime:
        return getattr(self._reporting, "at", None) or datetime.now(UTC)

    def _opened(self) -> Journal:
        with self._opening:
            if self._journal is None:
                self._journal = Journal.open(self._url, clock=self._now, mappers=self._mappers)
            return self._journal
