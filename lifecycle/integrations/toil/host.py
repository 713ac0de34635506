"""What we need of Toil that an older or newer release may lack, and the check for it."""

from functools import reduce
from importlib import import_module, metadata
from typing import Any

from lifecycle.core.errors import LifecycleError

SUPPORTED = "toil 9.6"

_NAMES = (
    "toil.batchSystems.abstractBatchSystem:BatchJobExitReason.TIMELIMIT",
    "toil.batchSystems.abstractBatchSystem:UpdatedBatchJobInfo.backing_id",
    "toil.job:JobDescription.walltime",
    "toil.job:JobDescription.reserve_versions",
)
# The one private name. Beyond it, preemption and scancel have both become KILLED.
SLURM_STATES = "_get_job_details"
_SLURM_NAME = f"toil.batchSystems.slurm:SlurmBatchSystem.GridEngineThread.{SLURM_STATES}"


def check(config: Any) -> None:
    for name in (*_NAMES, _SLURM_NAME) if config.lifecycle_wraps == "slurm" else _NAMES:
        module, _, path = name.partition(":")
        try:
            reduce(getattr, path.split("."), import_module(module))
        except (ImportError, AttributeError):
            raise LifecycleError(
                f"toil {metadata.version('toil')} has no {module}.{path}. "
                f"Install {SUPPORTED}, which is what this release supports."
            ) from None
