import pytest

from lifecycle import Handler
from tests.handler.ownership import Ownership
from tests.handler.site import settle


class TestOnSQLite(Ownership):
    @pytest.fixture
    def url(self, tmp_path):
        return str(tmp_path / "jobs.db")


def test_a_job_finds_the_handler_that_has_its_runner(site):
    site.submit("a")
    settle(lacking := Handler(site.open(), host="login"))
    assert site["a"].phase == "blocked"
    having = site.handler()
    for _ in range(20):
        site.wait(seconds=1)
        settle(lacking, having)
    assert site.scheduler.ran == [("a", 1)]


def test_a_handler_for_one_job_leaves_the_others(site):
    site.submit(*"abc")
    settle(site.handler(job="b"))
    assert site.scheduler.ran == [("b", 1)]


def test_a_clock_that_steps_back_does_not_delay_the_heartbeat(site):
    site.submit("a")
    settle(handler := site.handler())
    site.wait(hours=-1)
    handler.round()
    site.wait(minutes=2)
    assert site.store.holders() == []  # so it did beat, an hour before the beat that it replaced
