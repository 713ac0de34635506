"""Whether a destination could ever take a request, and the most that any could offer."""

from typing import Any

from lifecycle.core.policy import Destination, Limits, Policy
from lifecycle.core.reasons import Reason, Why
from lifecycle.core.request import Request, Resources
from lifecycle.core.units import show
from lifecycle.core.values import replace
from lifecycle.core.vocabulary import Preemptible


def is_open_to(destination: Destination, request: Request) -> bool:
    """A reserved destination takes only jobs that name it or one of its tags."""
    return (
        not destination.reserved
        or request.destination is not None
        or any(tag in destination.tags for tag in request.requires)
    )


def misfit(
    destination: Destination, request: Request, limits: Limits, outgrown: Resources
) -> Reason | None:
    """Say why the destination can never take the request, and what would change that."""
    if not destination.enabled:
        return Why.DISABLED.of()
    if not is_open_to(destination, request):
        return Why.RESERVED.of()
    if why := wrong_kind(destination, request):
        return why
    if lacking := [tag for tag in request.requires if tag not in destination.tags]:
        return Why.LACKS_TAGS.of(tags=", ".join(lacking))
    if why := excess(request, destination.max, Why.ABOVE_MAX):
        return why
    for name, least in destination.min.amounts():
        if (amount := getattr(request, name)) is None or amount < least:
            return Why.BELOW_MIN.of(resource=name, amount=show(amount), least=show(least))
    for name, failed in outgrown.amounts():
        if (fixed := getattr(destination.resources, name)) is not None and fixed <= failed:
            return Why.FIXED_TOO_LOW.of(resource=name, fixed=show(fixed), failed=show(failed))
    if destination.mapper:
        return None  # limits bind the mapper's answer instead
    return excess(request.under(destination.resources), limits, Why.ABOVE_LIMIT)


def wrong_kind(destination: Destination, request: Request) -> Reason | None:
    # A mapper's destination is of whichever kind it answers, unless it says so itself.
    if destination.preemptible and request.preemptible is Preemptible.NEVER:
        return Why.NEVER_PREEMPTIBLE.of()
    if request.preemptible is Preemptible.ONLY and not (
        destination.preemptible or destination.mapper
    ):
        return Why.ONLY_PREEMPTIBLE.of()
    return None


def excess(asked: Resources, bound: Resources, kind: Why) -> Reason | None:
    for name, most in bound.amounts():
        if (amount := getattr(asked, name)) is not None and amount > most:
            return kind.of(resource=name, amount=show(amount), most=show(most))
    return None


def most_offered(
    policy: Policy, request: Request, outgrown: Resources, resource: str, wanted: Any
) -> Any | None:
    """Return as much of *wanted* as any destination offers that fits the rest of the request."""
    best = None
    for destination in policy.candidates(request.destination):
        bounds = (getattr(destination.max, resource), getattr(destination.resources, resource))
        offer = min([wanted, *(bound for bound in bounds if bound is not None)])
        if best is not None and offer <= best:
            continue
        if not misfit(destination, replace(request, **{resource: offer}), policy.limits, outgrown):
            best = offer
            if best == wanted:
                break
    return best
