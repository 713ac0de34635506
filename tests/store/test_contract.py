from contextlib import closing

import pytest

from lifecycle.store import open_store
from lifecycle.store.basic import extended
from lifecycle.testing.store_contract import ExtendedStoreContract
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
