"""Runs jobs on a Slurm cluster, through Slurm's own commands."""

from lifecycle.runners.scheduler import Scheduler
from lifecycle.systems.slurm.runner.batch_script import read_batch_script
from lifecycle.systems.slurm.runner.policy import cluster_policy
from lifecycle.systems.slurm.runner.runner import SlurmRunner

SCHEDULER = Scheduler(runner=SlurmRunner, policy=cluster_policy, read_script=read_batch_script)

__all__ = ["SCHEDULER", "SlurmRunner", "cluster_policy", "read_batch_script"]
