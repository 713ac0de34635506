"""Snakemake's resources as a request, and a request as Snakemake's resources."""

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from lifecycle import Request, Size

_MB = 10**6  # Snakemake's, where ours is 2**20


def request(job: Any, *, on_slurm: bool) -> dict[str, Any]:
    """Return what the job itself asks for, as keyword arguments for Journal.create."""
    memory, runtime = _amount(job, "mem_mb"), _amount(job, "runtime")
    asked = {
        "memory": memory and Size(round(memory * _MB)),
        "walltime": runtime and timedelta(minutes=runtime),
        "cores": job.threads,
        "gpus": _amount(job, "gpu"),
    }
    if on_slurm:
        account = job.resources.get("slurm_account")
        asked["params"] = account and {"account": str(account)}
        asked["destination"] = job.resources.get("slurm_partition")
    return {name: value for name, value in asked.items() if value}


def shares(resource: str, job: Any, members: Sequence[Any]) -> dict[str, float]:
    """Return each rule's part of what a group has. It has none if its jobs' parts differ."""
    whole = _amount(job, resource)
    parts: dict[str, set[float]] = {}
    for member in members:
        own = _amount(member, resource)
        parts.setdefault(member.rule.name, set()).add(own / whole if own and whole else 1)
    return {rule: each.pop() for rule, each in parts.items() if len(each) == 1}


def fill_in(job: Any, usual: Request) -> None:
    """Let a command name resources.mem_mb, although only the policy gives its rule any."""
    if usual.memory:
        job.add_aux_resource("mem_mb", usual.memory.bytes // _MB)
        job.add_aux_resource("mem_mib", usual.memory.mib)
    if usual.walltime:
        job.add_aux_resource("runtime", math.ceil(usual.walltime / timedelta(minutes=1)))


def _amount(job: Any, resource: str) -> float | None:
    amount = job.resources.get(resource)
    return amount if isinstance(amount, int | float) and amount > 0 else None
