"""Runs jobs on a Grid Engine cluster, through its own commands."""

from lifecycle.runners.scheduler import Scheduler
from lifecycle.systems.gridengine.runner.batch_script import read_batch_script
from lifecycle.systems.gridengine.runner.policy import cluster_policy
from lifecycle.systems.gridengine.runner.runner import GridEngineRunner

SCHEDULER = Scheduler(runner=GridEngineRunner, policy=cluster_policy, read_script=read_batch_script)

__all__ = ["SCHEDULER", "GridEngineRunner"]
