import pytest

from tests.real.galaxy.server import Galaxy


@pytest.fixture(scope="session")
def web(tmp_path_factory):
    galaxy = Galaxy(tmp_path_factory.mktemp("galaxy"))
    try:
        galaxy.open()
        yield galaxy
    finally:
        galaxy.close()


@pytest.fixture(scope="module")
def site(web):
    """Galaxy is slow to start, so the jobs of a module share one story of starts and kills."""
    yield web
    web.kill()
