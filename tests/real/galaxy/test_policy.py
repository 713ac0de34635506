"""A site governs by a policy, with TPV beside our rule, and loses its handler and its store."""

import signal

import pytest

from tests.real.galaxy.server import outcomes

GIB = 1024
FIRST = ("climber", "placed", "doubter")
TO_OUR_RULE = {"environment": "lifecycle"}
DOWN = "The lifecycle store is down, so jobs wait"


@pytest.fixture(scope="module")
def galaxy(site):
    site.store = site.root / "data/mounted_late/lifecycle.db"
    site.configure(
        "galaxy.yml, with a policy",
        "job_conf.yml, with a policy",
        job_conf={"execution": {"environments": {"on_stock": {"resubmit": [TO_OUR_RULE]}}}},
        lifecycle_store="mounted_late/lifecycle.db",
    )
    site.start()
    site.submit("climber", "tpv", "hold-2", need=12 * GIB)
    site.submit("placed", "lifecycle", "hold-2", need=4 * GIB)
    site.submit("doubter", "tpv", "hold-1", need=6 * GIB)
    site.wait("TPV's choice", lambda: f"({site.id('doubter')}) Dispatching to cli" in site.log())
    site.while_down = {"start": {site.row(name)["state"] for name in FIRST}}
    site.store.parent.mkdir()

    site.running("climber", 2)
    site.running("placed", 2)
    site.running("doubter", 1)
    site.switch("doubter", "stall").touch()
    site.switch("doubter", "hold-1").unlink()
    site.wait("its second sbatch", lambda: len(site.submissions("doubter")) == 2)
    site.kill()
    assert site.row("doubter")["job_runner_external_id"] is None
    site.release("doubter")

    with site.store_down():
        site.start()
        site.release("climber")
        last = max(site.submissions("climber"))
        site.wait("its failure", lambda: f"/{last}) Terminated" in site.log())
        site.submit("newcomer", "tpv", fates="1")
        site.wait("its offer", lambda: f"({site.id('newcomer')}) Dispatching" in site.log())
        site.while_down["restart"] = [site.row(name)["state"] for name in ("climber", "newcomer")]
    site.release("placed")
    site.submit("greedy", "tpv")
    site.submit("capped", "tpv", need=4 * GIB)
    site.submit("exhausted", "tpv", need=100 * GIB)
    site.submit("slow", "lifecycle", fates="TIMEOUT,NODE_FAIL,TIMEOUT,TIMEOUT")
    site.submit("evicted", "drmaa", fates="PREEMPTED")
    site.submit("joiner", "on_stock", fates="TIMEOUT,OUT_OF_MEMORY")
    site.submit("static", "mem_1g", need=2 * GIB)
    site.submit("computed", "doubling", fates="OUT_OF_MEMORY,NODE_FAIL,1")
    return site


def test_jobs_wait_while_the_store_is_down(galaxy):
    assert galaxy.while_down == {"start": {"new"}, "restart": ["running", "new"]}
    assert DOWN in galaxy.log()
    assert outcomes(galaxy.settled("newcomer")) == [("tpv_small", "tool_error")]


def test_tpv_climbs_to_four_times_its_memory_across_a_kill(galaxy, cli):
    job = galaxy.settled("climber")
    assert galaxy.end("climber") == "ok"
    assert galaxy.runs("climber") == [
        ("3072", "1", "3"),
        ("6144", "2", "6.0"),
        ("12288", "3", "12.0"),
    ]
    assert outcomes(job) == [("tpv_small", "oom"), ("tpv_small", "oom"), ("tpv_large", "succeeded")]
    told = galaxy.replay(cli, "climber")
    assert "3 GiB x 2 = 6 GiB" in told
    assert "6 GiB x 2 = 12 GiB" in told


def test_the_user_reads_why_a_job_was_resubmitted(galaxy):
    galaxy.settled("climber")
    assert galaxy.info("climber") == (
        "Resubmitted after attempt 2 (memory 6 GiB x 2 = 12 GiB): "
        "the tool ran out of memory at 6 GiB."
    )


def test_a_kill_during_a_retrys_sbatch_doubles_nothing(galaxy, cli):
    job = galaxy.settled("doubter")
    assert (job.phase, galaxy.memory("doubter")) == ("succeeded", [3 * GIB, 6 * GIB])
    assert [attempt.external_id for attempt in job.attempts] == [*galaxy.submissions("doubter")]
    assert galaxy.replay(cli, "doubter").count("3 GiB x 2 = 6 GiB") >= 1


def test_tpvs_choice_is_held_to_the_limits(galaxy):
    job = galaxy.settled("greedy")
    assert "memory 100 GiB is above limits.memory of 64 GiB" in job.reason
    assert job.reason in galaxy.info("greedy")
    assert galaxy.submissions("greedy") == {}


@pytest.mark.parametrize(("name", "size"), [("capped", "3 GiB"), ("static", "1 GiB")])
def test_an_attempt_that_failed_is_not_repeated_when_galaxy_gives_no_more(galaxy, name, size):
    assert f"memory {size} is no more than the {size} that failed" in galaxy.settled(name).reason
    assert len(galaxy.runs(name)) == 1


def test_the_budget_ends_the_climb(galaxy):
    galaxy.settled("exhausted")
    assert galaxy.memory("exhausted") == [3 * GIB, 6 * GIB, 12 * GIB, 24 * GIB]
    assert galaxy.info("exhausted") == (
        "Given up after attempt 4: the tool ran out of memory at 24 GiB, "
        "and rules[0] has used its 3 retries."
    )


def test_the_policy_places_a_job_and_its_heap_grows_with_it(galaxy):
    assert galaxy.settled("placed").phase == "succeeded"
    assert galaxy.runs("placed") == [
        ("1024", "1", "-Xmx922m"),
        ("2048", "2", "-Xmx1843m"),
        ("4096", "3", "-Xmx3686m"),
    ]


def test_the_policy_moves_a_job_up_its_walltime_ladder_and_to_another_runner(galaxy):
    job = galaxy.settled("slow")
    assert outcomes(job) == [
        ("short", "walltime"),
        ("long", "node_lost"),
        ("long", "walltime"),
        ("long", "walltime"),
    ]
    scripts = [(galaxy.spool / f"{each}.sh").read_text() for each in galaxy.submissions("slow")]
    asked = ["-t 10\n", "--time=1440\n", "--time=1440\n", "--time=10080\n"]
    assert all(flag in script for flag, script in zip(asked, scripts, strict=True))


def test_a_preemption_under_drmaa_is_told_as_such(galaxy):
    job = galaxy.settled("evicted")
    assert outcomes(job) == [("drmaa", "preempted"), ("drmaa", "succeeded")]
    assert job.attempts[0].retry.rule == "rules[2]"


def test_a_computed_rule_goes_ahead_of_the_policys(galaxy):
    job = galaxy.settled("computed")
    rules = [attempt.retry.rule for attempt in job.attempts[:2]]
    assert rules == ["destinations.made_1024.rules[0]", "rules[2]"]


def test_a_job_that_galaxy_resubmits_to_our_rule_comes_under_the_policy(galaxy):
    assert outcomes(galaxy.settled("joiner")) == [("short", "oom"), ("short", "succeeded")]
    assert galaxy.memory("joiner") == [GIB, GIB, 2 * GIB]


def test_a_job_has_its_user_and_the_size_of_its_inputs(galaxy):
    galaxy.submit("reader", "lifecycle", sources=["climber", "placed"])
    job = galaxy.settled("reader")
    assert (job.created.labels["user"], job.input_size.bytes) == ("tester", 2 * len("done\n"))
    assert galaxy.job("placed").input_size is None


def test_a_site_can_go_back_to_observing(galaxy):
    galaxy.submit("returner", "mem_1g", "hold-1", need=2 * GIB)
    galaxy.running("returner", 1)
    assert galaxy.kill(how=signal.SIGTERM) == 0
    galaxy.configure(lifecycle_store=str(galaxy.store))
    galaxy.start()
    galaxy.release("returner")
    assert galaxy.settled("returner").phase == "succeeded"
    assert galaxy.memory("returner") == [GIB, 2 * GIB]
    galaxy.submit("seen_reader", "mem_1g", sources=["returner"])
    job = galaxy.settled("seen_reader")
    assert (job.observed, job.input_size.bytes) == (True, len("done\n"))


def test_nothing_of_ours_has_raised(galaxy):
    assert galaxy.tracebacks() == []
