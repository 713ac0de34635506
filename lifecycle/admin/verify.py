"""Checking a store: every record's checksum and place, and the index against the logs."""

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
from lifecycle.journal import Journal
from lifecycle.store.base import Conflict, Listing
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
        self._repair = repair
        self.jobs = self.entries = 0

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
        except StoreError as error:
            if not structural:
                raise
            yield Damage(Part.STORE, None, f"the check could not go on: {error}")

    def _check_index(self, log: Log) -> Iterator[Damage]:
        store, job = self._logs.store, log.job.id
        # The index is read after the log, so they may differ only because the job has moved on.
        while problem := _difference(log, *store.indexed(job)):
            try:
                now = self._logs.read(job)
            except UnknownJob:
                return
            if now.job.seq == log.job.seq:
                with suppress(Conflict):
                    if self._repair:
                        ids = external_ids_in(log.entries)
                        store.reindex(job, log.job.seq, listing_of(log.job), ids)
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
