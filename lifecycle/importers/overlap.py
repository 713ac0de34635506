"""Files overlap, so one record may come twice. Yet two records in one file may be alike."""

from collections import Counter
from collections.abc import Callable, Hashable, KeysView
from datetime import datetime
from operator import itemgetter
from typing import Generic, TypeVar

_T = TypeVar("_T")


class Overlapping(Generic[_T]):
    """Each job's records, from files that are in the order of time and may have been joined."""

    def __init__(self, identity: Callable[[_T], Hashable]) -> None:
        self._identity = identity
        self._records: dict[str, list[tuple[int, datetime, _T]]] = {}
        self._file = 0
        self._latest: datetime | None = None

    def ids(self) -> KeysView[str]:
        return self._records.keys()

    def begin_file(self) -> None:
        self._file, self._latest = self._file + 1, None

    def add(self, id: str, at: datetime, record: _T) -> None:
        if self._latest and at < self._latest:  # as at the seam of joined files
            self.begin_file()
        self._latest = at
        self._records.setdefault(id, []).append((self._file, at, record))

    def pop(self, id: str) -> list[_T]:
        """Return a job's records in the order of time, less what an earlier file had told."""
        seen = Counter[tuple[int, Hashable]]()
        kept: dict[tuple[Hashable, int], tuple[datetime, _T]] = {}
        for file, at, record in self._records.pop(id, ()):
            identity = self._identity(record)
            seen[file, identity] += 1
            kept.setdefault((identity, seen[file, identity]), (at, record))
        return [record for _, record in sorted(kept.values(), key=itemgetter(0))]
