import signal

from tests.real.hosts import wait_for


def test_memory_grows_to_the_cap_and_running_out_fails_that_job_alone(toil):
    toil.policy = toil.policy.replace('memory = "600MiB"', "")
    toil.plan(
        root={},
        greedy={"parent": "root", "needs": 700},
        fits={"parent": "root", "needs": 500},
        after={"parent": "fits"},
    )
    assert toil.run("--maxMemory=600Mi", "--retryCount=3") == 1
    assert toil.sizes("greedy") == toil.sizes("fits") == [100, 200, 400, 600]
    assert toil.seen("fits") == [[600, "600"]]
    assert toil.job("after").phase == "succeeded"
    assert "Finished toil run with" in toil.log
    assert "InsufficientSystemResources" not in toil.log
    assert "cannot grow memory beyond 600 MiB" in toil.replay("greedy")
    assert "400 MiB x 2 = 800 MiB, cut to 600 MiB" in toil.replay("fits")


def test_stock_toil_never_tries_the_cap_and_ends_the_leader(toil):
    toil.plan(a={"needs": 500})
    toil.run_stock("--retryCount=5", "--doubleMem=True", "--maxMemory=600Mi", "--defaultMemory=1Mi")
    assert toil.sizes("a") == [100, 200, 400]
    assert "InsufficientSystemResources" in toil.log
    assert "Finished toil run" not in toil.log


def test_an_unrelated_failure_leaves_memory_alone_and_a_memory_error_does_not(toil):
    toil.plan(a={"errors": ["ValueError", "MemoryError"]})
    assert toil.run(wraps="single_machine") == 0
    assert toil.seen("a") == [[100, "100"], [100, "100"], [200, "200"]]
    assert toil.outcomes("a") == ["tool_error", "oom", "succeeded"]
    assert 'stderr has "MemoryError"' in toil.replay("a")


def test_stock_toil_raises_memory_after_any_failure(toil):
    toil.plan(a={"faults": ["FAILED", "FAILED"]})
    toil.run_stock("--defaultMemory=1Gi")
    assert toil.sizes("a") == [100, 1024]


def test_a_restart_after_a_crash_resumes_the_ladder_and_the_budget(toil):
    toil.policy = toil.policy.replace('memory = "x2"', 'memory = "+100MiB"\nretries = 3')
    toil.plan(a={"faults": ["MEMLIMIT", "MEMLIMIT", "CRASH_LEADER"], "needs": 600})
    assert toil.run() == -signal.SIGKILL
    assert toil.restart() == 1
    assert toil.sizes("a") == [100, 200, 300, 300, 400]
    assert toil.outcomes("a") == ["oom"] * 4
    assert "has used its 3 retries" in toil.replay("a")


def test_a_restart_after_a_failure_goes_on_from_the_size_reached(toil):
    toil.plan(a={"needs": 700})
    assert toil.run() == 1
    (toil.home / "policy.toml").write_text(toil.policy.replace("600MiB", "800MiB"))
    assert toil.restart() == 0
    assert toil.sizes("a") == [100, 200, 400, 600, 600, 800]
    assert "reopened" in toil.replay("a").lower()


def test_a_restart_gives_an_unfinished_job_the_policy_as_it_now_is(toil):
    toil.plan(a={"faults": ["CRASH_LEADER"], "needs": 500})
    toil.run()
    (toil.home / "policy.toml").write_text(toil.policy.replace('"x2"', '"x5"'))
    assert toil.restart() == 0
    assert toil.sizes("a") == [100, 100, 500]


def test_a_restart_learns_of_a_job_that_finished_with_no_leader(toil):
    toil.plan(root={}, a={"parent": "root", "faults": ["ORPHAN"]})
    assert toil.run() == -signal.SIGKILL
    wait_for((toil.home / "orphan.done").exists)
    assert toil.restart() == 0
    assert (toil.job("a").phase, len(toil.seen("a"))) == ("succeeded", 1)
