"""Waiting for a while, and waiting out what keeps failing."""

import logging
from datetime import datetime, timedelta
from typing import NamedTuple

from lifecycle.core.errors import LifecycleError

log = logging.getLogger("lifecycle")

_FIRST = timedelta(seconds=1)
_LASTING = timedelta(minutes=5)


class Span(NamedTuple):
    start: datetime
    length: timedelta

    def covers(self, now: datetime) -> bool:
        """A clock that steps back ends the span, where it would otherwise lengthen it."""
        return self.start <= now < self.start + self.length


class Backoff:
    """A wait that doubles each time it begins. A failure is logged once, however long it lasts."""

    __slots__ = ("_longest", "_problem", "_span", "_waited")

    def __init__(self, longest: timedelta = timedelta(minutes=1)) -> None:
        self._longest = longest
        self._span: Span | None = None
        self._problem: str | None = None
        self._waited = timedelta(0)  # a sum of the waits, which no step of the clock can stretch

    @property
    def lasting_problem(self) -> str | None:
        return self._problem if self._waited >= _LASTING else None

    def holds(self, now: datetime) -> bool:
        return self._span is not None and self._span.covers(now)

    def begin(self, now: datetime) -> None:
        self._span = Span(now, min(self._span.length * 2, self._longest) if self._span else _FIRST)

    def after_failure(self, now: datetime, what: str, error: Exception) -> None:
        if self._span and self._problem:
            self._waited += self._span.length
        self.begin(now)
        if (problem := in_words(error)) != self._problem:
            self._problem = problem
            log.warning("%s: %s", what, problem)
            log.debug("%s", what, exc_info=error)

    def reset(self) -> None:
        self._span = self._problem = None
        self._waited = timedelta(0)


def in_words(error: Exception) -> str:
    """Return what went wrong, as text that can be stored."""
    if isinstance(error, OSError) and error.strerror:
        words = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, LifecycleError):
        words = str(error)
    else:
        words = f"{type(error).__name__}: {error}".removesuffix(": ")
    return words[:2_000].encode(errors="replace").decode()
