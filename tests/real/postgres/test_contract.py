from contextlib import closing
from urllib.parse import quote

import pytest

from lifecycle.store import open_store
from lifecycle.testing.store_contract import ExtendedStoreContract
from tests.store.order import Ordering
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


class TestOrder(Ordering):
    @pytest.fixture(params=["read\\ committed", "repeatable\\ read"])
    def url(self, request, postgres_url):
        setting = quote(f"-cdefault_transaction_isolation={request.param}")
        return f"{postgres_url}?options={setting}"
