from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from lifecycle import StoreError
from lifecycle.store import open_store
from lifecycle.store.base import Append, Conflict
from tests.store.writers import wait_until


@pytest.fixture
def store(tmp_path):
    with closing(open_store(tmp_path / "jobs.db")) as store:
        store.append(Append("taken", 0, [b"x"], None))
        yield store


def in_one_group(store, *jobs):
    """Queue appends behind a stalled one. Return each one's error, and the number of commits."""
    statements = []
    store._file.write(lambda db: db.set_trace_callback(statements.append))
    statements.clear()
    with ThreadPoolExecutor(len(jobs) + 1) as pool, store._file._writing:
        pool.submit(store.append, Append("first", 0, [b"x"], None))
        wait_until(lambda: store._group._leader)
        calls = [pool.submit(store.append, Append(job, 0, [b"x"], None)) for job in jobs]
        wait_until(lambda: len(store._group._waiting) == len(jobs))
    return [call.exception() and type(call.exception()) for call in calls], statements.count(
        "COMMIT"
    )


def test_waiting_threads_share_a_commit_and_not_a_conflict(store):
    assert in_one_group(store, "a", "taken", "b") == ([None, Conflict, None], 2)
    assert {job for job, _ in store.scan()} == {"taken", "first", "a", "b"}


def test_one_callers_fault_does_not_fail_the_others(store):
    errors, _ = in_one_group(store, "a", "\ud800", "b")
    assert errors == [None, StoreError, None]
    assert {job for job, _ in store.scan()} == {"taken", "first", "a", "b"}
