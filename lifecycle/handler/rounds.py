"""The rounds in which a handler carries out due actions.

A round renews the leases, claims jobs, polls each runner once, and then does what is due until
its time is up. What is due comes from the logs alone, so the first round after a crash is like
any other. Only mapping, acquiring and beginning a submission need the lease: all else is safe to
repeat. A handler may lose a lease without noticing, so nothing else may count on having it.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from lifecycle.core.actions import Action, Find, Kill, Map, Release, Stage, Submit, Watch
from lifecycle.core.admit import admit
from lifecycle.core.errors import DamagedLog, NotDue, StoreError, UnknownJob, quoted
from lifecycle.core.events import Acquired, Event, Pending
from lifecycle.core.job import Job
from lifecycle.core.policy import Policy
from lifecycle.core.vocabulary import Phase
from lifecycle.handler.chores import ChoreThreads, do_chores
from lifecycle.handler.holdings import Held, Holdings
from lifecycle.handler.registry import NoRunner, Registry, runner_of
from lifecycle.handler.runner import Acquires, Runner, RunsHere
from lifecycle.handler.waiting import Backoff, Span, in_words, log
from lifecycle.journal import Journal
from lifecycle.store.base import Lease, LeaseLost, StoreGone

_ROUND = timedelta(seconds=1)
_OTHERS_TURN = timedelta(seconds=2)
_MOST_STARTS = 32  # on this machine, before we look for attempts that have ended
_LONG_LINE = 1_000
_UNBEGUN = (Phase.NEW, Phase.BLOCKED, Phase.BACKOFF, Phase.MAPPED)

Line = OrderedDict[str, Held]


class Rounds:
    """The interface for our own commands and the simulation. Hosts use `Handler`."""

    def __init__(
        self,
        journal: Journal,
        runners: Mapping[str, Runner],
        holdings: Holdings,
        on_change: Callable[[Job], object] | None = None,
    ) -> None:
        self.holdings = holdings
        self.idle = False
        self.outage: StoreError | None = None
        self.stopping = False
        self.threads: ChoreThreads | None = None  # without them, chores are done in the round
        self._journal = journal
        self._runners = Registry(runners)
        self._on_change = on_change
        # Jobs with something to do: those that have begun an attempt, and those that have not.
        self._under_way: Line = OrderedDict()
        self._unbegun: Line = OrderedDict()
        self._lines: dict[str, Line] = defaultdict(OrderedDict)  # they wait for room, by runner
        self._unavailable: dict[Policy, dict[str, str]] = {}
        self._polled: dict[str, Span] = {}
        self._poll_trouble: dict[str, Backoff] = defaultdict(Backoff)
        self._store_trouble = Backoff(longest=timedelta(seconds=8))
        self._others_turn = Span(journal.now(), timedelta(0))
        self._turn = Span(journal.now(), _ROUND)
        self._moved = False
        self._starts = 0

    def close(self) -> None:
        """Hand the jobs back, and leave their attempts running."""
        try:
            self.holdings.hand_back()
        except StoreError as error:
            log.debug("the leases are left to run out: %s", error)

    def round(self) -> bool:
        self._moved = self.idle = False
        if self._store_trouble.holds(began := self._journal.now()):
            return False
        try:
            self._take_stock()
            self._poll()
            if not self.holdings.are_fresh():
                self._take_stock()
            self._work(began)
            self._tell_of_changes()
        except StoreGone:
            raise  # no wait will bring it back
        except StoreError as error:
            self.outage = error
            self._store_trouble.after_failure(self._journal.now(), "waiting for the store", error)
            return False
        if self.outage:
            log.info("the store is back")
            self._store_trouble.reset()
            self.outage = None
        self.idle = not self._moved and all(
            _is_at_rest(held) or self._why_stuck(held) for held in self.holdings
        )
        return self._moved

    def stuck(self) -> dict[str, str]:
        """Return the jobs that count as idle only because their runner keeps failing, and how."""
        return {held.job.id: why for held in self.holdings if (why := self._why_stuck(held))}

    def _why_stuck(self, held: Held) -> str | None:
        """Say what has kept failing for so long that it will hardly mend itself."""
        if held.chore or _is_at_rest(held):
            return None
        job = held.job
        watched = [attempt for attempt, _ in job.strays]
        watched += [it.number for it in job.attempts[-1:] if it.may_be_alive and not it.in_doubt]
        troubles = [held.trouble, *(self._poll_trouble[runner_of(job, it)] for it in watched)]
        return next(filter(None, (trouble.lasting_problem for trouble in troubles)), None)

    def _tell_of_changes(self) -> None:
        dropped = self.holdings.dropped
        if self._on_change:
            for held in dropped:  # a job's last step ends its lease
                with suppress(UnknownJob, DamagedLog):
                    held.update(self._journal.get(held.job.id))
            for held in (*dropped, *self.holdings):
                if held.told_seq != held.job.seq:
                    held.told_seq = held.job.seq
                    try:
                        self._on_change(held.job)
                    except Exception:
                        log.exception("job %s: on_change raised", quoted(held.job.id))
        dropped.clear()

    # Which jobs are ours

    def _take_stock(self) -> None:
        holdings, now = self.holdings, self._journal.now()
        renewed = holdings.renew()
        # Jobs that wait for room here could be running on another machine.
        crowded = any(map(_head, self._lines.values())) and any(
            other.host != holdings.holder.host for other in holdings.others
        )
        waiting = sum(map(len, self._lines.values()))
        busy = crowded or self._under_way or self._unbegun or waiting >= _LONG_LINE
        # Even then some claims go on, or a dead handler's jobs and other runners' would starve.
        if (renewed or not busy) and not self._others_turn.covers(now):
            self._moved |= holdings.claim()
        self._moved |= holdings.refresh()
        if holdings.only is not None:
            return
        spare = []
        if crowded:
            spare += [held for line in self._lines.values() for held in list(line.values())[1:]]
        if renewed and holdings.others and (stranded := [h for h in holdings if h.stranded]):
            spare += stranded
            self._others_turn = Span(now, _OTHERS_TURN)
        movable = (held for held in spare if held.job.host != holdings.holder.host)
        if ids := [held.job.id for held in movable if not (held.lost or held.chore)]:
            holdings.hand_back(ids)

    # Watching

    def _poll(self) -> None:
        now = self._journal.now()
        watched: dict[str, list[tuple[Job, Watch]]] = defaultdict(list)
        for held in self.holdings:
            if held.in_line or not _may_be_alive(held.job):
                continue
            for action in held.due(now):
                if isinstance(action, Watch):
                    name = runner_of(held.job, action.attempt)
                    if why := self._runners.why_absent(name):
                        self._troubled(held, NoRunner(why))
                    elif self._can_reach(held, self._runners[name]):
                        watched[name].append((held.job, action))
        for name, submissions in watched.items():
            for job_id, fact in self._ask(name, submissions):
                if watcher := self.holdings.get(job_id):
                    self._guarded(watcher, partial(self._record, watcher, fact))

    def _ask(self, name: str, submissions: Sequence[tuple[Job, Watch]]) -> list[tuple[str, Event]]:
        now, runner, trouble = self._journal.now(), self._runners[name], self._poll_trouble[name]
        if trouble.holds(now) or (name in self._polled and self._polled[name].covers(now)):
            return []
        news: list[tuple[str, Event]] = []
        try:
            for job_id, fact in runner.poll(submissions):
                news.append((job_id, fact))
        except Exception as error:
            trouble.after_failure(self._journal.now(), f"cannot poll runner {quoted(name)}", error)
        else:
            trouble.reset()
        interval = getattr(runner, "poll_interval", timedelta(0))
        self._polled[name] = Span(self._journal.now(), interval)
        return news

    # Doing

    def _work(self, began: datetime) -> None:
        now = self._journal.now()
        # However many jobs there are to look at, half of the time is left for moving them.
        self._turn = Span(now, max(_ROUND, now - began))
        self._unavailable.clear()
        for held in self.holdings:
            if held.chore and held.chore.done():
                self._guarded(held, partial(self._collect, held))
            if not held.in_line and held.to_do(now):
                unbegun = held.job.phase in _UNBEGUN and not held.job.cleanup_owed
                (self._unbegun if unbegun else self._under_way)[held.job.id] = held
        # Finishing comes before starting. Each gets a step, however long the others take.
        self._work_off(self._under_way)
        for line in list(self._lines.values()):
            for _ in range(_MOST_STARTS):
                if not ((first := _head(line)) and self._may_go_on(first)):
                    break
                self._advance(first)
                if first.in_line or not self._has_time():
                    break
        self._work_off(self._unbegun)

    def _work_off(self, agenda: Line) -> None:
        self._starts = 0
        while agenda and self.holdings.are_fresh():
            _, held = agenda.popitem(last=False)
            if self._may_go_on(held):
                self._advance(held)
            if not self._has_time() or self._starts >= _MOST_STARTS:
                break
        self._moved |= bool(agenda)

    def _has_time(self) -> bool:
        return self._turn.covers(self._journal.now()) and not self.stopping

    def _may_go_on(self, held: Held) -> bool:
        return not (held.lost or self.stopping) and self.holdings.are_fresh()

    def _advance(self, held: Held) -> None:
        """Take the job as far as it goes without waiting."""
        held.in_line = False
        while actions := held.to_do(self._journal.now()):
            seq = held.job.seq
            self._guarded(held, partial(self._step, held, actions))
            if held.job.seq == seq or held.in_line or not self._may_go_on(held):
                break
            if not self._has_time():
                break

    def _guarded(self, held: Held, step: Callable[[], object]) -> None:
        """Keep one job's trouble from the others. Only the store's is everyone's."""
        try:
            step()
        except (LeaseLost, NotDue) as error:
            log.debug("%s", error)  # the next round learns what became of the job
        except Exception as error:
            if isinstance(error, StoreError) and not isinstance(error, DamagedLog):
                raise
            self._troubled(held, error)

    def _troubled(self, held: Held, error: Exception) -> None:
        held.stranded = isinstance(error, NoRunner)
        if not held.trouble.holds(now := self._journal.now()):
            held.trouble.after_failure(now, f"job {quoted(held.job.id)} is held up", error)

    def _step(self, held: Held, actions: Sequence[Action]) -> None:
        if kills := [action for action in actions if isinstance(action, Kill)]:
            return self._kill(held, kills)
        if chores := [action for action in actions if isinstance(action, Stage | Release)]:
            return self._begin_chores(held, chores)
        match actions[0]:
            case Map():
                self._map(held)
            case Submit() as action:
                self._submit(held, action)
            case Find() as action:
                self._record(held, self._runner(held, action).find(held.job, action))
        return None

    def _map(self, held: Held) -> None:
        job = held.job
        assert job.policy
        if job.policy not in self._unavailable:
            self._unavailable[job.policy] = self._runners.unavailable(job, job.policy)
        down = self._unavailable[job.policy]
        self._update(held, self._journal.recorder.map(job.id, unavailable=down, lease=held.lease))
        if held.job.phase is Phase.BLOCKED:
            held.stranded = True
            held.trouble.begin(self._journal.now())

    def _submit(self, held: Held, action: Submit) -> None:
        runner, host = self._runner(held, action), None
        if isinstance(runner, RunsHere):
            host = self.holdings.holder.host
            if self._must_wait(held, runner, action):
                return
            self._starts += 1
        self._acquire(held, runner, action)
        token = self._journal.recorder.begin_submit(held.job.id, host=host, lease=held.lease)
        self._update(held, self._journal.get(held.job.id))
        attempt = held.job.attempts[-1]
        if (attempt.number, attempt.token) != (action.attempt, token):
            return  # we were overtaken. A token that still stands is found absent and sent anew.
        try:
            fact = runner.submit(held.job, action, token)
        except Exception as error:
            log.warning("job %s: submission in doubt: %s", quoted(held.job.id), in_words(error))
            log.debug("submit raised", exc_info=True)
        else:
            self._record(held, fact)

    def _must_wait(self, held: Held, runner: RunsHere, action: Submit) -> bool:
        """First come, first served: a large job is not starved, and a round asks about one job."""
        line = self._lines[runner_of(held.job, action.attempt)]
        first = next(iter(line.values()), None)
        if first is held or _head(line) is None:
            if (why := runner.lacks_room(held.job, action)) is None:
                line.pop(held.job.id, None)
                return False
            self._record(held, Pending(attempt=action.attempt, reason=why))
        line[held.job.id] = held
        held.in_line = True
        return True

    def _acquire(self, held: Held, runner: Runner, action: Action) -> None:
        if isinstance(runner, Acquires):
            acquired = runner.acquires(held.job, action.attempt)
            if isinstance(runner, RunsHere):  # so only a handler here can release it
                host = self.holdings.holder.host
                acquired = [
                    Acquired(attempt=it.attempt, resource=it.resource, node=it.node, host=host)
                    for it in acquired
                ]
            self._record(held, *acquired, lease=held.lease)

    def _kill(self, held: Held, kills: Sequence[Kill]) -> None:
        try:
            for action in kills:
                self._runner(held, action).kill(held.job, action)
        except LeaseLost:
            raise
        except Exception as error:
            what = f"job {quoted(held.job.id)} cannot be stopped yet"
            held.killing.after_failure(self._journal.now(), what, error)
        else:
            held.killing.begin(self._journal.now())

    def _begin_chores(self, held: Held, actions: Sequence[Stage | Release]) -> None:
        chores = [(self._runner(held, action), action) for action in actions]
        if held.job.phase is Phase.STAGING_IN and isinstance(actions[-1], Stage):
            self._acquire(held, *chores[-1])
        do = partial(do_chores, self._journal, held.job, chores)
        if self.threads is None:
            self._after_chores(held, do(lambda: self._may_go_on(held) and self._has_time()))
        else:
            # It may have stood in the pool's queue for long.
            wanted = partial(self._may_go_on, held)
            held.chore = self.threads.submit(lambda: do(wanted) if wanted() else [])

    def _collect(self, held: Held) -> None:
        assert held.chore
        chore, held.chore = held.chore, None
        self._after_chores(held, chore.result())

    def _after_chores(self, held: Held, not_ours: Sequence[Release]) -> None:
        held.not_ours = held.not_ours.union(not_ours)
        self._update(held, self._journal.get(held.job.id))

    def _runner(self, held: Held, action: Action) -> Runner:
        runner = self._runners[runner_of(held.job, action.attempt)]
        if not self._can_reach(held, runner):
            raise LeaseLost(f"job {quoted(held.job.id)} is tied to {held.job.host}")
        return runner

    def _can_reach(self, held: Held, runner: Runner) -> bool:
        """Asked about another machine's attempt, a local runner would report that it is gone."""
        if held.job.host in (None, self.holdings.holder.host) or not isinstance(runner, RunsHere):
            return True
        held.stranded = True
        return False

    def _record(self, held: Held, *facts: Event, lease: Lease | None = None) -> None:
        """Polls repeat themselves, and a repeat must not cost a visit to the store."""
        if any(not isinstance(fact, Event) or admit(held.job, fact) for fact in facts):
            self._update(held, self._journal.recorder.record(held.job.id, *facts, lease=lease))

    def _update(self, held: Held, job: Job) -> None:
        self._moved |= job.seq != held.job.seq
        held.update(job)


def _head(line: Line) -> Held | None:
    """Return the first job that still waits, forgetting those ahead of it."""
    while line:
        first = next(iter(line.values()))
        if first.in_line and not first.lost:
            return first
        line.popitem(last=False)
    return None


def _may_be_alive(job: Job) -> bool:
    return bool(job.strays or (job.attempts and job.attempts[-1].may_be_alive))


def _is_at_rest(held: Held) -> bool:
    """Clean-up that has failed may go on failing for days, so it keeps no handler busy."""
    job = held.job
    if held.chore or held.stranded:
        return not held.chore
    if job.verdict is None or job.strays:
        return False
    others = {(release.node, release.resource) for release in held.not_ours}
    return all(debt.tries or (debt.node, debt.resource) in others for debt in job.cleanup_owed)
