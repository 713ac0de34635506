"""Makes a job's first request of what sbatch would make of the same script and variables."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from lifecycle.core.errors import LifecycleError, quoted, suggestion
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Resources
from lifecycle.core.templates import escape
from lifecycle.core.units import Size
from lifecycle.core.values import EMPTY
from lifecycle.runners.scheduler import BatchScript
from lifecycle.systems.slurm.flags import GPU_FLAGS, Amounts, read_amounts
from lifecycle.systems.slurm.runner import defaults, directives
from lifecycle.systems.slurm.runner.commands import inherited_environment
from lifecycle.systems.slurm.runner.policy import RUNNER
from lifecycle.systems.slurm.runner.request import Flags

_ORDER = {"afterok": "after", "afterany": "after_any", "aftercorr": "after_each"}


def read_batch_script(
    command: Sequence[str],
    directory: str | os.PathLike[str],
    policy: Policy,
    *,
    given: Mapping[str, Any] = EMPTY,
    job_of: Callable[[str], str | None] = lambda id: None,
) -> BatchScript | None:
    """See ``runners.scheduler.ReadScript``."""
    if not command:
        return None
    name, *arguments = command
    if Path(name).name == "sbatch":
        raise LifecycleError(
            "the job would only submit another. Leave out sbatch, give the script itself, "
            "and move any options into its #SBATCH lines."
        )
    path = Path(directory, name).absolute()
    script = directives.read_script(name, path)
    candidates = policy.candidates(given.get("destination"))
    if not script and any(it.runner != RUNNER for it in candidates):
        return None
    flags = directives.with_variables(script[1] if script else {}, inherited_environment())
    if script:
        command = (*script[0], str(path), *arguments)
        flags["job-name"] = flags.get("job-name") or path.name
    elif not flags and "cores" not in given:
        return None
    tool = given.get("tool") or flags.get("job-name") or path.name
    own = _resources(flags, given.get("cores"), policy.request_for(tool).cores)
    request = own | {"tool": tool} | dict(given)
    unsaid = {"memory", "walltime"} - request.keys()
    if "destination" not in given and (named := _destination(name, flags, policy)):
        candidates = [named]
        request = _cut_to(named, policy.request_for(tool)) | request
        request["destination"] = named.id
    if destination := next((it for it in candidates if it.runner == RUNNER), None):
        if script:
            defaults.for_script(request, flags, unsaid, policy, destination)
        elif "memory" in unsaid and "cores" in request:
            defaults.for_cores(request, flags, policy, destination)
    if "array" in flags:
        request["array"] = flags.pop("array")
    if "dependency" in flags:
        request |= _order(name, flags, job_of)
    params = {flag: escape(value) or True for flag, value in flags.items()}
    request["params"] = params | _growing_gpus(flags, own.get("gpus"))
    return BatchScript(tuple(command), request)


def _destination(name: str, flags: Flags, policy: Policy) -> Destination | None:
    """Turn --partition into the destination that stands for it, where there is one."""
    if not flags.get("partition"):
        return None
    own = [d for d in policy.destinations if d.runner == RUNNER and d.enabled]
    by_partition = {str(d.params.get("partition", "")): d for d in reversed(own)}
    for partition in (flags["partition"], *flags["partition"].split(",")):
        if partition in by_partition:
            if (listed := flags.pop("partition")) != partition:
                flags["partitions"] = listed
            return by_partition[partition]
    if "" in by_partition:  # that one leaves the partition to the job
        return by_partition[""]
    raise LifecycleError(
        f"{name}: no destination has the partition {quoted(flags['partition'])}. "
        f"{suggestion(flags['partition'], reversed(by_partition))}"
    )


def _order(
    name: str, flags: Flags, job_of: Callable[[str], str | None]
) -> dict[str, tuple[str, ...]]:
    """Take our own jobs out of --dependency, where Slurm would wait for one attempt alone."""
    text = flags.pop("dependency")
    order: dict[str, tuple[str, ...]] = {}
    left = []
    for clause in re.split("[,?]", text):
        kind, *ids = (
            f"afterany:{clause}".split(":") if clause[:1].isdecimal() else clause.split(":")
        )
        ours = {id: job_of(id) if re.fullmatch("[0-9_+*]*", id) else id for id in ids}
        ours = {id: job for id, job in ours.items() if job and (kind != "after" or job == id)}
        if ours and ("?" in text or kind not in _ORDER):
            job = quoted(next(iter(ours.values())))
            raise LifecycleError(
                f"{name}: --dependency={text} cannot follow job {job} through its retries. "
                'Use afterok, afterany or aftercorr, joined by ",".'
            )
        if ours:
            order[_ORDER[kind]] = (*order.get(_ORDER[kind], ()), *filter(None, ours.values()))
        if (others := [id for id in ids if id not in ours]) or not ids:
            left.append(":".join([kind, *others]))
    if left:
        flags["dependency"] = ",".join(left) if order else text
    return order


def _cut_to(destination: Destination, usual: Resources) -> dict[str, Any]:
    """A default that the script never asked for must not keep it out of its partition."""
    return {
        name: most
        for name, most in destination.max.amounts()
        if (amount := getattr(usual, name)) is not None and amount > most
    }


def _resources(flags: Flags, cores: int | None, usual_cores: int | None) -> dict[str, Any]:
    """Take the amounts out of *flags*. A zero, which means all there is, stays a flag."""
    said = read_amounts(flags)
    gpus = _gpus(flags, said)
    memory = (
        said.bytes_per_node
        or (said.bytes_per_core or 0) * (cores or said.cores_per_task or usual_cores or 1)
        or (said.bytes_per_gpu or 0) * (gpus or 1)
    )
    if said.bytes_per_node:
        del flags["mem"]
    elif memory:
        flags["mem-per-cpu" if said.bytes_per_core else "mem-per-gpu"] = ""
    if said.seconds:
        del flags["time"]
    if said.cores_per_task:
        del flags["cpus-per-task"]
    amounts = {
        "memory": memory and Size(memory),
        "walltime": said.seconds and timedelta(seconds=said.seconds),
        "cores": said.cores_per_task,
        "gpus": gpus,
    }
    return {name: amount for name, amount in amounts.items() if amount}


def _gpus(flags: Flags, said: Amounts) -> int | None:
    """A destination's max is of one node, and --gpus counts for the whole job."""
    return -(-said.gpus // (said.nodes or 1)) if said.gpus and "gpus" in flags else said.gpus


def _growing_gpus(flags: Flags, gpus: int | None) -> dict[str, str]:
    """Keep the flag, which may name a model of GPU, and let its count follow the resource."""
    count = rf"((?:^|,)gpu(?::[\w.-]+)?:){gpus}(?=,|$)"
    grown = {"gres": re.sub(count, r"\1{gpus}", escape(flags["gres"]))} if "gres" in flags else {}
    for name in flags.keys() & GPU_FLAGS:
        grown[name] = re.sub(rf"(^|:){gpus}$", r"\1{gpus}", escape(flags[name]))
    return grown
