"""What an `ExtendedStore` offers, done with the methods that every store has."""

from collections.abc import Collection, Sequence
from typing import Any, cast

from lifecycle.store import refusals
from lifecycle.store.base import Append, End, ExtendedStore, Store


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

    def row_tables(self) -> None:
        return None

    def _has_another(self, end: End) -> bool:
        return any(record != end.record for _, record in self._store.read(end.job, end.seq - 1)[:1])
