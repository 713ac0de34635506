from contextlib import closing

import pytest

from lifecycle import Journal
from lifecycle.store import open_store
from lifecycle.store.basic import extended
from lifecycle.testing.store_contract import ExtendedStoreContract
from tests.store.order import POLICY, Ordering, end, place_what_is_free, tasks
from tests.store.site import ThirdPartyStore


class TestMemory(ExtendedStoreContract):
    @pytest.fixture
    def store(self):
        with closing(open_store("memory:")) as store:
            yield store


class TestSQLite(ExtendedStoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        with closing(open_store(tmp_path / "jobs.db")) as store:
            yield store


class TestAStoreThatIsNotExtended(ExtendedStoreContract):
    @pytest.fixture
    def store(self):
        with closing(extended(ThirdPartyStore())) as store:
            yield store


class TestOrder(Ordering):
    @pytest.fixture(params=["memory", "sqlite"])
    def url(self, request, tmp_path):
        return "memory:" if request.param == "memory" else tmp_path / "jobs.db"


def test_a_store_that_is_not_extended_leaves_waiting_jobs_with_their_handler():
    journal = Journal(ThirdPartyStore())
    journal.create_many(POLICY, tasks("trim", 2, throttle=1) | {"merge": {"after": "trim"}})
    assert place_what_is_free(journal) == {"trim_1": "mapped", "trim_2": "blocked"}
    assert len(journal.recorder.store.held("ann")) == 2
    for task in ("trim_1", "trim_2"):
        assert journal.map("merge").phase == "blocked"
        assert journal.map(task).phase == "mapped"
        end(journal, task)
    assert journal.map("merge").phase == "mapped"
