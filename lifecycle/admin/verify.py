"""Checking a store: every record's checksum and place, and the index and rows against the logs."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple

from lifecycle.core.errors import (
    DamagedLog,
    DamagedPolicy,
    LifecycleError,
    StoreError,
    UnknownJob,
    quoted,
)
from lifecycle.core.log import Log
from lifecycle.core.rows import row_of
from lifecycle.journal import Journal
from lifecycle.store.base import Conflict, Listing
from lifecycle.store.filling import RowFiller
from lifecycle.store.logs import external_ids_in, listing_of


class Part(StrEnum):
    STORE = "store"  # the database's own structure
    LOG = "log"
    POLICY = "policy"  # stored once for many logs
    INDEX = "index"  # derived from the logs, so it can be repaired


class Damage(NamedTuple):
    part: Part
    job: str | None
    problem: str
    repaired: bool = False


class Verification:
    """Iterating yields the damage, while handlers go on. Then the counts tell what was read."""

    def __init__(self, journal: Journal, *, repair: bool = False) -> None:
        self._logs = journal.recorder.logs
        self._filler = RowFiller(self._logs)
        self._repair = repair
        self._tables = self._logs.store.row_tables()
        self.jobs = self.entries = self.rows_filled = 0

    def __iter__(self) -> Iterator[Damage]:
        structural = self._logs.store.check()
        for problem in structural:
            yield Damage(Part.STORE, None, problem)
        try:
            for job, rows in self._logs.store.scan():
                self.jobs += 1
                self.entries += len(rows)
                try:
                    yield from self._check_index(self._logs.fold(job, rows))
                except DamagedLog as damage:
                    part = Part.POLICY if isinstance(damage, DamagedPolicy) else Part.LOG
                    yield Damage(part, job, damage.problem)
            yield from self._check_stray_rows()
            if self._repair:
                while self._filler.step():
                    self.rows_filled = self._filler.filled
        except StoreError as error:
            if not structural:
                raise
            yield Damage(Part.STORE, None, f"the check could not go on: {error}")

    def _check_stray_rows(self) -> Iterator[Damage]:
        if self._tables and (strays := self._tables.strays()):
            if self._repair:
                self._tables.discard(strays)
            yield Damage(
                Part.INDEX, None, f"rows that belong to no job: {len(strays)}", self._repair
            )

    def _problem_with(self, log: Log) -> str | None:
        job = log.job
        problem = _difference(log, *self._logs.store.indexed(job.id))
        if job.created.throttle and job.created.array and not problem:
            holding = self._logs.store.slots(job.created.array)
            if holding is not None and job.holds_slot != (job.id in holding):
                return "the index is wrong about whether it counts against its array's throttle"
        if self._tables and not problem:
            return self._tables.problem_with(job.id, row_of(job) if job.settled else None)
        return problem

    def _check_index(self, log: Log) -> Iterator[Damage]:
        store, job = self._logs.store, log.job.id
        # The index is read after the log, so they may differ only because the job has moved on.
        while problem := self._problem_with(log):
            try:
                now = self._logs.read(job)
            except UnknownJob:
                return
            if now.job.seq == log.job.seq:
                with suppress(Conflict):
                    if self._repair:
                        ids = external_ids_in(log.entries)
                        store.reindex(job, log.job.seq, listing_of(log.job), ids)
                        if self._tables:
                            self._tables.discard(self._tables.number_of(job))
                        store.append(self._logs.prepare(log.job, log.job, ()))
                    yield Damage(Part.INDEX, job, problem, self._repair)
                    return
            log = now


def _difference(log: Log, listing: Listing | None, external_ids: Collection[str]) -> str | None:
    due = listing_of(log.job)
    if due is None and listing is not None:
        return "it is settled, but the index lists it as unsettled"
    if due is not None and listing is None:
        return "it is unsettled, but missing from the index, so a restart would overlook it"
    if due != listing:
        return "the index is wrong about which handlers may take it"
    if wrong := set(external_ids).symmetric_difference(external_ids_in(log.entries)):
        return f"the index is wrong about the scheduler's id {quoted(min(wrong))}"
    return None


def discard(journal: Journal, job: str) -> None:
    """Remove a log that cannot be read, so that a copy can be imported in its place."""
    logs = journal.recorder.logs
    try:
        logs.read(job)
    except DamagedLog:
        pass
    except UnknownJob:
        if not logs.store.delete([(job, 0)]):  # a job that has lost every record
            raise
        return
    else:
        raise LifecycleError(f"the log of job {quoted(job)} is not damaged, so it is kept.")
    if not logs.store.delete([(job, seq) for seq, _ in logs.store.read(job)[-1:]]):
        raise StoreError(f"the log of job {quoted(job)} changed while it was read. Try again.")
