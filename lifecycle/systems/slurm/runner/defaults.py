"""Gives a job that asks for no memory or time at least what sbatch would have given it.

We always ask for both, since a rule can only grow an amount that is known.
"""

import logging
from typing import Any

from attrs import evolve

from lifecycle.core.errors import LifecycleError
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request
from lifecycle.core.units import Size
from lifecycle.runners.batch.commands import CommandError, NotInstalled
from lifecycle.systems.slurm.flags import long_name, read_amounts
from lifecycle.systems.slurm.runner.commands import Commands
from lifecycle.systems.slurm.runner.partitions import Partition, least, read_layout
from lifecycle.systems.slurm.runner.request import MEMORY_FLAGS, Flags, joined

# With any of these, a node may give the job more CPUs than one task asks for.
_MORE_CPUS = {"exclusive", "mincpus", "cpus-per-gpu", "ntasks-per-socket", "ntasks-per-gpu"}
_THREADS_PER_CORE = 2  # a job that asks for one CPU often gets both, and memory for each

log = logging.getLogger("lifecycle")


def for_script(
    request: dict[str, Any], flags: Flags, unsaid: set[str], policy: Policy, where: Destination
) -> None:
    """Complete the *request* and the *flags* with the resources that are *unsaid*."""
    said = _with_params(flags, where)
    lacks_memory = "memory" in unsaid and not said.keys() & MEMORY_FLAGS
    lacks_time = "walltime" in unsaid and "time" not in said
    partition = _partition(said, where) if lacks_memory or lacks_time else None
    usual = policy.request_for(request["tool"])
    has_tasks = (read_amounts(flags).tasks or 1) > 1
    if partition and lacks_memory:
        is_wide = has_tasks or bool(flags.keys() & _MORE_CPUS)
        # A policy's default is meant for one task, and may not fit a node many times over.
        if is_wide and usual.memory == policy.defaults.memory and partition.memory_is_per_core:
            usual = evolve(usual, memory=None)
        _add_memory(request, flags, partition, usual, is_wide)
    elif has_tasks and not said.keys() & MEMORY_FLAGS:
        flags["mem-per-cpu"] = ""
    if partition and lacks_time:
        most, default = partition.most.walltime, partition.usual.walltime
        if longest := default or most:
            wanted = max(longest, usual.walltime or longest)
            if (walltime := min(wanted, most or wanted)) != usual.walltime:
                request["walltime"] = walltime
        else:
            flags["time"] = "UNLIMITED"


def for_cores(request: dict[str, Any], flags: Flags, policy: Policy, where: Destination) -> None:
    """A plain command has the policy's defaults, but never less memory than its cores bring."""
    said = _with_params(flags, where)
    partition = None if said.keys() & MEMORY_FLAGS else _partition(said, where)
    if partition and partition.memory_is_per_core:
        _add_memory(request, flags, partition, policy.request_for(request["tool"]), is_wide=False)


def _with_params(flags: Flags, where: Destination) -> Flags:
    return flags | {long_name(key): joined(value) for key, value in where.params.items()}


def _add_memory(
    request: dict[str, Any], flags: Flags, partition: Partition, usual: Request, is_wide: bool
) -> None:
    cores, gpus = request.get("cores", usual.cores) or 1, request.get("gpus", usual.gpus)
    floor, memory = usual.memory and request.get("memory", usual.memory), partition.usual.memory
    if gpus and partition.memory_per_gpu:
        flags["mem-per-gpu"], memory = "", Size(partition.memory_per_gpu.bytes * gpus)
    elif memory is None:
        flags["mem"], memory = "0", partition.most.memory  # all of the node's
    elif partition.memory_is_per_core:
        memory = Size(memory.bytes * cores)
        if is_wide or not floor or floor.bytes < memory.bytes * _THREADS_PER_CORE:
            flags["mem-per-cpu"] = ""
    if memory and not (floor and floor >= memory):
        request["memory"] = memory


def _partition(said: Flags, where: Destination) -> Partition | None:
    """Return the job's partition, with all the limits that bind the job there."""
    try:
        slurm = Commands(said.get("clusters", ""))
        layout = read_layout(slurm, said.get("account", ""), said.get("qos", ""))
    except NotInstalled as error:
        log.warning("the job gets the policy's defaults, and not Slurm's, for %s", error)
        return None
    except CommandError as error:
        raise LifecycleError(
            f"cannot learn what memory and time Slurm would give the job: {error}. "
            "Try again, or give --memory and --walltime."
        ) from None
    name = said.get("partition", "").partition(",")[0]
    for it in layout.partitions:
        if it.name == name or (it.is_default and not name):
            return it._replace(most=least(it.most, layout.own_limits, where.max))
    return None
