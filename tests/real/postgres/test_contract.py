from contextlib import closing

import pytest

from lifecycle.store import open_store
from lifecycle.testing.store_contract import StoreContract
from tests.real.postgres.server import Bouncer


@pytest.fixture(scope="module")
def bouncer(server):
    with Bouncer(server) as running:
        yield running


class TestPostgres(StoreContract):
    @pytest.fixture
    def store(self, postgres_url):
        with closing(open_store(postgres_url)) as store:
            yield store


class TestBehindPgBouncer(StoreContract):
    @pytest.fixture
    def store(self, postgres_url, bouncer):
        with closing(open_store(bouncer.url(postgres_url))) as store:
            yield store
