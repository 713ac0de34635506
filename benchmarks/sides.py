"""What is compared: our journal, and a bare commit. peer.py has the other library."""

import sqlite3
import threading
from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import Protocol

import attrs
import psycopg

from benchmarks import workload
from lifecycle import Journal
from lifecycle.core.events import Entry
from lifecycle.core.evolve import fold
from lifecycle.core.log import Log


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
        def log(number: int) -> Log:
            calls = workload.transactions(workload.attempts_of(number))
            told = calls[: -1 if workload.is_live(number, live_below) else None]
            entries = [of_job(entry, number) for call in told for entry in call]
            return Log(fold(entries), entries)

        self.store_all(map(log, numbers))

    def store_all(self, logs: Iterator[Log]) -> None:
        target = self.journal.recorder.logs
        while appends := [target.prepare(None, *log) for log in islice(logs, 2_000)]:
            target.store.append(*appends)

    def restart(self) -> int:
        now = self.journal.now()
        return sum(bool(job.due(now)) for job in self.journal.unsettled())

    def replay(self) -> int:
        return sum(1 for _ in self.journal.recorder.logs.scan(print))

    def close(self) -> None:
        self.journal.close()


def of_job(entry: Entry, number: int) -> Entry:
    event = entry.event
    if entry.seq == 1:
        event = attrs.evolve(event, tool=f"tool-{number % 40}")
    elif event.tag == "retry_scheduled":
        event = attrs.evolve(event, not_before=entry.at + number * timedelta(seconds=1))
    elif event.tag not in ("mapped", "succeeded", "failed"):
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
