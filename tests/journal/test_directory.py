"""A job that names no directory, or a relative one, gets its creator's."""

import pytest

from lifecycle import InvalidFact, Journal
from lifecycle.core.policy import Destination, Policy

POLICY = Policy(destinations=[Destination(id="here")])


@pytest.fixture
def journal(tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "first")
    with Journal.open(tmp_path / "jobs.db") as journal:
        yield journal


@pytest.mark.parametrize(("named", "below"), [(None, ""), (".", ""), ("out/a", "out/a")])
def test_the_directory_is_the_creators_and_a_repeat_from_elsewhere_is_no_conflict(
    journal, tmp_path, monkeypatch, named, below
):
    job = journal.create("1", POLICY, command=["true"], directory=named)
    assert job.created.directory == str(tmp_path / "first" / below)
    assert job.created.directory_implied == (named is None)
    monkeypatch.chdir(tmp_path / "second")
    with Journal.open(tmp_path / "jobs.db") as other:
        assert other.create("1", POLICY, command=["true"], directory=named) == job
        with pytest.raises(InvalidFact, match="differs in its directory"):
            other.create("1", POLICY, command=["true"], directory="elsewhere")


def test_a_job_without_a_command_has_no_directory(journal):
    assert journal.create("1", POLICY).created.directory is None


def test_a_removed_directory_leaves_scratch_and_says_so(journal, tmp_path, caplog):
    (tmp_path / "first").rmdir()
    assert journal.create("1", POLICY, command=["true"]).created.directory is None
    assert "runs in scratch" in caplog.text
    with pytest.raises(InvalidFact, match="give an absolute directory"):
        journal.create("2", POLICY, command=["true"], directory="out")
