"""Runs jobs on a Slurm cluster, through Slurm's own commands."""

from lifecycle.runners.slurm.batch_script import BatchScript, read_batch_script
from lifecycle.runners.slurm.policy import cluster_policy
from lifecycle.runners.slurm.runner import SlurmRunner

__all__ = ["BatchScript", "SlurmRunner", "cluster_policy", "read_batch_script"]
