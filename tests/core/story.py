"""One job, driven through the reducers alone: no store, and a clock that moves when told to."""

import tomllib
from datetime import UTC, datetime, timedelta

import pytest

from lifecycle import InvalidFact, Policy, PolicyError, Size
from lifecycle import events as e
from lifecycle.core.decide import decide, decide_placement, decide_submission
from lifecycle.core.events import Fact
from lifecycle.core.evolve import begin
from lifecycle.core.request import Request

T0 = datetime(2026, 1, 1, tzinfo=UTC)
RETRY_ABORTS = "rules = [{ cause = 'aborted' }]"
DOUBLE_MEMORY = "rules = [{ cause = 'oom', memory = 'x2' }]"


def policy(text=""):
    return Policy(**tomllib.loads(text))


def gib(count):
    return Size(count * 2**30)


def after(seconds):
    return T0 + timedelta(seconds=seconds)


def refusal(call, *arguments, **options):
    with pytest.raises(PolicyError) as raised:
        call(*arguments, **options)
    return str(raised.value)


def governed(text="", *, tool="bwa", files=(), input_size=None, **asked):
    rules, asked = policy(text), Request(**asked)
    request = rules.request_for(tool, asked, input_size)
    files = dict(files, input_size=input_size)
    return Story(e.Created(tool=tool, policy=rules, asked=asked, request=request, **files))


def observed(**asked):
    return Story(e.Created(tool="bwa", request=Request(**asked)))


class Story:
    """Reads like its Job. *new* is what the last call appended."""

    def __init__(self, created):
        self.job, self.now, self.new = begin("42", created, T0), T0, ()

    def __getattr__(self, name):
        return getattr(self.job, name)

    def _takes(self, step):
        self.job, self.new = step
        return self

    @property
    def last(self):
        return self.job.attempts[-1]

    @property
    def todo(self):
        return list(self.job.due(self.now))

    @property
    def owed(self):
        return [(debt.attempt, debt.node, debt.resource) for debt in self.job.cleanup_owed]

    def at(self, seconds):
        self.now = after(seconds)
        return self

    def maps(self, **options):
        return self._takes(decide_placement(self.job, self.now, **options))

    def claims(self, token="t1", host=None):
        return self._takes(decide_submission(self.job, self.now, token, host))

    def hears(self, kind, **fields):
        if issubclass(kind, Fact):
            fields.setdefault("attempt", self.job.standing.attempt)
        return self._takes(decide(self.job, kind(**fields), self.now))

    def ignores(self, kind, **fields):
        before = self.job
        return self.hears(kind, **fields).new == () and self.job == before

    def refuses(self, kind, **fields):
        with pytest.raises(InvalidFact) as raised:
            self.hears(kind, **fields)
        place, problem = f'job "42": {kind.tag}: ', str(raised.value)
        assert problem.startswith(place)
        return problem.removeprefix(place)

    def queues(self):
        number = self.maps().last.number
        self.claims(f"t{number}")
        return self.hears(e.Submitted, external_id=f"900{number}", token=f"t{number}")

    def runs(self, node="n1"):
        return self.queues().hears(e.Started, nodes=[node])

    def ends(self, kind, **fields):
        return self.maps().hears(kind, **fields)
