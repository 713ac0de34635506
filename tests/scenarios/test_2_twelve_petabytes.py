"""Galaxy with TPV: six gigabytes become twelve petabytes."""

import pytest

from lifecycle import Destination, PolicyError, Resources, events
from tests.scenarios.site import gib, policy

SITE = policy("""
    defaults.memory = "6GB"
    defaults.env._JAVA_OPTIONS = "-Xmx{memory_mib}m"
    [[rules]]
    cause = "oom"
    when = "memory_limit_reached and attempt <= 3"
    memory = "x2"
    delay = "attempt * 30"
""")
MAPPED = policy("""
    limits.memory = "1TiB"
    destinations.tpv.mapper = "scaling"
    rules = [{ cause = "oom" }]
""")


def test_the_sites_rule_gives_four_runs(site):
    job = site.job(SITE)
    assert job.always(events.OutOfMemory) == [30, 60, 90]
    assert job.given("memory") == [gib(6), gib(12), gib(24), gib(48)]
    assert job.phase == "failed"


def test_the_22nd_job_still_starts_at_six(site):
    for _ in range(21):
        assert site.running_job(SITE).runs_out_of_memory().next_request.memory == gib(12)
    assert site.running_job(SITE).given("memory") == [gib(6)]


def test_a_java_heap_grows_with_the_memory(site):
    job = site.running_job(SITE).runs_out_of_memory().runs()
    heaps = [attempt.destination.env["_JAVA_OPTIONS"] for attempt in job.attempts]
    assert heaps == ["-Xmx6144m", "-Xmx12288m"]


@pytest.mark.parametrize("size", [6, 6.0, "6", 12884901888])
def test_a_size_with_no_unit_is_refused(site, size):
    with pytest.raises(PolicyError, match=r"memory: .* has no unit"):
        site.job(SITE, memory=size)
    with pytest.raises(PolicyError, match="has no unit"):
        Resources(memory=size)
    assert not list(site.journal.unsettled())


def compounding(job):
    had = job.destination.resources.memory if job.attempts else gib(6)
    return Destination(id="slurm", resources=Resources(memory=had * 2 ** len(job.attempts)))


def test_a_mappers_answer_above_the_limit_never_reaches_a_scheduler(site):
    site.register(scaling=compounding)
    job = site.job(MAPPED)
    job.always(events.OutOfMemory)
    assert job.given("memory") == [gib(6), gib(12), gib(48), gib(384)]
    assert job.reason == (
        'mapper "scaling" chose "slurm", but memory 6 TiB is above limits.memory of 1 TiB'
    )


def test_a_hosts_choice_is_held_to_the_same_limit(site):
    job = site.job(MAPPED).is_mapped(destination=Destination(id="x", resources={"memory": "12PB"}))
    assert job.reason == 'the host chose "x", but memory 12 PiB is above limits.memory of 1 TiB'


def test_replay_shows_how_memory_was_derived_and_where_it_jumped(site, cli):
    site.register(scaling=compounding)
    ruled, mapped = site.job(SITE), site.job(MAPPED)
    ruled.always(events.OutOfMemory)
    mapped.always(events.OutOfMemory)
    doubled, compounded = (
        " ".join(cli("replay", site.path, job.id).stdout.split()) for job in (ruled, mapped)
    )
    assert "6 GiB x 2 = 12 GiB" in doubled
    assert "24 GiB x 2 = 48 GiB" in doubled
    assert "jump" not in doubled.lower()
    assert "scaling" in compounded
    assert "jump" in compounded.lower()
