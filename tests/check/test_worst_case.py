"""What a check reports is held against jobs that go through `decide`, with nothing remembered."""

from datetime import timedelta

import attrs
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from lifecycle import Cause
from lifecycle.analysis.check import check_policy
from lifecycle.analysis.check.walk import delays, walk
from lifecycle.testing.strategies import policies

TOOLS = st.sampled_from(["small", "big"])
FEWER = settings(max_examples=settings().max_examples // 2)


def figures(log):
    """Measure a job. None stands for an amount that is never set, or for no bound."""
    given = [attempt.resources for attempt in log.job.attempts]
    unbounded = any(each.walltime is None for each in given)
    held = [each.walltime * (each.cores or 1) for each in given if each.walltime]
    return {
        "attempts": len(given),
        "memory": max((each.memory for each in given if each.memory), default=None),
        "walltime": max((each.walltime for each in given if each.walltime), default=None),
        "delay": sum(delays(log), timedelta(0)),
        "core_hours": None if unbounded else sum(held, timedelta(0)) / timedelta(hours=1),
    }


def assert_within(log, worst):
    for name, value in figures(log).items():
        most = getattr(worst, name).value
        if name == "core_hours":
            assert most is None or value <= most
        else:
            assert value is None or value <= most, name


def behaviour_of(policy, tool):
    check = check_policy(policy, tool=tool)
    assume(check.complete)  # a rare policy has too many histories
    return check.behaviours[0]


@given(policies(mappers=False), TOOLS, st.randoms(use_true_random=True))
def test_no_history_exceeds_the_worst_case(policy, tool, dice):
    behaviour = behaviour_of(policy, tool)
    named = [cause for _, rule in policy.all_rules() for cause in rule.cause]
    failures = [*named * 8, *Cause, "exit:1", "exit:104"]
    outages = [f"down:{destination.id}" for destination in policy.destinations]
    for _ in range(4):
        assert_within(walk(policy, tool, dice.choices(failures, k=10)), behaviour.worst)
        log = walk(policy, tool, dice.choices(failures + outages * 3, k=14))
        assert_within(log, behaviour.worst_in_outage or behaviour.worst)


@given(policies(mappers=False, evidence=False), TOOLS)
def test_some_history_reaches_each_figure(policy, tool):
    behaviour = behaviour_of(policy, tool)
    for worst in filter(None, (behaviour.worst, behaviour.worst_in_outage)):
        for name in "attempts", "memory", "walltime", "delay", "core_hours":
            peak = getattr(worst, name)
            assert figures(walk(policy, tool, peak.history or ()))[name] == peak.value, name


@FEWER
@given(policies(mappers=False, evidence=False), TOOLS)
def test_every_history_of_a_short_job_is_within_it(policy, tool):
    policy = attrs.evolve(policy, limits=attrs.evolve(policy.limits, attempts=3))
    worst = behaviour_of(policy, tool).worst
    causes = sorted({cause for _, rule in policy.all_rules() for cause in rule.cause})
    pending = [()]
    while pending:
        log = walk(policy, tool, history := pending.pop())
        assert_within(log, worst)
        if log.job.phase == "succeeded" and len(history) < 2:
            pending += [(*history, cause) for cause in causes]


@FEWER
@given(policies(mappers=False, evidence=False), TOOLS)
def test_a_ladder_is_what_a_job_climbs(policy, tool):
    for ladder in behaviour_of(policy, tool).ladders:
        log = walk(policy, tool, [ladder.cause] * 11)
        assert [(r.destination, r.resources) for r in ladder.rungs] == [
            (attempt.destination.id, attempt.resources) for attempt in log.job.attempts
        ]
        assert [rung.delay for rung in ladder.rungs[1:]] == delays(log)[: len(ladder.rungs[1:])]
