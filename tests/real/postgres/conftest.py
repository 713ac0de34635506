import pytest

from tests.real.postgres.server import Server, execute


@pytest.fixture(scope="session")
def server():
    """Shared by all tests. One that stops it must start it again."""
    with Server() as running:
        yield running


@pytest.fixture
def postgres_url(server):
    """The URL of a database with no store in it."""
    execute(server.url(), "DROP SCHEMA IF EXISTS lifecycle CASCADE")
    return server.url()
