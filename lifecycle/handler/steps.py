"""Carrying out one job's due actions.

Only mapping, acquiring and beginning a submission need the lease: all else is safe to repeat.
A handler may lose a lease without noticing, so nothing else may count on having it.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from lifecycle.core.actions import Action, Find, Kill, Map, Notify, Release, Stage, Submit
from lifecycle.core.admit import admit
from lifecycle.core.errors import DamagedLog, NotDue, StoreError, quoted
from lifecycle.core.events import Acquired, Event, Pending
from lifecycle.core.job import Job
from lifecycle.core.policy import Policy
from lifecycle.core.vocabulary import Phase
from lifecycle.core.wording import counted
from lifecycle.handler.chores import ChoreThreads, Deliver, do_chores, notify
from lifecycle.handler.holdings import Held, Holdings
from lifecycle.handler.registry import NoRunner, Registry, runner_of
from lifecycle.handler.runner import Acquires, KillsMany, Runner, RunsHere, SubmitsMany
from lifecycle.handler.waiting import Backoff, Span, in_words, log
from lifecycle.journal import Journal
from lifecycle.store.base import Lease, LeaseLost

Line = OrderedDict[str, Held]


class Steps:
    def __init__(self, journal: Journal, runners: Registry, holdings: Holdings) -> None:
        self.runners = runners
        self.moved = False  # in this round
        self.starts = 0  # of attempts on this machine
        self.stopping = False
        self.threads: ChoreThreads | None = None  # without them, chores are done in the round
        self.deliver: Deliver | None = None  # tells someone of a verdict
        # By runner, the jobs that wait for room, and the tasks that are to be sent together.
        self.lines: dict[str, Line] = defaultdict(OrderedDict)
        self.gathered: dict[str, Line] = defaultdict(OrderedDict)
        self._gathered_kills: dict[str, list[tuple[Job, Kill]]] = defaultdict(list)
        self._kill_trouble: dict[str, Backoff] = defaultdict(Backoff)
        self._journal = journal
        self._holdings = holdings
        self._unavailable: dict[Policy, dict[str, str]] = {}
        self._turn = Span(journal.now(), timedelta(0))

    def begin_turn(self, turn: Span) -> None:
        self._turn = turn
        self._unavailable.clear()

    def has_time(self) -> bool:
        return self._turn.covers(self._journal.now()) and not self.stopping

    def may_go_on(self, held: Held) -> bool:
        return not (held.lost or self.stopping) and self._holdings.are_fresh()

    def advance(self, held: Held) -> None:
        """Take the job as far as it goes without waiting."""
        held.in_line = False
        while actions := held.to_do(self._journal.now()):
            seq = held.job.seq
            self.guarded(held, partial(self._step, held, actions))
            if held.job.seq == seq or held.in_line or not self.may_go_on(held):
                break
            if not self.has_time():
                break

    def guarded(self, held: Held, step: Callable[[], object]) -> None:
        """Keep one job's trouble from the others. Only the store's is everyone's."""
        try:
            step()
        except (LeaseLost, NotDue) as error:
            log.debug("%s", error)  # the next round learns what became of the job
        except Exception as error:
            if isinstance(error, StoreError) and not isinstance(error, DamagedLog):
                raise
            self.troubled(held, error)

    def troubled(self, held: Held, error: Exception) -> None:
        held.stranded = isinstance(error, NoRunner)
        if not held.trouble.holds(now := self._journal.now()):
            held.trouble.after_failure(now, f"job {quoted(held.job.id)} is held up", error)

    def _step(self, held: Held, actions: Sequence[Action]) -> None:
        if kills := [action for action in actions if isinstance(action, Kill)]:
            return self._kill(held, kills)
        if chores := [action for action in actions if isinstance(action, Stage | Release)]:
            return self._begin_chores(held, chores)
        match actions[0]:
            case Notify() as action if self.deliver:
                telling = partial(notify, self._journal, held.job, action, self.deliver)
                self._do_aside(held, lambda _: telling())
            case Notify():  # it is left to a handler that has the means
                held.may_notify = False
            case Map():
                self._map(held)
            case Submit() as action:
                self._submit(held, action)
            case Find() as action:
                self.record(held, self._runner(held, action).find(held.job, action))
        return None

    def _map(self, held: Held) -> None:
        job = held.job
        assert job.policy
        if job.policy not in self._unavailable:
            self._unavailable[job.policy] = self.runners.unavailable(job, job.policy)
        down = self._unavailable[job.policy]
        self._update(held, self._journal.recorder.map(job.id, unavailable=down, lease=held.lease))
        if held.job.phase is Phase.BLOCKED:
            held.stranded = True
            held.trouble.begin(self._journal.now())

    def _submit(self, held: Held, action: Submit) -> None:
        runner, host = self._runner(held, action), None
        if isinstance(runner, RunsHere):
            host = self._holdings.holder.host
            if self._must_wait(held, runner, action):
                return
            self.starts += 1
        elif held.job.created.array and action.attempt == 1 and isinstance(runner, SubmitsMany):
            self.gathered[runner_of(held.job, action.attempt)][held.job.id] = held
            held.in_line = True
            return
        if token := self._begin_submit(held, runner, action, host):
            try:
                fact = runner.submit(held.job, action, token)
            except Exception as error:
                _log_doubt(f"job {quoted(held.job.id)}", error)
            else:
                self.record(held, fact)

    def send_gathered(self, name: str) -> None:
        """A task that gets no answer is in doubt, as after a ``submit`` that raised."""
        runner, line = self.runners[name], self.gathered[name]
        assert isinstance(runner, SubmitsMany)
        begun: list[tuple[Job, Submit, str]] = []

        def begin(held: Held) -> None:
            for action in held.due(self._journal.now()):
                if isinstance(action, Submit) and (
                    token := self._begin_submit(held, runner, action)
                ):
                    begun.append((held.job, action, token))

        while (held := head(line)) and self.may_go_on(held):
            held.in_line = False
            self.guarded(held, partial(begin, held))
        answers: list[tuple[str, Event]] = []
        try:
            answers.extend(runner.submit_many(begun) if begun else ())
        except Exception as error:
            _log_doubt(f"{len(begun) - len(answers):,} tasks", error)
        self.record_each(answers)

    def _begin_submit(
        self, held: Held, runner: Runner, action: Submit, host: str | None = None
    ) -> str | None:
        """Return no token if we were overtaken. One that stands is found absent, and sent anew."""
        self._acquire(held, runner, action)
        token = self._journal.recorder.begin_submit(held.job.id, host=host, lease=held.lease)
        self._update(held, self._journal.get(held.job.id))
        attempt = held.job.attempts[-1]
        return token if (attempt.number, attempt.token) == (action.attempt, token) else None

    def _must_wait(self, held: Held, runner: RunsHere, action: Submit) -> bool:
        """First come, first served: a large job is not starved, and a round asks about one job."""
        line = self.lines[runner_of(held.job, action.attempt)]
        first = next(iter(line.values()), None)
        if first is held or head(line) is None:
            if (why := runner.lacks_room(held.job, action)) is None:
                line.pop(held.job.id, None)
                return False
            self.record(held, Pending(attempt=action.attempt, reason=why))
        line[held.job.id] = held
        held.in_line = True
        return True

    def _acquire(self, held: Held, runner: Runner, action: Action) -> None:
        if isinstance(runner, Acquires):
            acquired = runner.acquires(held.job, action.attempt)
            if isinstance(runner, RunsHere):  # so only a handler here can release it
                host = self._holdings.holder.host
                acquired = [
                    Acquired(attempt=it.attempt, resource=it.resource, node=it.node, host=host)
                    for it in acquired
                ]
            self.record(held, *acquired, lease=held.lease)

    def _kill(self, held: Held, kills: Sequence[Kill]) -> None:
        try:
            for action in kills:
                runner = self._runner(held, action)
                if held.job.created.array and isinstance(runner, KillsMany):
                    name = runner_of(held.job, action.attempt)
                    self._gathered_kills[name].append((held.job, action))
                else:
                    runner.kill(held.job, action)
        except LeaseLost:
            raise
        except Exception as error:
            what = f"job {quoted(held.job.id)} cannot be stopped yet"
            held.killing.after_failure(self._journal.now(), what, error)
        else:
            held.killing.begin(self._journal.now())

    def kill_gathered(self) -> None:
        """A kill that fails here comes due again, like one that had no effect."""
        while self._gathered_kills:
            name, kills = self._gathered_kills.popitem()
            runner, trouble = self.runners[name], self._kill_trouble[name]
            assert isinstance(runner, KillsMany)
            try:
                runner.kill_many(kills)
            except Exception as error:
                what = f"{counted(len(kills), 'task')} cannot be stopped yet"
                trouble.after_failure(self._journal.now(), what, error)
            else:
                trouble.reset()

    def _begin_chores(self, held: Held, actions: Sequence[Stage | Release]) -> None:
        chores = [(self._runner(held, action), action) for action in actions]
        if held.job.phase is Phase.STAGING_IN and isinstance(actions[-1], Stage):
            self._acquire(held, *chores[-1])
        self._do_aside(held, partial(do_chores, self._journal, held.job, chores))

    def _do_aside(self, held: Held, do: Callable[[Callable[[], bool]], list[Release]]) -> None:
        if self.threads is None:
            self._after_chores(held, do(lambda: self.may_go_on(held) and self.has_time()))
        else:
            # It may have stood in the pool's queue for long.
            wanted = partial(self.may_go_on, held)
            held.chore = self.threads.submit(lambda: do(wanted) if wanted() else [])

    def collect(self, held: Held) -> None:
        assert held.chore
        chore, held.chore = held.chore, None
        self._after_chores(held, chore.result())

    def _after_chores(self, held: Held, not_ours: Sequence[Release]) -> None:
        held.not_ours = held.not_ours.union(not_ours)
        self._update(held, self._journal.get(held.job.id))

    def _runner(self, held: Held, action: Action) -> Runner:
        runner = self.runners[runner_of(held.job, action.attempt)]
        if not self.can_reach(held, runner):
            raise LeaseLost(f"job {quoted(held.job.id)} is tied to {held.job.host}")
        return runner

    def can_reach(self, held: Held, runner: Runner) -> bool:
        """Asked about another machine's attempt, a local runner would report that it is gone."""
        if held.job.host in (None, self._holdings.holder.host) or not isinstance(runner, RunsHere):
            return True
        held.stranded = True
        return False

    def record(self, held: Held, *facts: Event, lease: Lease | None = None) -> None:
        """Polls repeat themselves, and a repeat must not cost a visit to the store."""
        if any(not isinstance(fact, Event) or admit(held.job, fact) for fact in facts):
            self._update(held, self._journal.recorder.record(held.job.id, *facts, lease=lease))

    def record_each(self, news: Sequence[tuple[str, Event]]) -> None:
        for job_id, fact in news:
            if held := self._holdings.get(job_id):
                self.guarded(held, partial(self.record, held, fact))

    def _update(self, held: Held, job: Job) -> None:
        self.moved |= job.seq != held.job.seq
        held.update(job)


def _log_doubt(what: str, error: Exception) -> None:
    log.warning("%s: submission in doubt: %s", what, in_words(error))
    log.debug("submit raised", exc_info=error)


def head(line: Line) -> Held | None:
    """Return the first job that still waits, forgetting those ahead of it."""
    while line:
        first = next(iter(line.values()))
        if first.in_line and not first.lost:
            return first
        line.popitem(last=False)
    return None
