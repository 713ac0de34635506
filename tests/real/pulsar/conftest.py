from contextlib import ExitStack

import pytest

from tests.real.hosts import require_offline
from tests.real.pulsar.servers import Galaxy, Pulsar


@pytest.fixture(scope="session", autouse=True)
def offline():
    require_offline()


@pytest.fixture(scope="session", params=[False, True], ids=["requests", "pycurl"])
def curl(request):
    return request.param


def _shared(tmp_path_factory, **kind):
    server = Pulsar(tmp_path_factory.mktemp("pulsar"), **kind)
    try:
        yield server.start()
    finally:
        server.kill()


@pytest.fixture(scope="session")
def pulsar(tmp_path_factory, curl):
    yield from _shared(tmp_path_factory, curl=curl)


@pytest.fixture(scope="session")
def stock(tmp_path_factory, curl):
    yield from _shared(tmp_path_factory, curl=curl, stock=True)


@pytest.fixture
def own_pulsar(tmp_path):
    """Make a Pulsar that the test may stop."""
    with ExitStack() as stack:

        def make(**kind):
            server = Pulsar(tmp_path, **kind)
            stack.callback(server.kill)
            return server

        yield make


@pytest.fixture
def dead_galaxy():
    server = Galaxy()
    yield server
    server.close()


@pytest.fixture
def galaxy(dead_galaxy):
    return dead_galaxy.up()
