"""Reads a cluster's partitions, and the limits that bind this user in each."""

import getpass
import logging
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from lifecycle.core.request import NOTHING, Resources
from lifecycle.core.units import MIB, Size
from lifecycle.runners.batch.commands import CommandError
from lifecycle.systems.slurm import parse_memory, parse_seconds
from lifecycle.systems.slurm.runner.commands import Commands
from lifecycle.systems.slurm.runner.nodes import Group, read_groups

Settings = Mapping[str, str]

log = logging.getLogger("lifecycle")


class Partition(NamedTuple):
    name: str
    is_default: bool
    nodes: frozenset[str]
    most: Resources  # on one node
    usual: Resources  # what Slurm gives a job of one core that does not say
    memory_is_per_core: bool
    memory_per_gpu: Size | None
    all_gpus: bool
    preemptible: bool
    restricted: bool  # a job with the user's default account and QOS could not just go there
    tier: int


class Layout(NamedTuple):
    partitions: list[Partition]
    own_limits: Resources  # of the account and QOS that were named, or else of the user's default


class _Accounts(NamedTuple):
    account: str = ""
    qos: str = ""
    own_limits: Resources = NOTHING
    limits: Mapping[str, Resources] = {}  # by QOS
    preemptible: frozenset[str] = frozenset()  # QOS


def read_layout(slurm: Commands, account: str = "", qos: str = "") -> Layout:
    config = dict(re.findall(r"(?m)^(\w+) += (.*)$", slurm.call("scontrol", "show", "config")))
    every = _shown(slurm, "partition", "--all")
    visible = {it.get("PartitionName") for it in _shown(slurm, "partition")}
    kept_back = {
        node["NodeName"]: int(node["MemSpecLimit"])
        for node in _shown(slurm, "node", "--all")
        if node.get("MemSpecLimit", "").isdecimal()
    }
    groups: dict[str, list[Group]] = {}
    for group in read_groups(slurm):
        if group.names:
            usable = group.memory_mib - min(kept_back.get(name, 0) for name in group.names)
            groups.setdefault(group.partition, []).append(group._replace(memory_mib=usable))
    accounts = _read_accounts(slurm, config, account, qos)
    settings = {it["PartitionName"]: it for it in every if it.get("PartitionName") in groups}
    plain = [
        _partition(it, groups[name], config, accounts, name in visible)
        for name, it in settings.items()
    ]
    partitions = [
        it._replace(preemptible=_is_preemptible(it, plain, settings[it.name], config, accounts))
        for it in plain
    ]
    return Layout(partitions, accounts.own_limits)


def least(*bounds: Resources) -> Resources:
    """Return the smallest amount of each resource."""
    amounts: dict[str, Any] = {}
    for bound in bounds:
        for name, amount in bound.amounts():
            amounts[name] = min(amount, amounts.get(name, amount))
    return Resources(**amounts)


def _shown(slurm: Commands, kind: str, *options: str) -> list[Settings]:
    lines = slurm.call("scontrol", "--oneliner", *options, "show", kind).splitlines()
    return [dict(re.findall(r"(?:^| )(\w+)=(\S*)", line)) for line in lines]


def _partition(
    it: Settings, groups: Sequence[Group], config: Settings, accounts: _Accounts, visible: bool
) -> Partition:
    cores = max(group.cores for group in groups)
    if it.get("MaxCPUsPerNode", "").isdecimal():
        cores = min(cores, int(it["MaxCPUsPerNode"]))
    largest = max(group.memory_mib for group in groups)
    hardware = Resources(
        # Where memory is not scheduled, each node is listed with 1 MiB.
        memory=Size(largest * MIB) if largest > 1 else None,
        cores=cores,
        gpus=max(group.gpus for group in groups),
    )
    rules = Resources(
        memory=_memory("Max", it, cores) or _memory("Max", config, cores),
        walltime=_time(it.get("MaxTime", "")),
    )
    usual = it if _memory("Def", it, 1) else config
    per_gpu = re.search(
        r"DefMemPerGPU=(\d+)", it.get("JobDefaults", "") + config.get("JobDefaults", "")
    )
    return Partition(
        name=it["PartitionName"],
        is_default=it.get("Default") == "YES",
        nodes=frozenset(name for group in groups for name in group.names),
        most=least(hardware, rules, accounts.limits.get(it.get("QoS", ""), NOTHING)),
        usual=Resources(
            memory=_memory("Def", usual, 1),
            walltime=_time(it.get("DefaultTime", "")),
        ),
        memory_is_per_core="DefMemPerCPU" in usual,
        memory_per_gpu=Size(int(per_gpu[1]) * MIB) if per_gpu else None,
        all_gpus=all(group.gpus for group in groups),
        preemptible=False,
        restricted=not visible or _is_restricted(it, accounts),
        tier=int(it.get("PriorityTier", "1")),
    )


def _is_restricted(it: Settings, accounts: _Accounts) -> bool:
    if "YES" in (it.get("Hidden"), it.get("RootOnly"), it.get("ReqResv")):
        return True
    for kind, own in (("Accounts", accounts.account), ("Qos", accounts.qos)):
        allowed = it.get(f"Allow{kind}", "ALL").split(",")
        if (allowed != ["ALL"] and own not in allowed) or (
            own and own in it.get(f"Deny{kind}", "").split(",")
        ):
            return True
    return it.get("MinNodes", "0") not in ("0", "1")


def _is_preemptible(
    own: Partition, every: Sequence[Partition], it: Settings, config: Settings, accounts: _Accounts
) -> bool:
    """A job that is only suspended is not lost."""
    if not re.search("REQUEUE|CANCEL", it.get("PreemptMode", "")):
        return False
    if "partition_prio" in config.get("PreemptType", ""):
        return any(other.tier > own.tier and other.nodes & own.nodes for other in every)
    allowed = it.get("AllowQos", "ALL")
    return accounts.preemptible >= set([accounts.qos] if allowed == "ALL" else allowed.split(","))


def _read_accounts(slurm: Commands, config: Settings, named: str, named_qos: str) -> _Accounts:
    if "slurmdbd" not in config.get("AccountingStorageType", ""):
        return _Accounts()
    try:
        qos = _table(slurm, "qos", fields="Name,MaxWall,MaxTRES,MaxTRESPerNode,Preempt")
        user = ("user", getpass.getuser(), "withassoc")
        own = _table(
            slurm, *user, fields="Cluster,DefaultAccount,Account,DefaultQOS,MaxWall,MaxTRES"
        )
    except CommandError as error:
        log.warning("the limits of accounts and QOS are left out of the policy, for %s", error)
        return _Accounts()
    enforced = "limits" in config.get("AccountingStorageEnforce", "")
    limits = {name: _limits(wall, *tres) for name, wall, *tres, _ in qos} if enforced else {}
    preemptible = frozenset(name for *_, names in qos for name in names.split(",") if name)
    for cluster, default, account, default_qos, wall, per_job in own:
        if cluster == config.get("ClusterName") and account == (named or default):
            name = named_qos or default_qos or "normal"
            bound = _limits(wall, per_job).under(limits.get(name, NOTHING)) if enforced else NOTHING
            return _Accounts(account, name, bound, limits, preemptible)
    return _Accounts(qos="normal", limits=limits, preemptible=preemptible)


def _table(slurm: Commands, *what: str, fields: str) -> list[list[str]]:
    answer = slurm.call("sacctmgr", "--noheader", "--parsable2", "show", *what, f"format={fields}")
    rows = (line.split("|") for line in answer.splitlines())
    return [row for row in rows if len(row) == fields.count(",") + 1]


def _limits(wall: str, *lists: str) -> Resources:
    """Read a time, and lists such as cpu=4,mem=3G,gres/gpu=1."""
    bounds = [Resources(walltime=_time(wall))]
    for text in lists:
        given = dict(item.partition("=")[::2] for item in text.split(","))
        memory = parse_memory(given.get("mem", ""), bare=MIB)
        cores, gpus = (given.get(name, "") for name in ("cpu", "gres/gpu"))
        bounds.append(
            Resources(
                memory=Size(memory) if memory else None,
                cores=int(cores) if cores.isdecimal() else None,
                gpus=int(gpus) if gpus.isdecimal() else None,
            )
        )
    return least(*bounds)


def _memory(kind: str, settings: Settings, cores: int) -> Size | None:
    """A job that asks for more than MaxMemPerCPU is given more cores, up to the node's."""
    per_node = parse_memory(settings.get(f"{kind}MemPerNode", ""), bare=MIB)
    per_core = parse_memory(settings.get(f"{kind}MemPerCPU", ""), bare=MIB)
    count = per_node or (per_core or 0) * cores
    return Size(count) if count else None


def _time(text: str) -> timedelta | None:
    return timedelta(seconds=seconds) if (seconds := parse_seconds(text)) else None
