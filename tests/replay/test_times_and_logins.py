import pytest

from lifecycle import Journal, Policy, PolicyError
from lifecycle.analysis.secrets import masked
from lifecycle.cli.choosing import parse_time


@pytest.mark.parametrize("text", ["08:51:38", "8:51"])
def test_a_time_of_day_is_not_taken_for_a_duration(text):
    with pytest.raises(PolicyError, match="is not a time"):
        parse_time(text)


def test_a_named_day_may_have_a_time():
    evening = parse_time("Yesterday 18:00").astimezone()
    assert (evening.date(), evening.hour) == (parse_time("yesterday").astimezone().date(), 18)


@pytest.mark.parametrize("text", ["6M", "6 M ago"])
def test_months_are_not_taken_for_minutes(text):
    with pytest.raises(PolicyError, match='Write "6min", or months as days'):
        parse_time(text)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (["curl", "-u", "me:hunter2", "x"], "curl -u me:*** x"),
        (["sh", "-c", "curl --user='me:hunter2' x"], "sh -c curl --user='me:***' x"),
        (["docker", "run", "-u", "1000:1000"], "docker run -u 1000:1000"),
        (["env", "pwd=hunter2", "PWD=/home"], "env pwd=*** PWD=/home"),
    ],
)
def test_a_logins_password_is_masked(command, shown):
    with Journal.open("memory:") as journal:
        journal.create("1", Policy(), command=command)
        assert " ".join(masked(journal.recorder.logs.read("1")).job.created.command) == shown
