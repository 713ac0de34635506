"""How many retries are left: found by playing the failures out, so it cannot drift from them."""

from collections.abc import Iterator

from lifecycle.core.events import Mapped, RetryScheduled
from lifecycle.core.place import AskMapper, Placement, place
from lifecycle.core.policy import Policy
from lifecycle.core.retry import attempts_left, consider
from lifecycle.core.standing import Standing
from lifecycle.core.values import replace
from lifecycle.core.vocabulary import Cause

_MAX_BRANCHES = 64


def retries_left(policy: Policy, standing: Standing, cause: Cause, *, placed: bool) -> int:
    """Count the retries granted if every attempt ends by *cause*.

    Conditions on evidence are followed both ways. A mapper may bring any rules, so once one is
    ahead only the attempt limit is sure.
    """
    granted = 0
    branches = {standing}
    while branches:
        if not placed:
            placements = {branch: _next_placement(policy, branch) for branch in branches}
            if len(branches) > _MAX_BRANCHES or any(
                isinstance(placement, AskMapper) or _up_to_host(policy, branch)
                for branch, placement in placements.items()
            ):
                return granted + max(attempts_left(policy, branches.pop()) - 1, 0)
            branches = {b.after_mapping(p) for b, p in placements.items() if isinstance(p, Mapped)}
        branches = {b.after_retry(retry) for b in branches for retry in _retries(policy, b, cause)}
        granted += bool(branches)
        placed = False
    return granted


def _retries(policy: Policy, standing: Standing, cause: Cause) -> Iterator[RetryScheduled]:
    if attempts_left(policy, standing):
        for considered in consider(policy, standing, cause, evidence={}):
            if isinstance(considered.answer, RetryScheduled):
                yield considered.answer
                if considered.certain:
                    return


def _up_to_host(policy: Policy, standing: Standing) -> bool:
    return standing.by_host and not policy.candidates(standing.request.destination)


def _next_placement(policy: Policy, standing: Standing) -> Placement:
    last, request = standing.last, standing.request
    if last and standing.by_host:
        # A host is taken to stay where it is and grant what grew, as long as it can.
        grown = {name: getattr(request, name) for name, _ in standing.just_outgrown.amounts()}
        choice = replace(last, resources=replace(last.resources, **grown))
        if request.destination in (None, last.id):
            placement = place(policy, standing, choice=choice)
            if isinstance(placement, Mapped):
                return placement
    return place(policy, standing)
