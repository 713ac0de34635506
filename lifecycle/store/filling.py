"""Writing the rows that settled jobs lack, being older than the tables or by an older writer."""

from contextlib import suppress

from lifecycle.core.errors import DamagedLog
from lifecycle.store.base import Append, Conflict
from lifecycle.store.logs import Logs

# One transaction: long enough to share a sync, short enough not to hold up other writers.
_BATCH_JOBS = 200


class RowFiller:
    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._given_up: set[int] = set()  # damaged, or with a value that no column can hold
        self.filled = 0

    def step(self) -> bool:
        """Fill in a few rows, the newest first. Tell whether there may be more to do."""
        if not (tables := self._logs.store.row_tables()):
            return False
        limit = _BATCH_JOBS + len(self._given_up)
        numbers = [number for number in tables.missing(limit) if number not in self._given_up]
        if not numbers:
            return tables.take_from_backlog(_BATCH_JOBS)
        appends: list[Append] = []
        for job_id, records in tables.logs(sorted(numbers)):
            with suppress(DamagedLog):
                job = self._logs.fold(job_id, records).job
                appends.append(self._logs.prepare(job, job, (), previous=records[-1][1]))
        with suppress(Conflict):  # a job has moved on, so the next step reads them again
            self._logs.store.append(*appends)
            left = set(numbers).intersection(tables.missing(limit))
            self._given_up |= left
            self.filled += len(numbers) - len(left)
        return True
