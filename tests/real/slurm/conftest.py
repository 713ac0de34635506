from contextlib import ExitStack

import pytest

from tests.real.slurm.cluster import Cluster
from tests.real.slurm.user import User


@pytest.fixture
def log_in():
    """Start a cluster for this test alone, which may break it. Takes Cluster's options."""
    with ExitStack() as clusters:
        yield lambda **options: User(clusters.enter_context(Cluster(**options)))


@pytest.fixture(params=[True, False], ids=["slurmdbd", "no slurmdbd"])
def accounting(request):
    return request.param
