import gzip
import json
import signal
import subprocess
import sys

import pytest

from tests.store import site


@pytest.fixture
def store(tmp_path):
    return site.populate(tmp_path / "lifecycle.db")


@pytest.fixture
def vandal(store):
    return site.SQLiteVandal(store)


def jobs_in(text):
    return [line["job"] for line in map(json.loads, text.splitlines()) if line.get("seq") == 1]


def said(result):
    return " ".join(result.stdout.split())


def test_an_export_replays_like_its_store(cli, store, tmp_path):
    assert cli("export", "-o", "all.jsonl.gz").stderr == "Exported 5 jobs to all.jsonl.gz.\n"
    assert (tmp_path / "all.jsonl.gz").stat().st_mode & 0o777 == 0o600
    replayed = cli("replay", "all.jsonl.gz", "--json").stdout
    assert replayed == cli("replay", store, "--json").stdout
    assert len(replayed.splitlines()) == 5


def test_named_jobs_are_exported_or_else_nothing(cli, store):
    assert jobs_in(cli("export", "owing", "done", "owing").stdout) == ["owing", "done"]
    result = cli("export", "done", "typo")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == 'Error: lifecycle.db has no job "typo"\n'


def test_a_damaged_job_is_left_out_of_an_export_and_named(cli, vandal):
    vandal.drop_record("done", 2)
    result = cli("export")
    assert (result.returncode, jobs_in(result.stdout)) == (1, site.JOBS[1:])
    assert 'job "done" cannot be read: record 2 is missing' in result.stderr


@pytest.mark.parametrize(
    "command",
    [("export", "-o"), ("archive", "--before=1day"), ("archive", "--dry-run", "--before=1day")],
)
def test_no_file_is_ever_overwritten(cli, store, command):
    result = cli(*command, "lifecycle.db")
    assert (result.returncode, "lifecycle.db exists" in result.stderr) == (2, True)
    assert site.ids(store) == site.JOBS


@pytest.mark.parametrize("command", [("export",), ("verify",), ("archive", "--before=1day", "a")])
def test_a_mistyped_store_leaves_nothing_behind(cli, tmp_path, command):
    result = cli(*command, "--store", "typo.db")
    assert result.stderr == "Error: typo.db: there is no store here: no such file.\n"
    assert (result.returncode, list(tmp_path.iterdir())) == (2, [])


def test_verify_from_damage_to_repair(cli, vandal):
    vandal.sql("UPDATE jobs SET claimable = NULL WHERE id = 'retrying'")
    vandal.drop_record("done", 2)
    result = cli("verify")
    assert result.returncode == 1
    assert 'job "done": record 2 is missing job "retrying": it is unsettled' in said(result)
    assert json.loads(cli("verify", "--json").stdout.splitlines()[0]) == {
        "part": "log",
        "job": "done",
        "problem": "record 2 is missing",
        "repaired": False,
    }
    result = cli("verify", "--repair", "--discard", "done")
    assert (result.returncode, "1 problem repaired, none left" in said(result)) == (0, True)
    assert cli("verify").stdout == "Checked 4 jobs and 22 entries: no damage.\n"


def test_archive_from_a_dry_run_to_nothing_left(cli, store, tmp_path):
    assert "Would move 2 jobs" in said(cli("archive", "--before=90days", "--dry-run", "old.gz"))
    assert "No job was settled" in said(cli("archive", "--before=2019-12-01", "old.gz"))
    assert site.ids(store) == site.JOBS
    assert "Moved 2 jobs" in said(cli("archive", "--before=2020-02-01", "old.gz"))
    assert jobs_in(gzip.decompress((tmp_path / "old.gz").read_bytes())) == ["done", "observed"]
    assert site.ids(store) == ["retrying", "owing", "recent"]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:hunter2@127.0.0.1:1/jobs",
        f"postgresql://ann:{'hunter2' * 20}@127.0.0.1:1/jobs",
        "postgresql://127.0.0.1:1/jobs?password=hunter2",
    ],
)
@pytest.mark.parametrize("command", [["verify"], ["status"], ["export"], ["export", "-o"]])
def test_a_url_in_the_wrong_place_is_quoted_without_its_password(cli, store, command, url):
    result = cli(*command, url, "--store", store)
    assert result.returncode == 2
    assert "***" in result.stderr
    assert "hunter" not in result.stderr


def test_import_says_what_it_kept_and_what_is_in_its_way(cli, vandal, tmp_path):
    backup = site.exported(site.contents(vandal.url))
    (tmp_path / "whole.jsonl").write_bytes(backup)
    (tmp_path / "cut.jsonl").write_bytes(backup[:-200])
    assert "before that are stored" in cli("import", "--store", "new.db", "cut.jsonl").stderr
    assert site.ids(tmp_path / "new.db") == site.JOBS[:-1]
    vandal.set_record("done", 2, b"")
    refusal = cli("import", "--store", vandal.url, "whole.jsonl").stderr
    assert '("done") was not imported, since the store\'s own log is damaged' in refusal


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("command", [["export", "-o"], ["archive", "--before", "1d"]])
def test_an_interrupted_export_leaves_nothing_under_its_name(cli, store, tmp_path, command, ending):
    interrupted = f"""
import os, signal
from lifecycle.admin import archive
from lifecycle.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)
archive.write_export = lambda _, out: (out.write(bytes(99_999)), os.kill(os.getpid(), {ending:d}))
main()
"""
    arguments = [*command, "out.jsonl", "--store", store]
    ended = subprocess.run([sys.executable, "-c", interrupted, *arguments], cwd=tmp_path)
    assert ended.returncode
    assert not (tmp_path / "out.jsonl").exists()
    assert site.ids(store) == site.JOBS
    cli(*arguments)
    assert "done" in jobs_in((tmp_path / "out.jsonl").read_text())


def test_archive_removes_the_work_folders_of_what_it_moves_if_asked(cli, tmp_path):
    def archive(*arguments):
        return said(cli("archive", "--before", "2999-01-01", *arguments))

    def folders():
        return sorted(path.name[0] for path in tmp_path.glob("elsewhere/[a-c]-*"))

    def run(job):
        cli("run", "--work", "elsewhere", "--job", job, "--memory", "100MiB", "--", "echo", "hi")

    run("a")
    assert "Removed" not in archive("first.jsonl")
    run("b")
    run("c")
    cli("reopen", "c")
    assert "Would move 1 job" in archive("--remove-work", "--dry-run", "second.jsonl")
    assert folders() == ["a", "b", "c"]
    assert archive("--remove-work", "second.jsonl").endswith("Removed 1 work folder.")
    assert folders() == ["a", "c"]


def test_archive_removes_a_saved_environment(cli, tmp_path):
    cli("submit", "--job", "a", "--", "true")
    cli("cancel", "a")
    [saved] = tmp_path.glob("*.work/environments/*")
    assert cli("archive", "--before", "2999-01-01", "old.jsonl").returncode == 0
    assert not saved.exists()
