"""One attempt at a job, and which submission is its own."""

from datetime import datetime, timedelta

from lifecycle.core.events import Classified, Ending, Expired, RetryScheduled, Started, Submitted
from lifecycle.core.policy import Destination
from lifecycle.core.request import NOTHING, Resources
from lifecycle.core.staging import NOTHING_STAGED, Staging
from lifecycle.core.values import immutable
from lifecycle.core.vocabulary import Outcome
from lifecycle.core.wait import Wait

Submission = tuple[int, str]  # attempt and external id


@immutable
class Attempt:
    number: int
    destination: Destination | None = None  # only an observed attempt can lack one
    mapped_at: datetime | None = None

    token: str | None = None
    host: str | None = None  # the one machine that can reach it
    withdrawn: tuple[str, ...] = ()  # tokens that never arrived
    withdrawn_at: datetime | None = None
    external_id: str | None = None
    submitted_at: datetime | None = None
    pending: str | None = None  # why the scheduler, or our way to it, holds the attempt back
    unrecognized: str | None = None  # its state, if the runner does not know that one
    unrecognized_at: datetime | None = None

    started: bool = False
    started_at: datetime | None = None
    nodes: tuple[str, ...] = ()

    ending: Ending | None = None
    ended_at: datetime | None = None
    late: tuple[Ending, ...] = ()  # endings that contradict the first
    classified: Classified | None = None
    outcome: Outcome | None = None

    staging: Staging = NOTHING_STAGED
    retry: RetryScheduled | None = None
    backoff: Wait | None = None  # before that retry
    closed: bool = False  # it has ended and staged, so its clean-up is owed

    @property
    def resources(self) -> Resources:
        return self.destination.resources if self.destination else NOTHING

    @property
    def is_over(self) -> bool:
        return self.outcome is not None or self.closed

    @property
    def may_be_alive(self) -> bool:
        return not self.is_over and bool(self.token or self.external_id or self.started)

    @property
    def in_doubt(self) -> bool:
        return self.may_be_alive and not (self.external_id or self.started)

    @property
    def may_expire(self) -> bool:
        """One that is known to run is left to the scheduler's own time limit."""
        waits = not self.started or self.unrecognized is not None
        return waits and self.may_be_alive and self.external_id is not None

    @property
    def time_queued(self) -> timedelta | None:
        """Return the wait before the start. A runner's own measure of the run corrects our poll."""
        if self.ending and self.ending.elapsed is not None and not self.started_at:
            whole = _between(self.submitted_at, self.ended_at)
            return None if whole is None else max(whole - self.ending.elapsed, timedelta(0))
        return _between(self.submitted_at, self.started_at)

    @property
    def time_run(self) -> timedelta | None:
        if self.ending and self.ending.elapsed is not None:
            return self.ending.elapsed
        return _between(self.started_at, self.ended_at)

    def evidence(self) -> dict[str, object]:
        """Return what an expression may know of how it ended."""
        since_queued = _between(self.submitted_at, self.ended_at)
        return {
            "exit_code": self.ending and self.ending.exit_code,
            "signal": self.ending and self.ending.signal,
            "expired": isinstance(self.ending, Expired),
            "seconds_running": (self.time_run or timedelta(0)).total_seconds(),
            "seconds_since_queued": (since_queued or timedelta(0)).total_seconds(),
        }

    def could_own(self, news: Submitted | Started | Ending) -> bool:
        """Tell whether news of a submission is consistent with its being this attempt's one."""
        token = news.token if isinstance(news, Submitted) else None
        if token and token != self.token and (self.token or self.withdrawn):
            return False
        if news.external_id is None or news.external_id == self.external_id:
            return True
        if self.external_id:
            return False
        # Nothing was sent, or what was sent has been withdrawn; yet something is there.
        given_up = self.is_over and self.ending is None
        return not given_up and not (self.withdrawn and self.token is None)


def _between(start: datetime | None, end: datetime | None) -> timedelta | None:
    return max(end - start, timedelta(0)) if start and end else None
