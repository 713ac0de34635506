from pathlib import Path

import pytest

from tests.real.slurm.cluster import Cluster
from tests.real.slurm.user import User


class GridEngine(Cluster):
    """One host, with short.q (5 minutes, 4G a slot), long.q (2 days) and the environment smp."""

    script = Path(__file__).with_name("cluster.sh")
    flag = "--gridengine"

    def start(self, *command, env=(), **options):
        env = {"LIFECYCLE_POLL_INTERVAL": "1s", **dict(env)}
        return super().start(*command, env=env, **options)


@pytest.fixture
def user():
    """Someone on a cluster that is this test's alone, and that it may break."""
    with GridEngine() as cluster:
        yield User(cluster)
