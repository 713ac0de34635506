"""What is compared: our journal, and a bare commit. peer.py has the other library."""

import sqlite3
import threading
from collections.abc import Iterator
from datetime import timedelta
from typing import Protocol

import attrs
import psycopg

from benchmarks import workload
from lifecycle import Journal
from lifecycle.core.events import Entry
from lifecycle.core.evolve import fold
from lifecycle.store.base import Append


class Side(Protocol):
    def __init__(self, url: str) -> None: ...

    def run(self, number: int) -> Iterator[None]:
        """Take one job to its verdict, pausing after each durable call."""

    def load(self, numbers: range, live_below: int) -> None:
        """Store these jobs in bulk. It is not timed."""

    def restart(self) -> int:
        """Work out what each live job needs, and return how many there are."""

    def replay(self) -> int:
        """Fold every job, and return how many there are."""

    def close(self) -> None: ...


class Ours:
    def __init__(self, url: str) -> None:
        self.journal = Journal.open(url)

    def run(self, number: int) -> Iterator[None]:
        return workload.run(self.journal, number)

    def load(self, numbers: range, live_below: int) -> None:
        logs = self.journal.recorder.logs
        models = {}
        for attempts in (1, 2):
            for live in (False, True):
                calls = workload.transactions(attempts)[: -1 if live else None]
                entries = [entry for call in calls for entry in call]
                models[attempts, live] = entries, fold(entries)
        for start in range(0, len(numbers), 2_000):
            appends: list[Append] = []
            for number in numbers[start : start + 2_000]:
                entries, job = models[
                    workload.attempts_of(number), workload.is_live(number, live_below)
                ]
                own = [_of_job(entry, number) for entry in entries]
                appends.append(logs.prepare(None, job, own)._replace(job=workload.name(number)))
            logs.store.append(*appends)

    def restart(self) -> int:
        now = self.journal.now()
        return sum(bool(job.due(now)) for job in self.journal.unsettled())

    def replay(self) -> int:
        return sum(1 for _ in self.journal.recorder.logs.scan(print))

    def close(self) -> None:
        self.journal.close()


def _of_job(entry: Entry, number: int) -> Entry:
    event = entry.event
    if entry.seq == 1:
        event = attrs.evolve(event, tool=f"tool-{number % 40}")
    elif event.tag == "retry_scheduled":
        event = attrs.evolve(event, not_before=entry.at + number * timedelta(seconds=1))
    elif event.tag not in ("mapped", "succeeded"):
        its = workload.varying(number, event.attempt).items()
        event = attrs.evolve(event, **{k: new for k, new in its if getattr(event, k, None)})
    return entry._replace(job=workload.name(number), event=event)


class Floor:
    """One row and one commit for each of our calls, with no library and no thought."""

    def __init__(self, url: str) -> None:
        self.lock = threading.Lock()
        self.db: sqlite3.Connection | psycopg.Connection
        if "://" in url:
            self.db = psycopg.connect(url, autocommit=True)
        else:
            self.db = sqlite3.connect(url, 600, isolation_level=None, check_same_thread=False)
            self.db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        self.db.execute("CREATE TABLE IF NOT EXISTS floor (data text)")

    def run(self, number: int) -> Iterator[None]:
        for _ in workload.transactions(workload.attempts_of(number)):
            with self.lock:
                self.db.execute(f"INSERT INTO floor VALUES ('{'x' * 80}')")
            yield

    def load(self, numbers: range, live_below: int) -> None:
        """An append to a table with no index costs the same at any size."""

    def close(self) -> None:
        self.db.close()
