"""Run a command inside a real Slurm cluster of its own, which has no network. Needs root."""

import sys
from pathlib import Path

from tests.real.slurm.cluster import Cluster

if __name__ == "__main__":
    # Slurm polls for memory here, which every kernel allows, and of which Galaxy knows nothing.
    with Cluster(cgroups=False, conf=["JobAcctGatherFrequency=task=1"]) as cluster:
        status = cluster.start(*sys.argv[1:], cwd=Path.cwd(), stdout=None, stderr=None).wait()
    sys.exit(status)
