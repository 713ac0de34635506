"""A few jobs in different states, and ways to damage a store behind the library's back."""

import io
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

from lifecycle import Journal, events
from lifecycle.admin.export import write_export
from lifecycle.config import builtin_policy
from lifecycle.store.base import Append, Store
from lifecycle.store.memory import MemoryStore

OLD = datetime(2020, 1, 1, tzinfo=UTC)
POLICY = builtin_policy()
JOBS = ["done", "retrying", "owing", "observed", "recent"]


def running(journal, job):
    journal.create(job, POLICY, tool="bwa", command=["bwa", "mem"])
    journal.map(job)
    journal.begin_submit(job)
    journal.record(job, events.Submitted(attempt=1, external_id=f"id-{job}"))


def finished(journal, job):
    running(journal, job)
    journal.record(job, events.Exited(attempt=1, exit_code=0))


def populate(url):
    with Journal.open(url, clock=lambda: OLD) as journal:
        finished(journal, "done")
        running(journal, "retrying")
        journal.record("retrying", events.OutOfMemory(attempt=1, peak_memory="2GiB", stderr="é\n"))
        running(journal, "owing")
        journal.record("owing", events.Acquired(attempt=1, resource="scratch", node="n1"))
        journal.record("owing", events.Exited(attempt=1, exit_code=1))
        journal.observe("observed")
        journal.record("observed", events.Started(attempt=2), events.Succeeded())
    with Journal.open(url) as journal:
        finished(journal, "recent")
    return url


def _fail(damage):
    raise damage


def logs_in(journal):
    return [(job, list(entries)) for job, entries in journal.recorder.logs.scan(_fail)]


def contents(url):
    with Journal.open(url) as journal:
        return logs_in(journal)


def ids(url):
    return [job.id for job, _ in contents(url)]


def exported(logs):
    stream = io.BytesIO()
    write_export(logs, stream)
    return stream.getvalue()


class ThirdPartyStore:
    """It has the methods of `Store` alone, and knows an append's first nine fields."""

    def __init__(self):
        self._kept = MemoryStore()
        self.name = "theirs"
        for method in vars(Store).keys() - {"name", "append"}:
            if not method.startswith("_"):
                setattr(self, method, getattr(self._kept, method))

    def append(self, *appends):
        self._kept.append(*(Append(*append[:9]) for append in appends))


class Vandal:
    """Subclasses give `sql`, which takes "?" for values, and `RECORD`, which picks one record."""

    def __init__(self, url):
        self.url = url

    def set_record(self, job, seq, data):
        self.sql(f"UPDATE records SET data = ? WHERE {self.RECORD}", data, job, seq)

    def drop_record(self, job, seq):
        self.sql(f"DELETE FROM records WHERE {self.RECORD}", job, seq)


class SQLiteVandal(Vandal):
    RECORD = "key = (SELECT number << 32 FROM jobs WHERE id = ?) + ?"

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.url, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            return connection.execute(statement, values).fetchall()
