"""A store that another process deletes or replaces acknowledges no more writes."""

import os
import subprocess

import pytest

from lifecycle import Journal
from lifecycle.store.base import StoreGone
from tests.store import site


@pytest.fixture
def journal(tmp_path):
    site.populate(tmp_path / "other.db")
    with Journal.open(tmp_path / "jobs.db") as opened:
        opened.observe("before")
        yield opened


def shell(command, folder):
    subprocess.run(command, shell=True, cwd=folder, check=True)


def fork():
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        os._exit(0)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("rm jobs.db", "jobs.db was deleted or moved"),
        ("rm jobs.db*", "jobs.db was deleted or moved"),
        ("rm -r $PWD", "jobs.db was deleted or moved"),
        ("rm jobs.db-wal", "jobs.db-wal was deleted or moved"),
        ("rm jobs.db-shm", "jobs.db-shm was deleted or moved"),
        ("mv other.db jobs.db", "jobs.db was replaced"),
        ("cp jobs.db-wal copy; mv copy jobs.db-wal", "jobs.db-wal was replaced"),
        ("cp other.db jobs.db", "jobs.db was overwritten"),
        (": > jobs.db", "jobs.db was overwritten"),
        ("seq 1000 > jobs.db", "jobs.db was overwritten"),
    ],
)
def test_no_write_is_acknowledged(journal, tmp_path, command, problem):
    shell(command, tmp_path)
    for call in (journal.observe, journal.observe, journal.get):
        with pytest.raises(StoreGone, match=f"{problem} while the store was open"):
            call("after")


def test_the_store_that_took_its_name_is_left_alone(journal, tmp_path):
    shell("rm jobs.db*", tmp_path)
    with Journal.open(tmp_path / "jobs.db") as new:
        new.observe("new")
        with pytest.raises(StoreGone):
            journal.observe("after")
        journal.close()
        new.observe("newer")
    assert site.ids(tmp_path / "jobs.db") == ["new", "newer"]


def test_a_fork_closes_the_files_and_still_the_store_is_known(journal, tmp_path):
    fork()
    journal.observe("after the fork")
    fork()
    shell("mv other.db jobs.db", tmp_path)
    with pytest.raises(StoreGone):
        journal.observe("after")
    assert site.ids(tmp_path / "jobs.db") == site.JOBS


def test_an_earlier_backup_copied_over_it_is_noticed(journal, tmp_path):
    database = site.SQLiteVandal(tmp_path / "jobs.db")
    database.sql("VACUUM INTO ?", str(tmp_path / "backup.db"))
    journal.observe("large", labels={"note": "x" * 900})
    journal.record("large", *(site.events.Started(attempt=n) for n in range(1, 99)))
    database.sql("PRAGMA wal_checkpoint")
    journal.observe("later")
    shell("cp backup.db jobs.db", tmp_path)
    with pytest.raises(StoreGone, match="overwritten"):
        journal.observe("after")


def test_checkpoints_and_a_vacuum_are_no_replacement(journal, tmp_path):
    database = site.SQLiteVandal(tmp_path / "jobs.db")
    steps = ["CREATE TABLE big AS SELECT zeroblob(500000)", "DROP TABLE big", "VACUUM"]
    for number, step in enumerate(steps):
        database.sql(step)
        journal.observe(f"before-{number}")
        database.sql("PRAGMA wal_checkpoint(TRUNCATE)")
        journal.observe(f"after-{number}")
    assert (tmp_path / "jobs.db").stat().st_size < 500_000
    assert len(site.ids(tmp_path / "jobs.db")) == 7
