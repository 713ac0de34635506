"""Real faults, for every store that outlives a process. It takes fixtures `url` and `vandal`."""

import os
import random
import threading
import time

import pytest

from lifecycle import Journal, StoreError
from lifecycle.core.errors import DamagedLog
from tests.store import site
from tests.store.writers import FORK, Writers, check_acknowledged, write_job

KILLS = int(os.environ.get("KILLS", "20"))


def spoilt(record):
    """Yield the record with each one of its bits flipped, and cut at each length."""
    for bit in range(len(record) * 8):
        yield (int.from_bytes(record) ^ 1 << bit).to_bytes(len(record))
    yield from (record[:length] for length in range(len(record)))


class Faults:
    def test_killed_writers_lose_nothing_that_was_acknowledged(self, url, tmp_path):
        dice = random.Random(1)
        with Writers(url, tmp_path) as writers:
            for _ in range(KILLS):
                while len(writers.running) < 4:
                    writers.start()
                # Most die in mid-write, and some while they open the store.
                if dice.random() < 0.8:
                    writers.await_progress(500)
                time.sleep(dice.uniform(0, 0.02))
                writers.kill(dice.choice(writers.running))
        calls, events = writers.check()
        print(f"\n{KILLS:,} kills, {calls:,} calls acknowledged, {events:,} events stored, 0 lost")

    def test_processes_may_create_the_store_at_once(self, url):
        start = FORK.Barrier(6)

        def create(job):
            start.wait()
            with Journal.open(url) as journal:
                journal.create(job, site.POLICY)

        processes = [FORK.Process(target=create, args=[job]) for job in "abcdef"]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        assert sorted(site.ids(url)) == list("abcdef")

    def test_an_open_journal_may_be_forked_while_a_thread_writes(self, url):
        notes, stop, failures = [], threading.Event(), []

        def keep_writing():
            try:
                while not stop.is_set():
                    write_job(journal, f"parent-{len(notes)}", "shared", lambda *n: notes.append(n))
            except Exception as error:
                failures.append(error)

        def child(job):
            write_job(journal, job, "shared", lambda *_: None)
            journal.close()

        with Journal.open(url) as journal:
            thread = threading.Thread(target=keep_writing)
            thread.start()
            children = [FORK.Process(target=child, args=[f"child-{n}"]) for n in range(8)]
            for process in children:
                process.start()
                time.sleep(0.005)
            for process in children:
                process.join(120)
            stop.set()
            thread.join()
            assert ([process.exitcode for process in children], failures) == ([0] * 8, [])
            site.finished(journal, "afterwards")
        check_acknowledged(url, notes + [("shared", f"child-{n}") for n in range(8)])

    def test_a_child_may_outlive_the_journal_that_it_inherited(self, url):
        closed = FORK.Event()

        def child():
            site.running(journal, "before")
            closed.wait()
            site.running(journal, "after")

        with Journal.open(url) as journal:
            site.running(journal, "parent")
            process = FORK.Process(target=child)
            process.start()
        closed.set()
        process.join(120)
        assert site.ids(url) == ["parent", "before", "after"]

    def test_a_flipped_or_truncated_record_never_decodes_and_costs_one_job(self, url, vandal):
        with Journal.open(site.populate(url)) as journal:
            logs, tried = journal.recorder.logs, 0
            for job, rows in logs.store.scan():
                for seq, record in rows:
                    for bad in spoilt(record):
                        tried += 1
                        with pytest.raises(DamagedLog):
                            logs.wire.decode(job, seq, bad)
            print(f"\n{tried:,} spoilt records, 0 decoded")
            for seq, record in logs.store.read("retrying"):
                for bad in random.Random(seq).sample(list(spoilt(record)), 4):
                    vandal.set_record("retrying", seq, bad)
                    with pytest.raises(StoreError, match=f'"retrying" .* record {seq} '):
                        journal.history("retrying")
                    assert [job.id for job in journal.unsettled()] == ["owing"]
                vandal.set_record("retrying", seq, record)

    def test_a_whole_record_in_anothers_place_is_damage(self, url, vandal):
        with Journal.open(site.populate(url)) as journal:
            vandal.set_record("done", 2, journal.recorder.store.read("recent")[1][1])
            with pytest.raises(DamagedLog, match="record 2 does not match its checksum"):
                journal.get("done")
