"""The rules and destinations that no history uses, which only all the searches together show."""

from collections.abc import Iterator, Sequence

from attrs import evolve

from lifecycle.analysis.check.faults import destination_path, finding
from lifecycle.analysis.check.moves import Position, mappers_destination
from lifecycle.analysis.check.results import Finding, Kind
from lifecycle.analysis.check.search import AnsweredFailure, Search, Trail
from lifecycle.core.fit import misfit
from lifecycle.core.place import AskMapper
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request, Resources
from lifecycle.core.rules import Rule
from lifecycle.core.values import EMPTY, replace
from lifecycle.core.vocabulary import Preemptible

_MAX_NAMED = 8


class Usage:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._applied: set[str] = set()
        self._passed_over: dict[str, Finding] = {}  # why a rule was tried in vain
        self._not_tried: dict[str, Finding] = {}
        self._reached: set[str] = set()  # while all destinations are available
        self._requests: dict[tuple[Request, Resources], None] = {}

    def add(self, search: Search, tool: str) -> None:
        for failure in search.answered.values():
            self._applied.update(retry.listed.path for retry in failure.answer.retries)
            self._note_refusals(failure, tool)
        for failure in search.at_limit.values():
            why = f"limits.attempts ({self._policy.limits.attempts}) ends the job first"
            for retry in failure.answer.retries:
                self._note(self._passed_over, retry.listed.path, why, failure, tool)
            self._note_refusals(failure, tool)
        for first in () if search.outages else search.first_arrivals:
            if isinstance(at := first.arrival.at, Position):
                self._reached.add(at.destination.id)
            elif isinstance(at, AskMapper):
                placing = first.retry.placing if first.retry else search.moves.start
                self._reached.add(mappers_destination(self._policy, placing.standing, at))
        for placing in search.moves.placings.values():
            request = replace(placing.standing.request, params=EMPTY, env=EMPTY)
            self._requests[request, placing.standing.outgrown] = None

    def findings(self, hidden_by: str | None) -> Iterator[Finding]:
        """What is *hidden_by* something may yet be used, so it is only listed."""
        doubtful = []
        for found, sure in (*self._idle_destinations(), *self._idle_rules()):
            if sure or not hidden_by:
                yield found
            else:
                doubtful.append(found.path)
        if doubtful:
            more = f" and {len(doubtful) - _MAX_NAMED:,} more" if doubtful[_MAX_NAMED:] else ""
            named = ", ".join(doubtful[:_MAX_NAMED]) + more
            message = f"no history that was explored uses {named}, but {hidden_by}."
            yield Finding(Kind.UNPROVEN, "", message)

    def _note_refusals(self, failure: AnsweredFailure, tool: str) -> None:
        answer = failure.answer
        for listed, why in answer.refusals:
            self._note(self._passed_over, listed.path, f"it {why}", failure, tool)
        tried = len(answer.retries) + len(answer.refusals)
        for listed in failure.visit.state.position.rules[failure.cause][tried:]:
            why = f"{answer.retries[-1].listed.path} takes the failure first"
            self._note(self._not_tried, listed.path, why, failure, tool)

    def _note(
        self, notes: dict[str, Finding], path: str, why: str, failure: AnsweredFailure, tool: str
    ) -> None:
        if path not in notes and path not in self._applied:
            trail = Trail(failure.visit.trail, failure.cause)
            found = finding(Kind.UNUSED_RULE, path, _never_applies(why), trail)
            size = failure.visit.state.position.input_size
            notes[path] = evolve(found, tools=(tool,), input_size=size)

    def _idle_rules(self) -> Iterator[tuple[Finding, bool]]:
        """Leave out the rules of a destination or tool that never runs: that is the fault."""
        earlier: dict[str, list[Rule]] = {}
        for path, rule in self._policy.all_rules():
            owner = path.rpartition("rules[")[0]
            before = earlier.setdefault(owner, [])
            if path not in self._applied:
                dead = rule.retries == 0 or _is_shadowed(rule, before)
                if found := self._passed_over.get(path) or self._not_tried.get(path):
                    yield found, dead
                elif dead:
                    why = "it grants no retries" if rule.retries == 0 else "others come first"
                    yield Finding(Kind.UNUSED_RULE, path, _never_applies(why)), True
            before.append(rule)

    def _idle_destinations(self) -> Iterator[tuple[Finding, bool]]:
        policy = self._policy
        kinds = {request.preemptible for request, _ in self._requests}
        allowed = {rule.preemptible for _, rule in policy.all_rules()} - {None}
        for destination in policy.destinations:
            if not destination.enabled or destination.id in self._reached:
                continue
            path = destination_path(destination.id)
            taken = [
                request
                for request, outgrown in self._requests
                if self._is_candidate(destination, request)
                and not misfit(destination, request, policy.limits, outgrown)
            ]
            if not taken and destination.preemptible:
                message = f"no job may use these preemptible nodes: {self._refusal(destination)}."
                sure = kinds | allowed == {Preemptible.NEVER}
                yield Finding(Kind.IDLE_PREEMPTIBLE, path, message), sure
            elif not taken:
                message = f"no job gets here: {self._refusal(destination)}."
                yield Finding(Kind.UNREACHED, path, message), False
            elif not any(request.destination for request in taken):
                # One that shares the tag that a job names is meant as a stand-in.
                message = (
                    "no job gets here while the destinations before it are available: "
                    "they take all that it fits. Move it up, or narrow them."
                )
                yield Finding(Kind.UNREACHED, path, message), False

    def _is_candidate(self, destination: Destination, request: Request) -> bool:
        name = request.destination
        return name in (None, destination.id) or (
            name in destination.tags and self._policy.destination(name) is None
        )

    def _refusal(self, destination: Destination) -> str:
        for request, outgrown in self._requests:
            if self._is_candidate(destination, request):
                return str(misfit(destination, request, self._policy.limits, outgrown))
        return "every job is sent elsewhere by name"


def _never_applies(why: str) -> str:
    return f"the rule never applies: {why.rstrip('.')}."


def _is_shadowed(rule: Rule, earlier: Sequence[Rule]) -> bool:
    always = (r for r in earlier if r.retries is None and not r.when and not r.growths())
    return {cause for each in always for cause in each.cause}.issuperset(rule.cause)
