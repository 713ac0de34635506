"""What a job's attempts have acquired, and not yet released."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple

from attrs import field, frozen
from rpds import HashTrieMap

from lifecycle.core.events import Acquired, Kept, Released, ReleaseFailed, Waived
from lifecycle.core.values import immutable, replace


@frozen(slots=False)
class Obligation:
    attempt: int
    node: str
    resource: str
    order: int = field(default=0, eq=False, repr=False)
    tries: int = field(default=0, repr=False)  # releases that failed
    failed_at: datetime | None = field(default=None, repr=False)
    message: str | None = field(default=None, repr=False)

    def matches(self, waiver: Waived) -> bool:
        return (
            waiver.attempt in (None, self.attempt)
            and waiver.node in (None, self.node)
            and waiver.resource in (None, self.resource)
        )


class Notice(NamedTuple):
    """A verdict that has yet to be told. The log has it from *seq* on."""

    seq: int
    tries: int = 0
    failed_at: datetime | None = None
    message: str | None = None


@immutable
class Ledger:
    # By node and resource: only the newest attempt to acquire one can owe it, so the clean-up of
    # an older attempt never touches what a newer one is using.
    open: HashTrieMap[tuple[str, str], Obligation] = HashTrieMap()
    acquired: int = 0
    host: str | None = None  # the machine to which what is open ties the job

    def after_acquiring(self, event: Acquired, *, already_released: bool) -> Ledger:
        key = event.node, event.resource
        held = self.open.get(key)
        if held and held.attempt > event.attempt:
            still_open = self.open
        elif already_released:
            still_open = self.open.discard(key)
        else:
            obligation = Obligation(event.attempt, event.node, event.resource, self.acquired)
            still_open = self.open.insert(key, obligation)
        host = (event.host or self.host) if still_open else None
        return Ledger(still_open, self.acquired + 1, host)

    def after_release(self, event: Released | ReleaseFailed | Kept, at: datetime | None) -> Ledger:
        key = event.node, event.resource
        held = self.open.get(key)
        if held is None or held.attempt != event.attempt:
            return self
        if isinstance(event, Released | Kept):
            return self._with(self.open.remove(key))
        if event.try_number <= held.tries:
            return self
        held = replace(held, tries=event.try_number, failed_at=at, message=event.message)
        return self._with(self.open.insert(key, held))

    def without(self, obligations: list[Obligation]) -> Ledger:
        still_open = self.open
        for obligation in obligations:
            still_open = still_open.remove((obligation.node, obligation.resource))
        return self._with(still_open)

    def _with(self, still_open: HashTrieMap[tuple[str, str], Obligation]) -> Ledger:
        return replace(self, open=still_open, host=self.host if still_open else None)


NOTHING_ACQUIRED = Ledger()
