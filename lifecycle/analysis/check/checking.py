"""A whole check: one search for each kind of tool, and what they show together."""

import os
import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path

from attrs import evolve

from lifecycle.analysis.check.endless import endless
from lifecycle.analysis.check.faults import faults_in, merged
from lifecycle.analysis.check.input_sizes import InputSizes
from lifecycle.analysis.check.ladders import ladder
from lifecycle.analysis.check.mixtures import Mixtures, as_overlap, unexplored_mixtures
from lifecycle.analysis.check.moves import Moves, PolicyTraits
from lifecycle.analysis.check.results import Behaviour, Check, Finding, Kind
from lifecycle.analysis.check.rungs import Rungs
from lifecycle.analysis.check.runner_names import mistyped_runners
from lifecycle.analysis.check.search import Search
from lifecycle.analysis.check.subjects import CheckedTool, alike, subjects
from lifecycle.analysis.check.tool_ids import ToolIds
from lifecycle.analysis.check.unused import Usage
from lifecycle.config import Located, load_located
from lifecycle.core.policy import Policy
from lifecycle.core.rules import Budget
from lifecycle.core.units import MAX_DURATION, Size, show_duration
from lifecycle.core.vocabulary import Cause

# In steps, so that a check gives the same result on every machine. Once a policy has had its
# share, each further search gets a tenth.
MAX_EFFORT = 300_000
_MAX_POLICY_EFFORT = 5_000_000

# Mixtures of entries get as many searches as the entries themselves, or this many.
_MIXED_SEARCHES = 100

_MAX_MISSING_WAIT = timedelta(minutes=5)


def check_policy(
    policy: Policy | str | os.PathLike[str],
    *,
    tool: str | None = None,
    input_size: Size | str | None = None,
) -> Check:
    """Explore every history that a policy allows, for all its tools or for one id.

    Given the path of a policy or a job_conf, findings have their lines. Without *input_size*,
    a tool is checked at an unknown size, and at each that makes a difference.
    """
    size = None if input_size is None else Size.parse(input_size)
    if isinstance(policy, Policy):
        return _Checking(policy, tool, size).result()
    located = load_located(policy)
    file = os.fspath(policy if located.path == Path(policy) else located.path)
    check = _Checking(located.policy, tool, size).result()
    findings = [evolve(f, file=file, line=located.line_of(f.path)) for f in check.findings]
    findings += [_from_loader(Kind.FILE, words, located, file) for words in located.warnings]
    findings += [_from_loader(Kind.OMITTED, words, located, file) for words in located.omitted]
    findings.sort(key=lambda f: (_rank(f), f.file != file, not f.line, f.line or 0))
    return evolve(check, findings=tuple(findings))


class _Checking:
    def __init__(self, policy: Policy, tool: str | None, input_size: Size | None) -> None:
        self._policy = policy
        self._whole = tool is None and input_size is None
        self._input_size, self._sizes = input_size, InputSizes(policy)
        self._traits, self._ids = PolicyTraits(policy), ToolIds(policy)
        self._usage, self._rungs = Usage(policy), Rungs(policy)
        self._found: dict[tuple[Kind, str], Finding] = {}
        self._behaviours: dict[Behaviour, list[str]] = {}
        self._effort = 0
        self._unexplored: str | None = None  # an entry with mixtures that were left out
        if tool is None:
            self._explore_all()
        else:
            for subject in self._sized(subjects(policy, tool)):
                self._add(self._explore(self._traits, [subject]))
        for entry in policy.tools if tool is None else policy.entries_for(tool):
            self._add(self._sizes.broken_formulas(entry))

    def _sized(self, listed: list[CheckedTool]) -> list[CheckedTool]:
        if self._input_size is not None:
            return [each._replace(input_size=self._input_size) for each in listed]
        return [sized for each in listed for sized in (each, *self._sizes.of(each))]

    def result(self) -> Check:
        policy = self._policy
        self._add(self._rungs.findings(whole_policy=self._whole))
        self._add(_long_wait(policy.staging.missing))
        self._add(mistyped_runners(policy))
        if self._whole:
            hidden_by = self._hidden_by()
            self._add(self._usage.findings(hidden_by))
            self._add(self._ids.notes())
        if self._unexplored:
            self._add([unexplored_mixtures(self._unexplored)])
        return Check(
            tuple(evolve(each, tools=tuple(tools)) for each, tools in self._behaviours.items()),
            tuple(sorted(self._found.values(), key=_rank)),
            complete=not self._has(Kind.CUT_SHORT),
        )

    def _explore_all(self) -> None:
        blind, mixtures = PolicyTraits(self._ids.blind), Mixtures(self._policy)
        listed = self._sized(subjects(self._policy, None))
        suspects = {each: None for each in listed if each.is_real and self._ids.may_break(each.id)}
        others = [each for each in listed if each not in suspects]
        groups = alike(blind.policy, others + self._sized(mixtures.found))
        own = [[each for each in group if not each.mixes] for group in groups if not group[0].mixes]
        for group in own:
            self._add(self._explore(blind, group))
        for subject in suspects:
            self._add(self._explore(self._traits, [subject]))
        mixed = [group[0] for group in groups if group[0].mixes]
        most = max(len(own), _MIXED_SEARCHES)
        for mixture in mixed[:most]:
            self._add(self._new_faults(self._explore(blind, [mixture]), mixture))
        self._unexplored = mixed[most].path if mixed[most:] else mixtures.left

    def _new_faults(self, findings: Iterable[Finding], mixture: CheckedTool) -> Iterator[Finding]:
        """Leave out the faults that a mixture's entries have by themselves."""
        entries = ["defaults", *(entry.path for entry in self._policy.entries_for(mixture.id))]
        for each in findings:
            paths = entries if each.path == mixture.path else [each.path]
            if each.severity == "note" or each.kind is Kind.CUT_SHORT:
                yield each
            elif not any((each.kind, path) in self._found for path in paths):
                yield as_overlap(each, mixture)

    def _explore(self, traits: PolicyTraits, group: list[CheckedTool]) -> list[Finding]:
        moves = Moves(traits, group[0].id, size := group[0].input_size)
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
        findings: list[Finding] = []
        for search in searches:
            found = [*faults_in(search), *endless(search, moves.effort + allowance)]
            findings += _attributed([*found, *_cut_short(search)], group)
        ladders = tuple(ladder(moves, cause) for cause in Cause)
        worse = next((each for each in in_outage if each != worst), None)
        tools = self._behaviours.setdefault(Behaviour((), ladders, worst, worse, size), [])
        tools += [subject.pattern for subject in group]
        self._effort += moves.effort
        # An expression that fails on a stand-in for an id may work on every real one.
        excused = () if group[0].is_real else self._ids.expressions
        return [
            f for f in findings if f.kind is not Kind.BROKEN_EXPRESSION or f.path not in excused
        ]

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
        if self._unexplored or "tool" in self._traits.conditions_read:
            return "a tool with another id may lead there"
        return None


def _rank(finding: Finding) -> int:
    return ("error", "warning", "note").index(finding.severity)


def _attributed(findings: Iterable[Finding], group: list[CheckedTool]) -> Iterator[Finding]:
    """Name the tools. A fault of the request is put at each entry, unless the defaults have it."""
    ids = tuple(subject.id for subject in group)
    firsts: dict[tuple[Kind, str], Finding] = {}
    for each in findings:
        firsts.setdefault((each.kind, each.path), evolve(each, input_size=group[0].input_size))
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


def _from_loader(kind: Kind, words: str, located: Located, file: str) -> Finding:
    """Make a finding of what the loader said, as "FILE: message (line N)"."""
    own = re.escape(str(located.path))
    said = re.fullmatch(rf"(?s)(?:{own}: |(.*?): )?(.*?)(?: \(line ([0-9]+)\))?", words)
    assert said is not None
    return Finding(kind, "", said[2], line=int(said[3]) if said[3] else None, file=said[1] or file)
