"""Which rules would retry for ever if there were no attempt limit.

In the long run every budget is spent and every count is huge. What the rules still grant then
goes on for ever if it leads round a circle, or if it grows a request that nothing caps.
"""

from collections.abc import Iterator

from lifecycle.analysis.check.moves import Listed, Moves, Position, State
from lifecycle.analysis.check.results import Finding, Kind
from lifecycle.analysis.check.search import Search, Trail
from lifecycle.analysis.check.shown import finding
from lifecycle.core.units import MAX_BYTES, MAX_DURATION, Size
from lifecycle.core.values import FrozenMap
from lifecycle.core.vocabulary import MAX_ATTEMPTS

_HUGE = 10**6


def endless(search: Search, max_effort: int) -> Iterator[Finding]:
    first_grants: dict[str, Trail] = {}
    starts: dict[Position, None] = {}
    for visit, cause, answer in (*search.meetings.values(), *search.at_limit.values()):
        for retry in answer.retries:
            if retry.listed.rule.retries is None:
                trail = Trail(visit.trail, cause, assuming=retry.assuming)
                first_grants.setdefault(retry.listed.path, trail)
                starts[visit.state.position] = None
    limit = search.moves.policy.limits.attempts
    for path, how in _never_ending(search, list(starts), max_effort).items():
        if path in first_grants:
            message = f"it {how}, and only limits.attempts ({limit}) ends that. Set retries."
            yield finding(Kind.ENDLESS, path, message, first_grants[path])


def _never_ending(search: Search, starts: list[Position], max_effort: int) -> dict[str, str]:
    """Search depth first, by hand: a path may be longer than Python's stack."""
    moves = search.moves
    found: dict[str, str] = {}
    done: set[Position] = set()
    for start in starts:
        path = {} if start in done else {start: _late_steps(moves, start)}
        while path:
            if moves.effort > max_effort:
                search.complete = False
                return found
            listed, there = next(next(reversed(path.values())), (None, None))
            if listed is None or there is None:
                done.add(path.popitem()[0])
            elif listed.path in found:
                continue
            elif there in path:
                found[listed.path] = "would retry for ever"
            elif len(path) >= MAX_ATTEMPTS or _is_uncapped(listed, there):
                found[listed.path] = "would grow the request for ever"
            elif there not in done:
                path[there] = _late_steps(moves, there)
    return found


def _late_steps(moves: Moves, position: Position) -> Iterator[tuple[Listed, Position]]:
    rules = (listed for named in position.rules.values() for listed in named)
    spent = {name: _HUGE if rule.retries is None else rule.retries for _, name, rule in rules}
    state = State(position, _HUGE, FrozenMap(spent))
    for cause in position.rules:
        for retry in moves.answer(state, cause).retries:
            if isinstance(there := retry.placing.first.at, Position):
                yield retry.listed, there


def _is_uncapped(listed: Listed, there: Position) -> bool:
    grown = (getattr(there.request, resource) for resource, _ in listed.rule.growths())
    return any(amount in (Size(MAX_BYTES), MAX_DURATION) for amount in grown)
