"""The policy for a cluster that has none: the built-in rules, and each queue as a destination."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

from attrs import evolve

from lifecycle.config import builtin_policy
from lifecycle.core.errors import LifecycleError
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request, Resources
from lifecycle.core.templates import escape
from lifecycle.core.units import MIB, Size
from lifecycle.importers.remarks import NotUnderstood
from lifecycle.runners.batch.commands import CommandError
from lifecycle.systems.gridengine.amounts import parse_size, parse_time
from lifecycle.systems.gridengine.runner.commands import call, call_for_xml

RUNNER = "gridengine"
MEMORY_SETTING = "LIFECYCLE_GRIDENGINE_MEMORY"

# The tag by which a rule frees a job from the queue that its script named.
_ANY = "any-queue"

# An allocation above h_vmem fails inside the tool, which then says one of these and exits.
_OUT_OF_MEMORY = (
    "MemoryError",  # Python, and Java's OutOfMemoryError
    "Cannot allocate memory",
    "std::bad_alloc",
    "cannot allocate",  # R and bash
    "Out of memory",  # Perl
    "memory exhausted",  # GNU tools
    "memory allocation of",  # Rust
    "runtime: out of memory",  # Go
    "Could not reserve enough space",  # Java, as it starts
    "insufficient memory for the Java",
    "failed to map segment",  # the dynamic loader
)


class _Queue(NamedTuple):
    name: str
    rank: int
    most: Resources  # the memory is that of one slot
    cores_pe: str | None  # a parallel environment that keeps its slots on one host
    is_parallel: bool
    is_open: bool  # to a job of this user's that asks for nothing else


def cluster_policy() -> Policy:
    """Ask Grid Engine for its queues and limits. Whether one is up just now changes nothing."""
    memory_resource = os.environ.get(MEMORY_SETTING) or "h_vmem"
    try:
        queues = sorted(_queues(memory_resource.split(",")), key=_preference)
    except (CommandError, NotUnderstood) as error:
        raise LifecycleError(f"cannot read the cluster's queues: {error}") from None
    if not queues:
        raise LifecycleError(
            "Grid Engine lists no queue for batch jobs. See what qstat -g c shows."
        )
    # If none seems open, the site wants some option of every job, and qsub knows better.
    free = [it for it in queues if it.is_open] or queues
    builtin = builtin_policy()
    memory, walltime = (_largest(free, name) for name in ("memory", "walltime"))
    return evolve(
        builtin,
        defaults=Request(
            memory=min(filter(None, (builtin.defaults.memory, memory))),
            walltime=min(filter(None, (builtin.defaults.walltime, walltime))),
            params={"memory_resource": escape(memory_resource)},
        ),
        destinations=[*(_destination(it, free) for it in queues), *_for_many_slots(free)],
        classify=[{"cause": "oom", "stderr": words} for words in _OUT_OF_MEMORY],
    )


def _preference(it: _Queue) -> tuple[object, ...]:
    return not it.is_open, it.rank, it.most.walltime or timedelta.max, it.name


def _largest(queues: Sequence[_Queue], resource: str) -> Any:
    limits = [getattr(it.most, resource) for it in queues]
    return None if None in limits else max(limits)


def _destination(it: _Queue, free: Sequence[_Queue]) -> Destination:
    return Destination(
        id=it.name,
        runner=RUNNER,
        params={"q": escape(it.name)} | ({"cores_pe": escape(it.cores_pe)} if it.cores_pe else {}),
        max=it.most,
        tags=[_ANY] if it in free else [],
        reserved=it not in free,
        rules=list(_ways_out(it, free)),
    )


def _ways_out(it: _Queue, free: Sequence[_Queue]) -> Iterator[dict[str, object]]:
    """Let a job that named this queue leave it, once it has had all that there is."""
    memory, walltime = it.most.memory, it.most.walltime
    full = {
        ("oom", "memory"): memory and f"memory_mib >= {memory.mib}",
        ("walltime", "walltime"): walltime
        and f"walltime_minutes >= {walltime.total_seconds() // 60:.0f}",
    }
    for (cause, resource), when in full.items():
        largest = _largest(free, resource)
        if when and (largest is None or largest > getattr(it.most, resource)):
            yield {"cause": cause, "when": when, "retries": 1, resource: "x2", "to": _ANY}


def _for_many_slots(free: Sequence[_Queue]) -> Iterator[Destination]:
    """Several slots may hold more than any queue's max. Grid Engine then chooses the queue."""
    if parallel := [it for it in free if it.is_parallel]:
        cores_pe = next((it.cores_pe for it in parallel if it.cores_pe), None)
        yield Destination(
            id="many-slots",
            runner=RUNNER,
            params={"cores_pe": escape(cores_pe)} if cores_pe else {},
            min={"cores": 2},
            max={"walltime": _largest(parallel, "walltime")},
            tags=[_ANY],
        )


def _queues(memory_resources: Sequence[str]) -> Iterator[_Queue]:
    hosts = _host_memory()
    is_on_one_host = cache(_is_on_one_host)
    for name in call("qconf", "-sql").split():
        keys = _keys(call("qconf", "-sq", name))
        if "BATCH" not in keys.get("qtype", "") or name not in hosts:
            continue
        environments = [
            pe for text in _values(keys, "pe_list") for pe in text.split() if pe != "NONE"
        ]
        cores_pe = next(filter(is_on_one_host, environments), None)
        memories = [hosts[name], *(_limit(keys, it, parse_size) for it in memory_resources)]
        memory = min(filter(None, memories), default=None)
        most = Resources(
            memory=memory and Size(memory.bytes // MIB * MIB),
            walltime=_limit(keys, "h_rt", parse_time),
            cores=None if cores_pe else 1,
        )
        rank = int(first) if (first := _values(keys, "seq_no")[0]).isdecimal() else 0
        yield _Queue(name, rank, most, cores_pe, bool(environments), _is_open(name))


def _host_memory() -> dict[str, Size | None]:
    """Return the memory of each queue's largest host, if any of them has ever reported it."""
    sizes: dict[str, list[Size]] = {}
    for host in call_for_xml("qhost", "-q").iter("host"):
        total = host.findtext("hostvalue[@name='mem_total']", "").strip("-")
        for queue in host.iter("queue"):
            known = sizes.setdefault(queue.get("name", ""), [])
            known += filter(None, [parse_size(total, "mem_total")])
    return {name: max(known, default=None) for name, known in sizes.items()}


def _keys(text: str) -> dict[str, str]:
    pairs = (line.split(None, 1) for line in text.replace("\\\n", " ").splitlines())
    return {pair[0]: pair[1].strip() for pair in pairs if pair[1:]}


def _values(keys: dict[str, str], name: str) -> list[str]:
    """Return a queue's setting, and those for some of its hosts: 4G,[@big=64G]."""
    text = keys.get(name, "")
    own = text.partition("[")[0].replace(",", " ").strip()
    return [
        own,
        *(it.replace(",", " ").strip() for it in re.findall(r"\[[^=\]]*=([^\]]*)\]", text)),
    ]


def _limit(keys: dict[str, str], name: str, parse: Callable[[str, str], Any]) -> Any:
    limits = [parse(text, name) for text in _values(keys, name)]
    return max(limits) if all(limits) else None


def _is_on_one_host(environment: str) -> bool:
    return _keys(call("qconf", "-sp", environment)).get("allocation_rule") == "$pe_slots"


def _is_open(queue: str) -> bool:
    """With -w v nothing is submitted."""
    with suppress(CommandError):
        call("qsub", "-w", "v", "-q", queue, "-b", "y", "true")
        return True
    return False
