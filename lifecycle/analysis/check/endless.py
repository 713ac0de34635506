"""Which rules would retry for ever if there were no attempt limit.

In the long run every budget is spent and every count is huge. What the rules still grant then
goes on for ever if it leads round a circle, or if it grows a request that nothing caps.
"""

from collections import Counter
from collections.abc import Iterator

from lifecycle.analysis.check.faults import finding
from lifecycle.analysis.check.moves import ListedRule, Moves, Position, Retry, State
from lifecycle.analysis.check.results import Finding, Kind
from lifecycle.analysis.check.search import Search, Trail
from lifecycle.core.policy import Policy
from lifecycle.core.units import MAX_BYTES, MAX_DURATION, Size
from lifecycle.core.values import FrozenMap
from lifecycle.core.vocabulary import MAX_ATTEMPTS, Cause

_HUGE = 10**6


def endless(search: Search, max_effort: int) -> Iterator[Finding]:
    first_grants: dict[str, Trail] = {}
    starts: dict[Position, None] = {}
    for visit, cause, answer in (*search.answered.values(), *search.at_limit.values()):
        for retry in answer.retries:
            if retry.listed.rule.retries is None:
                trail = Trail(visit.trail, cause, evidence=retry.evidence)
                first_grants.setdefault(retry.listed.path, trail)
                starts[visit.state.position] = None
    limit = search.moves.policy.limits.attempts
    for path, circle in _never_ending(search, list(starts), max_effort).items():
        if path not in first_grants:
            continue
        trail = first_grants[path]
        how = "it would retry" if circle else "it would grow the request"
        if circle[1:]:
            how = f"by turns with {', '.join(step.listed.path for step in circle[:-1])}, {how}"
            for step in circle:
                trail = Trail(trail, Cause(step.event.cause), evidence=step.evidence)
        message = f"{how} for ever, and only limits.attempts ({limit}) ends that. Set retries."
        yield finding(Kind.ENDLESS, path, message, trail)


def _never_ending(
    search: Search, starts: list[Position], max_effort: int
) -> dict[str, list[Retry]]:
    """Return each such rule, with the circle that it closes if there is one.

    The search is depth first, and by hand: a path may be longer than Python's stack. A rule's
    growth on a destination is followed to its end once, and not again for each other amount.
    """
    moves = search.moves
    found: dict[str, list[Retry]] = {}
    done: set[Position] = set()
    left_by: dict[Position, Retry] = {}
    capped: set[tuple[str, str]] = set()
    for start in starts:
        path = {} if start in done else {start: _late_retries(moves, start)}
        uses: Counter[str] = Counter()  # of each rule, along the path
        while path:
            if moves.effort > max_effort:
                search.complete = False
                return found
            here = next(reversed(path))
            if (retry := next(path[here], None)) is None:
                done.add(path.popitem()[0])
                if before := next(reversed(path), None):
                    listed = left_by[before].listed
                    uses[listed.path] -= 1
                    if listed.rule.growths():
                        capped.add((listed.path, before.destination.id))
                continue
            left_by[here], listed, there = retry, retry.listed, retry.placing.first.at
            if listed.path in found or not isinstance(there, Position):
                continue
            if there in path:
                circle = list(path)[list(path).index(there) :]
                found[listed.path] = [left_by[position] for position in circle]
            elif uses[listed.path] >= MAX_ATTEMPTS or _is_uncapped(moves.policy, listed, there):
                found[listed.path] = []
            elif there not in done and (listed.path, here.destination.id) not in capped:
                path[there] = _late_retries(moves, there)
                uses[listed.path] += 1
    return found


def _late_retries(moves: Moves, position: Position) -> Iterator[Retry]:
    rules = (listed for named in position.rules.values() for listed in named)
    spent = {name: _HUGE if rule.retries is None else rule.retries for _, name, rule in rules}
    state = State(position, _HUGE, FrozenMap(spent))
    for cause in position.rules:
        yield from moves.answer(state, cause).retries


def _is_uncapped(policy: Policy, listed: ListedRule, there: Position) -> bool:
    """Tell whether growth has reached the most that can be asked, or plainly will."""
    declared = policy.destination(there.destination.id)
    assert declared is not None
    comes_first = not listed.rule.when and any(
        listed == next((each for each in named if each.rule.retries is None), None)
        for named in there.rules.values()
    )
    for resource, growth in listed.rule.growths():
        amount = getattr(there.request, resource)
        caps = (
            getattr(each, resource) for each in (policy.limits, declared.max, declared.resources)
        )
        if amount in (Size(MAX_BYTES), MAX_DURATION):
            return True
        if amount and comes_first and not growth.ladder and not any(caps):
            return True
    return False
