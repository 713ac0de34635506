from contextlib import closing

import pytest

from lifecycle.store import open_store
from lifecycle.testing.store_contract import StoreContract


class TestMemory(StoreContract):
    @pytest.fixture
    def store(self):
        with closing(open_store("memory:")) as store:
            yield store


class TestSQLite(StoreContract):
    @pytest.fixture
    def store(self, tmp_path):
        with closing(open_store(tmp_path / "jobs.db")) as store:
            yield store
