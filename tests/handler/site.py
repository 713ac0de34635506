"""Real handlers around a scheduler and a clock that the test moves."""

import time
from datetime import UTC, datetime, timedelta

from lifecycle import Handler, Journal, Policy, events
from lifecycle.store.memory import MemoryStore

POLICY = Policy(
    defaults={"memory": "1GiB"},
    destinations={"cluster": {"runner": "fake"}},
    rules=[{"cause": "oom", "retries": 3, "memory": "x2"}, {"cause": "aborted", "delay": "1h"}],
)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def settle(*handlers):
    """Do rounds until nothing moves."""
    for _ in range(100):
        if not any([handler.round() for handler in handlers]):  # noqa: C419, each gets its round
            return
    raise AssertionError("the handlers never came to rest")


class Crash(BaseException):
    """The handler's process ends here."""


class Scheduler:
    """It is the judge: *ran* lists each time that a tool started."""

    def __init__(self):
        self.ran = []
        self.claims = {}
        self.endings = {}
        self.polls = []
        self.kills = []

    def submit(self, job, action, token):
        if token not in self.claims:
            self.ran.append((job.id, action.attempt))
            self.claims[token] = f"{job.id}.{action.attempt}"
        return self._claimed(action.attempt, token)

    def find(self, job, action):
        self.claims.setdefault(action.token, None)
        return self._claimed(action.attempt, action.token)

    def poll(self, watched):
        self.polls.append(len(watched))
        for job, action in watched:
            kind, evidence = self.endings.get(action.external_id, (events.Started, {}))
            yield job.id, kind(attempt=action.attempt, external_id=action.external_id, **evidence)

    def kill(self, job, action):
        self.kills.append(action.external_id)

    def end(self, external_id, kind=None, **evidence):
        self.endings[external_id] = (kind, evidence) if kind else (events.Exited, {"exit_code": 0})

    def _claimed(self, attempt, token):
        if self.claims[token] is None:
            return events.NotSubmitted(attempt=attempt, token=token)
        return events.Submitted(attempt=attempt, external_id=self.claims[token], token=token)


class Machine(Scheduler):
    """Runs jobs on its handler's host, so many at a time."""

    def __init__(self, slots=1):
        super().__init__()
        self.slots = slots

    def lacks_room(self, job, action):
        return "it is full" if len(self.ran) - len(self.endings) >= self.slots else None


class Site:
    def __init__(self):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.store = MemoryStore(lambda: self.now)
        self.journal = self.open()
        self.scheduler = Scheduler()

    def open(self):
        return Journal(self.store, clock=lambda: self.now)

    def handler(self, runner=None, **options):
        return Handler(self.open(), {"fake": runner or self.scheduler}, **options)

    def submit(self, *ids, policy=POLICY, **details):
        for job_id in ids:
            self.journal.create(job_id, policy, command=["tool"], **details)

    def wait(self, **span):
        self.now += timedelta(**span)

    def __getitem__(self, job_id):
        return self.journal.get(job_id)
