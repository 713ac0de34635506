"""Joins accounting records into jobs. A job's runs share its number, and so do unrelated jobs."""

from collections.abc import Iterator
from datetime import UTC, datetime

from lifecycle.importers.history import History, Run, place
from lifecycle.importers.inputs import Input
from lifecycle.importers.overlap import Overlapping
from lifecycle.importers.remarks import Remarks
from lifecycle.systems.gridengine.endings import ending, limits_met
from lifecycle.systems.gridengine.records import (
    REQUEUED,
    AccountingRecord,
    is_accounting,
    name_and_token,
    records_in,
    without_subtasks,
)

_NEVER_RUN_AGAIN = (0, 37)  # of `failed`. After any other, an error state may have been cleared.


class GridEngine:
    advice = (
        "Grid Engine's accounting file is $SGE_ROOT/$SGE_CELL/common/accounting. Or run:\n"
        "  qacct -j '*' -d 7"
    )

    def __init__(self) -> None:
        self._records = Overlapping(_identity)

    def __len__(self) -> int:
        return len(self._records.ids())

    @staticmethod
    def recognises(lines: list[str]) -> bool:
        return is_accounting(lines[:200])

    def read(self, source: Input, remarks: Remarks) -> None:
        self._records.begin_file()
        # Records are written as runs end, so one that has no end follows those before it.
        at = datetime.min.replace(tzinfo=UTC)
        for record in records_in(source.lines(), remarks):
            at = record.ended_at or max(at, record.submitted_at or at)
            self._records.add(record.id, at, record)

    def histories(self) -> Iterator[History]:
        for id in list(self._records.ids()):
            job: list[AccountingRecord] = []
            for record in without_subtasks(self._records.pop(id)):
                if job and not _continues(job[-1], record):
                    if record == job[-1]:
                        continue
                    yield _history(job)
                    job = []
                job.append(record)
            if job:
                yield _history(job)


def _identity(it: AccountingRecord) -> tuple[object, ...]:
    """qacct rounds the usage, so that is no part of it."""
    return it.name, it.host, it.submitted_at, it.started_at, it.ended_at, it.failed, it.status


def _continues(before: AccountingRecord, record: AccountingRecord) -> bool:
    same = (before.name, before.labels.get("user")) == (record.name, record.labels.get("user"))
    return same and before.failed not in _NEVER_RUN_AGAIN


def _history(records: list[AccountingRecord]) -> History:
    runs = [
        Run(
            number,
            place(it.queue, *limits_met(it), it.slots, it.limits.gpus),
            it.id,
            it.submitted_at,
            started=bool(it.started_at),
            started_at=it.started_at,
            nodes=(it.host,) if it.host else (),
            ending=ending(it, attempt=number),
            ended_at=it.ended_at,
            retried=it.failed in REQUEUED,
        )
        for number, it in enumerate(records, 1)
    ]
    first = records[0]
    created_at = next((it.submitted_at for it in records if it.submitted_at), None)
    return History(first.id, name_and_token(first.name)[0], runs, first.labels, created_at)
