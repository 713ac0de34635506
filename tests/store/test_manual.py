import io
import re
import shutil

import pytest

from lifecycle.admin.export import read_export
from tests.store import site
from tests.store.manual import blocks, run_example


@pytest.fixture
def store(tmp_path):
    return site.populate(tmp_path / "jobs.db")


def test_back_up_and_restore(store, tmp_path):
    run_example("export --output", tmp_path, store)
    assert "no damage" in run_example("restored.db", tmp_path, store)
    assert site.contents(tmp_path / "restored.db") == site.contents(store)


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs SQLite's shell")
def test_sqlites_own_backup_is_a_store(store, tmp_path):
    run_example("sqlite3", tmp_path, store)
    assert site.contents(tmp_path / "backup.db") == site.contents(store)


def test_archive_and_verify(store, tmp_path):
    assert "Moved 2 jobs" in run_example("--before", tmp_path, store)
    assert "Checked 3 jobs" in run_example("--repair", tmp_path, store)


def test_the_units_command_works_off_its_store(cli, tmp_path):
    [unit] = blocks("ini")
    unit = unit.replace("/var/lib/lifecycle", str(tmp_path))
    env = dict(re.findall(r"(?m)^Environment=(\w+)=(.*)", unit))
    [arguments] = re.findall(r"(?m)^ExecStart=\S+/lifecycle (.*)", unit)
    assert cli("submit", "--memory", "100MiB", "--", "true", env=env).returncode == 0
    assert cli(*arguments.split(), "--until-idle", env=env).returncode == 0
    assert [job.phase for job, _ in site.contents(tmp_path / "jobs.db")] == ["succeeded"]


def test_the_sample_export():
    [sample] = blocks("json")
    [(job, _)] = read_export(io.BytesIO(sample.encode()), "sample")
    assert (job.id, job.phase, job.cancel.who) == ("42", "cancelled", "ann")
