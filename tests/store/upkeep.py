"""Verify, archive and import, on every store. It takes the fixtures `url` and `vandal`."""

import io
from datetime import timedelta

import pytest

from lifecycle import Destination, InvalidFact, Journal, LifecycleError, Policy, events
from lifecycle.admin import archive as archiving
from lifecycle.admin.export import import_export, read_export
from lifecycle.admin.load import Imported
from lifecycle.admin.sources import StoreSource, open_source
from lifecycle.admin.verify import Verification, discard
from tests.store import site


def found(journal, **options):
    return [
        (damage.part, damage.job, damage.problem) for damage in Verification(journal, **options)
    ]


def old_jobs(journal):
    return archiving.settled_before(journal, site.OLD + timedelta(days=1), pytest.fail)


def restore(journal, data):
    return import_export(journal, io.BytesIO(data), "backup")


class Upkeep:
    @pytest.fixture
    def journal(self, url):
        with Journal.open(site.populate(url)) as journal:
            yield journal

    def test_verify_names_each_damaged_job(self, journal, vandal):
        assert found(journal) == []
        vandal.set_record("done", 2, b"\1" * 40)
        vandal.drop_record("owing", 3)
        assert found(journal) == [
            ("log", "done", "record 2 does not match its checksum"),
            ("log", "owing", "record 3 is missing"),
        ]

    def test_verify_notices_a_lost_verdict(self, journal, vandal):
        vandal.drop_record("done", journal.get("done").seq)
        assert [job for _, job, _ in found(journal)] == ["done"]

    def test_verify_notices_records_without_a_job(self, journal, vandal):
        vandal.sql("DELETE FROM jobs WHERE id = 'observed'")
        assert found(journal) == [("store", None, "records that belong to no job: 3")]

    def test_the_index_can_be_rebuilt(self, journal, vandal):
        vandal.sql("UPDATE jobs SET claimable = NULL WHERE id = 'retrying'")
        vandal.sql("UPDATE jobs SET claimable = true WHERE id = 'done'")
        vandal.sql("UPDATE jobs SET host = 'elsewhere' WHERE id = 'owing'")
        vandal.sql("DELETE FROM external_ids WHERE external_id = 'id-recent'")
        damage = found(journal)
        assert [job for _, job, _ in damage] == ["done", "retrying", "owing", "recent"]
        assert found(journal, repair=True) == damage
        assert found(journal) == []
        assert [job.id for job in journal.unsettled()] == ["retrying", "owing"]
        assert journal.find(external_id="id-recent").id == "recent"

    def test_a_job_that_moves_on_during_verify_is_not_damage(self, journal, vandal):
        vandal.set_record("done", 1, b"")
        verification = iter(Verification(journal, repair=True))
        assert next(verification).job == "done"
        assert journal.record("retrying", events.CancelRequested()).settled
        journal.recorder.store.delete([("recent", journal.get("recent").seq)])
        assert list(verification) == []

    def test_a_damaged_log_can_be_replaced_from_an_export(self, journal, vandal):
        before = site.logs_in(journal)
        backup = site.exported(before)
        vandal.set_record("recent", 2, b"")
        assert restore(journal, backup) == Imported(unchanged=4, damaged=["recent"])
        with pytest.raises(LifecycleError, match="not damaged"):
            discard(journal, "done")
        discard(journal, "recent")
        assert restore(journal, backup) == Imported(added=1, unchanged=4)
        assert site.logs_in(journal) == before

    def test_a_job_that_lost_every_record_can_be_discarded(self, journal, vandal):
        for seq in (1, 2, 3):
            vandal.drop_record("observed", seq)
        discard(journal, "observed")
        assert found(journal) == []

    def test_a_damaged_policy_is_mended_by_the_next_job_that_has_it(self, journal, url, vandal):
        vandal.sql("UPDATE policies SET content = ?", b"noise")
        with Journal.open(url) as fresh:
            assert len(found(fresh)) == 4
            fresh.create("new", site.POLICY)
            assert found(fresh) == []

    def test_a_damaged_policy_is_mended_by_an_export(self, journal, url, vandal):
        backup = site.exported(site.logs_in(journal)[1:2])
        vandal.sql("UPDATE policies SET content = ?", b"noise")
        with Journal.open(url) as fresh:
            assert [part for part, _, _ in found(fresh)] == ["policy"] * 4
            assert restore(fresh, backup) == Imported(unchanged=1)
            assert found(fresh) == []

    def test_a_reused_id_names_its_last_holder_after_an_older_one_is_imported(
        self, journal, tmp_path
    ):
        archiving.archive(journal, old_jobs(journal), path := tmp_path / "old.jsonl")
        journal.observe("new")
        journal.record("new", events.Submitted(attempt=1, external_id="id-done"))
        restore(journal, path.read_bytes())
        assert journal.find(external_id="id-done").id == "new"
        assert StoreSource(journal.recorder.store).find("id-done").job.id == "new"
        (path := tmp_path / "all.jsonl").write_bytes(site.exported(site.logs_in(journal)))
        with open_source(str(path)) as export:
            assert export.find("id-done").job.id == "new"

    def test_no_store_takes_an_id_that_another_could_not(self, journal):
        journal.map("retrying")
        with pytest.raises(InvalidFact, match=r'"retrying": "n\\x00" cannot hold a NUL'):
            journal.begin_submit("retrying", host="n\0")
        with pytest.raises(InvalidFact, match="cannot hold a NUL"):
            journal.record("retrying", events.Submitted(attempt=2, external_id="7\0"))

    def test_archive_moves_only_old_settled_jobs_and_they_can_come_back(self, journal, tmp_path):
        before, path = site.logs_in(journal), tmp_path / "old.jsonl"
        assert archiving.archive(journal, old_jobs(journal), path) == (2, 2)
        assert [job.id for job, _ in site.logs_in(journal)] == ["retrying", "owing", "recent"]
        assert journal.find(external_id="id-done") is None
        assert found(journal) == []
        assert restore(journal, path.read_bytes()) == Imported(added=2)
        assert sorted(site.logs_in(journal), key=lambda log: site.JOBS.index(log[0].id)) == before

    def test_archive_spares_a_job_that_is_reopened_meanwhile(self, journal, tmp_path):
        def logs():
            yield from old_jobs(journal)
            journal.record("done", events.Reopened())

        assert archiving.archive(journal, logs(), tmp_path / "old.jsonl") == (2, 1)
        assert journal.get("done").verdict is None

    def test_a_job_that_another_process_replaced_is_not_placed_from_the_cache(
        self, journal, url, cli
    ):
        def policy(destination):
            return Policy(destinations=[Destination(id=destination, runner="local")])

        journal.create("1", policy("old"))
        cli("cancel", "--store", url, "1")
        cli("archive", "--store", url, "--before", "2999-01-01", "old.jsonl")
        with Journal.open(url) as other:
            other.create("1", policy("new"))
        assert journal.map("1").destination.id == "new"
        assert found(journal) == []

    def test_archive_spares_a_new_job_that_takes_an_id_after_the_reading_back(
        self, journal, tmp_path, monkeypatch
    ):
        def then_replaced(stream, name):
            yield from read_export(stream, name)
            journal.recorder.store.delete([("done", journal.get("done").seq)])
            site.finished(journal, "done")

        monkeypatch.setattr(archiving, "read_export", then_replaced)
        assert archiving.archive(journal, old_jobs(journal), tmp_path / "old.jsonl") == (2, 1)
        assert journal.get("done").created_at > site.OLD

    @pytest.mark.parametrize(
        "spoil",
        [
            lambda lines: lines[:-1],
            lambda lines: [line for line in lines if b'"job": "observed"' not in line],
            lambda lines: [line.replace(b'"attempt": 2', b'"attempt": 3') for line in lines],
        ],
        ids=["cut short", "a job lost", "a digit changed"],
    )
    def test_archive_deletes_nothing_unless_all_reads_back(
        self, journal, tmp_path, monkeypatch, spoil
    ):
        def from_a_bad_disk(stream, name):
            return read_export(io.BytesIO(b"".join(spoil(stream.readlines()))), name)

        monkeypatch.setattr(archiving, "read_export", from_a_bad_disk)
        with pytest.raises(LifecycleError, match="nothing was deleted"):
            archiving.archive(journal, old_jobs(journal), tmp_path / "old.jsonl")
        assert [job.id for job, _ in site.logs_in(journal)] == site.JOBS

    def test_import_adds_only_what_the_store_lacks(self, journal):
        earlier = site.exported(site.logs_in(journal))
        with Journal.open("memory:") as other:
            assert restore(other, earlier + earlier) == Imported(added=5, unchanged=5)
            other.record("retrying", events.CancelRequested())
            other.record("owing", events.Waived(who="ann"))
            other.observe("new")
            later = site.exported(site.logs_in(other))
        journal.record("owing", events.Waived(who="bob"))
        assert restore(journal, later) == Imported(1, 1, 3, ["owing"])
        assert restore(journal, earlier) == Imported(unchanged=5)
        assert [job.id for job in journal.unsettled()] == ["new"]
        assert found(journal) == []
