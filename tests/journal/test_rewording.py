"""Reasons are values: rewording their sentences changes no result, for stored logs too."""

import copy
import pickle
import shutil
from pathlib import Path
from string import Formatter

import pytest

from lifecycle import Journal, events
from lifecycle.analysis.explain_amounts import derivations
from lifecycle.analysis.what_if import what_if
from lifecycle.core.place import outages_at
from lifecycle.core.reasons import Why, kind_of
from lifecycle.core.wording import verdict_of
from lifecycle.store.sentences import SPELLINGS, as_reasons, as_sentences
from lifecycle.testing import check_invariants
from tests.core.story import T0, policy

FORMAT_1 = Path(__file__).parent / "format-1/jobs.db"
POLICY = """
defaults = { memory = "4GiB" }
limits = { memory = "6GiB" }
destinations = { small.max.memory = "1GiB", first = {}, second.resources.cores = 2 }
rules = [
  { cause = "oom", when = "attempt > 5" },
  { cause = "oom", memory = "x2", delay = "0s", elsewhere = true },
]
"""


def names_in(sentence):
    return [name for _, name, *_ in Formatter().parse(sentence) if name]


def example(kind):
    return kind.of(**dict.fromkeys(names_in(kind.value), "memory"))


def reword(monkeypatch):
    for kind in Why:
        details = "".join(f" <{{{name}}}>" for name in names_in(kind.value))
        monkeypatch.setattr(kind, "_value_", kind.name[::-1] + details)


def stored(path):
    with Journal.open(path, clock=lambda: T0, writer="w") as journal:
        journal.create("1", policy(POLICY))
        journal.map("1", unavailable={"first": "drained", "second": "down"})
        journal.map("1", unavailable={"first": "drained"})
        journal.record("1", events.OutOfMemory(attempt=1))
        journal.map("1")
        journal.record("1", events.Exited(attempt=2, exit_code=0))
    return path


def read(path, job="1"):
    with Journal.open(path) as journal:
        return journal.recorder.logs.read(job)


def results(log):
    check_invariants(log.entries)
    [course] = what_if(log, log.job.policy).courses
    outages = [outages_at(e.event) for e in log.entries if isinstance(e.event, events.Mapped)]
    return course.verdict, course.attempts, outages, derivations(log, "memory")


def test_a_log_gives_the_same_results_once_every_sentence_is_reworded(tmp_path, monkeypatch):
    path = stored(tmp_path / "jobs.db")
    before = results(read(path))
    assert before[2] == [{"first": "drained"}, {}]
    assert [given.cores for given, _ in before[1]] == [2, None]
    reword(monkeypatch)
    log = read(path)
    assert log.entries[1].event.reasons["first"] == "ELBALIAVANU <drained>"
    assert results(log) == before


def test_the_store_goes_on_writing_format_1s_spellings(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        reword(patch)
        reworded = stored(tmp_path / "reworded.db")
    assert b"ELBALIAVANU" not in reworded.read_bytes()
    assert b"it is unavailable (drained), and takes the job" in reworded.read_bytes()
    assert read(reworded).entries == read(stored(tmp_path / "plain.db")).entries


def test_the_sentences_that_the_first_release_stored_are_read_as_values(tmp_path, monkeypatch):
    reword(monkeypatch)
    path = shutil.copy(FORMAT_1, tmp_path)
    log = read(path, "climbing")
    assert kind_of(log.job.attempts[0].retry.steps[0]) is Why.GROWN
    check_invariants(log.entries)


def test_every_record_of_the_first_release_is_written_again_byte_for_byte(tmp_path, monkeypatch):
    reword(monkeypatch)
    path = shutil.copy(FORMAT_1, tmp_path)
    with Journal.open(path) as journal:
        logs, store = journal.recorder.logs, journal.recorder.store
        for job in ("everything", "climbing"):
            again = [(entry.seq, logs.wire.encode(entry)) for entry in journal.history(job)]
            assert again == [tuple(record) for record in store.read(job)]


@pytest.mark.parametrize("kind", SPELLINGS)
def test_each_spelling_is_read_back_as_its_own_kind(kind):
    written = as_sentences(events.Blocked(reasons={"d": example(kind)}))
    assert type(written.reasons["d"]) is str
    reason = as_reasons(written).reasons["d"]
    assert (reason.kind, reason.details) == (kind, example(kind).details)


def test_a_hosts_own_words_stay_plain_text():
    retry = as_reasons(events.RetryScheduled(attempt=1, cause="oom", steps=("qrerun by root",)))
    assert (retry.steps, kind_of(retry.steps[0])) == (("qrerun by root",), None)


def test_a_reason_survives_a_copy_and_a_pickle():
    reason = Why.UNAVAILABLE.of(why="{drained}")
    for twin in (copy.deepcopy(reason), pickle.loads(pickle.dumps(reason))):
        assert (twin, twin.kind, twin.details) == (reason, Why.UNAVAILABLE, {"why": "{drained}"})


def test_the_verdict_that_follows_from_an_ending():
    given = policy("limits.memory = '2GiB'").limits
    assert verdict_of(events.Exited(attempt=2, exit_code=0)) == events.Succeeded(attempt=2)
    assert verdict_of(events.Stopped(attempt=2, message="qdel")).reason == "cancelled: qdel"
    assert verdict_of(events.OutOfMemory(attempt=2, inferred=True), given, "held") == events.Failed(
        attempt=2, cause="oom", reason="held; the tool ran out of memory at 2 GiB (inferred)"
    )
