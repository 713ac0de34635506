"""Toil's Slurm system, taught to pass a destination's params on and to keep a job's last state."""

import os
import shlex
from argparse import ArgumentParser
from collections.abc import Mapping
from copy import copy
from typing import Any

from toil.batchSystems.slurm import SlurmBatchSystem, parse_slurm_time

from lifecycle.integrations.toil.host import SLURM_STATES
from lifecycle.systems.slurm.runner.request import arguments, flags_in


class FlaggedEnvironment(dict[str, str]):
    """A job's environment is all that travels with it to the thread that calls sbatch."""

    def __init__(self, variables: Mapping[str, str], params: Mapping[str, Any]) -> None:
        super().__init__(variables)
        # Slurm's own requeue would be a retry that no rule had granted.
        self.flags = [*arguments(flags_in(params, os.environ)), "--no-requeue"]


class Slurm(SlurmBatchSystem):
    def __init__(self, config: Any, **limits: Any) -> None:
        self.states: dict[str, str | None] = {}  # by Slurm's job id
        # Toil would send these in place of every job's walltime, however that had grown.
        parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        parser.add_argument("-t", "--time", type=parse_slurm_time, default=config.slurm_time)
        known, others = parser.parse_known_args(shlex.split(config.slurm_args or ""))
        self.first_walltime: int | None = known.time
        config = copy(config)
        config.slurm_time, config.slurm_args = None, shlex.join(others)
        super().__init__(config=config, **limits)

    class GridEngineThread(SlurmBatchSystem.GridEngineThread):
        def prepareSubmission(self, cpu: int, memory: int, walltime: int, *job: Any) -> list[str]:
            walltime = walltime or self.boss.first_walltime
            *line, wrap = super().prepareSubmission(cpu, memory, walltime, *job)
            ours = (each.flags for each in job if isinstance(each, FlaggedEnvironment))
            return [*line, *next(ours, ()), wrap]  # of two flags, sbatch takes the later


def _keeping_states(thread: Any, ids: list[int]) -> Any:
    details = getattr(SlurmBatchSystem.GridEngineThread, SLURM_STATES)(thread, ids)
    thread.boss.states.update({str(id): state for id, (state, _) in details.items()})
    return details


setattr(Slurm.GridEngineThread, SLURM_STATES, _keeping_states)
