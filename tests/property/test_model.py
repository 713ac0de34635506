"""The journal beside a model of one policy, written from the design and sharing no code with it.

The declared machine is driven too, by the triggers that the model names.
"""

from datetime import UTC, datetime, timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from lifecycle import Journal, Policy, actions, events
from lifecycle.core.machine import build_machine
from lifecycle.store.memory import MemoryStore

HOURS = [1, 24, 168]
ENDINGS = {
    "oom": events.OutOfMemory,
    "walltime": events.WalltimeExceeded,
    "preempted": lambda attempt: events.Aborted(attempt=attempt, cause="preempted"),
    "tool_error": lambda attempt: events.Exited(attempt=attempt, exit_code=1),
    "succeeded": lambda attempt: events.Exited(attempt=attempt, exit_code=0),
}
ALIVE = ("submitting", "queued", "running")
OVER = ("succeeded", "failed", "cancelled")


class Model:
    def __init__(self, doublings, cap, limit):
        self.doublings, self.cap, self.limit = doublings, cap, limit
        self.machine = build_machine()
        self.gib, self.hours, self.spot = 2, 1, True
        self.attempts = []
        self.debts = {}
        self.renew()

    def renew(self):
        self.used = self.doubled = self.preemptions = 0

    def fire(self, *triggers):
        for trigger in triggers:
            self.machine.trigger(trigger)

    def left(self, cause):
        by_rule = {
            "oom": sum(self.gib * 2**n < self.cap for n in range(self.doublings - self.doubled)),
            "walltime": len(HOURS) - 1 - HOURS.index(self.hours),
            "preempted": 2 - self.preemptions,
        }
        to_open = self.machine.state in ("new", "backoff")
        return min(by_rule.get(cause, 0), self.limit - self.used - to_open)

    def end(self, outcome):
        if self.machine.state == "cancelling":
            self.fire("confirm_cancel")
        elif outcome == "succeeded":
            self.fire("end", "succeed")
        elif not self.left(outcome):
            self.fire("end", "fail")
        else:
            self.fire("end", "retry")
            self.escalate(outcome)

    def escalate(self, cause):
        if cause == "oom":
            self.gib, self.doubled = min(self.gib * 2, self.cap), self.doubled + 1
        elif cause == "walltime":
            self.hours = HOURS[HOURS.index(self.hours) + 1]
        else:
            self.preemptions += 1
            self.spot &= self.preemptions < 2


class JournalAgainstModel(RuleBasedStateMachine):
    @initialize(doublings=st.integers(0, 4), cap=st.integers(2, 20), limit=st.integers(1, 7))
    def create(self, doublings, cap, limit):
        self.model = Model(doublings, cap, limit)
        self.store, self.now = MemoryStore(), datetime(2026, 1, 1, tzinfo=UTC)
        self.facts = []
        self.restart()
        policy = Policy(
            limits={"attempts": limit, "memory": f"{cap}GiB"},
            destinations={"spot": {"preemptible": True}, "demand": {}},
            rules=[
                {"cause": "oom", "retries": doublings, "memory": "x2", "delay": "1min"},
                {"cause": "walltime", "walltime": [f"{hours}h" for hours in HOURS]},
                {"cause": "preempted", "retries": 1},
                {"cause": "preempted", "retries": 1, "preemptible": "never"},
            ],
        )
        self.journal.create("1", policy, memory="2GiB", walltime="1h")

    @property
    def phase(self):
        return self.model.machine.state

    @property
    def number(self):
        return len(self.model.attempts)

    def record(self, fact):
        self.facts.append(fact)
        self.journal.record("1", fact)

    @rule()
    def restart(self):
        self.journal = Journal(self.store, clock=lambda: self.now)

    @precondition(lambda self: self.phase in ("new", "backoff", "mapped", *ALIVE[:2]))
    @rule(steps=st.integers(1, 4))
    def advance(self, steps):
        model = self.model
        self.now += timedelta(minutes=1)
        for _ in range(steps):
            if self.phase in ("new", "backoff"):
                self.journal.map("1")
                model.fire("map")
                model.attempts.append(("spot" if model.spot else "demand", model.gib, model.hours))
                model.used += 1
            elif self.phase == "mapped":
                self.journal.begin_submit("1")
                model.fire("intend")
            elif self.phase == "submitting":
                self.record(events.Submitted(attempt=self.number, external_id=f"{self.number}"))
                model.fire("submit")
            elif self.phase == "queued":
                self.record(events.Started(attempt=self.number))
                model.fire("start")

    @precondition(lambda self: self.phase in (*ALIVE, "cancelling"))
    @rule(outcome=st.sampled_from([*ENDINGS, "oom", "oom", "preempted"]))
    def end(self, outcome):
        self.record(ENDINGS[outcome](attempt=self.number))
        self.model.end(outcome)

    @precondition(lambda self: self.number > 1)
    @rule(outcome=st.sampled_from(list(ENDINGS)))
    def contradict_an_earlier_attempt(self, outcome):
        self.record(ENDINGS[outcome](attempt=self.number - 1))

    @precondition(lambda self: self.facts)
    @rule(data=st.data())
    def repeat(self, data):
        self.record(data.draw(st.sampled_from(self.facts)))

    @precondition(lambda self: self.phase in ALIVE)
    @rule(node=st.sampled_from("ab"))
    def acquire(self, node):
        self.record(events.Acquired(attempt=self.number, resource="scratch", node=node))
        self.model.debts[node] = self.number

    @precondition(lambda self: self.owed())
    @rule()
    def release(self):
        node, attempt = min(self.owed())
        self.record(events.Released(attempt=attempt, resource="scratch", node=node))
        del self.model.debts[node]

    @precondition(lambda self: self.phase not in (*OVER, "cancelling") and self.number % 3 == 2)
    @rule()
    def cancel(self):
        alive = self.phase in ALIVE
        self.journal.record("1", events.CancelRequested())
        self.model.fire("cancel", *([] if alive else ["confirm_cancel"]))

    @precondition(lambda self: self.phase in OVER)
    @rule()
    def reopen(self):
        self.journal.record("1", events.Reopened())
        self.model.fire("reopen")
        self.model.renew()

    def owed(self):
        in_use = self.number if self.phase in (*ALIVE, "cancelling") else None
        return {debt for debt in self.model.debts.items() if debt[1] != in_use}

    @invariant()
    def agree(self):
        job, model = self.journal.get("1"), self.model
        assert job.phase == self.phase
        assert model.attempts == [
            (
                a.destination.id,
                a.resources.memory.mib / 1024,
                a.resources.walltime / timedelta(hours=1),
            )
            for a in job.attempts
        ]
        hopeless = self.phase in (*OVER, "cancelling")
        for cause, left in job.retries_left.items():
            assert left == (0 if hopeless else model.left(cause))
        releases = [a for a in job.due(self.now) if isinstance(a, actions.Release)]
        assert {(release.node, release.attempt) for release in releases} == self.owed()
        assert job.settled == (self.phase in OVER and not model.debts)


TestJournalAgainstModel = JournalAgainstModel.TestCase
TestJournalAgainstModel.settings = settings(
    max_examples=settings.default.max_examples // 2, stateful_step_count=40
)
