"""Calls Slurm's commands, in an environment that does not change their answers."""

import os
import re
from collections.abc import Sequence
from time import monotonic

from lifecycle.runners.attempt_files import own_environment
from lifecycle.runners.batch.commands import CommandError, CutShort, NotCalled, NotInstalled, call
from lifecycle.systems.slurm.queries import read_sacct, sacct
from lifecycle.systems.slurm.sacct.rows import Record

# Each call to a silent daemon takes ten seconds to fail, so those that follow one fail at once.
_REST_SECONDS = 5
_SILENT = re.compile(r"Unable to contact slurm controller|Socket timed out")
_ASK_THE_DATABASE = ("sacct", "sacctmgr")

# A user's defaults for these commands would filter and reshape the answers.
_PREFERENCES = ("SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_", "SCONTROL_", "SLURM_TIME_FORMAT")
_NOT_OURS = ("SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_REQUEUE", "SBATCH_WAIT")
_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


class Commands:
    def __init__(self) -> None:
        self._silence: dict[bool, tuple[float, str]] = {}

    def call(self, name: str, *arguments: str, fds: Sequence[int] = ()) -> str:
        """Return what the command printed, or raise a CommandError."""
        daemon = name in _ASK_THE_DATABASE
        until, words = self._silence.get(daemon, (0.0, ""))
        if monotonic() < until:
            raise NotCalled(name, words)
        env = {
            key: value
            for key, value in inherited_environment().items()
            if not key.startswith(_PREFERENCES) and key not in _NOT_OURS
        }
        try:
            return call(name, *arguments, env=env, fds=fds)
        except CommandError as error:
            if isinstance(error, CutShort) or _SILENT.search(error.words):
                self._silence[daemon] = monotonic() + _REST_SECONDS, error.words
            raise

    def accounts(self, *options: str) -> list[tuple[str, Record]] | None:
        """Return None if the cluster keeps no accounts."""
        try:
            return read_sacct(self.call(*sacct(*options)))
        except CommandError as error:
            if isinstance(error, NotInstalled) or "storage is disabled" in error.words:
                return None
            raise


def inherited_environment() -> dict[str, str]:
    """Return our environment, less what describes the Slurm job that we may ourselves be."""
    if "SLURM_JOB_ID" not in os.environ:
        return own_environment()
    return {
        name: value
        for name, value in own_environment().items()
        if name in _FINDS_THE_CLUSTER or not name.startswith(("SLURM_", "SLURMD_"))
    }
