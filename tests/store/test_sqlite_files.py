"""Which files SQLite's store accepts, makes and leaves alone."""

import os
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path

import pytest

from lifecycle import Journal, StoreError
from lifecycle.store import open_store
from lifecycle.store.base import Holder
from lifecycle.store.sqlite import file
from tests.store import site
from tests.store.writers import FORK, Writers

MODES = [{}, {"create": False}, {"read_only": True}]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "jobs.db"


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def read(path):
    with Journal(open_store(path, read_only=True)) as journal:
        return [job.id for job, _ in site.logs_in(journal)]


def settings(store):
    names = ("journal_mode", "synchronous")
    return store._file.write(lambda db: [db.execute(f"PRAGMA {n}").fetchone()[0] for n in names])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("content", [b"x", b"job,state\n" * 500, b"SQLite format 3\0" + bytes(900)])
def test_a_file_that_is_not_a_store_is_left_alone(path, mode, content):
    path.write_bytes(content)
    with pytest.raises(StoreError, match=r"jobs\.db: this file is not a lifecycle store"):
        open_store(path, **mode)
    assert snapshot(path.parent) == {"jobs.db": content}


@pytest.mark.parametrize("mode", MODES)
def test_another_programs_database_is_left_alone(path, mode):
    with closing(sqlite3.connect(path)) as other:
        other.executescript("PRAGMA journal_mode = WAL; CREATE TABLE jobs (id)")
    before = snapshot(path.parent)
    with pytest.raises(StoreError, match="another program's SQLite database"):
        open_store(path, **mode)
    assert snapshot(path.parent) == before


@pytest.mark.parametrize("mode", MODES)
def test_a_newer_schema_is_refused_by_name(path, mode):
    site.SQLiteVandal(site.populate(path)).sql("PRAGMA user_version = 2")
    with pytest.raises(StoreError, match=r"schema version 2, .* Upgrade"):
        open_store(path, **mode)


@pytest.mark.parametrize("mode", MODES)
def test_a_file_that_is_cut_short_says_so(path, mode):
    os.truncate(site.populate(path), 10_000)
    with pytest.raises(StoreError, match="damaged or cut short"):
        open_store(path, **mode)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (".", "this is a directory"),
        ("missing/jobs.db", "missing does not exist"),
        ("/dev/null", "a device"),
        (" ", "empty"),
        ("a\0b", "NUL"),
        ("mysql://ann:hunter2@db/site", "not a store's URL"),
        (Path("postgresql://ann:hunter2@db/site"), "not a store's URL"),
        ("ann:hunter2@db/site", "neither a path nor a URL"),
        ("host=db password=hunter2", "neither a path nor a URL"),
    ],
)
def test_what_cannot_name_a_store(url, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=message) as refusal:
        open_store(url)
    assert "hunter2" not in str(refusal.value)
    assert not snapshot(tmp_path)


@pytest.mark.parametrize("name", ["a b?mode=ro#c%41.db", "données.db"])
def test_any_file_name_will_do(tmp_path, name):
    assert read(site.populate(tmp_path / name)) == site.JOBS
    assert set(snapshot(tmp_path)) == {name, f"{name}-lock"}


def test_files_are_private_and_commits_are_synced(path):
    with closing(open_store(f"sqlite:///{path}")) as store:
        assert settings(store) == ["wal", 2]
        assert [each.stat().st_mode & 0o777 for each in path.parent.iterdir()] == [0o600] * 4


@pytest.mark.parametrize("mode", MODES[1:])
def test_a_missing_store_is_not_made_unless_asked(path, mode):
    with pytest.raises(StoreError, match="there is no store here"):
        open_store(path, **mode)
    assert not snapshot(path.parent)


@contextmanager
def ordinary_user():
    """Permissions do not bind root."""
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize(("file_mode", "folder_mode"), [(0o444, 0o777), (0o666, 0o555)])
def test_a_read_only_store_can_be_read_and_says_why_it_cannot_be_written(file_mode, folder_mode):
    with tempfile.TemporaryDirectory() as name:
        path = site.populate(Path(name) / "jobs.db")
        before = snapshot(path.parent)
        path.chmod(file_mode)
        path.parent.chmod(folder_mode)
        with ordinary_user():
            with pytest.raises(StoreError, match="the store is read-only: you cannot write"):
                Journal.open(path)
            assert read(path) == site.JOBS
        assert snapshot(path.parent) == before


@pytest.mark.parametrize("without", [None, "jobs.db-shm"])
def test_reading_after_a_crash_sees_everything_and_changes_nothing(path, without):
    def crash():
        journal = Journal.open(site.populate(path))
        journal.observe("last")
        os._exit(0)

    process = FORK.Process(target=crash)
    process.start()
    process.join()
    if without:
        (path.parent / without).unlink()
    before = snapshot(path.parent)
    assert before["jobs.db-wal"]
    assert read(path) == [*site.JOBS, "last"]
    assert snapshot(path.parent) == before


def test_a_reader_keeps_up_with_writers_that_come_and_go(path):
    writers = Writers(path, path.parent)
    with closing(open_store(site.populate(path), read_only=True)) as reader:
        for _ in range(3):
            count = len(list(reader.scan()))
            with writers:
                writers.start()
                writers.await_progress()
                assert len(list(reader.scan())) > count
            site.contents(path)
        with pytest.raises(StoreError, match="opened read-only"):
            reader.delete([("done", 1)])


@pytest.mark.parametrize(
    ("place", "expected"),
    [("/home/ann/a", "nfs4"), ("/home/local/a", None), ("/homer", None), ("/my data/a", "lustre")],
)
def test_network_filesystems_are_told_from_the_mount_table(tmp_path, monkeypatch, place, expected):
    table = tmp_path / "mounts"
    table.write_text(
        "/dev/sda / ext4 rw 0 0\nauto /home autofs rw 0 0\nnas:/h /home nfs4 rw 0 0\n"
        "/dev/sdb /home/local xfs rw 0 0\nmds:/s /my\\040data lustre rw 0 0\n"
    )
    monkeypatch.setattr(file, "_MOUNTS", table)
    assert file.network_filesystem(place) == expected


def test_over_the_network_there_is_a_rollback_journal_and_one_host_at_a_time(path, monkeypatch):
    site.populate(path)
    monkeypatch.setattr(file, "network_filesystem", lambda path: "nfs4")
    term = timedelta(hours=1)
    with closing(open_store(path)) as store:
        assert settings(store) == ["truncate", 2]
        store.heartbeat(Holder("ann", "login1", "1"), term)
        with pytest.raises(StoreError, match=r'"login1" .* only one host'):
            store.heartbeat(Holder("bob", "login2", "1"), term)
        store.hand_back("ann")
        store.heartbeat(Holder("bob", "login2", "1"), term)
    monkeypatch.undo()
    with closing(open_store(path)) as on_the_file_server:
        assert settings(on_the_file_server) == ["truncate", 2]
    assert read(path) == site.JOBS
