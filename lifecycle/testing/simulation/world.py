"""Time, processes, and the faults that befall a call from one process to a server."""

import heapq
import itertools
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from random import Random
from typing import TypeVar

T = TypeVar("T")

LEASE_SECONDS = 20

_EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
_WORST_CLOCK_SECONDS = 3 * LEASE_SECONDS
_CHANCES = {
    "crashes": 0.003,
    "restarts": 0.01,
    "pauses": 0.002,
    "switches": 0.05,
    "clock steps": 0.003,
    "lost requests": 0.003,
    "late requests": 0.003,
    "repeated requests": 0.005,
    "lost replies": 0.003,
    "repeated replies": 0.05,
    "outages": 0.0002,
}


class Crash(BaseException):
    """The process ends here. Like SIGKILL, it passes every ``except Exception``."""


class World:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)
        self.seconds = 0.0
        self.tally: Counter[str] = Counter()
        # Seeds differ in their mix, since a flood of one fault hides what another would show.
        self._chances = {
            fault: chance * self.random.choice((0.1, 0.5, 1, 3))
            for fault, chance in _CHANCES.items()
        }
        self._clock_errors: dict[str, float] = {}
        self._down_until: dict[str, float] = {}
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()

    def clock(self, host: str) -> Callable[[], datetime]:
        errors = self._clock_errors
        errors.setdefault(host, 0.0)
        return lambda: _EPOCH + timedelta(seconds=self.seconds + errors[host])

    def strikes(self, fault: str, weight: float = 1) -> bool:
        if struck := self.random.random() < self._chances[fault] * weight:
            self.tally[fault] += 1
        return struck

    def calm_down(self) -> None:
        self._chances = dict.fromkeys(self._chances, 0.0)

    def step_a_clock(self) -> None:
        host = self.random.choice(list(self._clock_errors))
        self._clock_errors[host] = self.random.uniform(-1, 1) * _WORST_CLOCK_SECONDS

    def is_down(self, server: str) -> bool:
        if self.strikes("outages"):
            self._down_until[server] = self.seconds + self.a_while()
        return self.seconds < self._down_until.get(server, 0)

    def a_while(self) -> float:
        """Return seconds that are well within a lease as often as they outlast it."""
        return self.random.choice((0.1, 2)) * LEASE_SECONDS * self.random.uniform(0.25, 1.25)

    def later(self, seconds: float, happen: Callable[[], object]) -> None:
        heapq.heappush(self._agenda, (self.seconds + seconds, next(self._order), happen))

    def pass_time(self, seconds: float) -> None:
        self.seconds += seconds
        while self._agenda and self._agenda[0][0] <= self.seconds:
            heapq.heappop(self._agenda)[2]()

    @property
    def is_still(self) -> bool:
        return not self._agenda


class Process:
    """A thread that runs only while the simulation waits for it, so the seed decides every race."""

    def __init__(self, world: World, name: str, host: str, main: Callable[["Process"], None]):
        self.name = name
        self.host = host
        self.main = main
        self.alive = True
        self.wakes_at = world.seconds
        self._world = world
        self._bug: BaseException | None = None
        self._its_turn, self._our_turn = threading.Lock(), threading.Lock()
        self._its_turn.acquire()
        self._our_turn.acquire()
        self._thread = threading.Thread(target=self._live, name=name, daemon=True)
        self._thread.start()

    def resume(self) -> None:
        """Let it run until it next sleeps, and raise what it did not catch."""
        self._its_turn.release()
        self._our_turn.acquire()
        if self._bug:
            raise self._bug

    def kill(self) -> None:
        if self.alive:
            self.alive = False
            self.resume()
        self._thread.join()

    def sleep(self, seconds: float = 0) -> None:
        self.wakes_at = self._world.seconds + seconds
        self._our_turn.release()
        self._its_turn.acquire()
        if not self.alive:
            raise Crash

    def call(
        self, server: str, name: str, serve: Callable[[], T], error: type[Exception], risk: int = 1
    ) -> T:
        """Have *server* serve a request. *risk* makes faults likelier where they matter most."""
        world = self._world
        self._step(f"before {name}", risk)
        if world.is_down(server) or world.strikes("lost requests", risk):
            raise error(f"simulated: {server} cannot be reached")
        if world.strikes("late requests", risk):
            world.later(world.a_while(), lambda: _unheard(serve))
            raise error(f"simulated: {server} is slow")
        if world.strikes("repeated requests"):
            _unheard(serve)
        reply = serve()
        self._step(f"after {name}", risk)
        if world.strikes("lost replies", risk):
            raise error(f"simulated: {server} did not answer")
        return reply

    def _step(self, where: str, risk: int) -> None:
        world = self._world
        if not self.alive:
            raise Crash
        if world.strikes("crashes", risk):
            world.tally[f"crashes {where}"] += 1
            self.alive = False
            raise Crash
        if world.strikes("clock steps"):
            world.step_a_clock()
        if world.strikes("pauses", risk):
            self.sleep(world.a_while())
        elif world.strikes("switches"):
            self.sleep()

    def _live(self) -> None:
        self._its_turn.acquire()
        try:
            if self.alive:
                self.main(self)
        except Crash:
            pass
        except BaseException as error:
            self._bug = error
        self.alive = False
        self._our_turn.release()


def _unheard(serve: Callable[[], object]) -> None:
    with suppress(Exception):
        serve()
