"""The read model, on every store that has one. It takes the fixtures `url` and `vandal`."""

import io
import random
from collections import Counter
from contextlib import closing
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lifecycle import Destination, Journal, Size, events
from lifecycle.admin.archive import archive
from lifecycle.admin.export import import_export
from lifecycle.admin.verify import Verification
from lifecycle.core.filters import Filters
from lifecycle.core.log import Log
from lifecycle.core.rows import JobRow, row_of
from lifecycle.store import filling, open_store
from lifecycle.store.base import Append
from lifecycle.store.queries import Queries
from lifecycle.testing.scripts import play
from lifecycle.testing.strategies import scripts
from tests.store import site
from tests.store.manual import blocks

# With what SQL treats specially, and letters that Python and SQL lower differently.
NAMES = ["bwa", "BWA_2", "bwa%", "a[1]", 'q"\\', "\N{KELVIN SIGN}it", "İt", "é", "nul\0", "$1"]
GLOBS = [*NAMES, "bwa*", "b?a", "[a-c]*", "kit", "i?t", "É", "*", "d0", "n*"]
TIMES = [site.OLD + timedelta(hours=hours) for hours in range(6)]


def some_filters(chance):
    def some(values):
        return chance.sample(values, chance.randint(1, 2))

    every = {
        "tools": some(GLOBS),
        "phases": some(["succeeded", "failed", "cancelled", "new"]),
        "labels": some([(key, name) for key in ("user", "é") for name in NAMES[:3]]),
        "since": chance.choice(TIMES),
        "until": chance.choice(TIMES),
        "causes": some(["oom", "tool_failed", "walltime", "succeeded"]),
        "destinations": some(GLOBS),
        "nodes": some(GLOBS),
        "min_memory": Size(chance.choice([1, 2**31, 2**33])),
    }
    return Filters(**dict(chance.sample(list(every.items()), chance.choice([1, 1, 2, 3]))))


def check_queries(journal, tries=12, seed=0):
    """Hold every kind of query equal to its filter over the fold."""
    logs, queries = site.logs_in(journal), Queries(journal.recorder.logs, pytest.fail)
    jobs, chance = [job for job, _ in logs], random.Random(seed)
    for filters in (Filters(), *(some_filters(chance) for _ in range(tries))):
        matching = [job for job in jobs if filters.match(job)]
        assert list(queries.rows(filters)) == list(map(row_of, matching)), filters
        assert [log.job for log in queries.logs(filters)] == matching, filters
    phases, retries, others = queries.census()
    for row in others:
        phases[row.phase] += 1
        retries.update(attempt.retried_for for attempt in row.attempts if attempt.retried_for)
    assert phases == Counter(job.phase for job in jobs)
    assert retries == Counter(a.retry.cause for job in jobs for a in job.attempts if a.retry)


def with_rows(journal):
    tables = journal.recorder.store.row_tables()
    return [job.id for job in tables.read(tables.candidates(Filters())) if isinstance(job, JobRow)]


def fill(journal):
    while journal.recorder.row_filler.step():
        pass


class WithoutRows:
    """Appends as a writer that knows only format 1 does."""

    def __init__(self, store):
        self._store = store

    def __getattr__(self, name):
        return getattr(self._store, name)

    def append(self, *appends):
        self._store.append(*(Append(*append[:9]) for append in appends))


def varied_job(journal, id, chance):
    labels = {key: chance.choice(NAMES[:3]) for key in ("user", "é") if chance.random() < 0.7}
    memory = chance.choice([None, "1GiB", "8GiB"])
    journal.observe(id, tool=chance.choice(NAMES), labels=labels, memory=memory)
    facts = []
    for attempt in range(1, chance.randint(1, 3)):
        ending = chance.choice([events.OutOfMemory, events.Exited])
        facts += [
            events.Mapped(attempt=attempt, destination=Destination(id=chance.choice(NAMES[:4]))),
            events.Started(attempt=attempt, nodes=chance.sample(NAMES[:8], 2)),
            ending(attempt=attempt, exit_code=chance.randint(0, 1), peak_memory="1GiB"),
        ]
    journal.record(id, *facts, *chance.choice([[], [events.Succeeded()], [events.Succeeded()]]))


class ReadModel:
    @pytest.fixture
    def populated(self, url):
        with Journal.open(site.populate(url)) as journal:
            yield journal

    @settings(max_examples=4, suppress_health_check=list(HealthCheck))
    @given(played=st.lists(scripts(), min_size=2, max_size=3), seed=st.integers(0, 10**6))
    def test_every_query_equals_its_filter_over_the_fold(self, url, tmp_path_factory, played, seed):
        chance = random.Random(seed)
        with closing(open_store(url)) as store:
            store.delete([(job, len(records)) for job, records in store.scan()])
            writers = [store, WithoutRows(store)]
            journal, archived = Journal(store), []

            def writer():
                return Journal(chance.choice(writers), clock=lambda: chance.choice(TIMES))

            def settled():
                logs = [Log(*log) for log in site.logs_in(journal) if log[0].settled]
                return chance.sample(logs, min(len(logs), 3))

            def reopen():
                for job, _ in settled():
                    if not job.observed:
                        writer().record(job.id, events.Reopened())

            def report_late():
                for job, _ in settled():
                    if job.observed:
                        writer().record(job.id, events.Started(attempt=7, nodes=["n-late"]))

            def put_away():
                archived.append(tmp_path_factory.mktemp("archive") / "old.jsonl")
                if not archive(journal, settled(), archived[-1]).written:
                    archived.pop()

            def bring_back():
                for path in archived:
                    import_export(writer(), io.BytesIO(path.read_bytes()), "archive")

            def add_more():
                for _ in range(8):
                    varied_job(writer(), f"varied-{chance.random()}", chance)

            for script in played:
                play(script, store=chance.choice(writers))
            steps = [reopen, report_late, put_away, bring_back, add_more, lambda: fill(journal)]
            for step in (add_more, *chance.sample(steps, len(steps))):
                step()
                check_queries(journal, seed=chance.random())
            assert list(Verification(journal)) == []

    def test_a_settled_job_is_answered_from_its_row_and_a_live_one_from_its_log(self, populated):
        assert with_rows(populated) == ["done", "observed", "recent"]
        populated.record("done", events.Reopened())
        assert with_rows(populated) == ["observed", "recent"]
        populated.record("done", events.CancelRequested())
        assert with_rows(populated) == ["done", "observed", "recent"]
        latest = Queries(populated.recorder.logs, pytest.fail).latest(2)
        assert [log.job.id for log in latest] == ["done", "recent"]

    def test_a_filter_reads_few_jobs_that_do_not_pass_it(self, populated):
        populated.observe("anns", tool="star", labels={"user": "ann"})
        populated.record("anns", events.Started(attempt=1, nodes=["n7"]), events.Succeeded())
        tables = populated.recorder.store.row_tables()
        for narrow in ({"labels": [("user", "ann")]}, {"tools": ["ST*"]}, {"nodes": ["n7"]}):
            assert len(tables.candidates(Filters(**narrow))) == 3  # two are live
        assert len(tables.candidates(Filters(since=TIMES[1]))) == 4
        assert len(tables.candidates(Filters(phases=["failed"]))) == 2

    def test_a_value_that_no_column_can_hold_costs_only_a_fold(self, populated):
        populated.observe("nul", labels={"user": "a\0"})
        populated.record("nul", events.Succeeded())
        fill(populated)
        assert "nul" not in with_rows(populated)
        assert [job.id for job in populated.jobs(labels={"user": "a\0"})] == ["nul"]
        assert list(Verification(populated)) == []

    def test_a_row_does_not_hide_a_record_that_was_tampered_with(self, populated, vandal):
        vandal.set_record("done", 2, b"")
        vandal.drop_record("recent", 2)
        damaged = []
        queries = Queries(populated.recorder.logs, lambda damage: damaged.append(damage.job))
        assert len(list(queries.rows(Filters()))) == 3
        assert damaged == ["done", "recent"]

    @pytest.mark.parametrize(
        "harm",
        [
            ["UPDATE job_rows SET phase = 'failed'"],
            ["UPDATE job_rows SET labels = 'noise'"],
            ["UPDATE attempt_rows SET peak_bytes = 7"],
            ["DELETE FROM attempt_rows"],
            ["INSERT INTO label_index SELECT job, 7 FROM job_rows"],
            ["DELETE FROM job_rows", "DELETE FROM missing_rows"],
            ["UPDATE job_rows SET job = job + 100"],
        ],
    )
    def test_verify_compares_the_rows_with_the_logs_and_rebuilds_them(
        self, populated, vandal, harm
    ):
        for statement in harm:
            vandal.sql(statement)
        damage = list(Verification(populated))
        assert {each.job for each in damage} - {None} == {"done", "observed", "recent"}
        assert {each.part for each in damage} == {"index"}
        assert all(each.repaired for each in Verification(populated, repair=True))
        assert list(Verification(populated)) == []
        assert with_rows(populated) == ["done", "observed", "recent"]
        check_queries(populated)

    def test_the_backlog_is_filled_newest_first_and_answers_are_right_meanwhile(
        self, populated, vandal, monkeypatch
    ):
        monkeypatch.setattr(filling, "_BATCH_JOBS", 2)
        vandal.sql("DELETE FROM job_rows")
        vandal.sql("DELETE FROM missing_rows")
        vandal.sql("UPDATE row_backlog SET up_to = 5")
        seen = []
        while populated.recorder.row_filler.step():
            check_queries(populated, tries=4)
            assert list(Verification(populated)) == []
            seen.append(with_rows(populated))
        assert seen[1] == ["observed", "recent"]
        assert seen[-1] == ["done", "observed", "recent"]

    def test_the_queries_in_the_manual(self, populated, vandal):
        populated.observe("anns", tool="star", labels={"user": "ann"})
        given = Destination(id="long", resources={"memory": "8GiB"})
        populated.record(
            "anns",
            events.Mapped(attempt=1, destination=given),
            events.Exited(attempt=1, exit_code=0, peak_memory="2GiB", elapsed="2h"),
            events.Succeeded(),
        )
        by_tool, unused = (vandal.sql(query) for query in blocks("sql", "reference/sql.md"))
        assert by_tool[0] == ("bwa", 2, 0)
        assert unused == [("ann", 12)]
        assert sorted(vandal.sql("SELECT * FROM other_jobs")) == [("owing", 1), ("retrying", 1)]
        [(created,)] = vandal.sql("SELECT created_at FROM settled_jobs WHERE id = 'done'")
        assert str(created).startswith("2020-01-01 00:00:00")
