"""The rounds in which a handler carries out due actions.

A round renews the leases, claims jobs, polls each runner once, and then does what is due until
its time is up. What is due comes from the logs alone, so the first round after a crash is like
any other.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from attrs import asdict

from lifecycle.core.actions import Expire, Watch
from lifecycle.core.errors import DamagedLog, StoreError, UnknownJob, quoted
from lifecycle.core.events import Event, Expired, Subscribed
from lifecycle.core.job import Job
from lifecycle.core.vocabulary import Phase
from lifecycle.handler.holdings import Held, Holdings
from lifecycle.handler.registry import NoRunner, Registry, runner_of
from lifecycle.handler.runner import Runner
from lifecycle.handler.steps import Line, Steps, head
from lifecycle.handler.waiting import Backoff, Span, log
from lifecycle.journal import Journal
from lifecycle.store.base import StoreGone

_ROUND = timedelta(seconds=1)
_OTHERS_TURN = timedelta(seconds=2)
_MOST_STARTS = 32  # on this machine, before we look for attempts that have ended
_LONG_LINE = 1_000
_UNBEGUN = (Phase.NEW, Phase.BLOCKED, Phase.BACKOFF, Phase.MAPPED)

News = list[tuple[str, Event]]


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
        self.steps = Steps(journal, Registry(runners), holdings)
        self._journal = journal
        self._on_change = on_change
        # Jobs with something to do: those that have begun an attempt, and those that have not.
        self._under_way: Line = OrderedDict()
        self._unbegun: Line = OrderedDict()
        self._polled: dict[str, Span] = {}
        self._poll_trouble: dict[str, Backoff] = defaultdict(Backoff)
        self._store_trouble = Backoff(longest=timedelta(seconds=8))
        self._others_turn = Span(journal.now(), timedelta(0))
        self._claiming = False  # the last round found more jobs to claim

    def close(self) -> None:
        """Hand the jobs back, and leave their attempts running."""
        try:
            self.holdings.hand_back()
        except StoreError as error:
            log.debug("the leases are left to run out: %s", error)

    def round(self) -> bool:
        self.steps.moved = self.idle = False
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
        self.idle = not self.steps.moved and all(
            _is_at_rest(held) or self._why_stuck(held) for held in self.holdings
        )
        return self.steps.moved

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
        crowded = any(map(head, self.steps.lines.values())) and any(
            other.host != holdings.holder.host for other in holdings.others
        )
        waiting = sum(map(len, self.steps.lines.values()))
        busy = crowded or self._under_way or self._unbegun or waiting >= _LONG_LINE
        # Even then some claims go on, or a dead handler's jobs and other runners' would starve.
        self._claiming = bool(self._unbegun)
        if (renewed or not busy) and not self._others_turn.covers(now):
            self.steps.moved |= holdings.claim()
            self._claiming = holdings.has_more_to_claim
        self.steps.moved |= holdings.refresh()
        if holdings.only is not None:
            return
        spare = []
        if crowded:
            spare += [
                held for line in self.steps.lines.values() for held in list(line.values())[1:]
            ]
        if renewed and holdings.others and (stranded := [h for h in holdings if h.is_for_others]):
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
                    if why := self.steps.runners.why_absent(name):
                        self.steps.troubled(held, NoRunner(why))
                    elif self.steps.can_reach(held, self.steps.runners[name]):
                        watched[name].append((held.job, action))
        for name, submissions in watched.items():
            news, is_whole = self._ask(name, submissions)
            self.steps.record_each(news)
            if is_whole:
                self._expire(submissions, answered={job_id for job_id, _ in news})

    def _expire(self, polled: Sequence[tuple[Job, Watch]], answered: Collection[str]) -> None:
        """A runner leaves out a job that it could not ask about, and an unchanged unknown state."""
        now, expired = self._journal.now(), []
        for job, _ in polled:
            held = self.holdings.get(job.id)
            if held and held.wake_at and (job.id in answered or job.attempts[-1].unrecognized):
                due = (action for action in held.due(now) if isinstance(action, Expire))
                expired += [(job.id, Expired(**asdict(action))) for action in due]
        self.steps.record_each(expired)

    def _ask(self, name: str, submissions: Sequence[tuple[Job, Watch]]) -> tuple[News, bool]:
        now, runner, trouble = (
            self._journal.now(),
            self.steps.runners[name],
            self._poll_trouble[name],
        )
        if trouble.holds(now) or (name in self._polled and self._polled[name].covers(now)):
            return [], False
        news: News = []
        is_whole = False
        try:
            for job_id, fact in runner.poll(submissions):
                news.append((job_id, fact))
        except Exception as error:
            trouble.after_failure(self._journal.now(), f"cannot poll runner {quoted(name)}", error)
        else:
            trouble.reset()
            is_whole = True
        interval = getattr(runner, "poll_interval", timedelta(0))
        self._polled[name] = Span(self._journal.now(), interval)
        return news, is_whole

    # Doing

    def _work(self, began: datetime) -> None:
        now = self._journal.now()
        # However many jobs there are to look at, half of the time is left for moving them.
        self.steps.begin_turn(Span(now, max(_ROUND, now - began)))
        if self.steps.deliver:
            new = (held.job for held in self.holdings if not held.job.subscribed)
            self.steps.record_each([(job.id, Subscribed()) for job in new])
        for held in self.holdings:
            if held.chore and held.chore.done():
                self.steps.guarded(held, partial(self.steps.collect, held))
            if not held.in_line and held.to_do(now):
                unbegun = held.job.phase in _UNBEGUN and not held.job.cleanup_owed
                (self._unbegun if unbegun else self._under_way)[held.job.id] = held
        # Finishing comes before starting. Each gets a step, however long the others take.
        self._work_off(self._under_way)
        for line in list(self.steps.lines.values()):
            for _ in range(_MOST_STARTS):
                if not ((first := head(line)) and self.steps.may_go_on(first)):
                    break
                self.steps.advance(first)
                if first.in_line or not self.steps.has_time():
                    break
        self._work_off(self._unbegun)
        self.steps.kill_gathered()
        for name, tasks in list(self.steps.gathered.items()):
            more_to_come = self._claiming or self._unbegun
            if head(tasks) and (not more_to_come or len(tasks) >= _LONG_LINE):
                self.steps.send_gathered(name)

    def _work_off(self, agenda: Line) -> None:
        self.steps.starts = 0
        while agenda and self.holdings.are_fresh():
            _, held = agenda.popitem(last=False)
            if self.steps.may_go_on(held):
                self.steps.advance(held)
            if not self.steps.has_time() or self.steps.starts >= _MOST_STARTS:
                break
        self.steps.moved |= bool(agenda)


def _may_be_alive(job: Job) -> bool:
    return bool(job.strays or (job.attempts and job.attempts[-1].may_be_alive))


def _is_at_rest(held: Held) -> bool:
    """Clean-up that has failed may go on failing for days, so it keeps no handler busy."""
    job = held.job
    if held.chore or held.stranded:
        return not held.chore
    if job.verdict is None or job.strays:
        return False
    if held.may_notify and job.notices and not job.notices[0].tries:
        return False
    others = {(release.node, release.resource) for release in held.not_ours}
    return all(debt.tries or (debt.node, debt.resource) in others for debt in job.cleanup_owed)
