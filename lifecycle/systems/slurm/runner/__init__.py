"""Runs jobs on a Slurm cluster, through Slurm's own commands."""

from lifecycle.systems.slurm.runner.batch_script import BatchScript, read_batch_script
from lifecycle.systems.slurm.runner.policy import cluster_policy
from lifecycle.systems.slurm.runner.runner import SlurmRunner

__all__ = ["BatchScript", "SlurmRunner", "cluster_policy", "read_batch_script"]
