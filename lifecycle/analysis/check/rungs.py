"""The rungs of ladders that jobs are not given."""

from collections.abc import Iterator

from attrs import evolve

from lifecycle.analysis.check.evidence import ANY_EVIDENCE
from lifecycle.analysis.check.faults import finding, merged, misdirected
from lifecycle.analysis.check.moves import ListedRule, Retry
from lifecycle.analysis.check.results import Finding, Kind
from lifecycle.analysis.check.search import AnsweredFailure, Search, Trail
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.reasons import Why, kind_of
from lifecycle.core.rules import Amount
from lifecycle.core.units import Size, show


class Rungs:
    """A rung that no job gets is an error. One that only some get may be meant, so it warns."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._given: set[tuple[str, Amount]] = set()
        self._refused: dict[tuple[str, Amount], Finding] = {}
        self._input_size: Size | None = None  # of the search that is being added

    def add(self, search: Search, tools: tuple[str, ...]) -> None:
        self._input_size = search.moves.start.standing.input_size
        for failure in search.answered.values():
            for retry in failure.answer.retries:
                self._tried(failure, retry.listed, retry, tools)
            for listed, why in failure.answer.refusals:
                if kind_of(why) is Why.CANNOT_GROW and not misdirected(
                    self._policy, failure, listed
                ):
                    self._tried(failure, listed, None, tools)
        self._beyond_attempts(search, tools)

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
        self,
        failure: AnsweredFailure,
        listed: ListedRule,
        retry: Retry | None,
        tools: tuple[str, ...],
    ) -> None:
        given = failure.visit.state.position.destination.resources
        evidence = retry.evidence if retry else ANY_EVIDENCE
        trail = Trail(failure.visit.trail, failure.cause, evidence=evidence)
        for resource, growth in listed.rule.growths():
            had = getattr(given, resource)
            if not growth.ladder or (rung := growth.after(had)) is None:
                continue
            key = f"{listed.path}.{resource}", rung
            gets = getattr(retry.event.request, resource) if retry else had
            if gets == rung:
                self._given.add(key)
                continue
            why = (
                self._out_of_reach(resource, rung) or "offered by no destination that fits the job"
            )
            instead = "it stays at" if gets == had else "it is cut to"
            message = f"the rung {show(rung)} is {why}, so {instead} {show(gets)}."
            self._refuse(key, message, trail, tools)

    def _beyond_attempts(self, search: Search, tools: tuple[str, ...]) -> None:
        """Find the rung that comes after the last attempt, if no history gets as high sooner."""
        # A rule that never applies is another finding.
        applied = {retry.listed.path for answer in search.answered for retry in answer.retries}
        worst = search.worst()
        for visit, cause, answer in search.at_limit.values():
            for retry in (each for each in answer.retries if each.listed.path in applied):
                for resource, growth in retry.listed.rule.growths():
                    had = getattr(visit.state.position.destination.resources, resource)
                    rung, most = growth.after(had), getattr(worst, resource).value
                    if not growth.ladder or rung is None or most is None or had != most:
                        continue
                    if getattr(retry.event.request, resource) == rung:
                        message = (
                            f"the rung {show(rung)} is out of reach: limits.attempts "
                            f"({self._policy.limits.attempts}) ends the job at {show(most)}. "
                            "Raise it, or drop some rungs."
                        )
                        trail = Trail(visit.trail, cause, evidence=retry.evidence)
                        self._refuse(
                            (f"{retry.listed.path}.{resource}", rung), message, trail, tools
                        )

    def _refuse(
        self, key: tuple[str, Amount], message: str, trail: Trail, tools: tuple[str, ...]
    ) -> None:
        found = finding(Kind.IMPOSSIBLE_RUNG, key[0], message, trail)
        found = evolve(found, tools=tools, input_size=self._input_size)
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
