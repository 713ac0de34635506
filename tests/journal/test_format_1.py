"""Stores that the first release wrote. Every later release must open them, whole."""

import json
import shutil
from pathlib import Path

from lifecycle import Journal, events
from lifecycle.core.spelling import spelled
from lifecycle.store.plain import Plain
from tests.store.read_model import check_queries, fill, with_rows

FOLDER = Path(__file__).parent / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
PLAIN = Plain(readable=True, digest_of=spelled, policy_of=None)


def contents(journal):
    jobs = {
        job.id: {
            "phase": job.phase,
            "settled": job.settled,
            "outcomes": [attempt.outcome for attempt in job.attempts],
            "next_memory": job.next_request.memory and job.next_request.memory.bytes,
            "retries_left": [job.retries_left[cause] for cause in ("oom", "walltime", "aborted")],
            "owed": [[debt.attempt, debt.node, debt.resource] for debt in job.cleanup_owed],
            "entries": [
                [at and at.isoformat(), writer, event.tag, PLAIN.fields_of(event)]
                for _, _, at, writer, event in entries
            ],
        }
        for job, entries in journal.recorder.logs.scan(print)
    }
    return json.loads(json.dumps(jobs))


def opens_whole_and_goes_on(url):
    with Journal.open(url) as journal:
        assert contents(journal) == EXPECTED
        check_queries(journal)
        fill(journal)
        assert with_rows(journal) == [id for id, job in EXPECTED.items() if job["settled"]]
        check_queries(journal)
        assert [job.id for job in journal.unsettled()] == ["climbing"]
        assert journal.find(external_id="9001").id == "everything"
        journal.map("climbing")
        job = journal.record("climbing", events.OutOfMemory(attempt=2))
        assert str(job.next_request.memory) == "24 GiB"


def test_the_sqlite_store(tmp_path):
    opens_whole_and_goes_on(shutil.copy(FOLDER / "jobs.db", tmp_path))


def test_it_holds_all_32_events_and_50_fields_of_that_release():
    entries = [entry for job in EXPECTED.values() for entry in job["entries"]]
    assert len({tag for *_, tag, _ in entries}) == 32
    assert len({name for *_, fields in entries for name in fields}) == 50
