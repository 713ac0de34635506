from datetime import timedelta

import pytest

from lifecycle import Cause, Destination, Resources
from lifecycle import events as e
from lifecycle.core.request import Request
from lifecycle.core.retry import EVIDENCE, attempts_left, cause_variables
from lifecycle.core.standing import Standing
from lifecycle.core.values import replace
from tests.core.story import DOUBLE_MEMORY, RETRY_ABORTS, T0, after, gib, governed, policy


def failed_once(rule, more="", **asked):
    job = governed(f"rules = [{{ cause = 'oom', {rule} }}]\n{more}", **asked)
    return job.ends(e.OutOfMemory)


def test_a_retry_records_all_that_its_rule_changes_and_the_arithmetic():
    rule = """name = "all", memory = "x1.5", walltime = "+30min", to = "b", \
        preemptible = "never", elsewhere = true, delay = "90s" """
    job = failed_once(
        rule, "destinations = { a = {}, b = {} }", memory="4G", walltime="1h", cores=2
    )
    assert job.last.retry == e.RetryScheduled(
        attempt=1,
        cause="oom",
        rule="all",
        request=Request(memory="6G", walltime="90m", cores=2, destination="b", preemptible="never"),
        not_before=after(90),
        outgrown=Resources(memory="4G", walltime="1h"),
        to="b",
        elsewhere=True,
        steps=(
            "to b",
            "preemptible: never",
            "elsewhere",
            "memory 4 GiB x 1.5 = 6 GiB",
            "walltime 1 h + 30 min = 1 h 30 min",
            "delay 90 s",
        ),
    )
    assert job.at(89).maps().new == ()
    assert job.at(90).maps().destination.id == "b"


def test_a_bare_rule_changes_nothing_and_waits_for_nothing():
    job = governed(RETRY_ABORTS, memory="4G")
    request = job.next_request
    assert job.ends(e.Aborted).last.retry == e.RetryScheduled(
        attempt=1, cause="aborted", rule="rules[0]", request=request, not_before=T0
    )


def test_rules_are_tried_from_the_destination_over_the_tool_to_the_policy():
    job = governed("""
    rules = [{ cause = "walltime" }, { cause = ["oom", "aborted"], retries = 2 }]
    tools."b*".rules = [{ cause = "oom", retries = 1 }, { cause = "oom", retries = 0 }]
    destinations.d.rules = [{ cause = "oom", retries = 1 }]
    """)
    granted = [job.ends(kind).last.retry for kind in [e.Aborted, *[e.OutOfMemory] * 3]]
    own, tool = "destinations.d.rules[0]", 'tools."b*".rules'
    assert [retry.rule for retry in granted] == ["rules[1]", own, f"{tool}[0]", "rules[1]"]
    used = {own: "has used its 1 retry", f"{tool}[0]": "has used its 1 retry"}
    used[f"{tool}[1]"] = "grants no retries"
    assert granted[-1].passed_over == used
    used["rules[1]"] = "has used its 2 retries"
    why = "; ".join(f"{rule} {why}" for rule, why in used.items())
    reason = f"the tool ran out of memory, and {why}"
    assert job.ends(e.OutOfMemory).verdict == e.Failed(reason=reason, cause="oom", passed_over=used)


def test_the_attempt_limit_ends_a_job_whose_rule_would_go_on():
    job = governed(
        "limits.attempts = 2\nrules = [{ cause = 'oom', retries = 0 }, { cause = 'oom' }]"
    )
    job.ends(e.OutOfMemory).ends(e.OutOfMemory)
    assert job.reason == "the tool ran out of memory, and the job has reached limits.attempts (2)"
    assert job.verdict.passed_over == {"rules[0]": "grants no retries"}


def test_no_reopening_gives_more_than_a_thousand_attempts():
    job = governed(RETRY_ABORTS)
    job.job = replace(job.job, standing=replace(job.standing, attempt=998))
    assert job.ends(e.Aborted).phase == "backoff"
    assert job.ends(e.Aborted).reason == (
        "the attempt was aborted, and the job has had 1000 attempts, the most that any job may"
    )
    assert job.refuses(e.Reopened) == "the job has had the limit of 1,000 attempts"
    assert attempts_left(policy(), Standing(tool="", request=Request(), used=11)) == 0


def test_a_condition_that_is_false_or_fails_passes_its_rule_over():
    job = governed("""rules = [
        { cause = "oom", when = "attempt > 1" },
        { cause = "oom", when = "1 / 0" },
        { cause = "oom", when = "attempt == 1" },
    ]""").ends(e.OutOfMemory)
    assert job.last.retry.passed_over == {
        "rules[0]": 'needs "attempt > 1", which is false',
        "rules[1]": 'needs "1 / 0", which failed: "1 / 0" cannot be evaluated: division by zero.',
    }


def test_a_condition_knows_the_attempt_that_failed():
    known = (
        "[tool, destination, attempt, retry, memory_mib, walltime_minutes, cores, gpus, exit_code, "
        "signal, seconds_running, seconds_since_queued, tool_detected_failure]"
    )
    values = "['bwa', 'local', 2, 1, 1024, 60, 3, 4, 75, 9, 20, 30, True]"
    text = (
        f'rules = [{{ cause = "oom" }}, {{ cause = "tool_error", when = "{known} == {values}" }}]'
    )
    job = governed(text, memory="1G", walltime="1h", cores=3, gpus=4).ends(e.OutOfMemory).queues()
    job.at(10).hears(e.Started).at(30).hears(e.Exited, exit_code=75, signal=9)
    assert job.phase == "backoff"
    assert set(job.last.evidence()) == set(EVIDENCE)


def test_retry_counts_the_rules_own_grants_in_conditions_delays_and_templates():
    job = failed_once(
        "when = 'retry < 3', delay = 'retry * 10 * memory_limit_reached'", env={"R": "{retry}"}
    )
    assert job.wake_at == after(10)
    assert job.at(10).ends(e.OutOfMemory).wake_at == after(30)
    assert job.at(30).ends(e.OutOfMemory).phase == "failed"
    job.hears(e.Reopened).maps()
    assert [attempt.destination.env["R"] for attempt in job.attempts] == [*"0120"]


@pytest.mark.parametrize("cause", Cause)
def test_galaxys_names_for_a_cause(cause):
    assert cause_variables(cause) == {
        "memory_limit_reached": cause == "oom",
        "walltime_reached": cause == "walltime",
        "tool_detected_failure": cause == "tool_error",
        "unknown_error": cause in ("preempted", "node_lost", "aborted", "unknown"),
        "tool_timelimit_reached": False,
        "any_failure": True,
        "any_potential_job_failure": True,
    }


@pytest.mark.parametrize(
    ("delay", "seconds", "step"),
    [
        ("attempt * 30", 30, "delay attempt * 30 = 30 s"),
        ("attempt / 2", 0.5, "delay attempt / 2 = 0.5 s"),
        ("attempt - 5", 0, "delay attempt - 5 = 0 s"),
        ("10 ** 99", 36_500 * 86_400, "delay 10 ** 99 = 36500 days"),
        ("tool", 0, "no delay, since tool is not a number of seconds"),
        ("float('nan')", 0, "no delay, since float('nan') is not a number of seconds"),
        (
            "1 / 0",
            0,
            'no delay, since 1 / 0 failed: "1 / 0" cannot be evaluated: division by zero.',
        ),
    ],
)
def test_a_delay_is_bounded_and_a_mistake_in_it_loses_no_job(delay, seconds, step):
    retry = failed_once(f'delay = "{delay}"').last.retry
    assert (retry.not_before - T0, retry.steps) == (timedelta(seconds=seconds), (step,))


@pytest.mark.parametrize(
    ("growth", "more", "had", "step"),
    [
        ("['2G', '4G', '9G']", "", "4G", "4 GiB up the ladder = 9 GiB"),
        ("['2G', '4G']", "", None, "unset up the ladder = 2 GiB"),
        ("'x2'", "limits.memory = '8G'", "4G", "4 GiB x 2 = 8 GiB"),
        ("'x2'", "limits.memory = '6G'", "4G", "4 GiB x 2 = 8 GiB, cut to 6 GiB, limits.memory"),
        (
            "'x2'",
            "limits.memory = '6G'\ndestinations.d.max.memory = '5G'",
            "4G",
            "4 GiB x 2 = 8 GiB, cut to 5 GiB, the most on a destination that fits the job",
        ),
        (
            "'+1G'",
            "destinations = { a.resources.memory = '6G', b = {} }",
            "1G",
            "6 GiB + 1 GiB = 7 GiB",
        ),
    ],
)
def test_growth_starts_from_what_was_given_and_names_its_cut(growth, more, had, step):
    assert failed_once(f"memory = {growth}", more, memory=had).last.retry.steps == (
        f"memory {step}",
    )


@pytest.mark.parametrize(
    ("rule", "more", "why"),
    [
        ("memory = ['2G', '4G']", "", "memory beyond 4 GiB: its ladder has no higher rung"),
        ("memory = 'x2'", "limits.memory = '4G'", "memory beyond 4 GiB, limits.memory"),
        (
            "memory = 'x2', to = 'off'",
            "destinations = { on = {}, off.enabled = false }",
            "memory beyond 4 GiB, the most on a destination that fits the job",
        ),
        (
            "memory = 'x2', walltime = 'x2'",
            "limits.memory = '4G'",
            "memory beyond 4 GiB, limits.memory and "
            "cannot grow walltime: the attempt had no amount to start from",
        ),
    ],
)
def test_a_rule_that_can_grow_nothing_does_not_apply(rule, more, why):
    assert failed_once(rule, more, memory="4G").verdict.passed_over == {
        "rules[0]": f"cannot grow {why}"
    }


def test_growth_ends_where_durations_do():
    assert failed_once("walltime = 'x2'", walltime="36500 days").verdict.passed_over == {
        "rules[0]": "cannot grow walltime beyond 36500 days, the most that can be asked"
    }


def test_a_rule_that_can_grow_one_of_two_applies():
    job = failed_once("memory = '4G', walltime = 'x2'", memory="4G", walltime="1h")
    assert job.last.retry.outgrown == Resources(walltime="1h")
    assert job.last.retry.steps == (
        "walltime 1 h x 2 = 2 h",
        "cannot grow memory beyond 4 GiB: its ladder has no higher rung",
    )


@pytest.mark.parametrize(("to", "route"), [("", ["a", "b"]), (", to = 'a'", ["a", "b", "a"])])
def test_only_a_rule_that_names_it_sends_a_job_back_to_what_it_outgrew(to, route):
    job = governed(
        f"""
        rules = [{{ cause = "oom", memory = "x2" }}, {{ cause = "walltime", walltime = "x2"{to} }}]
        destinations = {{ a.resources.memory = "4G", b.max.walltime = "1h" }}
        """,
        walltime="1h",
    )
    job.ends(e.OutOfMemory).ends(e.WalltimeExceeded).maps()
    assert [attempt.destination.id for attempt in job.attempts] == route


@pytest.mark.parametrize(("named", "grown"), [("hosts own", 8), (None, 5)])
def test_growth_on_a_hosts_own_destination_is_not_cut_by_the_policys(named, grown):
    job = governed(
        DOUBLE_MEMORY + "\ndestinations.d.max.memory = '5G'", memory="4G", destination=named
    )
    job.maps(choice=Destination(id="x")).hears(e.OutOfMemory)
    assert job.next_request.memory == gib(grown)


def test_what_one_rule_outgrew_offers_nothing_to_another():
    job = governed(
        """
        rules = [{ cause = "oom", memory = "x2" }, { cause = "walltime", walltime = "x4" }]
        destinations = { a.resources.memory = "4G", b.max.walltime = "2h" }
        """,
        walltime="1h",
    )
    job.ends(e.OutOfMemory).ends(e.WalltimeExceeded)
    assert job.next_request.walltime == timedelta(hours=2)


def test_what_a_job_outgrew_is_remembered_past_another_rules_retry():
    job = governed("""
    rules = [{ cause = "oom", memory = "x2" }, { cause = "aborted" }]
    destinations = { a.resources.memory = "4G", b = {} }
    """)
    assert job.ends(e.OutOfMemory).ends(e.Aborted).maps().destination.id == "b"
