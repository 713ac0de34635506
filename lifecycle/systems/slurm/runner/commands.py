"""Calls Slurm's commands, in an environment that does not change their answers."""

import re
from collections.abc import Mapping, Sequence
from time import monotonic

from lifecycle.core.values import EMPTY
from lifecycle.runners.batch.commands import CommandError, CutShort, NotCalled, NotInstalled, call
from lifecycle.runners.environment import own_variables
from lifecycle.systems.slurm.queries import read_sacct, sacct
from lifecycle.systems.slurm.runner.exports import outside_a_job
from lifecycle.systems.slurm.runner.request import check_flag
from lifecycle.systems.slurm.sacct.rows import Record

# Each call to a silent daemon takes ten seconds to fail, so those that follow one fail at once.
_REST_SECONDS = 5
_SILENT = re.compile(r"Unable to contact slurm controller|Socket timed out|Rate limit exceeded")
_ASK_THE_DATABASE = ("sacct", "sacctmgr")

# A user's defaults for these commands would filter and reshape the answers.
_PREFERENCES: tuple[str, ...] = ("SBATCH_", "SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_", "SCONTROL_")
_PREFERENCES += ("SLURM_TIME_FORMAT", "SLURM_CLUSTERS")
_NOT_OURS = ("SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_REQUEUE", "SBATCH_WAIT")
_NO_ACCOUNTS = re.compile("storage is disabled|Invalid field requested")


class Commands:
    """All go to one *cluster*. The empty name is this host's own."""

    def __init__(self, cluster: str = "") -> None:
        self._cluster = cluster
        self._silence: dict[bool, tuple[float, str]] = {}

    def call(
        self,
        name: str,
        *arguments: str,
        fds: Sequence[int] = (),
        variables: Mapping[str, str] = EMPTY,
    ) -> str:
        """Return what the command printed, or raise a CommandError. *variables* are SBATCH_*."""
        daemon = name in _ASK_THE_DATABASE
        until, words = self._silence.get(daemon, (0.0, ""))
        if monotonic() < until:
            raise NotCalled(name, words)
        ours = {k: v for k, v in inherited_environment().items() if not k.startswith(_PREFERENCES)}
        env = ours | {key: value for key, value in variables.items() if key not in _NOT_OURS}
        if name == "sacct":
            env["SLURM_BITSTR_LEN"] = "0"  # or a list of tasks is cut short
        if self._cluster:
            env["SLURM_CLUSTERS"] = self._cluster
        try:
            return call(name, *arguments, env=env, fds=fds)
        except CommandError as error:
            if isinstance(error, CutShort) or _SILENT.search(error.words):
                self._silence[daemon] = monotonic() + _REST_SECONDS, error.words
            raise

    def accounts(self, *options: str, **fields: str) -> list[tuple[str, Record]] | None:
        """Return None if the cluster keeps no accounts."""
        if self._cluster:  # sacct alone ignores the variable
            options += (f"--clusters={self._cluster}",)
        try:
            return read_sacct(self.call(*sacct(*options, **fields)))
        except CommandError as error:
            if isinstance(error, NotInstalled) or _NO_ACCOUNTS.search(error.words):
                return None
            raise


def cluster_in(environ: Mapping[str, str]) -> str:
    """Return the cluster that sbatch would choose. Raises PolicyError."""
    name = environ.get("SLURM_CLUSTERS") or environ.get("SBATCH_CLUSTERS", "")
    check_flag("clusters", name)
    return name


def inherited_environment() -> dict[str, str]:
    return outside_a_job(own_variables())
