"""One run: who does what, and what must hold at the end."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from itertools import chain
from typing import Any, cast

from lifecycle.core.errors import LifecycleError, StoreError, UnknownJob
from lifecycle.core.events import CancelRequested, Event, Reopened
from lifecycle.core.policy import Policy
from lifecycle.core.vocabulary import Cause, Phase, Result
from lifecycle.handler import Runner
from lifecycle.handler.holdings import Holdings
from lifecycle.handler.rounds import Rounds
from lifecycle.journal import Journal
from lifecycle.store.base import Append, Holder, Store
from lifecycle.store.memory import MemoryStore
from lifecycle.testing.invariants import check_invariants
from lifecycle.testing.order import in_order
from lifecycle.testing.simulation.judge import POLICY, Case, Judge, draw_cases
from lifecycle.testing.simulation.schedulers import FakeCluster, Machine
from lifecycle.testing.simulation.world import LEASE_SECONDS, Process, World

_HOSTS = ("a", "b")
_LIVE_JOBS = 40
_SLOWEST_JOB_SECONDS = 10
_SETTLING_SECONDS = 1_800
_STORE_RISKS = dict.fromkeys(
    ("append", "read", "heartbeat", "holders", "claim", "held", "hand_back", "ids", "slots"), 1
)
_RUNNER_RISKS = {"submit": 8, "find": 20, "poll": 1, "kill": 8, "stage": 4, "release": 4}

Main = Callable[[Process], None]


def simulate(seed: int, *, jobs: int = 100, audit_every: int = 1) -> Counter[str]:
    """Take *jobs* through four handlers and every kind of fault, and count what happened.

    The schedulers judge every job, and one log in *audit_every* is also held to the invariants.
    An AssertionError gives the call that repeats the run.
    """
    if min(jobs, audit_every) < 1:
        raise LifecycleError("simulate: jobs and audit_every must be 1 or more.")
    site = _Site(seed, jobs)
    logger = logging.getLogger("lifecycle")
    logger.addFilter(site)
    try:
        site.run()
        site.inspect(audit_every)
    except Exception as error:
        raise AssertionError(f"simulate({seed}, jobs={jobs}): {error}") from error
    finally:
        site.shut_down()
        logger.removeFilter(site)
    return +site.world.tally


class _Remote:
    """A server as one process sees it. The methods in *risks* go over the network."""

    def __init__(
        self,
        process: Process,
        server: Store | FakeCluster,
        risks: dict[str, int],
        error: type[Exception],
    ) -> None:
        def call(name: str, *arguments: object) -> object:
            serve = partial(getattr(server, name), *arguments)
            return process.call(server.name, name, serve, error, risks[name])

        for name in dir(server):
            if not name.startswith("_"):
                setattr(self, name, partial(call, name) if name in risks else getattr(server, name))


class _WatchedStore(MemoryStore):
    """It notes the order of all records, which the hosts' clocks cannot tell."""

    def __init__(self, clock: Callable[[], datetime]) -> None:
        super().__init__(clock)
        self.places: dict[tuple[str, int], int] = {}  # by job and seq

    def append(self, *appends: Append) -> None:
        super().append(*appends)
        for append in appends:
            for seq, _ in enumerate(append.records, append.after + 1):
                self.places[append.job, seq] = len(self.places)


class _Site:
    def __init__(self, seed: int, jobs: int) -> None:
        self.world = world = World(seed)
        self._judge = judge = Judge()
        self._policy = Policy(**POLICY)
        self._store = _WatchedStore(world.clock("store"))
        self._cluster = FakeCluster(world, judge, "cluster")
        self._machines = {host: Machine(world, judge, host) for host in _HOSTS}
        self._to_create = deque(draw_cases(world.random, jobs))
        for case in chain(*self._to_create):
            judge.expect(case)
        self._created = 0
        self._to_cancel: deque[tuple[str, Event]] = deque()
        self._processes: dict[str, Process] = {}
        self._started = 0

    def run(self) -> None:
        world = self.world
        for host in _HOSTS * 2:
            self._start(host, self._handler)
        self._start("login", self._user)
        self._start("node", self._epilog)
        while self._to_create:
            self._tick(0.1)
        stormy_until = world.seconds + LEASE_SECONDS
        while world.seconds < stormy_until:
            self._tick(0.1)
        world.calm_down()
        world.tally["runs of the tool amid faults"] = world.tally["runs of the tool"]
        while not self._is_over() and world.seconds < stormy_until + _SETTLING_SECONDS:
            for _ in range(10):
                self._tick(0.5)

    def inspect(self, audit_every: int) -> None:
        journal, judge = Journal(self._store), self._judge
        for number, job_id in enumerate(judge.cases):
            try:
                job = journal.get(job_id)
            except UnknownJob:
                raise AssertionError(f"job {job_id} is lost") from None
            if not job.settled:
                raise AssertionError(f"job {job_id} never settled: it is {job.phase}")
            judge.hear_verdict(job)
            self.world.tally.update(["jobs", f"jobs {job.phase}"])
            self.world.tally["events"] += job.seq
            self.world.tally["strays killed"] += len(job.ended_strays)
            if number % audit_every == 0:
                check_invariants(journal.history(job_id))
                self.world.tally["logs audited"] += 1
        for place in (self._cluster, *self._machines.values()):
            judge.offences += [
                f"job {job_id}: attempt {attempt} left its scratch on {place.name}"
                for job_id, attempt in sorted(place.scratch)
            ]
        self._hear_offences()
        batched = [journal.history(case.id) for case in judge.cases.values() if case.order]
        in_order(
            sorted(chain(*batched), key=lambda entry: self._store.places[entry.job, entry.seq])
        )
        self.world.tally["jobs in batches"] += len(batched)

    def shut_down(self) -> None:
        for process in self._processes.values():
            process.kill()

    def filter(self, record: logging.LogRecord) -> bool:
        """Keep our processes' logs quiet. A warning about anything but a fault shows a bug."""
        if threading.current_thread().name not in self._processes:
            return True
        if record.levelno >= logging.WARNING and "simulated" not in record.getMessage():
            self._judge.offences.append(f"a handler warned: {record.getMessage()}")
        return False

    def _tick(self, seconds: float) -> None:
        world = self.world
        world.pass_time(seconds)
        if awake := [it for it in self._processes.values() if it.wakes_at <= world.seconds]:
            process = world.random.choice(awake)
            process.resume()
            if not process.alive:
                del self._processes[process.name]
                process.kill()
                world.later(world.a_while() / 2, partial(self._start, process.host, process.main))
        self._hear_offences()

    def _hear_offences(self) -> None:
        if self._judge.offences:
            raise AssertionError(self._judge.offences[0])

    def _is_over(self) -> bool:
        unsettled = next(self._store.scan(unsettled=True), None)
        return self.world.is_still and not (unsettled or self._to_cancel or self._cluster.epilogs)

    def _mend(self, job_id: str) -> None:
        """Reopen the job once it has failed. This meets no fault, which could do it twice."""
        journal = Journal(self._store, writer="operator", clock=self.world.clock("login"))
        if journal.get(job_id).phase is Phase.FAILED:
            journal.record(job_id, Reopened())
            self.world.tally["jobs reopened"] += 1
        else:
            self.world.later(self.world.a_while(), partial(self._mend, job_id))

    # The processes

    def _start(self, host: str, main: Main) -> None:
        self._started += 1
        name = f"simulated {host}:{self._started}"
        self._processes[name] = Process(self.world, name, host, main)

    def _journal(self, process: Process) -> Journal:
        store = cast(Store, _Remote(process, self._store, _STORE_RISKS, StoreError))
        return Journal(store, writer=process.name, clock=self.world.clock(process.host))

    def _handler(self, process: Process) -> None:
        places = {"cluster": self._cluster, "machine": self._machines[process.host]}
        runners = {
            name: cast(Runner, _Remote(process, place, _RUNNER_RISKS, ConnectionError))
            for name, place in places.items()
        }
        try:
            journal = self._journal(process)
            holdings = Holdings(
                journal,
                Holder(process.name, process.host, process.name),
                timedelta(seconds=LEASE_SECONDS),
                is_gone=lambda holder: holder.id not in self._processes,
            )
            handler = Rounds(journal, runners, holdings)
        except StoreError:
            return
        while not self.world.strikes("restarts"):
            handler.round()
            process.sleep()
        handler.close()

    def _user(self, process: Process) -> None:
        journal = self._journal(process)
        while True:
            for _ in range(self._jobs_to_add()):
                jobs = {case.id: self._details(case) for case in self._to_create[0]}
                try:
                    journal.create_many(self._policy, jobs)
                except StoreError:
                    break
                for case in self._to_create.popleft():
                    self._created += 1
                    self._plan_acts(case)
            _report(journal, self._to_cancel)
            process.sleep(1)

    def _jobs_to_add(self) -> int:
        """Keep pace with the handlers, or most of their work would be left for the calm."""
        room = _LIVE_JOBS - sum(1 for _ in self._store.scan(unsettled=True))
        overdue = self._created < self.world.seconds / _SLOWEST_JOB_SECONDS
        return min(max(room, overdue), len(self._to_create))

    def _details(self, case: Case) -> dict[str, Any]:
        return {
            "command": ["tool"],
            "destination": "cluster" if int(case.id[-1]) % 2 else "here",
            "inputs": ["in"] * case.has_files,
            "outputs": ["out"] * case.has_files,
            **case.order,
        }

    def _plan_acts(self, case: Case) -> None:
        random = self.world.random
        if case.mended:
            if Cause.TOOL_ERROR in case.fates:
                self._mend(case.id)
        elif case.fates[-1] is Result.CANCELLED or random.random() < 0.05:
            case.cancelled = True
            cancel = partial(self._to_cancel.append, (case.id, CancelRequested()))
            self.world.later(random.expovariate(0.1), cancel)

    def _epilog(self, process: Process) -> None:
        """Report some endings a second way, as a scheduler's hook would."""
        journal = self._journal(process)
        while True:
            _report(journal, self._cluster.epilogs)
            process.sleep(2)


def _report(journal: Journal, facts: deque[tuple[str, Any]]) -> None:
    """Forget a fact only once it has been acknowledged."""
    while facts:
        try:
            journal.record(*facts[0])
        except StoreError:
            return
        facts.popleft()
