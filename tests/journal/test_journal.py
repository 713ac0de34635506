"""What Journal promises its callers, beyond what the scenarios show."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest

from lifecycle import (
    Destination,
    InvalidFact,
    Journal,
    LifecycleError,
    Policy,
    PolicyError,
    UnknownJob,
    events,
    recorder,
)
from lifecycle.core.errors import JobExists
from lifecycle.core.templates import resolve_env
from lifecycle.core.values import EMPTY
from lifecycle.store.base import Holder
from tests.store import site

POLICY = Policy(defaults={"memory": "1GiB"}, rules=[{"cause": "oom", "memory": "x2"}])


@pytest.fixture
def journal(tmp_path):
    with Journal.open(tmp_path / "jobs.db", writer="test") as journal:
        journal.create("1", POLICY, outputs=["out.bam"])
        journal.map("1")
        yield journal


def test_creating_again_changes_nothing_and_other_details_are_an_error(journal):
    assert journal.create("1", POLICY, outputs=["out.bam"]).phase == "mapped"
    with pytest.raises(InvalidFact, match='job "1" already exists, and differs in its tool'):
        journal.create("1", POLICY, outputs=["out.bam"], tool="bwa")
    with pytest.raises(InvalidFact, match="differs in its policy"):
        journal.observe("1")
    assert len(journal.history("1")) == 2


@pytest.mark.parametrize("call", ["get", "history", "map", "begin_submit", "record"])
def test_an_unknown_job_is_named_with_its_store(journal, call):
    with pytest.raises(UnknownJob, match=r'jobs\.db has no job "2"'):
        getattr(journal, call)("2")


@pytest.mark.parametrize("id", [42, "", None, "x" * 257, "a\0b", "\ud800"], ids=ascii)
def test_what_cannot_be_a_job_id_is_refused(journal, id):
    with pytest.raises(InvalidFact, match="job id"):
        journal.create(id, POLICY)


@pytest.mark.parametrize(
    ("fact", "message"),
    [
        (events.Started(attempt=2), "attempt 2 has not been mapped: the last is 1"),
        (events.Started(attempt=0), "there is no attempt 0"),
        (events.Started(attempt="1"), 'attempt: "1" is not a whole number'),
        (events.Started(attempt=True), "attempt: True is not a whole number"),
        (events.Exited(attempt=1), "give exit_code, signal or ok"),
        (events.Exited(attempt=1, exit_code=3.9), "exit_code: 3.9 is not a whole number"),
        (events.Exited(attempt=1, exit_code=2**64), "exit_code: the number is too large"),
        (events.Exited(attempt=1, exit_code=1, stderr="\udc80"), "is not valid Unicode"),
        (events.Exited(attempt=1, exit_code=1, stderr="x" * 2**24), "limit of 16 MiB"),
        (events.OutOfMemory(attempt=1, peak_memory=6), "peak_memory: 6 has no unit"),
        (events.OutOfMemory(attempt=1, elapsed=float("nan")), "elapsed: nan is not a duration"),
        (events.Submitted(attempt=1, external_id=9001), "external_id: 9001 is not text"),
        (events.Submitted(attempt=1, external_id=""), "external_id is empty"),
        (events.NotSubmitted(attempt=1, token="x"), 'never given the token "x"'),
        (events.Aborted(attempt=1, cause="preempt"), 'Did you mean "preempted"'),
        (events.Aborted(attempt=1, cause="oom"), "the cause of an abort is one of"),
        (events.Staged(attempt=1, file="out.bm"), 'Did you mean "out.bam"'),
        (events.Staged(attempt=1, file="out.bam", direction="in"), "not one of the job's inputs"),
        (events.ReleaseFailed(attempt=1, resource="x", try_number=0), "counts from 1"),
        (events.Declared(files=["more"]), "Create it with open_files=True"),
        (events.PolicyChanged(policy="policy.toml"), "Read one with load_policy"),
        (events.OutOfMemory, "is not one of lifecycle.events"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_fact_is_refused_and_nothing_of_its_call_is_written(journal, fact, message):
    with pytest.raises(InvalidFact, match=f'^job "1": .*{message}'):
        journal.record("1", events.Acquired(attempt=1, resource="scratch"), fact)
    assert journal.get("1").seq == 2


def test_a_request_is_checked_when_the_job_is_created(journal):
    with pytest.raises(PolicyError, match="memory: this must be above zero"):
        journal.create("2", POLICY, memory="0GiB")
    with pytest.raises(PolicyError, match="neither a destination nor a tag"):
        journal.create("2", POLICY, destination="nowhere")
    with pytest.raises(InvalidFact, match="at most 100,000 files"):
        journal.create("2", POLICY, outputs=[str(n) for n in range(100_001)])


def test_a_mistyped_destination_is_refused(journal):
    journal.create("2", POLICY)
    with pytest.raises(InvalidFact, match=r'no destination "lcoal"\. Did you mean "local"'):
        journal.map("2", destination="lcoal")
    with pytest.raises(InvalidFact, match="give unavailable as"):
        journal.map("2", unavailable=["local"])
    assert journal.map("2", destination="local").destination.runner == "local"


def test_a_path_is_taken_for_its_text(journal, tmp_path):
    created = journal.create("2", POLICY, directory=tmp_path, outputs=[tmp_path / "a"]).created
    assert (created.directory, created.outputs) == (str(tmp_path), (f"{tmp_path}/a",))


def test_a_factor_written_backwards_is_given_its_spelling():
    with pytest.raises(PolicyError, match='write a factor as "x2"'):
        Policy(rules=[{"cause": "oom", "memory": "2x"}])


def test_a_repeat_with_other_evidence_appends_nothing(journal):
    first = journal.record("1", events.OutOfMemory(attempt=1, peak_memory="1GiB"))
    assert journal.record("1", events.OutOfMemory(attempt=1, message="again")) == first


def test_times_are_kept_in_utc_to_the_microsecond_with_the_writer():
    noon = datetime(2026, 3, 1, 12, 0, 0, 123456, tzinfo=timezone(timedelta(hours=2)))
    with Journal.open("memory:", writer="handler-1", clock=lambda: noon) as journal:
        journal.observe("1")
        [entry] = journal.history("1")
    assert entry[:4] == ("1", 1, noon, "handler-1")
    assert entry.at.tzinfo is UTC


def test_a_clock_with_no_time_zone_is_refused():
    with pytest.raises(LifecycleError, match="not a datetime with a time zone"):
        Journal.open("memory:", clock=datetime.now).observe("1")


def test_find_gives_the_latest_job_to_have_had_an_id(journal):
    assert journal.find(external_id="9") is None
    journal.record("1", events.Submitted(attempt=1, external_id="9"))
    journal.observe("2")
    journal.record("2", events.Submitted(attempt=1, external_id="9"))
    assert journal.find(external_id="9").id == "2"


def test_a_journal_sees_what_another_has_appended(journal, tmp_path):
    with Journal.open(tmp_path / "jobs.db") as other:
        other.record("1", events.OutOfMemory(attempt=1))
        other.map("1")
    assert journal.record("1", events.Started(attempt=2)).phase == "running"


def test_threads_that_report_on_one_job_lose_nothing(journal):
    def acquire(number):
        journal.record("1", events.Acquired(attempt=1, resource=f"r{number}"))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(acquire, range(200)))
    assert len(journal.record("1", events.OutOfMemory(attempt=1)).cleanup_owed) == 200


def test_a_mapper_runs_outside_any_lock_and_may_be_overtaken():
    def mapper(job):
        journal.record(job.id, events.CancelRequested())
        return Destination(id="late")

    with Journal.open("memory:", mappers={"m": mapper}) as journal:
        journal.create("1", Policy(destinations={"d": {"mapper": "m"}}))
        assert (journal.map("1").phase, journal.get("1").attempts) == ("cancelled", ())


def test_a_mapper_says_not_yet_with_no_traceback(caplog):
    def mapper(job):
        raise LifecycleError("the pool is full")

    with caplog.at_level(logging.DEBUG), Journal.open("memory:", mappers={"m": mapper}) as journal:
        journal.create("1", Policy(destinations={"d": {"mapper": "m"}}))
        assert journal.map("1").reason.endswith('d: mapper "m" has no answer: the pool is full')
    assert "Traceback" not in caplog.text


def test_a_mapper_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "site_mappers.py").write_text("def pick(job):\n    return 'plain'\n")
    (info := tmp_path / "site_mappers-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: site-mappers\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[lifecycle.mappers]\npick = site_mappers:pick\n")
    monkeypatch.syspath_prepend(tmp_path)
    with Journal.open("memory:") as journal:
        journal.create("1", Policy(destinations={"dynamic": {"mapper": "pick"}, "plain": {}}))
        assert journal.map("1").destination.id == "plain"


def test_retries_and_verdicts_are_logged(journal, caplog):
    with caplog.at_level(logging.INFO, "lifecycle"):
        journal.record("1", events.OutOfMemory(attempt=1), events.CancelRequested())
    assert caplog.messages == [
        'job "1": attempt 1: retry after oom; memory 1 GiB x 2 = 2 GiB',
        'job "1": cancelled: cancelled on request',
    ]


def test_importing_the_library_loads_no_command_line_and_no_driver():
    code = "import sys, lifecycle; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"click", "rich", "yaml", "jinja2", "psycopg", "sqlite3", "psutil", "hypothesis"}
    assert "lifecycle.journal" in loaded
    assert not heavy & set(loaded)


FORKED_DURING_AN_IMPORT = """
import os, signal, sys, threading, time
from lifecycle import Journal, Policy

importing = threading.Event()

def dawdle(event, arguments):
    if event == "import" and arguments[0].startswith(sys.argv[1] + ".") and not importing.is_set():
        importing.set()
        time.sleep(0.3)

def work():
    Journal.open(sys.argv[2]).create(str(os.getpid()), Policy())

sys.addaudithook(dawdle)
threading.Thread(target=work).start()
assert importing.wait(60)
if (child := os.fork()) == 0:
    signal.alarm(30)
    work()
    os._exit(0)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.parametrize("package", ["cattrs", "msgpack", "sqlite3"])
def test_a_child_forked_during_a_late_import_can_use_a_journal(package, tmp_path):
    command = [sys.executable, "-c", FORKED_DURING_AN_IMPORT, package, tmp_path / "jobs.db"]
    assert subprocess.run(command).returncode == 0


def test_an_id_that_exists_says_which_details_differ():
    with Journal.open("memory:") as journal:
        journal.create("1", Policy(), tool="bwa", labels={"user": "ann"})
        with pytest.raises(JobExists, match="differs in its tool and labels") as refused:
            journal.create("1", Policy(), tool="star")
    assert refused.value.job == "1"
    assert refused.value.differences == {"tool": ("bwa", "star"), "labels": ({"user": "ann"}, {})}


def test_a_literal_variable_is_no_template():
    text = '{"a": {cores}} ${env:HOME}'
    with Journal.open("memory:") as journal:
        journal.create("1", Policy(), cores=2, env={"N": "{cores}"}, literal_env={"JSON": text})
        env = journal.map("1").destination.env
    assert {name: resolve_env(value, {}) for name, value in env.items()} == {"N": "2", "JSON": text}


def test_the_input_size_is_by_default_that_of_the_inputs_when_the_job_is_created(tmp_path):
    policy = Policy(tools={"*": {"memory": "1GiB", "by_input": {"memory_mib": "100 * input_mib"}}})
    for name in "ab":
        (tmp_path / name).write_bytes(bytes(2**20))
    with Journal.open("memory:") as journal:

        def create(id, *inputs, **more):
            job = journal.create(id, policy, directory=tmp_path, inputs=inputs, **more)
            return job.input_size and job.input_size.mib, job.next_request.memory.mib

        assert create("measured", "a", "b") == (2, 200)
        assert create("given", "a", input_size="5MiB") == (5, 500)
        assert create("absent", "a", "c") == create("folder", ".") == (None, 1024)
        assert create("yet to be made", "a", after="given") == (None, 1024)
        (tmp_path / "b").unlink()
        assert create("measured", "a", "b") == (2, 200)
        with pytest.raises(JobExists, match="input_size"):
            create("given", "a", input_size="6MiB")
        with pytest.raises(LifecycleError, match=r"input_size.*unit"):
            create("bad", input_size="6")


def test_facts_for_many_jobs_are_recorded_together_or_not_at_all(tmp_path):
    with Journal.open(tmp_path / "jobs.db") as journal, Journal.open(tmp_path / "jobs.db") as other:
        for id in journal.create_many(Policy(), {"a": {}, "b": {"tool": "bwa"}}):
            journal.map(id)
        started = [(id, events.Started(attempt=1)) for id in "ab"]
        for bad in (("nobody", events.Started(attempt=1)), ("b", events.Started(attempt=9))):
            with pytest.raises(LifecycleError, match=f'"{bad[0]}"'):
                journal.record_many([*started, bad])
        assert [job.phase for job in journal.jobs()] == ["mapped", "mapped"]
        other.record("b", events.Started(attempt=1))  # so the cache is stale
        jobs = journal.record_many([*started, ("a", events.Exited(attempt=1, exit_code=0))])
        assert jobs == {job.id: job for job in other.jobs()}
        assert [job.phase for job in jobs.values()] == ["succeeded", "running"]
        assert journal.record_many([]) == journal.create_many(Policy(), {}) == {}


def test_a_batch_above_the_limit_or_with_a_bad_request_names_the_cause(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_BATCH_JOBS", 2)
    with Journal.open("memory:") as journal:
        with pytest.raises(InvalidFact, match="3 jobs are above one call's limit of 2"):
            journal.create_many(Policy(), dict.fromkeys("abc", EMPTY))
        with pytest.raises(LifecycleError, match=r'job "b": memory.*unit'):
            journal.create_many(Policy(), {"a": {}, "b": {"memory": "6"}})
        assert not list(journal.jobs())


def test_jobs_are_listed_by_filters(tmp_path):
    with Journal.open(site.populate(tmp_path / "jobs.db")) as journal:

        def ids(**filters):
            return [job.id for job in journal.jobs(**filters)]

        assert ids() == site.JOBS
        assert ids(tool="BW*", phase=["succeeded", "failed"]) == ["done", "owing", "recent"]
        assert ids(cause="oom") == ["retrying"]
        assert ids(phase="succeeded", since=site.OLD + timedelta(days=1)) == ["recent"]
        for bad, words in [
            ({"phase": "faild"}, 'Did you mean "failed"'),
            ({"since": "12h"}, "not a datetime with a time zone"),
            ({"tool": 7}, "tool: 7 is not text"),
            ({"min_memory": "6"}, "unit"),
            ({"labels": "user=ann"}, "labels"),
        ]:
            with pytest.raises(LifecycleError, match=words):
                journal.jobs(**bad)


def test_a_claim_by_label_passes_over_others_jobs():
    with Journal.open("memory:") as journal:
        for id, labels in {"a": {}, "b": {"app": "y"}, "c": {"app": "x", "n": "1"}}.items():
            journal.create(id, Policy(), command=["true"], labels=labels, env={"app": "x"})
        holder = Holder("ann", "host", "1")
        journal.recorder.store.heartbeat(holder, timedelta(hours=1))
        assert not journal.recorder.claim(holder, 1, "a", {"app": "x"})
        assert [lease.job for lease in journal.recorder.claim(holder, 1, None, {"app": "x"})] == [
            "c"
        ]
