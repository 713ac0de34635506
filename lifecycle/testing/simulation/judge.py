"""What really happened to each job, as the schedulers saw it. The logs are held to this."""

from collections import defaultdict
from collections.abc import Iterator
from random import Random
from typing import Any

from attrs import Factory, define

from lifecycle.core.job import Job
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Cause, Outcome, Phase, Result

_FIRST_MEMORY = Size.parse("1GiB")
_RETRIES = 2
_TASKS = 4
_THROTTLE = 2
POLICY: dict[str, Any] = {
    "defaults": {"memory": _FIRST_MEMORY},
    "limits": {"attempts": 20},
    "destinations": {"cluster": {"runner": "cluster"}, "here": {"runner": "machine"}},
    "rules": [
        {"cause": "oom", "retries": _RETRIES, "memory": "x2"},
        {"cause": "node_lost", "retries": _RETRIES, "delay": "5s"},
        {"cause": "aborted"},  # the ending of a submission whose token was claimed before it
    ],
    "staging": {"transfer": {"retries": 1_000, "delay": "2s"}},
}


def draw_fates(random: Random) -> list[Outcome]:
    """Return endings of which POLICY retries all but the last."""
    fates: list[Outcome] = []
    while random.random() < 0.25:
        fates.append(random.choice([Cause.OOM, Cause.NODE_LOST]))
        if fates.count(fates[-1]) > _RETRIES:
            return fates
    return [*fates, Result.SUCCEEDED if random.random() < 0.9 else Cause.TOOL_ERROR]


@define
class Case:
    """*fates* says how each run of the tool will end."""

    id: str
    fates: list[Outcome]
    has_files: bool
    order: dict[str, Any] = Factory(dict)  # its array and what it comes after, as it is created
    mended: bool = False  # an operator reopens it when it fails, since others wait for it
    cancelled: bool = False  # the user has at least tried to
    runs: list[int] = Factory(list)  # the attempt behind each start of the tool
    running: int | None = None
    staged: set[tuple[int, str]] = Factory(set)

    def lacks_file(self, attempt: int, direction: str) -> bool:
        return self.has_files and (attempt, direction) not in self.staged


def draw_cases(random: Random, jobs: int) -> Iterator[list[Case]]:
    """Yield so many cases, in the groups in which they are created."""
    number = 0
    while number < jobs:
        is_batch = jobs - number > 2 * _TASKS and random.random() < 0.04
        group = _batch(random, str(number)) if is_batch else [_case(random, str(number))]
        number += len(group)
        yield group


def _case(random: Random, id: str, **order: Any) -> Case:
    fates = draw_fates(random)
    if random.random() < 0.1:
        fates[-1] = Result.CANCELLED
    return Case(id, fates, random.random() < 0.25, order)


def _batch(random: Random, name: str) -> list[Case]:
    """Return an array, another whose tasks each follow one of it, and a job after both."""
    first, second = f"{name}a", f"{name}b"
    setbacks: list[list[Outcome]] = [[], [], [Cause.OOM], [Cause.TOOL_ERROR]]
    cases: list[Case] = []
    for index in range(_TASKS):
        task = {"index": index, "throttle": _THROTTLE}
        fates = [*random.choice(setbacks), Result.SUCCEEDED]
        earlier = Case(f"{first}_{index}", fates, False, task | {"array": first}, mended=True)
        later = _case(random, f"{second}_{index}", array=second, after=[earlier.id], **task)
        cases += earlier, later
    return [*cases, _case(random, name, after=[first], after_any=[second])]


class Judge:
    """It notes offences and does not raise, since a handler would take that for a failed call."""

    def __init__(self) -> None:
        self.cases: dict[str, Case] = {}
        self.offences: list[str] = []
        self._named: dict[str | None, list[Case]] = defaultdict(list)  # by id, and by array

    def expect(self, case: Case) -> None:
        self.cases[case.id] = case
        for name in (case.id, case.order.get("array")):
            self._named[name].append(case)

    def tool_starts(self, job_id: str, attempt: int, memory: Size | None) -> Outcome:
        """Return how this run is to end."""
        case = self.cases[job_id]
        so_far, to_come = case.fates[: len(case.runs)], case.fates[len(case.runs) :]
        needed = Size(_FIRST_MEMORY.bytes << so_far.count(Cause.OOM))
        if attempt in case.runs:
            self._offence(case, f"the tool ran twice in attempt {attempt}")
        elif case.running:
            self._offence(case, f"attempt {attempt} began while attempt {case.running} ran")
        elif not to_come:
            self._offence(case, f"the tool ran again after {so_far[-1]}")
        elif memory != needed:
            self._offence(case, f"attempt {attempt} got {memory}, not {needed}")
        elif case.lacks_file(attempt, "in"):
            self._offence(case, f"attempt {attempt} began without its input")
        elif problem := self._out_of_turn(case):
            self._offence(case, f"attempt {attempt} began {problem}")
        case.runs.append(attempt)
        case.running = attempt
        return to_come[0] if to_come else Result.SUCCEEDED

    def _out_of_turn(self, case: Case) -> str | None:
        for key in ("after", "after_any"):
            for earlier in (it for name in case.order.get(key, ()) for it in self._named[name]):
                has_runs_left = len(earlier.runs) < len(earlier.fates) and not earlier.cancelled
                if earlier.running or has_runs_left:
                    return f"before job {earlier.id} was done"
        if throttle := case.order.get("throttle"):
            others = [task.id for task in self._named[case.order["array"]] if task.running]
            if len(others) >= throttle:
                return f"beside {' and '.join(others)}, beyond the throttle"
        return None

    def tool_ends(self, job_id: str) -> None:
        self.cases[job_id].running = None

    def scratch_goes(self, job_id: str, attempt: int) -> None:
        if (case := self.cases[job_id]).running == attempt:
            self._offence(case, f"attempt {attempt} was cleaned up while it ran")

    def hear_verdict(self, job: Job) -> None:
        case = self.cases[job.id]
        deserved = Phase.SUCCEEDED if case.fates[-1] is Result.SUCCEEDED else Phase.FAILED
        if case.running:
            self._offence(case, f"it is {job.phase}, and attempt {case.running} still runs")
        elif case.cancelled and job.phase is Phase.CANCELLED:
            return
        elif job.phase is not deserved or len(case.runs) != len(case.fates):
            told = f"{job.phase} after {len(case.runs)} runs"
            self._offence(case, f"it is {told}, not {deserved} after {len(case.fates)}")
        elif deserved is Phase.SUCCEEDED and case.lacks_file(case.runs[-1], "out"):
            self._offence(case, "it succeeded without its output")

    def _offence(self, case: Case, what: str) -> None:
        self.offences.append(f"job {case.id}: {what}")
