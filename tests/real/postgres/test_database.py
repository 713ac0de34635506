"""The store as a guest in somebody's database."""

import logging
import subprocess
import traceback
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest

from lifecycle import Journal, StoreError
from lifecycle.store import open_store
from lifecycle.store.base import Append, Holder, Listing, StoreGone
from tests.real.postgres.server import USER, execute, free_port, program
from tests.store import site
from tests.store.manual import blocks, run_example
from tests.store.writers import Writers

TABLES = "SELECT schemaname, tablename FROM pg_tables WHERE schemaname !~ '^(pg_|information)'"


def test_it_keeps_to_its_own_schema(server):
    url = server.new_database()
    execute(url, "CREATE TABLE jobs (id text); INSERT INTO jobs VALUES ('galaxy')")
    assert site.ids(site.populate(url.replace("postgresql:", "postgresql+psycopg2:"))) == site.JOBS
    assert [row for row in execute(url, TABLES) if row[0] != "lifecycle"] == [("public", "jobs")]
    assert execute(url, "TABLE jobs") == [("galaxy",)]


@pytest.mark.parametrize("mode", [{"read_only": True}, {"create": False}])
def test_a_missing_store_is_not_made_unless_asked(postgres_url, mode):
    with pytest.raises(StoreError, match="there is no store in this database"):
        open_store(postgres_url, **mode)
    assert execute(postgres_url, TABLES) == []


def test_a_schema_of_the_same_name_is_left_alone(postgres_url):
    execute(postgres_url, "CREATE SCHEMA lifecycle; CREATE TABLE lifecycle.stages ()")
    with pytest.raises(StoreError, match="another program"):
        open_store(postgres_url)


def test_a_newer_schema_is_refused_by_name(postgres_url):
    execute(site.populate(postgres_url), "UPDATE lifecycle.store_version SET version = 2")
    with pytest.raises(StoreError, match=r"schema version 2, .* Upgrade"):
        open_store(postgres_url)


def test_the_grants_in_the_manual_are_enough(server):
    url = server.new_database()
    as_owner, as_reader = (url.replace(USER, role) for role in ("handlers", "reader"))
    for role in ("handlers", "reader"):
        execute(url, f"CREATE ROLE {role} LOGIN PASSWORD '{server.password}'")
    with pytest.raises(StoreError, match=r"permission denied.*CREATE SCHEMA lifecycle AUTH"):
        open_store(as_owner)
    create, *grants = blocks("sql")[0].splitlines()
    execute(url, create)
    site.populate(as_owner)
    execute(url, "".join(grants))
    with Journal.open(as_reader) as journal:
        assert site.logs_in(journal) == site.contents(as_owner)
        with pytest.raises(StoreError, match="permission denied"):
            journal.observe("new")


def test_a_read_only_server_says_so(postgres_url):
    standby = f"{site.populate(postgres_url)}?options=-cdefault_transaction_read_only%3Don"
    with Journal.open(standby) as journal:
        with pytest.raises(StoreError, match="the store is read-only"):
            journal.observe("new")
        assert journal.get("done").settled


def test_writers_get_on_in_a_serializable_database(postgres_url, tmp_path):
    url = f"{postgres_url}?options=-cdefault_transaction_isolation%3Dserializable"
    with Writers(url, tmp_path) as writers:
        for _ in range(3):
            writers.start()
        writers.await_everyone()
    calls, _ = writers.check()
    assert calls > 50


def test_a_claim_does_not_wait_for_a_job_that_is_being_written(postgres_url):
    holder = Holder("ann", "a", "1")
    with Journal.open(postgres_url) as journal:
        for job in "ab":
            journal.create(job, site.POLICY, command=["true"])
    impatient = f"{postgres_url}?options=-clock_timeout%3D10s"
    with psycopg.connect(postgres_url) as writer, closing(open_store(impatient)) as store:
        writer.execute("SELECT FROM lifecycle.jobs WHERE id = 'a' FOR UPDATE")
        store.heartbeat(holder, timedelta(hours=1))
        assert [lease.job for lease in store.claim(holder, 5)] == ["b"]


def test_a_restart_reads_only_what_is_live_even_without_statistics(postgres_url):
    with closing(open_store(postgres_url)) as store:
        listings = [Listing(True, None), *[None] * 99] * 30
        store.append(*(Append(str(n), 0, [b"x"], each) for n, each in enumerate(listings)))
    with psycopg.connect(postgres_url) as connection:
        live = connection.execute("SELECT FROM lifecycle.next_logs(0, 3000, true, 512, 99999)")
        assert live.rowcount == 30
        read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
        assert connection.execute(read).fetchone()[0] < 100


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://ann:hunter2@127.0.0.1:{port}/postgres",
        "postgresql://ann:hunter2@127.0.0.1:{closed}/postgres",
        "postgresql://ann@127.0.0.1:{port}/postgres?password=hunter2",
        "postgresql://ann:x@hunter2@127.0.0.1:{port}/postgres",
        "postgresql://ann:x/hunter2@127.0.0.1:{port}/postgres",
        "postgresql://ann:hunter2%zz@127.0.0.1:{port}/postgres",
        "postgresql://ann:hunter2@127.0.0.1:{port}/postgres?nonsense=1",
        "postgresql://ann@127.0.0.1:{port}/postgres?password=x&hunter2",
        "postgresql://ann:hunter2@[::1:{port}/postgres",
        "postgresql://127.0.0.1:hunter2/postgres",
    ],
)
def test_no_password_is_shown_whatever_is_wrong_with_the_url(server, form, caplog):
    caplog.set_level(logging.DEBUG, "lifecycle")
    url = form.format(port=server.port, closed=free_port())
    with pytest.raises(StoreError) as refusal:
        Journal.open(url)
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value)) + caplog.text


def test_the_stores_name_has_no_password(server, postgres_url, cli):
    result = cli("export", "--store", site.populate(postgres_url), "unknown")
    assert f"postgresql://{USER}@127.0.0.1:{server.port}/postgres has no job" in result.stderr


def test_export_piped_to_import_moves_a_site_with_equal_states(url, tmp_path, cli):
    source = site.populate(tmp_path / "lifecycle.db")
    for _ in range(2):
        run_example("| lifecycle import", tmp_path, url)
    assert site.contents(url) == site.contents(source)
    assert cli("export", "--store", url).stdout == cli("export", "--store", source).stdout


def test_a_dump_restores_to_a_store_that_can_go_on(server, postgres_url, tmp_path):
    dump, copy = tmp_path / "backup.dump", server.new_database()
    run_example("pg_dump", tmp_path, site.populate(postgres_url), [Path(program("pg_dump")).parent])
    subprocess.run([program("pg_restore"), f"--dbname={copy}", dump], check=True)
    assert site.contents(copy) == site.contents(postgres_url)
    with Journal.open(copy) as journal:
        site.finished(journal, "new")
    assert site.ids(copy) == [*site.JOBS, "new"]


def test_a_log_longer_than_its_jobs_row_says_is_damaged(postgres_url, cli):
    execute(site.populate(postgres_url), "UPDATE lifecycle.jobs SET seq = 2 WHERE id = 'retrying'")
    assert 'job "retrying": record 2' in cli("verify", "--store", postgres_url).stdout
    assert "cannot be read" in cli("cancel", "retrying", "--store", postgres_url).stderr
    assert cli("verify", "--discard", "retrying", "--store", postgres_url).returncode == 0


def test_appends_are_prepared_only_where_the_session_is_ours(url, postgres_url):
    with closing(open_store(url)) as store:
        store.append(Append("a", 0, [b"1"], None))
        prepared = store._pool.run(
            lambda cursor, _: cursor.execute("TABLE pg_prepared_statements").fetchall()
        )
    assert len(prepared) == (1 if url == postgres_url else 0)


@pytest.mark.parametrize("made_again", [False, True])
def test_a_schema_that_is_dropped_takes_no_more_writes(url, postgres_url, made_again):
    with Journal.open(url) as journal:
        journal.observe("before")
        execute(postgres_url, "DROP SCHEMA lifecycle CASCADE")
        if made_again:
            Journal.open(url).close()
        store = journal.recorder.store
        for write in (
            lambda: journal.observe("after"),
            lambda: store.append(*(Append(job, 0, [b"x"], None) for job in "ab")),
            lambda: store.heartbeat(Holder("ann", "host", "1"), timedelta(hours=1)),
        ):
            with pytest.raises(StoreGone, match="replaced" if made_again else "dropped"):
                write()
        if made_again:
            assert not list(store.scan())


def test_a_database_that_is_dropped_is_not_waited_for(server):
    with Journal.open(url := server.new_database()) as journal:
        execute(server.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
        with pytest.raises(StoreGone, match="dropped"):
            journal.observe("after")
