"""A whole check: one search for each kind of tool, and what they show together."""

import os
import re
from collections.abc import Iterable, Iterator
from datetime import timedelta

from attrs import evolve

from lifecycle.analysis.check.endless import endless
from lifecycle.analysis.check.ladders import ladder
from lifecycle.analysis.check.moves import Landscape, Moves
from lifecycle.analysis.check.results import Behaviour, Check, Finding, Kind
from lifecycle.analysis.check.rungs import Rungs
from lifecycle.analysis.check.search import Search
from lifecycle.analysis.check.shown import merged, shown
from lifecycle.analysis.check.subjects import Subject, alike, subjects, unexplored_ids
from lifecycle.analysis.check.unused import Usage
from lifecycle.config import Located, load_located
from lifecycle.core.policy import Policy
from lifecycle.core.rules import Budget
from lifecycle.core.units import MAX_DURATION, show_duration
from lifecycle.core.vocabulary import Cause

# In steps, so that a check gives the same result on every machine. Once a policy has had its
# share, each further search gets a tenth.
MAX_EFFORT = 300_000
_MAX_POLICY_EFFORT = 5_000_000

_MAX_MISSING_WAIT = timedelta(minutes=5)


def check_policy(policy: Policy | str | os.PathLike[str], *, tool: str | None = None) -> Check:
    """Explore every history that a policy allows, for all its tools or for one id.

    Given the path of a policy or a job_conf, findings have their lines.
    """
    if isinstance(policy, Policy):
        return _Checking(policy, tool).result(None)
    located = load_located(policy)
    return _Checking(located.policy, tool).result(located)


class _Checking:
    def __init__(self, policy: Policy, tool: str | None) -> None:
        self._policy = policy
        self._whole = tool is None
        self._landscape = Landscape(policy)
        self._usage, self._rungs = Usage(policy), Rungs(policy)
        self._found: dict[tuple[Kind, str], Finding] = {}
        self._behaviours: dict[Behaviour, list[str]] = {}
        self._effort = 0
        for group in alike(policy, subjects(policy, tool)):
            self._explore(group)

    def result(self, located: Located | None) -> Check:
        policy = self._policy
        self._add(self._rungs.findings(whole_policy=self._whole))
        self._add(_long_wait(policy.staging.missing))
        if self._whole:
            hidden_by = self._hidden_by()
            self._add(self._usage.findings(hidden_by))
            self._add(unexplored_ids(policy))
        findings = list(self._found.values())
        if located:
            findings = [evolve(each, line=located.line_of(each.path)) for each in findings]
            findings += [_said(Kind.FILE, words) for words in located.warnings]
            findings += [_said(Kind.OMITTED, words) for words in located.omitted]
        order = ("error", "warning", "note")
        findings.sort(key=lambda each: (order.index(each.severity), not each.line, each.line or 0))
        return Check(
            tuple(evolve(each, tools=tuple(tools)) for each, tools in self._behaviours.items()),
            tuple(findings),
            complete=not self._has(Kind.CUT_SHORT),
        )

    def _explore(self, group: list[Subject]) -> None:
        moves = Moves(self._landscape, group[0].id)
        allowance = MAX_EFFORT if self._effort < _MAX_POLICY_EFFORT else MAX_EFFORT // 10
        searches = [Search(moves, outages=False).run(allowance)]
        placings = list(moves.placings.values())
        if searches[0].complete and any(moves.arrivals(p, outages=True)[1:] for p in placings):
            searches.append(Search(moves, outages=True).run(moves.effort + allowance))
        ids = tuple(subject.id for subject in group)
        for search in searches:
            self._usage.add(search, ids[0])
            self._rungs.add(search, ids)
        worst, *in_outage = (search.worst() for search in searches)
        for search in searches:
            found = [*shown(search), *endless(search, moves.effort + allowance)]
            self._add(_attributed([*found, *_cut_short(search)], group))
        ladders = tuple(ladder(moves, cause) for cause in Cause)
        worse = next((each for each in in_outage if each != worst), None)
        tools = self._behaviours.setdefault(Behaviour((), ladders, worst, worse), [])
        tools += [subject.pattern for subject in group]
        self._effort += moves.effort

    def _add(self, findings: Iterable[Finding]) -> None:
        for each in findings:
            key = each.kind, each.path
            self._found[key] = merged(self._found.get(key), each)

    def _has(self, kind: Kind) -> bool:
        return any(found is kind for found, _ in self._found)

    def _hidden_by(self) -> str | None:
        if self._has(Kind.MAPPER):
            return "a mapper may lead there"
        if self._has(Kind.CUT_SHORT):
            return "the search was cut short"
        if "tool" in self._landscape.conditions_read:
            return "a tool with another id may lead there"
        return None


def _attributed(findings: Iterable[Finding], group: list[Subject]) -> Iterator[Finding]:
    """Name the tools. A fault of the request is put at each entry, unless the defaults have it."""
    ids = tuple(subject.id for subject in group)
    firsts: dict[tuple[Kind, str], Finding] = {}
    for each in findings:
        firsts.setdefault((each.kind, each.path), each)
    for each in firsts.values():
        if each.path or each.kind is Kind.CUT_SHORT:
            yield evolve(each, tools=ids)
        elif group[0].path == "defaults":
            yield evolve(each, path="defaults", tools=ids)
        else:
            yield from (evolve(each, path=subject.path, tools=(subject.id,)) for subject in group)


def _cut_short(search: Search) -> Iterator[Finding]:
    if not search.complete:
        among = "histories with outages" if search.outages else "histories"
        message = (
            f"the search was cut short after {len(search.visits):,} states: there are too many "
            f"{among}, and the rest may hold faults or worse cases. Lower limits.attempts, or let "
            "causes share a rule."
        )
        yield Finding(Kind.CUT_SHORT, "", message)


def _long_wait(missing: Budget) -> Iterator[Finding]:
    listed = missing.delay[: missing.retries]
    seconds = sum(wait.total_seconds() for wait in listed)
    seconds += (missing.retries - len(listed)) * missing.delay[-1].total_seconds()
    if seconds > _MAX_MISSING_WAIT.total_seconds():
        wait = show_duration(timedelta(seconds=min(seconds, MAX_DURATION.total_seconds())))
        message = (
            f"a job waits {wait} for an output that was never written. A file system lags by "
            f"seconds: keep this within {show_duration(_MAX_MISSING_WAIT)}."
        )
        yield Finding(Kind.LONG_MISSING_WAIT, "staging.missing", message, ("staging",), tools=("",))


def _said(kind: Kind, words: str) -> Finding:
    """Make a finding of what the loader said, as "FILE: message (line N)"."""
    said = re.fullmatch(r"(?s)(?:.*?: )?(.*?)(?: \(line ([0-9]+)\))?", words)
    assert said is not None
    return Finding(kind, "", said[1], line=int(said[2]) if said[2] else None)
