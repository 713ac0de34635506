"""From format 1 to format 2, on both stores, with release 0.1 itself writing beside us."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import closing

import psycopg
import pytest

from lifecycle import Journal, StoreError, events
from lifecycle.admin.verify import Verification
from lifecycle.store import open_store
from tests.real.postgres.server import USER, execute
from tests.store import released, site
from tests.store.order import POLICY, place_what_is_free, tasks
from tests.store.read_model import check_queries, fill, with_rows
from tests.store.writers import FORK

POPULATE = "import sys; from tests.store import site; site.populate(sys.argv[1])"
# Until its input ends, it creates, settles, reopens and deletes jobs, and reports late facts.
KEEP_WRITING = """
import itertools, select, sys
from lifecycle import Journal, events
from lifecycle.journal import logs_of
from tests.store import site
with Journal.open(sys.argv[1]) as journal:
    for count in itertools.count():
        site.finished(journal, f"old-{count}")
        journal.record(f"old-{count // 2}", events.Reopened())
        journal.record(f"old-{count // 2}", events.CancelRequested())
        journal.record("observed", events.Started(attempt=count + 3, nodes=[f"n{count}"]))
        site.finished(journal, "brief")
        logs_of(journal).store.delete([("brief", journal.get("brief").seq)])
        print(count, flush=True)
        if select.select([sys.stdin], [], [], 0)[0]:
            break
"""


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return released.check_out(tmp_path_factory.mktemp("release"))


@pytest.fixture
def old(first_release):
    """Run a command of release 0.1."""
    return lambda *words: released.python(
        first_release, "from lifecycle.cli.main import main; main()", *words
    )


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def format_1(request, first_release, postgres_url, tmp_path):
    url = str(tmp_path / "jobs.db") if request.param == "sqlite" else postgres_url
    if request.param == "pgbouncer":
        url = request.getfixturevalue("bouncer").url(url)
    released.python(first_release, POPULATE, url)
    return url


def has_tables(url):
    with closing(open_store(url, read_only=True)) as store:
        return store.row_tables() is not None


def test_a_reading_command_scans_and_changes_nothing(cli, format_1):
    listed = cli("replay", format_1, "--json", "--cause", "oom").stdout
    assert json.loads(listed)["job"] == "retrying"
    assert 'phase="succeeded"} 3' in cli("status", "--prometheus", "--store", format_1).stdout
    assert "no damage" in cli("verify", "--store", format_1).stdout
    assert not has_tables(format_1)
    assert "rows of 3 jobs" in cli("verify", "--store", format_1, "--repair").stdout
    assert has_tables(format_1)


def test_each_release_sees_what_the_other_does(format_1, old, tmp_path):
    (tmp_path / "input").write_text("reads")
    with Journal.open(format_1) as journal:
        fill(journal)
        assert journal.create("new", POLICY, inputs=[tmp_path / "input"]).input_size.bytes == 5
        journal.create("later", POLICY, command=["true"], after_any="new")
        assert place_what_is_free(journal)["later"] == "blocked"
        for command, *more in (
            ["reopen", "done"],
            ["cancel", "new"],
            ["waive", "owing"],
            ["cancel", "done"],
        ):
            old(command, "--store", format_1, *more)
            check_queries(journal)
        assert place_what_is_free(journal) == {"later": "mapped"}
        assert with_rows(journal) == ["observed", "recent"]
        journal.recorder.store.delete([("later", journal.get("later").seq)])
        fill(journal)
        assert "no damage" in old("verify", "--store", format_1, "--repair")
        old("archive", "--store", format_1, "--before", "2021-01-01", tmp_path / "old.jsonl")
        assert "observed" not in with_rows(journal)
        check_queries(journal)
        old("import", "--store", format_1, tmp_path / "old.jsonl")
        check_queries(journal)
        assert list(Verification(journal)) == []


def test_it_is_upgraded_and_filled_under_a_writer_of_the_first_release(format_1, first_release):
    command, pipe = [sys.executable, "-c", KEEP_WRITING, format_1], subprocess.PIPE
    with subprocess.Popen(command, cwd=first_release, stdin=pipe, stdout=pipe) as writer:
        assert writer.stdout.readline()
        with Journal.open(format_1) as journal:
            for count in range(25):
                assert writer.stdout.readline()
                journal.recorder.row_filler.step()
                site.finished(journal, f"new-{count}")
            writer.communicate()
            assert writer.returncode == 0
            check_queries(journal)
            assert list(Verification(journal)) == []
            fill(journal)
            assert with_rows(journal) == [job.id for job in journal.jobs() if job.settled]
            check_queries(journal)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_an_upgrade_that_is_killed_loses_nothing(kind, first_release, server, tmp_path):
    original = tmp_path / "original.db" if kind == "sqlite" else server.new_database()
    released.python(first_release, POPULATE, original)
    with Journal(open_store(original, read_only=True)) as journal:
        before = site.logs_in(journal)

    def copy(number):
        if kind == "sqlite":
            return shutil.copy(original, tmp_path / f"{number}.db")
        name = original.rpartition("/")[2]
        execute(server.url(), f"CREATE DATABASE {name}_{number} TEMPLATE {name}")
        return f"{original}_{number}"

    def upgrade(url):
        with Journal.open(url) as journal:
            fill(journal)

    start, kills = time.monotonic(), int(os.environ.get("KILLS", 8))
    upgrade(copy("timed"))
    whole = time.monotonic() - start
    for number in range(min(kills, 100)):
        (process := FORK.Process(target=upgrade, args=[url := copy(number)])).start()
        time.sleep(whole * 1.2 * random.Random(number).random())
        process.kill()
        process.join()
        with Journal(open_store(url, read_only=True)) as journal:
            assert site.logs_in(journal) == before
            check_queries(journal, tries=3)
        with Journal.open(url) as journal:
            fill(journal)
            assert with_rows(journal) == ["done", "observed", "recent"]
            assert list(Verification(journal)) == []


def test_existing_roles_keep_working(server, first_release):
    url = server.new_database()
    roles = {name: url.replace(USER, name) for name in ("own", "write", "read", "late")}
    for role in roles:
        execute(url, f"CREATE ROLE \"{role}\" LOGIN PASSWORD '{server.password}'")
    execute(url, "CREATE SCHEMA lifecycle AUTHORIZATION own")
    released.python(first_release, POPULATE, roles["own"])
    execute(url, 'GRANT USAGE ON SCHEMA lifecycle TO "write", "read", late')
    execute(url, 'GRANT ALL ON ALL TABLES IN SCHEMA lifecycle TO "write"')
    execute(url, 'GRANT SELECT ON ALL TABLES IN SCHEMA lifecycle TO "read"')

    with Journal.open(roles["write"]) as journal:  # it may not upgrade
        site.finished(journal, "before")
        check_queries(journal)
        with pytest.raises(StoreError, match="Have the store's owner run"):
            journal.create_many(POLICY, tasks("trim", 2, throttle=1))
    assert not has_tables(url)

    open_store(url).close()  # as a superuser
    owners = "SELECT DISTINCT tableowner::text FROM pg_tables WHERE schemaname = 'lifecycle'"
    assert execute(url, owners) == [("own",)]
    format_1 = "jobs records external_ids policies holders live_holders store_version"
    for table in format_1.split():
        execute(url, f"GRANT ALL ON lifecycle.{table} TO late")
    for role in ("own", "write", "late"):
        with Journal.open(roles[role]) as journal:
            site.finished(journal, role)
            check_queries(journal)
    with Journal(open_store(roles["read"], read_only=True)) as journal:
        assert with_rows(journal) == ["own", "write"]
        check_queries(journal)
    assert execute(roles["read"], "SELECT count(*) FROM lifecycle.settled_jobs") == [(2,)]


def test_an_upgrade_that_cannot_get_its_lock_is_left_for_later(postgres_url, first_release):
    released.python(first_release, POPULATE, postgres_url)
    with psycopg.connect(postgres_url) as slow:
        slow.execute("UPDATE lifecycle.jobs SET epoch = epoch WHERE id = 'done'")
        with Journal.open(postgres_url) as journal:
            site.finished(journal, "meanwhile")
    assert not has_tables(postgres_url)
    with Journal.open(postgres_url) as journal:
        assert has_tables(postgres_url)
        check_queries(journal)


def test_text_that_the_databases_encoding_lacks_is_still_recorded(server):
    execute(server.url(), "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with Journal.open(server.url("latin")) as journal:
        journal.observe("1", tool="🧬")
        journal.record("1", events.Succeeded())
        assert [job.id for job in journal.jobs(tool="🧬")] == ["1"]
