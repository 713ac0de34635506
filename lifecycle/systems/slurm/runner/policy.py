"""The policy for a cluster that has none: the built-in rules, and a destination per partition."""

import os
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from attrs import evolve

from lifecycle.config import builtin_policy
from lifecycle.core.errors import LifecycleError
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request, Resources
from lifecycle.core.templates import escape
from lifecycle.runners.batch.commands import CommandError
from lifecycle.systems.slurm.runner.commands import Commands, cluster_in
from lifecycle.systems.slurm.runner.partitions import Layout, Partition, least, read_layout

RUNNER = "slurm"

# The tag by which a rule frees a job from the partition that its script named.
_ANY = "any-partition"


def cluster_policy() -> Policy:
    """Ask Slurm for its partitions and limits. Whether one is up just now changes nothing."""
    try:
        layout = read_layout(Commands(cluster_in(os.environ)))
    except CommandError as error:
        raise LifecycleError(f"cannot read the cluster's partitions: {error}") from None
    if not layout.partitions:
        raise LifecycleError("Slurm lists no partition that has nodes. See what sinfo shows.")
    ordered = sorted(layout.partitions, key=_preference)
    # If all seem restricted, we know too little of this user's account, and sbatch knows better.
    free = [it for it in ordered if it.is_default or not it.restricted] or ordered
    builtin = builtin_policy()
    rules: list[Any] = list(builtin.rules)
    if any(it.preemptible for it in ordered) and not all(it.preemptible for it in free):
        rules.append({"cause": "preempted", "retries": 1, "preemptible": "never", "to": _ANY})
    return evolve(
        builtin,
        defaults=_defaults(builtin.defaults, free[0], layout),
        destinations=[_destination(it, free) for it in ordered],
        rules=rules,
    )


def _preference(it: Partition) -> tuple[object, ...]:
    """After the default come the large partitions: a small one tends to have a special purpose."""
    longest = it.most.walltime or timedelta.max
    kind = it.restricted, it.preemptible, it.all_gpus
    return not it.is_default, *kind, -len(it.nodes), it.tier, longest, it.name


def _defaults(builtin: Request, first: Partition, layout: Layout) -> Request:
    """A rule can only grow an amount that was asked for, so every job asks for both."""
    memories = [size for size in (builtin.memory, first.usual.memory) if size]
    wanted = Resources(memory=max(memories), walltime=first.usual.walltime or builtin.walltime)
    granted = least(wanted, first.most, layout.own_limits)
    return Request(memory=granted.memory, walltime=granted.walltime)


def _destination(it: Partition, free: Sequence[Partition]) -> Destination:
    return Destination(
        id=it.name,
        runner=RUNNER,
        params={"partition": escape(it.name)},
        preemptible=it.preemptible,
        min={"gpus": 1} if it.all_gpus and not it.is_default else {},
        max=it.most,
        tags=[_ANY] if it in free else [],
        reserved=it not in free,
        rules=list(_ways_out(it, free)),
    )


def _ways_out(it: Partition, free: Sequence[Partition]) -> Iterator[dict[str, object]]:
    """Let a job that named this partition leave it, once it has had all that there is."""
    full = {
        ("oom", "memory"): it.most.memory and f"memory_mib >= {it.most.memory.mib}",
        ("walltime", "walltime"): it.most.walltime
        and f"walltime_minutes >= {it.most.walltime // timedelta(minutes=1)}",
    }
    for (cause, resource), when in full.items():
        offers = (getattr(other.most, resource) for other in free)
        if when and any(offer is None or offer > getattr(it.most, resource) for offer in offers):
            yield {"cause": cause, "when": when, "retries": 1, resource: "x2", "to": _ANY}
