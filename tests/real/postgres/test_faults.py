import os
import shutil
import tempfile
from pathlib import Path

import pytest

from lifecycle import Journal, StoreError
from lifecycle.store.postgres import pool
from tests.real.postgres.server import Server, execute
from tests.store import site
from tests.store.faults import Faults
from tests.store.small_disk import fill_and_recover, on_small_disk
from tests.store.writers import Writers

STOPS = int(os.environ.get("STOPS", "2"))


class TestPostgres(Faults):
    pass


def test_writers_outlast_immediate_stops_and_lose_nothing(server, url, tmp_path):
    with Writers(url, tmp_path) as writers:
        for _ in range(4):
            writers.start()
        writers.await_everyone()
        for _ in range(STOPS):
            server.stop(immediate=True)
            server.start()
            writers.await_everyone()
    calls, events = writers.check()
    print(f"\n{STOPS} stops, {calls:,} calls acknowledged, {events:,} events stored, 0 lost")


def test_commits_are_durable_in_a_database_that_is_tuned_otherwise():
    with Server(synchronous_commit="off", wal_writer_delay="10s") as server:
        site.populate(server.url())
        server.stop(immediate=True)
        server.start()
        assert site.ids(server.url()) == site.JOBS
        assert site.contents(server.url())[-1][0].settled


def test_a_journal_outlasts_an_outage_longer_than_its_patience(server, postgres_url, monkeypatch):
    with Journal.open(postgres_url) as journal:
        site.running(journal, "before")
        server.stop()
        try:
            with monkeypatch.context() as patch, pytest.raises(StoreError) as refusal:
                patch.setattr(pool, "PATIENCE_SECONDS", 0.1)
                journal.get("before")
        finally:
            server.start()
        assert server.password not in str(refusal.value)
        site.running(journal, "after")
    assert site.ids(postgres_url) == ["before", "after"]


@pytest.fixture
def folder():
    """The server's user cannot reach tmp_path."""
    with tempfile.TemporaryDirectory() as name:
        yield name


def test_a_full_disk_under_the_tables(folder):
    on_small_disk(full_tablespace, folder, "16m")


def test_a_full_disk_under_the_write_ahead_log(folder):
    on_small_disk(full_log, folder, "16m")


def full_tablespace(folder):
    with Server() as server:
        (folder / "tables").mkdir()
        shutil.chown(folder / "tables", server.folder.stat().st_uid)
        execute(server.url(), f"CREATE TABLESPACE small LOCATION '{folder}/tables'")
        execute(server.url(), "CREATE DATABASE site TABLESPACE small")
        message = fill_and_recover(server.url("site"), folder, Path.unlink)
    assert "the server's disk is full" in message


def full_log(folder):
    """The server panics, and stays down until there is room."""

    def make_room(ballast):
        server.stop(immediate=True)
        ballast.unlink()
        server.start()

    pool.PATIENCE_SECONDS = 1
    options = [f"--waldir={folder}/wal", "--wal-segsize=1"]
    with Server(initdb=options, wal_recycle="off", restart_after_crash="off") as server:
        message = fill_and_recover(server.url(), folder, make_room)
    assert "the write may have been made" in message
