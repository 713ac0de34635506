from datetime import timedelta

import pytest

from tests.real.hosts import wait_for

SPOT_ONLY = "[destinations.spot]\npreemptible = true\n"


def test_preemption_spends_its_own_budget_and_falls_back_to_on_demand(toil):
    toil.plan(a={"faults": ["KILLED", "MEMLIMIT", "LOST", "KILLED", "LOST"]})
    assert toil.run("--retryCount=0") == 0
    assert toil.on_spot("a") == [True, True, True, True, False, False]
    assert toil.sizes("a") == [100, 100, 200, 200, 200, 200]
    assert toil.outcomes("a") == [
        *("preempted", "oom", "preempted", "preempted", "node_lost", "succeeded")
    ]
    first, second, *_ = toil.job("a").attempts
    assert second.mapped_at - first.ended_at >= timedelta(seconds=1)
    assert "Retry 1 of 1 by rules[2], for preempted" in toil.replay("a")


def test_stock_toil_has_one_budget_for_every_cause(toil):
    toil.plan(a={"faults": ["KILLED", "KILLED"], "needs": 200})
    assert toil.run_stock("--retryCount=2", "--doubleMem=True", "--defaultMemory=100Mi") == 1
    assert toil.sizes("a") == [100, 100, 100]
    assert toil.on_spot("a") == [False] * 3  # and keeps a job off spot nodes unless it asks


def test_stock_toil_never_falls_back(toil):
    toil.plan(a={"faults": ["LOST"] * 12 + ["FAILED"], "asks": {"preemptible": True}})
    toil.run_stock("--retryCount=0", "--enableUnlimitedPreemptibleRetries=True")
    assert toil.on_spot("a") == [True] * 13


def test_a_delay_stalls_no_other_job(toil):
    toil.policy = toil.policy.replace('"1s"', '"1h"')
    toil.plan(
        root={},
        held={"parent": "root", "faults": ["LOST"]},
        b={"parent": "root"},
        c={"parent": "b"},
    )
    # The leader looks for missing jobs whenever it is idle, and kills one at the third look.
    leader = toil.start(*toil.options(), "--rescueJobsFrequency=1", "--statusWait=1")
    wait_for(lambda: (job := toil.job("c")) and job.phase == "succeeded")
    rounds = toil.log.count("jobs are running")
    wait_for(lambda: toil.log.count("jobs are running") > rounds + 1)
    held = toil.job("held")
    assert held.phase == "backoff"
    assert held.attempts[0].ended_at < toil.job("c").created_at
    assert "missing" not in toil.log
    assert "delay 1 h" in toil.replay("held")

    leader.terminate()
    leader.wait(timeout=60)
    assert toil.job("held").reason == "cancelled by Toil: the leader stopped"


def test_with_no_policy_a_job_may_use_either_kind_of_node(toil):
    toil.policy = None
    toil.plan(a={"faults": ["LOST"] * 4, "asks": {"memory": None}})
    assert toil.run("--defaultMemory=150Mi") == 0
    assert toil.on_spot("a") == [True, True, True, True, False]
    assert set(toil.sizes("a")) == {150}


def test_a_job_that_no_declared_node_may_take_says_so(toil):
    toil.policy = SPOT_ONLY
    toil.plan(root={}, picky={"parent": "root", "asks": {"preemptible": False}})
    assert toil.run() == 1
    assert (toil.on_spot("root"), toil.on_spot("picky")) == ([True], [])
    assert toil.log.count("Drop preemptible=False from the job, or declare an on-demand") == 1
    assert 'spot: it is preemptible, and the job has preemptible = "never"' in toil.replay("picky")


def test_on_slurm_the_state_gives_the_cause_and_the_destination_the_partition(toil, slurm):
    submissions = slurm("PREEMPTED", "OUT_OF_MEMORY", "NODE_FAIL")
    toil.policy = toil.policy.replace("retries = 2", "retries = 0")
    toil.plan(a={})
    assert toil.run(wraps="slurm") == 0
    assert toil.outcomes("a") == ["preempted", "oom", "node_lost", "succeeded"]
    last = [dict(flag.partition("=")[::2] for flag in flags) for flags in submissions()]
    assert [(flags["--partition"], flags["--mem"]) for flags in last] == [
        *(("spot", "100"), ("normal", "100"), ("normal", "200"), ("normal", "200"))
    ]
    assert all("--no-requeue" in flags for flags in last)
    assert toil.seen("a") == [[200, "200"]]
    assert "job 9002 ended as OUT_OF_MEMORY" in toil.log  # the leader still finds Slurm's files
    assert "job 9001 of the scheduler" in toil.replay("a")


@pytest.mark.parametrize("option", ["--slurmTime=1:00:00", "--slurmArgs=--nice -t 60 -A lab"])
def test_slurms_options_set_the_first_walltime_and_defeat_no_rule_in_silence(toil, slurm, option):
    submissions = slurm("TIMEOUT")
    toil.policy += '[[rules]]\ncause = "walltime"\nwalltime = "x2"\n'
    toil.plan(a={"asks": {"walltime": 60}})
    assert toil.run(option, "--slurmAllocateMem=False", wraps="slurm") == 0
    times = [flag for flags in submissions() for flag in flags if flag.startswith(("--time", "-t"))]
    assert times == ["--time=0:3600", "--time=0:7200"]
    assert ("--nice -A lab" in " ".join(submissions()[0])) == ("Args" in option)
    assert toil.log.count("rules cannot grow memory: with --slurmAllocateMem=False") == 1


def test_a_job_that_someone_cancels_in_slurm_is_not_run_again(toil, slurm):
    submissions = slurm("CANCELLED")
    toil.plan(a={})
    assert toil.run(wraps="slurm") == 1
    assert (toil.job("a").phase, len(submissions())) == ("cancelled", 1)
