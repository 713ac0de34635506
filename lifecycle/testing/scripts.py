"""A runner that reports twice, late and out of order, moved by a script of plain values.

A script decides everything, so the same one can be played with and without restarts.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, TypeVar

import attrs

from lifecycle.core import events as e
from lifecycle.core.actions import (
    Action,
    Expire,
    Find,
    Kill,
    Map,
    Notify,
    Release,
    Stage,
    Submit,
    Watch,
)
from lifecycle.core.errors import InvalidFact
from lifecycle.core.job import Job
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Resources
from lifecycle.core.rules import Rule
from lifecycle.core.units import GIB, Size
from lifecycle.core.vocabulary import Cause, Direction, StageFault
from lifecycle.journal import Journal
from lifecycle.recorder import Mapper
from lifecycle.store.base import Store
from lifecycle.store.memory import MemoryStore
from lifecycle.testing.moments import History, ending_by

T = TypeVar("T")

# Repeats weight the draw.
MOVES = (
    *("step",) * 8,
    *("fail",) * 5,
    *("noise", "noise", "stray", "acquire", "hold", "deliver", "repeat", "outage", "clock"),
    *("choose", "cancel", "reopen", "reopen", "waive", "switch", "subscribe"),
)


def _doubling(job: Job) -> Destination:
    memory = Size(GIB * 2 ** len(job.attempts))
    rules = [Rule(cause=["oom", "walltime"], to=job.next_request.destination)]
    return Destination(id="computed", resources=Resources(memory=memory), rules=rules)


def _stubborn(job: Job) -> Destination:
    return Destination(id="computed", resources=Resources(memory="4GiB"))


def _raising(job: Job) -> Destination:
    raise RuntimeError("the site's database is down")


MAPPERS: dict[str, Mapper] = {
    "doubling": _doubling,
    "stubborn": _stubborn,
    "raising": _raising,
    "passive": lambda job: Destination(id="computed"),
    "naming": lambda job: f"d{len(job.attempts) % 2}",
}


class Script(NamedTuple):
    policies: Sequence[Policy]  # the first, and those that an operator may switch to
    tool: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    favourite: Cause  # most failures share a cause, so that jobs get far up a ladder
    moves: Sequence[tuple[str, int]]


def play(script: Script, *, restart: bool = False, store: Store | None = None) -> History:
    """Play the script as a new job of *store*; with *restart*, in a new journal at every call."""
    player = _Player(script, store or MemoryStore(), restart)
    for move, number in script.moves:
        player.dice = number
        getattr(player, move)()
    return player.journal.history(player.id)


class _Player:
    def __init__(self, script: Script, store: Store, restart: bool) -> None:
        self.script, self.store, self.restart = script, store, restart
        self.id = f"job-{sum(1 for _ in store.scan())}"
        self.now = datetime(2026, 1, 1, tzinfo=UTC)
        self.dice = 0
        self.down: dict[str, str] = {}
        self.reported: list[e.Event] = []
        self.held: list[e.Event] = []
        self.holding = False
        self._journal: Journal | None = None
        self.journal.create(
            self.id,
            script.policies[0],
            tool=script.tool,
            inputs=script.inputs,
            outputs=script.outputs[:2],
            optional_outputs=script.outputs[2:],
        )

    @property
    def journal(self) -> Journal:
        if self.restart or self._journal is None:
            self._journal = Journal(self.store, clock=lambda: self.now, mappers=MAPPERS)
        return self._journal

    @property
    def job(self) -> Job:
        return self.journal.get(self.id)

    def pick(self, options: Sequence[T]) -> T:
        self.dice, index = divmod(self.dice, len(options))
        return options[index]

    def report(self, fact: e.Event) -> None:
        if self.holding:
            self.held.append(fact)
            self.holding = False
            return
        self.reported.append(fact)
        with suppress(InvalidFact):
            self.journal.record(self.id, fact)

    def due(self) -> Sequence[Action]:
        job = self.job
        self.now += timedelta(seconds=1)
        if not job.due(self.now) and job.wake_at:
            self.now = job.wake_at
        return job.due(self.now)

    # The moves

    def step(self) -> None:
        if due := self.due():
            self.answer(self.pick(due))

    def fail(self) -> None:
        """Take the job through one whole attempt."""
        for _ in range(8):
            match next((a for a in self.due() if not isinstance(a, Release | Notify)), None):
                case None:
                    return
                case Watch(attempt=number):
                    self.report(ending_by(self.script.favourite, number))
                    return
                case Find(attempt=number, token=token):
                    self.report(e.Submitted(attempt=number, external_id=f"{number}", token=token))
                case Stage(attempt=number, file=file, direction=direction):
                    self.report(e.Staged(attempt=number, file=file, direction=direction))
                case action:
                    self.answer(action)

    def noise(self) -> None:
        """Report something that nobody asked about, of any attempt."""
        attempts = self.job.attempts
        attempt = self.pick([*attempts[-1:], *attempts[-1:], *attempts, None])
        number = attempt.number if attempt else len(attempts) + 1
        token = self.pick([attempt.token, *attempt.withdrawn, None]) if attempt else None
        external_id = self.pick([f"{number}", f"{number}", "stray"])
        file, direction = self.pick([("in", Direction.IN), ("a", Direction.OUT)])
        stage = Stage(attempt=number, file=file, direction=direction, try_number=self.pick([1, 2]))
        facts: list[Callable[[], e.Event]] = [
            lambda: e.Submitted(attempt=number, external_id=external_id, token=token),
            lambda: e.NotSubmitted(attempt=number, token=token or "unknown"),
            lambda: e.Started(attempt=number, external_id=self.pick([None, external_id])),
            lambda: e.Unrecognized(attempt=number, state=self.pick(["ODD", "ODD", None])),
            lambda: e.Expired(attempt=number),
            lambda: e.FoundAlive(attempt=number, external_id=external_id),
            lambda: self.ending(number, self.pick([None, external_id])),
            lambda: e.Stopped(attempt=number, external_id=self.pick([None, external_id])),
            lambda: e.Released(attempt=number, resource=self.pick("xy"), node=self.pick("mn")),
            lambda: self.staging(stage),
        ]
        self.report(self.pick(facts)())

    def stray(self) -> None:
        """Find an attempt alive that has ended, and go on as if nothing were."""
        if self.job.attempts and (ended := self.job.attempts[-1]).is_over:
            self.report(e.FoundAlive(attempt=ended.number, external_id=f"{ended.number}"))
            self.due()
            self.journal.map(self.id, unavailable=self.down)

    def acquire(self) -> None:
        number = max(len(self.job.attempts) - self.pick([0, 0, 0, 1]), 1)
        self.report(e.Acquired(attempt=number, resource=self.pick("xy"), node=self.pick("mn")))

    def hold(self) -> None:
        self.holding = True

    def deliver(self) -> None:
        self.holding = False
        if self.held:
            self.report(self.held.pop(self.pick(range(len(self.held)))))

    def repeat(self) -> None:
        if facts := [fact for fact in self.reported if isinstance(fact, e.Fact)]:
            self.report(self.pick(facts))

    def outage(self) -> None:
        self.down = {f"d{n}": "drained" for n in range(4) if self.pick([False, False, True])}

    def clock(self) -> None:
        self.now += timedelta(minutes=self.pick([-90, -1, 1, 90]))

    def choose(self) -> None:
        """Let the host pick the destination."""
        self.due()
        given = Resources(memory=self.pick([None, "2GiB", "16GiB", "4TiB"]))
        choice = Destination(id=self.pick(["d0", "d1", "theirs"]), resources=given)
        self.journal.map(self.id, destination=choice, unavailable=self.down)

    def cancel(self) -> None:
        cancel = e.CancelRequested()
        self.report(self.pick([cancel, cancel, e.Abandoned(reason="the host gave up")]))

    def reopen(self) -> None:
        self.report(e.Reopened(memory=self.pick([None, None, None, Size(GIB), Size(9 * GIB)])))

    def subscribe(self) -> None:
        self.report(e.Subscribed())

    def waive(self) -> None:
        self.report(e.Waived(resource=self.pick([None, "x"])))

    def switch(self) -> None:
        self.report(e.PolicyChanged(policy=self.pick(self.script.policies)))

    # Answers

    def answer(self, action: Action) -> None:
        number = action.attempt
        match action:
            case Map():
                self.journal.map(self.id, unavailable=self.down)
            case Submit():
                self.journal.begin_submit(self.id)
            case Find(token=token) if self.pick([False, False, True]):
                self.report(e.NotSubmitted(attempt=number, token=token))
            case Find(token=token):
                self.report(e.Submitted(attempt=number, external_id=f"{number}", token=token))
            case Kill():
                self.report(e.Stopped(attempt=number, external_id=action.external_id))
            case Watch():
                ending = self.ending(number, action.external_id)
                started = e.Started(attempt=number, nodes=[self.pick("mn")])
                pending = e.Pending(attempt=number, reason="Priority")
                self.report(self.pick([ending, ending, ending, started, pending]))
            case Expire():
                self.report(e.Expired(**attrs.asdict(action)))
            case Notify(seq=seq, try_number=tries):
                refused = e.NotifyFailed(seq=seq, try_number=tries)
                self.report(self.pick([e.Notified(seq=seq), refused]))
            case Stage():
                self.report(self.staging(action))
            case Release(resource=resource, node=node, try_number=tries):
                done = e.Released(attempt=number, resource=resource, node=node)
                failed = e.ReleaseFailed(
                    attempt=number, resource=resource, node=node, try_number=tries
                )
                self.report(self.pick([done, failed]))

    def ending(self, number: int, external_id: str | None) -> e.Ending:
        exits = [e.Exited(attempt=number, exit_code=code) for code in (0, 0, 0, 0, 1, 104)]
        ending = self.pick([*exits, *(ending_by(cause, number) for cause in Cause)])
        return attrs.evolve(ending, external_id=external_id)

    def staging(self, stage: Stage) -> e.Fact:
        faults = [*[StageFault.MISSING, StageFault.TRANSFER] * 2, StageFault.REFUSED]
        if (fault := self.pick([None, None, *faults])) is None:
            return e.Staged(attempt=stage.attempt, file=stage.file, direction=stage.direction)
        return e.StageFailed(reason=fault, **attrs.asdict(stage))
