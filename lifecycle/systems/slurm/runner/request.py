"""Turns an attempt's resources and params into sbatch's flags and the job's environment."""

import re
from collections.abc import Mapping
from datetime import timedelta

from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.request import Resources
from lifecycle.core.templates import resolve_env
from lifecycle.core.units import MIB, show
from lifecycle.systems.slurm.flags import long_name, read_amounts

# A flag's value by its long name. One that takes no value has the empty text.
Flags = dict[str, str]

MEMORY_FLAGS = ("mem", "mem-per-cpu", "mem-per-gpu")

REFUSED = {
    "array": "each task of an array needs retries of its own, so use submit --array",
    "requeue": "the policy's rules decide on retries, so leave this out",
    "wrap": "give the command after -- instead",
    "export-file": "set the variables under env instead",
    **dict.fromkeys(
        ("wait", "test-only", "quiet", "help", "usage", "version"),
        "sbatch would not answer with the job's id, so leave this out",
    ),
}


def flags_in(params: Mapping[str, object], environ: Mapping[str, str]) -> Flags:
    """Read params as sbatch's options. Raises PolicyError."""
    flags = {}
    for key, value in params.items():
        if value is None or value is False:
            continue
        try:
            name = flag_name(key)
            flags[name] = "" if value is True else _text(value, environ)
            check_flag(name, flags[name])
        except PolicyError as error:
            raise PolicyError(f"the param {quoted(key)} cannot be used: {error}") from None
        if value == "":
            del flags[name]
    return flags


def flag_name(key: str) -> str:
    if not re.fullmatch(r"-{0,2}[A-Za-z][a-z0-9_-]*", key):
        raise PolicyError('it is not the name of an option of sbatch, as "partition" is.')
    return long_name(key)


def check_flag(name: str, value: str) -> None:
    if name in REFUSED:
        raise PolicyError(f"{REFUSED[name]}.")
    if name == "clusters" and (value == "all" or "," in value):
        raise PolicyError(f"a job is watched on one cluster, so name one, not {quoted(value)}.")


def with_resources(flags: Flags, given: Resources) -> Flags:
    """Add the resources, in whole mebibytes and minutes. A flag may ask for more, never less."""
    flags = dict(flags)
    shares = {"mem": 1, "mem-per-cpu": given.cores or 1, "mem-per-gpu": given.gpus or 1}
    memory_flag = next((name for name in shares if name in flags), "mem")
    if flags.get(memory_flag) == "":  # it only chooses the flag
        del flags[memory_flag]
    said = read_amounts(flags)
    if given.memory:
        share = -(-given.memory.bytes // shares[memory_flag])
        asked = said.bytes_per_node or said.bytes_per_core or said.bytes_per_gpu
        _refuse_less(memory_flag, asked, share, f"memory of {given.memory}")
        flags.setdefault(memory_flag, f"{-(-share // MIB)}M")
    if given.walltime:
        seconds = given.walltime // timedelta(seconds=1)
        _refuse_less("time", said.seconds, seconds, f"walltime of {show(given.walltime)}")
        flags.setdefault("time", str(-(-given.walltime // timedelta(minutes=1))))
    if given.cores and "cpus-per-gpu" not in flags:
        _refuse_less("cpus-per-task", said.cores_per_task, given.cores, f"{given.cores} cores")
        flags.setdefault("cpus-per-task", str(given.cores))
    if given.gpus:
        _refuse_less("gres or gpus", said.gpus, given.gpus, f"{given.gpus} GPUs")
        if not said.gpus:
            flags["gres"] = ",".join(filter(None, [flags.get("gres"), f"gpu:{given.gpus}"]))
    return flags


def arguments(flags: Flags) -> list[str]:
    """Attach each value to its flag, so that no value can be taken for another flag."""
    return [f"--{name}={value}" if value else f"--{name}" for name, value in flags.items()]


def joined(param: object) -> str:
    """Spell a param that may be a list, as it stands in the policy."""
    return ",".join(map(str, param)) if isinstance(param, list | tuple) else str(param or "")


def _text(value: object, environ: Mapping[str, str]) -> str:
    if isinstance(value, list | tuple):
        return ",".join(_text(item, environ) for item in value)
    if not isinstance(value, str | int | float):
        raise PolicyError("its value must be text, a number, true, false or a list.")
    if "\0" in (text := resolve_env(str(value), environ)):
        raise PolicyError("its value holds a NUL character.")
    return text


def _refuse_less(flag: str, asked: int | None, needed: int, resource: str) -> None:
    if asked and asked < needed:
        raise PolicyError(
            f"the param {flag} asks for less than the attempt's {resource}. Leave the param out, "
            "and set the amount as a resource, which rules can grow."
        )
