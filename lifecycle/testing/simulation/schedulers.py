"""A cluster and a machine, which keep the promises of docs/using/runners.md and no others."""

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import partial
from typing import Any

from attrs import define

from lifecycle.core import events as e
from lifecycle.core.actions import Find, Kill, Release, Stage, Submit, Watch
from lifecycle.core.job import Job
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Cause, Outcome, Result
from lifecycle.testing.simulation.judge import Judge
from lifecycle.testing.simulation.world import World

_SLOTS = 4


@define
class QueueEntry:
    id: str
    job: str
    attempt: int
    token: str
    memory: Size | None
    listed_at: float  # queries lag
    started: bool = False
    ending: e.Ending | None = None

    @property
    def names(self) -> dict[str, Any]:
        return {"attempt": self.attempt, "external_id": self.id}


class FakeCluster:
    """It queues whatever it is sent. A script claims its token only when it starts."""

    def __init__(self, world: World, judge: Judge, name: str) -> None:
        self.name = name
        self.scratch: set[tuple[str, int]] = set()
        self.epilogs: deque[tuple[str, e.Ending]] = deque()
        self._world = world
        self._judge = judge
        self._released: set[tuple[str, int]] = set()
        self._claims: dict[str, QueueEntry | None] = {}
        self._by_token: dict[str, QueueEntry] = {}
        self._by_job: dict[str, dict[str, QueueEntry]] = defaultdict(dict)
        self._running = 0

    def acquires(self, job: Job, attempt: int) -> Sequence[e.Acquired]:
        return [e.Acquired(attempt=attempt, resource=f"scratch/{attempt}")]

    def submit(self, job: Job, action: Submit, token: str) -> e.Submitted | e.NotSubmitted:
        self._set_up(job.id, action.attempt)
        if token not in self._by_token:
            id, memory = f"{self.name}.{len(self._by_token)}", action.destination.resources.memory
            listed_at = self._world.seconds + self._world.random.uniform(0, 1)
            it = QueueEntry(id, job.id, action.attempt, token, memory, listed_at)
            self._by_token[token] = self._by_job[job.id][id] = it
            self._queue(it)
        return e.Submitted(**self._by_token[token].names, token=token)

    def find(self, job: Job, action: Find) -> e.Submitted | e.NotSubmitted:
        it = self._by_token.get(action.token)
        if it and not it.ending and it.listed_at <= self._world.seconds:
            return e.Submitted(**it.names, token=action.token)
        return self._claimed(action.attempt, action.token)

    def poll(self, watched: Sequence[tuple[Job, Watch]]) -> list[tuple[str, e.Fact]]:
        return [(job.id, fact) for job, action in watched for fact in self._news(job, action)]

    def kill(self, job: Job, action: Kill) -> None:
        if it := self._by_job[job.id].get(action.external_id or ""):
            stop = partial(self._end, it, e.Stopped(**it.names))
            self._world.later(self._world.random.uniform(0, 3), stop)

    def stage(self, job: Job, action: Stage) -> e.Staged:
        self._set_up(job.id, action.attempt)
        self._judge.cases[job.id].staged.add((action.attempt, action.direction))
        return e.Staged(attempt=action.attempt, file=action.file, direction=action.direction)

    def release(self, job: Job, action: Release) -> e.Released:
        self._judge.scratch_goes(job.id, action.attempt)
        self.scratch.discard((job.id, action.attempt))
        self._released.add((job.id, action.attempt))
        return e.Released(attempt=action.attempt, resource=action.resource, node=action.node)

    def _set_up(self, job_id: str, attempt: int) -> None:
        if (job_id, attempt) not in self._released:
            self.scratch.add((job_id, attempt))

    def _claimed(self, attempt: int, token: str) -> e.Submitted | e.NotSubmitted:
        if claimant := self._claims.setdefault(token, None):
            return e.Submitted(**claimant.names, token=token)
        return e.NotSubmitted(attempt=attempt, token=token)

    def _news(self, job: Job, action: Watch) -> list[e.Fact]:
        sent = self._by_job[job.id]
        if (it := sent.get(action.external_id or "")) is None:
            return [e.Aborted(attempt=action.attempt, cause=Cause.UNKNOWN, message="no such job")]
        story: list[e.Fact] = [e.Pending(attempt=it.attempt, reason="Priority")]
        story += [e.Started(**it.names)] if it.started else []
        story += [it.ending] if it.ending else []
        news = story[-1:]
        if self._world.strikes("repeated replies"):
            news += self._world.random.choices(story, k=2)
        withdrawn = job.attempts[it.attempt - 1].withdrawn
        twins = (twin for twin in sent.values() if twin.token in withdrawn and not twin.ending)
        return news + [e.Submitted(**twin.names, token=twin.token) for twin in twins]

    def _queue(self, it: QueueEntry) -> None:
        self._world.later(self._world.random.uniform(0, 6), partial(self._start, it))

    def _start(self, it: QueueEntry) -> None:
        if self._claims.setdefault(it.token, it) is not it:
            self._world.tally["submissions stopped by their token"] += 1
            self._end(it, e.Aborted(**it.names, message="it never started the tool"))
        elif not it.ending:
            it.started = True
            self._running += 1
            self._world.tally["runs of the tool"] += 1
            fate = self._judge.tool_starts(it.job, it.attempt, it.memory)
            if fate is not Result.CANCELLED:  # such a tool hangs until it is killed
                end = partial(self._end, it, _ending(it, fate))
                self._world.later(self._world.random.uniform(0, 10), end)

    def _end(self, it: QueueEntry, ending: e.Ending) -> None:
        if it.ending:
            return
        it.ending = ending
        if it.started:
            self._running -= 1
            self._judge.tool_ends(it.job)
            if self._world.strikes("repeated replies", 3):
                self.epilogs.append((it.job, ending))


class Machine(FakeCluster):
    """One host's own processes and disk, of which the other hosts see nothing."""

    def lacks_room(self, job: Job, action: Submit) -> str | None:
        return "the machine is full" if self._running >= _SLOTS else None

    def submit(self, job: Job, action: Submit, token: str) -> e.Submitted | e.NotSubmitted:
        super().submit(job, action, token)
        return self._claimed(action.attempt, token)

    def _queue(self, it: QueueEntry) -> None:
        self._start(it)


def _ending(it: QueueEntry, fate: Outcome) -> e.Ending:
    if fate is Cause.OOM:
        return e.OutOfMemory(**it.names)
    if fate is Cause.NODE_LOST:
        return e.Aborted(**it.names, cause=Cause.NODE_LOST)
    return e.Exited(**it.names, exit_code=0 if fate is Result.SUCCEEDED else 1)
