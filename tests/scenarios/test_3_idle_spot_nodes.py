"""Toil: preemptible nodes on which nothing ran, and nothing said so."""

from lifecycle import events
from tests.scenarios.site import gib, policy

CLOUD = policy("""
    defaults.memory = "4GiB"
    destinations.spot = { preemptible = true, max.memory = "64GiB" }
    destinations.demand = { max.memory = "32GiB" }
    rules = [
        { cause = "oom", retries = 2, memory = "x2" },
        { cause = "preempted", retries = 2 },
        { cause = "preempted", retries = 1, preemptible = "never" },
    ]
""")
NOT_SPOT = 'spot: it is preemptible, and the job has preemptible = "never" (make that "either")'


def test_by_default_a_job_runs_on_either_kind_of_node(site):
    assert site.running_job(CLOUD).route == ["spot"]
    site.unavailable = {"spot": "no capacity"}
    assert site.running_job(CLOUD).route == ["demand"]


def test_a_job_that_may_not_use_the_nodes_that_are_up_is_blocked_and_says_why(site):
    site.unavailable = {"demand": "scaled to zero"}
    job = site.job(CLOUD, preemptible="never").is_mapped()
    assert job.phase == "blocked"
    assert job.reason == (
        f"no destination can take the job now: {NOT_SPOT}; "
        "demand: it is unavailable (scaled to zero), and takes the job once it is back"
    )
    assert job.is_mapped().tags == ["created", "blocked"]

    site.unavailable = {"demand": "quota reached"}
    assert job.is_mapped().tags == ["created", "blocked", "blocked"]

    site.unavailable = {}
    assert job.is_mapped().route == ["demand"]
    assert job.reason is None


def test_a_job_that_no_destination_could_ever_take_fails_with_the_same_reasons(site):
    site.unavailable = {"demand": "scaled to zero"}
    job = site.job(CLOUD, preemptible="never", memory="48GiB").is_mapped()
    assert job.phase == "failed"
    assert job.reason == (
        f"no destination can take the job: {NOT_SPOT}; "
        "demand: memory 48 GiB is above its max.memory of 32 GiB"
    )


def test_preemption_spends_its_own_budget_never_grows_memory_and_falls_back(site):
    job = site.running_job(CLOUD)
    assert (job.retries_left["preempted"], job.retries_left["oom"]) == (3, 2)
    for _ in range(3):
        job.is_aborted("preempted").runs()
    assert job.route == ["spot", "spot", "spot", "demand"]
    assert job.given("memory") == [gib(4)] * 4
    assert (job.retries_left["preempted"], job.retries_left["oom"]) == (0, 2)

    job.always(events.OutOfMemory)
    assert job.route[4:] == ["demand", "demand"]
    assert job.given("memory")[4:] == [gib(8), gib(16)]
