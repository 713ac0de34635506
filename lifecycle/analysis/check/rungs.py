"""The rungs of ladders that jobs are not given."""

from collections.abc import Iterator

from attrs import evolve

from lifecycle.analysis.check.moves import Listed
from lifecycle.analysis.check.results import Finding, Kind
from lifecycle.analysis.check.search import Meeting, Search, Trail
from lifecycle.analysis.check.shown import finding, merged, misdirected
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request
from lifecycle.core.rules import Amount
from lifecycle.core.units import show


class Rungs:
    """A rung that no job gets is an error. One that only some get may be meant, so it warns."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._given: set[tuple[str, Amount]] = set()
        self._refused: dict[tuple[str, Amount], Finding] = {}

    def add(self, search: Search, tools: tuple[str, ...]) -> None:
        for meeting in search.meetings.values():
            for retry in meeting.answer.retries:
                self._tried(meeting, retry.listed, retry.event.request, tools)
            for listed, why in meeting.answer.refusals:
                if why.startswith("cannot grow") and not misdirected(self._policy, meeting, listed):
                    self._tried(meeting, listed, None, tools)

    def findings(self, *, whole_policy: bool) -> Iterator[Finding]:
        for key, found in self._refused.items():
            yield evolve(found, kind=Kind.CUT_RUNG) if key in self._given else found
        for path, rule in self._policy.all_rules() if whole_policy else ():
            for resource, growth in rule.growths():
                for rung in growth.ladder:
                    if why := self._out_of_reach(resource, rung):
                        message = f"the rung {show(rung)} is {why}."
                        yield Finding(Kind.IMPOSSIBLE_RUNG, f"{path}.{resource}", message)
                        break

    def _tried(
        self, meeting: Meeting, listed: Listed, granted: Request | None, tools: tuple[str, ...]
    ) -> None:
        given = meeting.visit.state.position.destination.resources
        for resource, growth in listed.rule.growths():
            had = getattr(given, resource)
            if not growth.ladder or (rung := growth.after(had)) is None:
                continue
            key = f"{listed.path}.{resource}", rung
            gets = getattr(granted, resource) if granted else had
            if gets == rung:
                self._given.add(key)
                continue
            why = (
                self._out_of_reach(resource, rung) or "offered by no destination that fits the job"
            )
            instead = "it stays at" if gets == had else "it is cut to"
            message = f"the rung {show(rung)} is {why}, so {instead} {show(gets)}."
            trail = Trail(meeting.visit.trail, meeting.cause)
            found = evolve(finding(Kind.IMPOSSIBLE_RUNG, key[0], message, trail), tools=tools)
            self._refused[key] = merged(self._refused.get(key), found)

    def _out_of_reach(self, resource: str, rung: Amount) -> str | None:
        if (limit := getattr(self._policy.limits, resource)) is not None and rung > limit:
            return f"above limits.{resource} of {show(limit)}"
        offers = [_offer(d, resource, rung) for d in self._policy.candidates(None) if d.enabled]
        if offers and max(offers) < rung:
            return f"above the {show(max(offers))} that the largest destination offers"
        return None


def _offer(destination: Destination, resource: str, wanted: Amount) -> Amount:
    bounds = (getattr(destination.max, resource), getattr(destination.resources, resource))
    return min([wanted, *(bound for bound in bounds if bound is not None)])
