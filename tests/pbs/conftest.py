import pytest

from lifecycle.hooks import forward, node
from lifecycle.systems.pbs.hooks import endings, serve
from lifecycle.systems.slurm import prolog as slurm
from tests.pbs.complex import Job
from tests.pbs.site import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(forward, "forward_in_background", forward.forward)
    return Site(tmp_path)


@pytest.fixture
def job():
    return Job()


@pytest.fixture
def reboot(monkeypatch):
    """Call it to make every node one that has been restarted."""

    def restart():
        for module in (node, slurm, endings, serve):
            monkeypatch.setattr(module, "boot_id", lambda: "another boot")

    return restart
