"""Toil's options as a policy, and its requirements as a request."""

import math
from datetime import timedelta
from typing import Any

from attrs import evolve

from lifecycle.config import builtin_policy, load_policy
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import NO_REQUEST
from lifecycle.core.rules import Rule
from lifecycle.core.units import MAX_BYTES, Size
from lifecycle.core.vocabulary import Preemptible

# Toil's "preemptible" lets a job use spot nodes, and does not hold it to them.
_BOTH_KINDS = (Destination(id="any_node", preemptible=True), Destination(id="on_demand"))
_FALL_BACK = Rule(cause="preempted", retries=1, preemptible=Preemptible.NEVER)


def workflow_policy(path: str | None, max_memory: float) -> Policy:
    """Read the policy, and hold it to the most memory that the wrapped system would accept."""
    if path:
        policy = load_policy(path)
    else:
        policy = builtin_policy()
        rules = (*policy.rules, _FALL_BACK)
        policy = evolve(policy, defaults=NO_REQUEST, destinations=(), rules=rules)
    limits = policy.limits
    if max_memory < (limits.memory.bytes if limits.memory else MAX_BYTES // 2):
        limits = evolve(limits, memory=Size(int(max_memory)))
    return evolve(policy, limits=limits, destinations=policy.destinations or _BOTH_KINDS)


def grows_memory(policy: Policy) -> bool:
    rules = [*policy.rules, *(rule for it in policy.destinations for rule in it.rules)]
    return any(rule.memory for rule in rules + [rule for it in policy.tools for rule in it.rules])


def request(description: Any, policy: Policy, tool: str) -> dict[str, Any]:
    """Return what to create a job with: its own needs, then the policy's, then Toil's defaults."""
    own, usual = description.requirements, policy.request_for(tool)
    gpus = sum(one["count"] for one in description.accelerators if one["kind"] == "gpu")
    asked: dict[str, Any] = {"gpus": gpus or None}
    for name, convert in (("memory", Size), ("walltime", _duration), ("cores", math.ceil)):
        amount = getattr(description, name)  # to Toil, zero is no amount
        if amount and (name in own or getattr(usual, name) is None):
            asked[name] = convert(amount)
    if "preemptible" in own:
        asked["preemptible"] = Preemptible.EITHER if own["preemptible"] else Preemptible.NEVER
    return asked


def changed_requirements(description: Any, destination: Destination) -> dict[str, int]:
    """Return, in Toil's units, what an attempt is given and its description does not yet say."""
    given = destination.resources
    amounts = {
        "memory": given.memory and given.memory.bytes,
        "walltime": given.walltime and math.ceil(given.walltime.total_seconds()),
        "cores": given.cores,
    }
    return {
        name: int(amount)
        for name, amount in amounts.items()
        if amount and amount != math.ceil(getattr(description, name))
    }


def _duration(seconds: int) -> timedelta:
    return timedelta(seconds=seconds)
