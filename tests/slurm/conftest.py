import os

import pytest

from lifecycle.runners.batch import watch
from lifecycle.systems.slurm.runner import cluster, commands
from tests.slurm.site import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path)
    monkeypatch.setenv("PATH", f"{site.slurm.directory}:{os.defpath}")
    for module in (cluster, commands, watch):
        monkeypatch.setattr(module, "monotonic", lambda: site.seconds)
    with site.journal:
        yield site
