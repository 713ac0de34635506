"""Sees a workflow's jobs through the journal, with a handler in a thread. It knows no Snakemake."""

import os
import shlex
import threading
import time
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from lifecycle import (
    Handler,
    Job,
    Journal,
    LocalRunner,
    Phase,
    Policy,
    Runner,
    SlurmRunner,
    StoreError,
    UnknownJob,
    events,
)

_WHO = "Snakemake"
_ENDED = (Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED)
# Another handler may hold one of our jobs, and then ours is not told when it moves.
_LOOK_SECONDS = 10


class Task(NamedTuple):
    """What Snakemake has asked for."""

    id: str
    details: Mapping[str, Any]  # keyword arguments for Journal.create
    origin: Any  # Snakemake's own object, for the listener


class Listener(Protocol):
    def moved(self, job: Job) -> None: ...
    def ended(self, task: Task, job: Job) -> None: ...
    def broke(self, error: Exception) -> None: ...


class Tracker:
    def __init__(self, store: str, work: Path, policy: Policy, listener: Listener) -> None:
        self._journal = Journal.open(store)
        self._policy = policy
        self._listener = listener
        self._labels = {"workflow": os.getcwd()}
        runners: dict[str, Runner] = {"local": LocalRunner(work), "slurm": SlurmRunner(work)}
        self._handler = Handler(self._journal, runners, on_change=self._note)
        self._thread = threading.Thread(target=self._run, name="lifecycle", daemon=True)
        self._lock = threading.Lock()
        self._waiting: dict[str, tuple[Task, set[str]]] = {}  # with the jobs that must end first
        self._started: dict[str, Task] = {}
        self._unsettled: set[str] = set()
        self._moved: set[str] = set()
        self._looked_at = time.monotonic()
        self._closing = False
        self._left_behind = {
            output: job.id
            for job in self._journal.unsettled()
            if job.created.labels.get("workflow") == os.getcwd() and job.phase not in _ENDED
            for output in shlex.split(job.created.labels.get("outputs", ""))
        }

    def choose_id(self, name: str, request: str, is_uncollected: Callable[[str], bool]) -> str:
        """Return the id of the job of this name that can go on, or else the next new one."""
        last = None
        for generation in count(1):
            id = name if generation == 1 else f"{name}.{generation}"
            try:
                last = self._journal.get(id)
            except UnknownJob:
                break
        if last is None:
            return id
        if last.phase is Phase.SUCCEEDED:
            return last.id if is_uncollected(last.id) else id
        # Reopening would keep the size reached, in place of the one that the user has now written.
        edited = last.created.labels.get("resources") != request
        return id if last.phase in _ENDED and edited else last.id

    def add(self, task: Task) -> None:
        """Stop what an earlier run left writing to the same files. The task starts after that."""
        outputs = shlex.split(task.details["labels"]["outputs"])
        earlier = {self._left_behind.pop(file) for file in outputs if file in self._left_behind}
        for id in earlier - {task.id}:
            why = f"its input, code or params have changed, and {task.id} takes its place"
            self._journal.record(id, events.CancelRequested(who=_WHO, why=why))
        with self._lock:
            self._waiting[task.id] = task, earlier | {task.id}

    def wake(self) -> None:
        """The handler starts only now, so that it retries nothing that was about to be stopped."""
        if self._thread.ident is None:
            self._thread.start()
        self._handler.wake()

    def cancel(self) -> None:
        with self._lock:
            self._waiting.clear()
            for id in self._started:
                self._journal.record(id, events.CancelRequested(who=_WHO, why="it was interrupted"))

    def close(self) -> None:
        """Return once our jobs have ended and are cleaned up, or can move no further."""
        self._closing = True
        self.wake()
        self._thread.join()
        self._journal.close()

    def _run(self) -> None:
        try:
            with self._handler:
                self._step()
                self._handler.run(until=self._step)
        except Exception as error:
            self._listener.broke(error)

    def _note(self, job: Job) -> None:
        self._moved.add(job.id)

    def _step(self) -> bool:
        """Start what can start, and tell of what has moved. Return whether all is done."""
        closing = self._closing
        try:
            with self._lock:
                for task, earlier in list(self._waiting.values()):
                    if not any(self._is_stopping(id) for id in earlier):
                        self._start(task)
                if closing or time.monotonic() > self._looked_at + _LOOK_SECONDS:
                    self._moved, self._looked_at = set(self._unsettled), time.monotonic()
                moved = [self._journal.get(id) for id in self._moved & self._unsettled]
                self._moved.clear()
                self._unsettled -= {job.id for job in moved if job.settled}
                ended = [it for it in moved if it.phase in _ENDED and it.id in self._started]
                tasks = [self._started.pop(job.id) for job in ended]
        except StoreError:  # the handler says so, and waits it out
            return False
        for job in moved:
            self._listener.moved(job)
        for task, job in zip(tasks, ended, strict=True):
            self._listener.ended(task, job)
        return closing and not self._started and (not self._unsettled or self._handler.idle)

    def _is_stopping(self, id: str) -> bool:
        try:
            return self._journal.get(id).phase is Phase.CANCELLING
        except UnknownJob:
            return False

    def _start(self, task: Task) -> None:
        try:
            job = self._journal.get(task.id)
        except UnknownJob:
            labels = {**task.details["labels"], **self._labels}
            self._journal.create(task.id, self._policy, **{**task.details, "labels": labels})
        else:
            if job.phase is not Phase.SUCCEEDED:
                facts: list[events.Event] = [events.PolicyChanged(policy=self._policy, who=_WHO)]
                if job.phase in _ENDED:
                    facts.append(events.Reopened(who=_WHO, why="it was run again"))
                self._journal.record(task.id, *facts)
        del self._waiting[task.id]
        self._started[task.id] = task
        self._unsettled.add(task.id)
        self._moved.add(task.id)
        self._handler.wake()
