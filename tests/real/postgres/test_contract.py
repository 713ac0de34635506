from contextlib import closing

import pytest

from lifecycle.store import open_store
from lifecycle.testing.store_contract import ExtendedStoreContract
from tests.store.read_model import ReadModel
from tests.store.upkeep import Upkeep


class TestContract(ExtendedStoreContract):
    @pytest.fixture
    def store(self, url):
        with closing(open_store(url)) as store:
            yield store


class TestUpkeep(Upkeep):
    pass


class TestReadModel(ReadModel):
    @pytest.fixture
    def url(self, postgres_url):
        return postgres_url
