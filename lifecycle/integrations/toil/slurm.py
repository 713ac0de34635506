"""Toil's Slurm system, taught to pass a destination's params on and to keep a job's last state."""

import os
from collections.abc import Mapping
from typing import Any

from toil.batchSystems.slurm import SlurmBatchSystem

from lifecycle.integrations.toil.host import SLURM_STATES
from lifecycle.systems.slurm.runner.request import arguments, flags_in


class Environment(dict[str, str]):
    """A job's environment is all that travels with it to the thread that calls sbatch."""

    def __init__(self, variables: Mapping[str, str], params: Mapping[str, Any]) -> None:
        super().__init__(variables)
        # Slurm's own requeue would be a retry that no rule had granted.
        self.flags = [*arguments(flags_in(params, os.environ)), "--no-requeue"]


class Slurm(SlurmBatchSystem):
    def __init__(self, **limits: Any) -> None:
        self.states: dict[str, str | None] = {}  # by Slurm's job id
        super().__init__(**limits)

    class GridEngineThread(SlurmBatchSystem.GridEngineThread):
        def prepareSubmission(self, *job: Any) -> list[str]:
            *line, wrap = super().prepareSubmission(*job)
            ours = (each.flags for each in job if isinstance(each, Environment))
            return [*line, *next(ours, ()), wrap]  # of two flags, sbatch takes the later


def _keeping_states(thread: Any, ids: list[int]) -> Any:
    details = getattr(SlurmBatchSystem.GridEngineThread, SLURM_STATES)(thread, ids)
    thread.boss.states.update({str(id): state for id, (state, _) in details.items()})
    return details


setattr(Slurm.GridEngineThread, SLURM_STATES, _keeping_states)
