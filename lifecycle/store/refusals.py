"""The refusals that every store words alike."""

from lifecycle.core.errors import StoreError, quoted
from lifecycle.store.base import Conflict, LeaseLost, StoreGone


def conflict(job: str, expected: int) -> Conflict:
    return Conflict(f"the log of job {quoted(job)} does not end at entry {expected}")


def no_slot(job: str) -> Conflict:
    return Conflict(f"job {quoted(job)} finds every slot of its array taken")


def lease_lost(job: str) -> LeaseLost:
    return LeaseLost(f"the lease on job {quoted(job)} has run out or passed to another handler")


def gone(store: str, problem: str) -> StoreGone:
    return StoreGone(
        f"{store}: {problem} while the store was open, so nothing more can be recorded in it. "
        "Stop every process that uses the store, check it, and start them again."
    )


def closed(store: str) -> StoreError:
    return StoreError(f"{store}: the store has been closed.")


def opened_read_only(store: str) -> StoreError:
    return StoreError(f"{store}: the store was opened read-only.")


def newer_schema(store: str, found: int, known: int) -> StoreError:
    return StoreError(
        f"{store}: the store has schema version {found}, and this release knows up to {known}. "
        "Upgrade job-lifecycle."
    )
