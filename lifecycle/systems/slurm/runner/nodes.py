"""The cluster's nodes: how large they are, and whether they are up."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lifecycle.core.request import Resources
from lifecycle.systems.slurm import expand_nodes
from lifecycle.systems.slurm.flags import gpus_in, read_amounts
from lifecycle.systems.slurm.runner.commands import Commands

_OUT_OF_SERVICE = ("down", "drain", "fail", "future", "inval", "unknown")
_CLOSED = {"down": "down", "drain": "draining", "inact": "inactive", "inactive": "inactive"}


class Group(NamedTuple):
    """Nodes of one partition that are alike in size and state."""

    partition: str
    is_default: bool
    availability: str
    state: str
    cores: int
    memory_mib: int
    gpus: int
    names: tuple[str, ...]

    @property
    def in_service(self) -> bool:
        # A star marks nodes that do not answer.
        return not self.state.startswith(_OUT_OF_SERVICE) and "*" not in self.state

    def fits(self, asked: Resources) -> bool:
        return (
            (asked.memory.mib if asked.memory else 0) <= self.memory_mib
            and (asked.cores or 1) <= self.cores
            and (asked.gpus or 0) <= self.gpus
        )


def read_groups(slurm: Commands) -> list[Group]:
    groups = []
    listing = slurm.call("sinfo", "--noheader", "--all", "--exact", "--format=%P|%a|%T|%c|%m|%G|%N")
    for line in listing.splitlines():
        if len(fields := line.split("|")) == 7:
            partition, availability, state, cores, memory, gres, names = fields
            sizes = _number(cores), _number(memory), gpus_in(gres)
            marked = partition.removesuffix("*"), partition.endswith("*")
            groups.append(Group(*marked, availability, state, *sizes, expand_nodes(names)))
    return groups


def outage(groups: Sequence[Group], partitions: str) -> str | None:
    """Say why none of these comma-separated partitions can run a job now, if none can."""
    reasons = []
    for name in partitions.split(","):
        own = [group for group in groups if group.partition == name]
        if own and own[0].availability in _CLOSED:
            reasons.append(f"partition {name} is {_CLOSED[own[0].availability]}")
        elif own and not any(group.in_service for group in own):
            reasons.append(f"every node of partition {name} is down or drained")
        else:
            return None  # about one that it does not know, sbatch has the better words
    return " and ".join(reasons)


def can_spare(
    groups: Sequence[Group], avoid: Sequence[str], params: Mapping[str, str], asked: Resources
) -> list[str]:
    """Return the nodes to exclude: those to *avoid*, unless the job would be left too few."""
    if "nodelist" in params:
        return []
    named = params.get("partition", "").split(",")
    own = [g for g in groups if (g.partition in named if "partition" in params else g.is_default)]
    usable = {name for group in own if group.fits(asked) for name in group.names}
    usable -= set(expand_nodes(params.get("exclude", "")))
    if len(usable.difference(avoid)) < (read_amounts(params).nodes or 1):
        return []
    return [name for name in avoid if name in usable]


def _number(text: str) -> int:
    return int(text.rstrip("+")) if text.rstrip("+").isdecimal() else 0
