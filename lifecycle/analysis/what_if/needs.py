"""What a job's attempts prove about its needs, and so how another request could end.

The job is taken to need a fixed amount of memory, and a run time that more cores never lengthen
and shorten at best in proportion. Where the records contradict that, both sides stay possible.
"""

from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

from lifecycle.analysis.what_if.costs import Bounds
from lifecycle.core import events as e
from lifecycle.core.request import Resources
from lifecycle.core.vocabulary import Cause, Outcome, Result


class Trial(NamedTuple):
    """One run that a limit or the tool itself ended, recorded or supposed."""

    given: Resources
    outcome: Outcome
    seconds: Bounds
    ending: e.Ending

    @property
    def finished(self) -> bool:
        return self.outcome not in (Cause.OOM, Cause.WALLTIME)

    def seconds_with(self, cores: int | None) -> Bounds:
        ratio = self.given.cores / cores if self.given.cores and cores else 1
        limit = _limit(self.given)
        least, most = min(self.seconds.least, limit), min(self.seconds.most, limit)
        return Bounds(least * min(ratio, 1), most * max(ratio, 1))


_UNSEEN_ENDS = [e.Exited(attempt=1, exit_code=0), e.Exited(attempt=1, exit_code=1)]


def possible_ends(
    trials: Sequence[Trial], given: Resources, headroom: float | None = None
) -> Iterator[Trial]:
    """Yield each way in which a run with *given* could end.

    With *headroom*, where nothing is proven the job is taken to need that share above its peak.
    """
    finishes = [trial for trial in trials if trial.finished]
    ooms = [trial for trial in trials if trial.outcome is Cause.OOM]
    may_lack_memory, may_have_memory = _memory_verdicts(finishes, ooms, given, headroom)
    limit, run = _limit(given), _run_time(trials, given)
    timed_out = max(
        (t.seconds_with(given.cores).least for t in trials if t.outcome is Cause.WALLTIME),
        default=-1,
    )

    may_time_out = may_have_memory and (limit < run.most or limit <= timed_out)
    if may_lack_memory:
        until_oom = _time_to_oom(trials, given, run)
        may_time_out |= limit < until_oom.most
        if until_oom.least < limit or until_oom.most <= limit:
            ending = ooms[-1].ending if ooms else e.OutOfMemory(attempt=1)
            seconds = Bounds(until_oom.least, min(until_oom.most, limit))
            yield Trial(given, Cause.OOM, seconds, ending)
    if may_time_out and limit < inf:
        yield Trial(given, Cause.WALLTIME, Bounds.exactly(limit), e.WalltimeExceeded(attempt=1))
    if may_have_memory and (limit >= run.most or (limit >= run.least and limit > timed_out)):
        seconds = Bounds(run.least, min(run.most, limit))
        ends = {t.outcome: t.ending for t in finishes} or {end.outcome: end for end in _UNSEEN_ENDS}
        yield from (Trial(given, outcome, seconds, ending) for outcome, ending in ends.items())


def _limit(given: Resources) -> float:
    return given.walltime.total_seconds() if given.walltime else inf


def _memory_verdicts(
    finishes: Sequence[Trial], ooms: Sequence[Trial], given: Resources, headroom: float | None
) -> tuple[bool, bool]:
    """Tell whether the memory may be too little, and whether it may be enough."""
    if (memory := given.memory) is None:  # whatever the scheduler gives by default
        alike = [trial.finished for trial in (*finishes, *ooms) if trial.given.memory is None]
        return not (alike and all(alike)), not alike or any(alike)
    failed = any(t.given.memory and memory <= t.given.memory for t in ooms)
    sufficed = any(t.given.memory and memory >= t.given.memory for t in finishes)
    # A sample can miss the true peak: it shows that less is too little, never that more is enough.
    peaks = (t.ending.peak_memory for t in finishes if t.outcome is Result.SUCCEEDED)
    peak = max(filter(None, peaks), default=None)
    if peak and headroom is not None and not (failed or sufficed):
        is_enough = memory >= peak * (1 + headroom)
        return not is_enough, is_enough
    below_peak = peak is not None and memory < peak
    return failed or not sufficed, sufficed or not (failed or below_peak)


def _run_time(trials: Sequence[Trial], given: Resources) -> Bounds:
    finishes = [trial.seconds_with(given.cores) for trial in trials if trial.finished]
    if not finishes:
        return Bounds(max((t.seconds_with(given.cores).least for t in trials), default=0), inf)
    return Bounds(min(run.least for run in finishes), max(run.most for run in finishes))


def _time_to_oom(trials: Sequence[Trial], given: Resources, run: Bounds) -> Bounds:
    """With more memory a run lasts at least as long, and with less at most as long."""
    least, most = 0.0, inf
    for trial in trials:
        if not trial.finished and trial.given.memory and given.memory:
            lasted = trial.seconds_with(given.cores)
            if trial.given.memory <= given.memory:
                least = max(least, lasted.least)
            if trial.given.memory >= given.memory and trial.outcome is Cause.OOM:
                most = min(most, lasted.most)
    most = max(run.most, least) if most == inf else most
    return Bounds(min(least, most), most)
