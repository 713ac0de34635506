"""What sbatch passes from its caller to a job. Given --export-file, it leaves that to us."""

import re
from collections.abc import Mapping

from lifecycle.runners.environment import Environment, own_limits

_FINDS_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|[^,])+""")  # a quoted value may hold commas
_SET_BY_FLAGS = {
    "job-name": "SLURM_JOB_NAME",
    "dependency": "SLURM_JOB_DEPENDENCY",
    "acctg-freq": "SLURM_ACCTG_FREQ",
    "profile": "SLURM_PROFILE",
}


def of_flags(flags: Mapping[str, str]) -> dict[str, str]:
    """Return what sbatch adds to its own environment, for the job and its calls of srun."""
    env = {name: flags[flag] for flag, name in _SET_BY_FLAGS.items() if flag in flags}
    return env | ({"SLURM_OPEN_MODE": flags["open-mode"][:1]} if "open-mode" in flags else {})


def exports_all(export: str) -> bool:
    return "ALL" in _ITEM.findall(export.upper())


def exported(export: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Return what --export passes on of *environ*: ALL, NONE, or a list of NAME and NAME=VALUE."""
    env = {}
    for name, equals, value in (item.partition("=") for item in _ITEM.findall(export)):
        if equals or name in environ:
            env[name] = value if equals else environ[name]
        elif name.upper() == "ALL":
            env |= environ
    return env | {name: value for name, value in environ.items() if name.startswith("SLURM_")}


def limits(propagate: str | None, saved: Environment | None) -> dict[str, str]:
    """A node applies the limits that slurm.conf names, and those marked with a "U"."""
    chosen = (propagate or "ALL").upper().replace("RLIMIT_", "").split(",")
    mark = "" if propagate is None else "U"
    soft = saved.limits if saved else own_limits()
    return {
        f"SLURM_RLIMIT_{name}": f"{mark}{limit % 2**64}"  # -1 is no limit
        for name, limit in soft.items()
        if name in chosen or "ALL" in chosen
    }


def outside_a_job(environ: Mapping[str, str]) -> dict[str, str]:
    """Leave out what describes the Slurm job in which these variables were set, if any."""
    return {
        name: value
        for name, value in environ.items()
        if "SLURM_JOB_ID" not in environ
        or name in _FINDS_THE_CLUSTER
        or not name.startswith(("SLURM_", "SLURMD_"))
    }
