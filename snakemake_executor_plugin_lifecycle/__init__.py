"""Offers Snakemake ``--executor lifecycle``. It finds a plugin only as a package of this name."""

from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from lifecycle.integrations.snakemake.executor import Executor

__all__ = ["Executor", "ExecutorSettings", "common_settings"]


# Snakemake makes the options from these annotations, and does not understand "str | None".
@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    policy: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={"help": "The policy that places and retries jobs. Default: the built-in one."},
    )
    slurm: bool = field(
        default=False,
        metadata={"help": "Run on Slurm, by the built-in rules and the cluster's partitions."},
    )
    store: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={"help": "The jobs' store. Default: $LIFECYCLE_STORE, then lifecycle.db."},
    )


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)
