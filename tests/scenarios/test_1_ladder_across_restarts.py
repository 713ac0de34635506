"""Galaxy: the ladder that a restart forgets."""

from datetime import timedelta

from lifecycle import Destination, Resources, Rule, events
from tests.scenarios.site import gib, policy

RUNGS = [4, 8, 16, 32, 64, 128, 256]
DYNAMIC = policy('destinations.dynamic = { mapper = "ladder" }')
WALLTIMES = policy("""
    defaults.walltime = "10min"
    tools.trinity.walltime = "1day"
    rules = [{ cause = "walltime", walltime = ["10min", "1day", "1week"] }]
""")


def ladder(job):
    rung = RUNGS[len(job.attempts)]
    return Destination(
        id=f"slurm_{rung}",
        resources=Resources(memory=gib(rung)),
        params={"native": f"--mem={rung}G"},
        env={"RUNG": str(rung)},
        rules=[Rule(cause="oom", to="dynamic", delay="1min")] if rung != RUNGS[-1] else [],
    )


def test_a_mapper_with_its_own_rules_and_environment_climbs_all_seven_rungs(site):
    site.register(ladder=ladder)
    job = site.job(DYNAMIC)
    job.always(events.OutOfMemory)
    assert job.given("memory") == [gib(rung) for rung in RUNGS]
    assert [attempt.destination.env for attempt in job.attempts] == [
        {"RUNG": str(rung)} for rung in RUNGS
    ]
    assert job.reason == "the tool ran out of memory at 256 GiB"


def test_a_mappers_rules_hold_in_a_process_that_lacks_the_mapper(site):
    site.register(ladder=ladder)
    job = site.running_job(DYNAMIC)
    site.register()
    job.runs_out_of_memory()
    assert job.phase == "backoff"
    assert job.sleeps() == timedelta(minutes=1)
    assert job.is_mapped().phase == "blocked"
    assert 'mapper "ladder" is not registered in this process' in job.reason
    site.register(ladder=ladder)
    assert job.is_mapped().destination.id == "slurm_8"


def test_the_mapper_runs_when_the_retry_comes_due_and_once_per_attempt(site):
    calls = []

    def watched(job):
        calls.append((site.now, [dict(attempt.destination.params) for attempt in job.attempts]))
        return ladder(job)

    site.register(ladder=watched)
    job = site.running_job(DYNAMIC).runs_out_of_memory().runs().runs_out_of_memory()
    job.is_mapped()
    assert len(calls) == 2
    job.sleeps()
    job.is_mapped().is_mapped()
    assert calls[2:] == [(site.now, [{"native": "--mem=4G"}, {"native": "--mem=8G"}])]
    assert job.tags.count("mapped") == 3


def test_a_mapper_that_raises_blocks_its_job_alone(site):
    site.register(ladder=lambda job: 1 / (job.tool != "odd") and ladder(job))
    odd, other = site.job(DYNAMIC, tool="odd"), site.job(DYNAMIC)
    assert odd.is_mapped().phase == "blocked"
    assert "raised ZeroDivisionError" in odd.reason
    assert other.is_mapped().phase == "mapped"


def test_a_tool_enters_the_walltime_ladder_at_its_own_rung(site):
    long, short = site.job(WALLTIMES, tool="trinity"), site.job(WALLTIMES, tool="cat")
    long.always(events.WalltimeExceeded)
    short.always(events.WalltimeExceeded)
    assert long.given("walltime") == [timedelta(days=1), timedelta(weeks=1)]
    assert short.given("walltime") == [timedelta(minutes=10), *long.given("walltime")]
    assert long.phase == short.phase == "failed"
    assert "its ladder has no higher rung" in long.reason


def test_two_destinations_that_send_the_job_to_each_other_stop_at_the_limit(site):
    job = site.job(
        policy("""
        limits.attempts = 5
        destinations.a.rules = [{ cause = "aborted", to = "b" }]
        destinations.b.rules = [{ cause = "aborted", to = "a" }]
    """)
    )
    job.always(events.Aborted)
    assert job.route == ["a", "b", "a", "b", "a"]
    assert job.reason == "the attempt was aborted, and the job has reached limits.attempts (5)"


def test_no_param_environment_value_or_delay_leaks_into_the_next_attempt(site):
    job = site.job(
        policy("""
        [destinations.a]
        params = { queue = "short", scratch = true }
        env = { TMPDIR = "/fast" }
        rules = [{ cause = "oom", to = "b", delay = "5min" }]
        [destinations.b]
        params = { queue = "long" }
        rules = [{ cause = "oom", to = "c" }]
        [destinations.c]
    """)
    )
    assert job.always(events.OutOfMemory) == [300, 0]
    assert [(a.destination.params, a.destination.env) for a in job.attempts[1:]] == [
        ({"queue": "long"}, {}),
        ({}, {}),
    ]
