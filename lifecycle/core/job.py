"""A job, as its log so far makes it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from datetime import datetime

from attrs import field
from rpds import HashTrieSet

from lifecycle.core import due, forecast
from lifecycle.core.actions import Action, Map
from lifecycle.core.attempt import Attempt, Submission
from lifecycle.core.cleanup import NOTHING_ACQUIRED, Ledger, Notice, Obligation
from lifecycle.core.due import Timed
from lifecycle.core.errors import quoted
from lifecycle.core.events import (
    Blocked,
    CancelRequested,
    Created,
    Ending,
    Identity,
    Kept,
    Started,
    Submitted,
    Verdict,
    Waived,
)
from lifecycle.core.machine import FINAL, OPEN, STAGING, UNPLACED
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request
from lifecycle.core.staging import Files
from lifecycle.core.standing import Standing
from lifecycle.core.units import Size
from lifecycle.core.values import immutable
from lifecycle.core.vocabulary import Cause, Phase, Result
from lifecycle.core.wording import why_blocked


@immutable(kw_only=True)
class Job:
    id: str
    created: Created
    created_at: datetime | None
    updated_at: datetime | None
    policy: Policy | None  # None for an observed job
    standing: Standing
    files: Files
    seq: int = 1
    phase: Phase = Phase.NEW
    attempts: tuple[Attempt, ...] = ()
    blocked: Blocked | None = None
    cancel: CancelRequested | None = None
    verdict: Verdict | None = None
    ledger: Ledger = NOTHING_ACQUIRED
    strays: tuple[Submission, ...] = ()  # alive though no attempt wants them: each is owed a kill
    ended_strays: tuple[Submission, ...] = ()
    kept: tuple[Kept, ...] = ()
    subscribed: bool = False
    notices: tuple[Notice, ...] = ()  # owed, and delivered in this order
    seen: HashTrieSet[Identity] = field(default=HashTrieSet())

    def __repr__(self) -> str:
        return f"<Job {self.id!r} {self.phase}, attempts: {len(self.attempts)}>"

    @property
    def tool(self) -> str:
        return self.created.tool

    @property
    def input_size(self) -> Size | None:
        return self.created.input_size

    @property
    def observed(self) -> bool:
        return self.policy is None

    @property
    def destination(self) -> Destination | None:
        """Return the last attempt's destination."""
        return self.standing.last

    @property
    def next_request(self) -> Request:
        return self.standing.request

    @property
    def reason(self) -> str | None:
        """Return why the job ended as it did, or what holds it back."""
        if self.verdict:
            return self.verdict.reason
        if self.blocked:
            return why_blocked(self.blocked, self.created)
        if (direction := STAGING.get(self.phase)) in self.files.open:
            return f"the host may name more {direction}puts"
        if self.phase not in OPEN:
            return None
        last = self.attempts[-1]
        return (
            f"its state, {quoted(last.unrecognized)}, is unknown"
            if last.unrecognized
            else last.pending
        )

    @property
    def awaits(self) -> tuple[str, ...]:
        """Return the jobs and arrays that its next placement depends on. A retry's does not."""
        names = () if self.standing.used else self.created.after + self.created.after_any
        return tuple(dict.fromkeys(names))

    @property
    def holds_slot(self) -> bool:
        """Tell whether it counts against its array's throttle."""
        alive = self.strays or (self.attempts and self.attempts[-1].may_be_alive)
        return self.phase in OPEN or bool(alive)

    @property
    def retries_left(self) -> Mapping[str, int]:
        """Return, for each cause, the retries still granted if every attempt ends by it."""
        placed = self.phase not in UNPLACED
        if (
            self.policy is None
            or self.phase in (*FINAL, Phase.CANCELLING)
            or (placed and self.attempts[-1].outcome not in (None, Result.SUCCEEDED))
        ):
            return dict.fromkeys(Cause, 0)
        return {
            cause: forecast.retries_left(self.policy, self.standing, cause, placed=placed)
            for cause in Cause
        }

    @property
    def cleanup_owed(self) -> tuple[Obligation, ...]:
        """Return what ended attempts have not released, the last acquired first."""
        if not self.ledger.open:
            return ()
        closed = {attempt.number for attempt in self.attempts if attempt.closed}
        owed = [debt for debt in self.ledger.open.values() if debt.attempt in closed]
        return tuple(sorted(owed, key=lambda debt: debt.order, reverse=True))

    @property
    def settled(self) -> bool:
        """Tell whether the job has a verdict and owes nothing."""
        return self.verdict is not None and not (self.ledger.open or self.strays or self.notices)

    @property
    def wake_at(self) -> datetime | None:
        """Return the earliest time at which a wait of this job's ends."""
        return min((wait.until for wait, _ in self._schedule() if wait), default=None)

    def due(self, now: datetime) -> tuple[Action, ...]:
        """Return what the runner has to do now. After a restart, this is the whole recovery."""
        return tuple(action for wait, action in self._schedule() if not wait or wait.is_over(now))

    def _schedule(self) -> Iterator[Timed]:
        """Yield kills, then clean-up, then progress: what is in an attempt's way goes first."""
        yield from due.kills(self.strays)
        yield from due.releases(self.cleanup_owed)
        if self.notices:
            yield due.notice(self.notices[0], self.standing.attempt)
        if self.policy and not self.verdict:
            yield from self._progress(self.policy)

    def _progress(self, policy: Policy) -> Iterator[Timed]:
        phase, attempts = self.phase, self.attempts
        if phase in UNPLACED:
            backoff = attempts[-1].backoff if phase is Phase.BACKOFF else None
            yield backoff, Map(attempt=self.standing.attempt + 1)
        elif attempts and attempts[-1].may_be_alive:
            yield from due.watches(attempts[-1], cancelling=phase is Phase.CANCELLING)
        elif phase is Phase.MAPPED and not self.strays:
            yield due.submission(attempts)
        elif direction := STAGING.get(phase):
            yield from due.transfers(attempts[-1], self.files, direction, policy.staging)

    @property
    def host(self) -> str | None:
        """Return the machine that the job is tied to, by a live attempt or by its leftovers."""
        for attempt in reversed(self.attempts):
            if attempt.host and (not attempt.closed or self.strays):
                return attempt.host
        return self.ledger.host

    def attempt(self, number: int) -> Attempt | None:
        for attempt in reversed(self.attempts):
            if attempt.number == number:
                return attempt
        return None

    def variables(self, number: int) -> dict[str, str]:
        """Return the LIFECYCLE_* environment variables that tell a tool about its attempt."""
        attempt = self.attempt(number) or Attempt(number)
        given = attempt.resources
        known = {
            "JOB": self.id,
            "ATTEMPT": number,
            "DESTINATION": attempt.destination and attempt.destination.id,
            "MEMORY_MIB": given.memory and given.memory.mib,
            "WALLTIME_SECONDS": given.walltime and math.ceil(given.walltime.total_seconds()),
            "CORES": given.cores or 1,
            "GPUS": given.gpus,
            "ARRAY": self.created.array,
            "ARRAY_INDEX": self.created.index,
        }
        return {f"LIFECYCLE_{name}": str(it) for name, it in known.items() if it is not None}

    def is_stray(self, attempt: Attempt, news: Submitted | Started | Ending) -> bool:
        """Tell whether *news* is of some other submission than the attempt's own."""
        if self.policy is None:
            return False
        if news.external_id != attempt.external_id:
            submission = attempt.number, news.external_id
            vouched = isinstance(news, Submitted) and news.token and news.token == attempt.token
            if not vouched and submission in (*self.strays, *self.ended_strays):
                return True
        return not attempt.could_own(news)

    def waived_by(self, waiver: Waived) -> list[Obligation]:
        """Return what the waiver gives up. Only naming it gives up what is still in use."""
        if waiver.resource is None:
            return [debt for debt in self.cleanup_owed if debt.matches(waiver)]
        return [debt for debt in self.ledger.open.values() if debt.matches(waiver)]
