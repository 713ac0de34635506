"""What an `ExtendedStore` offers, done with the methods that every store has."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, cast

from lifecycle.store import refusals
from lifecycle.store.base import Append, End, ExtendedStore, Holder, Store


def extended(store: Store) -> ExtendedStore:
    return cast(ExtendedStore, store if hasattr(store, "delete_unchanged") else BasicStore(store))


class BasicStore:
    """It has to look before it writes, so another writer can come between the two."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def append(self, *appends: Append) -> None:
        for append in appends:
            if append.previous and self._has_another(
                End(append.job, append.after, append.previous)
            ):
                raise refusals.conflict(append.job, append.after)
        self._store.append(*appends)

    def delete_unchanged(self, ends: Collection[End]) -> Sequence[str]:
        return self._store.delete([end[:2] for end in ends if not self._has_another(end)])

    def unclaimed(self, holder: Holder) -> Iterator[tuple[str, bytes]]:
        store = self._store
        held = {lease.job for each in store.holders() for lease, _ in store.held(each.id)}
        for job, records in store.scan(unsettled=True):
            listing = None if job in held or not records else store.indexed(job)[0]
            if listing and listing.claimable and listing.host in (None, holder.host):
                yield job, records[0][1]

    def ids(self, prefix: str) -> Sequence[str]:
        return [job for job, _ in self._store.scan() if job.startswith(prefix)]

    def existing(self, jobs: Sequence[str]) -> Collection[str]:
        return {job for job in jobs if self._store.read(job)}

    def slots(self, array: str) -> None:
        return None

    def row_tables(self) -> None:
        return None

    def _has_another(self, end: End) -> bool:
        return any(record != end.record for _, record in self._store.read(end.job, end.seq - 1)[:1])
