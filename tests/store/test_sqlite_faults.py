import os
import random
import resource
import signal
from pathlib import Path

import pytest

from lifecycle import Journal, LifecycleError, StoreError
from lifecycle.admin.archive import archive
from lifecycle.admin.verify import Verification
from lifecycle.store import open_store
from lifecycle.store.sqlite import file
from tests.store import site
from tests.store.faults import Faults
from tests.store.read_model import ReadModel
from tests.store.small_disk import fill_and_recover, on_small_disk, take_up_room
from tests.store.upkeep import Upkeep
from tests.store.writers import FORK, check_acknowledged, write_job


@pytest.fixture
def url(tmp_path):
    return tmp_path / "jobs.db"


@pytest.fixture
def vandal(url):
    return site.SQLiteVandal(url)


class TestWithAWriteAheadLog(Faults, Upkeep, ReadModel):
    pass


class TestWithARollbackJournal(Faults):
    @pytest.fixture(autouse=True)
    def _on_nfs(self, monkeypatch):
        monkeypatch.setattr(file, "network_filesystem", lambda path: "nfs4")


def test_a_full_disk(tmp_path):
    on_small_disk(full_disk, tmp_path, "2m")


def full_disk(folder):
    url = folder / "jobs.db"
    assert "the disk is full" in fill_and_recover(url, folder, Path.unlink)

    before = site.contents(url)
    with Journal.open(url) as journal:
        ballast = take_up_room(folder, but=0)
        with pytest.raises(LifecycleError, match=r"old\.jsonl: No space left"):
            archive(journal, journal.recorder.logs.scan(pytest.fail), folder / "old.jsonl")
    assert not (folder / "old.jsonl").exists()

    ballast.unlink()
    take_up_room(folder, but=0)
    for path in (url, folder / "new.db"):
        with pytest.raises(StoreError, match="the disk is full"), Journal.open(path) as journal:
            journal.observe("one more")
    with Journal(open_store(url, read_only=True)) as journal:
        assert site.logs_in(journal) == before
    ballast.unlink()
    assert site.ids(site.populate(folder / "new.db")) == site.JOBS


def test_a_limit_on_the_size_of_files(url):
    def write():
        notes = []
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
        with Journal.open(url) as journal, pytest.raises(StoreError, match="full"):
            for count in range(10_000):
                write_job(journal, str(count), "shared", lambda *note: notes.append(note))
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        check_acknowledged(url, notes)

    process = FORK.Process(target=write)
    process.start()
    process.join()
    assert process.exitcode == 0


def test_an_id_whose_type_was_flipped_is_reported_and_repaired(url, vandal):
    site.populate(url)
    vandal.sql("UPDATE external_ids SET external_id = x'41' WHERE external_id = 'id-done'")
    with Journal.open(url) as journal:
        assert [damage.job for damage in Verification(journal, repair=True)] == ["done"]
        assert list(Verification(journal)) == []


def many_jobs(url):
    with Journal.open(url) as journal:
        for number in range(40):
            site.finished(journal, f"job-{number}")
    return {job.id: entries for job, entries in site.contents(url)}


def test_a_torn_page_costs_only_the_jobs_on_it(url):
    before = many_jobs(url)
    with Journal.open(url) as journal:
        record = journal.recorder.store.read("job-20")[2][1]
    with url.open("r+b") as store:
        store.seek(store.read().rindex(record) // 4096 * 4096)
        store.write(bytes(4096))
    with Journal(open_store(url, read_only=True)) as journal:
        lost = {damage.job for damage in Verification(journal)} - {None}
        kept = {job.id: entries for job, entries in journal.recorder.logs.scan(lambda damage: None)}
    assert "job-20" in lost
    assert len(lost) < 20
    assert kept == {job: entries for job, entries in before.items() if job not in lost}


def test_no_flipped_bit_in_the_file_makes_an_entry_say_something_else(url):
    before, whole, dice = many_jobs(url), url.read_bytes(), random.Random(0)
    noticed = 0
    for _ in range(int(os.environ.get("FLIPS", "40"))):
        spoilt = bytearray(whole)
        spoilt[dice.randrange(len(whole))] ^= 1 << dice.randrange(8)
        url.write_bytes(spoilt)
        try:
            with Journal(open_store(url, read_only=True)) as journal:
                damage = list(Verification(journal))
                after = {j.id: entries for j, entries in journal.recorder.logs.scan(lambda _: None)}
        except StoreError:
            noticed += 1
            continue
        assert all(entries == before[job][: len(entries)] for job, entries in after.items())
        assert damage or after == before
        noticed += bool(damage)
    assert noticed
    print(f"\n{noticed:,} flips reported, and the rest changed no log")
