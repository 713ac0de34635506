"""The policy of a cluster with more to it than the real one of the tests has."""

import pytest

from lifecycle import LifecycleError, events
from lifecycle.systems.slurm.runner import cluster_policy

PARTITIONS = {
    "scavenge": "MaxTime=UNLIMITED PreemptMode=REQUEUE PriorityTier=0",
    "gpu": "MaxTime=2-00:00:00",
    "bigmem": "MaxTime=7-00:00:00 AllowQos=normal,long",
    "owners": "MaxTime=UNLIMITED AllowAccounts=physics",
    "batch": "Default=YES MaxTime=1-00:00:00 DefaultTime=01:00:00 MaxMemPerCPU=3000",
}
NODES = [
    "batch*|up|mixed|32|128000|(null)|c[01-40]",
    "scavenge|up|mixed|32|128000|(null)|c[01-40]",
    "gpu|up|idle~|16|64000|gpu:a100:4(S:0-1)|g[1-2]",
    "bigmem|up|allocated|64|1000000|(null)|m1",
    "owners|up|idle|64|2000000|(null)|p1",
]


@pytest.fixture
def policy(site):
    config = {"ClusterName": "c", "AccountingStorageType": "slurmdbd", "DefMemPerCPU": "3000"}
    config["PreemptType"] = "preempt/partition_prio"
    site.slurm.answers("scontrol-config", *(f"{key}  = {value}" for key, value in config.items()))
    lines = (f"PartitionName={name} {rest}" for name, rest in PARTITIONS.items())
    site.slurm.answers("scontrol-partition", *lines)
    site.slurm.answers("scontrol-node", "NodeName=m1 OS=Linux 6.1 #1 MemSpecLimit=10000")
    site.slurm.answers("sacctmgr-user", "c|biology|biology|||")
    site.slurm.answers("sinfo", *NODES)
    return cluster_policy()


def climb(site, policy, ending, **request):
    """Return the destinations of a job whose every attempt has this ending."""
    site.journal.create("job", policy, **request)
    while (job := site.journal.map("job")).phase == "mapped":
        site.journal.record("job", ending(attempt=len(job.attempts)))
    return [attempt.destination.id for attempt in job.attempts]


def test_limits_and_defaults(policy):
    assert {d.id: d.max.memory.mib for d in policy.destinations} == {
        "batch": 96_000,
        "bigmem": 990_000,
        "gpu": 64_000,
        "scavenge": 128_000,
        "owners": 2_000_000,
    }
    assert (policy.defaults.memory.mib, policy.defaults.walltime.seconds) == (3000, 3600)


@pytest.mark.parametrize(
    ("asked", "place"),
    [
        ({}, "batch"),
        ({"gpus": 2}, "gpu"),
        ({"walltime": "2days"}, "bigmem"),
        ({"walltime": "2weeks"}, "scavenge"),
        ({"memory": "1.5TiB"}, None),
        ({"memory": "1.5TiB", "destination": "owners"}, "owners"),
    ],
)
def test_a_job_goes_where_its_user_would_send_it(site, policy, asked, place):
    site.journal.create("job", policy, **asked)
    destination = site.journal.map("job").destination
    assert (destination and destination.id) == place


def test_a_job_leaves_its_partition_only_once_it_has_had_all_of_it(site, policy):
    places = climb(site, policy, events.OutOfMemory, memory="30GiB", destination="batch")
    assert places == ["batch", "batch", "batch", "bigmem", "bigmem"]


def test_a_job_that_is_always_preempted_ends_up_on_demand(site, policy):
    def preempted(attempt):
        return events.Aborted(attempt=attempt, cause="preempted")

    assert climb(site, policy, preempted, destination="scavenge") == [*4 * ["scavenge"], "batch"]


def test_outages_make_destinations_unavailable_and_leave_the_policy_alone(site, policy):
    outage = [
        line.replace("batch*|up", "batch*|drain").replace("allocated", "down*") for line in NODES
    ]
    site.slurm.answers("sinfo", *outage)
    assert cluster_policy() == policy
    job = site.journal.create("job", policy)
    site.slurm.take_calls()
    for _ in range(3):
        assert site.runner.unavailable(job) == {
            "batch": "partition batch is draining",
            "bigmem": "every node of partition bigmem is down or drained",
        }
    assert site.slurm.take_calls() == ["sinfo"]


@pytest.mark.parametrize("folder", [".", "closed"])
def test_a_machine_without_slurm_says_so(site, monkeypatch, folder):
    (site.home / "closed").symlink_to("closed")  # which not even root can search
    monkeypatch.setenv("PATH", str(site.home / folder))
    with pytest.raises(LifecycleError, match="scontrol: it is not on PATH"):
        cluster_policy()
