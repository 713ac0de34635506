import pytest

from tests.scenarios.site import Site


@pytest.fixture(params=["one process", "reopened at every step"])
def site(request, tmp_path):
    site = Site(tmp_path / "jobs.db", restarts=request.param != "one process")
    yield site
    site.check_and_close()
