import pytest

from tests.real.postgres.server import Bouncer, Server, execute
from tests.store.site import Vandal


@pytest.fixture(scope="session")
def server():
    """Shared by all tests. One that stops it must start it again."""
    with Server() as running:
        yield running


@pytest.fixture(scope="session")
def bouncer(server):
    with Bouncer(server) as running:
        yield running


@pytest.fixture
def postgres_url(server):
    """The URL of a database with no store in it."""
    execute(server.url(), "DROP SCHEMA IF EXISTS lifecycle CASCADE")
    return server.url()


@pytest.fixture(params=["direct", "pgbouncer"])
def url(request, postgres_url):
    """The same, once directly and once through PgBouncer."""
    if request.param == "direct":
        return postgres_url
    return request.getfixturevalue("bouncer").url(postgres_url)


class PostgresVandal(Vandal):
    RECORD = "job = (SELECT number FROM jobs WHERE id = ?) AND seq = ?"

    def sql(self, statement, *values):
        url = f"{self.url}?options=-csearch_path%3Dlifecycle"
        return execute(url, statement.replace("?", "%s"), values)


@pytest.fixture
def vandal(postgres_url):
    return PostgresVandal(postgres_url)
