"""Real endings, and the attempts that follow from them."""

from datetime import timedelta

import pytest

from tests.real.slurm.cluster import HAS_CGROUP_V1, wait_for
from tests.real.slurm.user import NOTE_THE_RUN, hog, mebibytes, outcomes, places

HANG_AT_FIRST = '[ "$LIFECYCLE_ATTEMPT" != 1 ] || sleep 600'
# Without cgroups Slurm looks at a job's memory every 5 s.
LONG_ENOUGH = 0 if HAS_CGROUP_V1 else 12


def test_a_timeout_moves_to_a_longer_partition(log_in, accounting):
    user = log_in(accounting=accounting)
    user.shell("scontrol update partition=short maxtime=1")
    header = "#!/bin/bash\n#SBATCH -p short\n"
    user.write("named.sh", f"{header}{NOTE_THE_RUN}\n{HANG_AT_FIRST}\n")
    user.write("warned.sh", f"{header}#SBATCH --signal=B:USR1@30\n{HANG_AT_FIRST}\n")
    user.submit("plain", HANG_AT_FIRST)
    user.submit("trapping", f"trap 'exit 0' TERM; {HANG_AT_FIRST} & wait")
    for name in ("named", "warned"):
        user.shell(f"lifecycle submit --slurm --job {name} -- {name}.sh")
    user.work_off()
    for name in ("plain", "trapping", "named", "warned"):
        job = user.job(name)
        assert outcomes(job) == ["walltime", "succeeded"], name
        assert places(job) == ["short", "long"]
        assert job.attempts[1].resources.walltime == timedelta(minutes=2)
        assert mebibytes(job) == [2048, 2048]
    last = user.job("plain").attempts[1].external_id
    assert user.shell(f"squeue -h -t all -j {last} -o '%P %l'") == "long 2:00\n"


@pytest.mark.parametrize("cgroups", sorted({HAS_CGROUP_V1, False}), ids="cgroups={}".format)
def test_a_job_climbs_through_two_ooms(log_in, accounting, cgroups):
    user = log_in(accounting=accounting, cgroups=cgroups)
    tool = hog(150, 0 if cgroups else 12)
    # The script outlives its step and exits with 0, so the job's own row says COMPLETED.
    user.submit("step", f"srun {tool}; true", "--memory", "64MiB")
    user.start_handler()
    user.running("step")
    command = ["bash", "-c", f"{NOTE_THE_RUN}; {tool} && echo done"]
    options = ["--slurm", "--job", "batch", "--memory", "64MiB"]
    ran = user.cluster.run("lifecycle", "run", *options, "--", *command)
    assert ran.stdout == "done\n"
    for name in ("batch", "step"):
        job = user.settled(name)
        assert outcomes(job) == ["oom", "oom", "succeeded"], name
        assert mebibytes(job) == [64, 128, 256]
        assert user.runs(name) == [1, 2, 3]


def test_a_preempted_job_falls_back_without_more_memory(log_in, accounting):
    user = log_in(accounting=accounting)
    user.write(
        "policy.toml",
        """
        defaults = { memory = "100MiB", walltime = "5min" }
        rules = [
            { cause = "oom", memory = "x2" },
            { cause = "preempted", retries = 1, preemptible = "never", to = "long" },
        ]
        [destinations]
        requeued = { runner = "slurm", preemptible = true, params.partition = "preempt" }
        dropped = { runner = "slurm", preemptible = true, params.partition = "scavenge" }
        long = { runner = "slurm", params.partition = "long" }
        """,
    )
    names = ["requeued", "dropped"]
    user.start_handler()
    for name in names:  # by the partition's mode, were it not for --no-requeue
        user.submit(name, HANG_AT_FIRST, "--destination", name)
        user.running(name)
        user.shell("sbatch --wait -p urgent -c 2 --wrap true")
    for name in names:
        job = user.settled(name)
        assert outcomes(job) == ["preempted", "succeeded"]
        assert places(job) == [name, "long"]
        assert mebibytes(job) == [100, 100]
        assert user.runs(name) == [1, 2]


def test_a_job_leaves_a_node_that_failed(log_in, accounting):
    user = log_in(accounting=accounting)
    user.submit("job", HANG_AT_FIRST, "--destination", "long")
    user.start_handler()
    user.running("job")
    (node,) = user.when("job", lambda job: job.attempts[0].nodes).attempts[0].nodes
    user.cluster.service("crash", node)
    job = user.settled("job")
    assert outcomes(job) == ["node_lost", "succeeded"]
    assert mebibytes(job) == [2048, 2048]
    assert user.runs("job") == [1, 2]
    assert f"ExcNodeList={node}" in user.shell(f"scontrol show job {job.attempts[1].external_id}")


@pytest.mark.parametrize(("accounting", "conf"), [(False, []), (True, ["PrologFlags=Alloc"])])
def test_a_failed_prolog_is_no_cancel(log_in, accounting, conf):
    user = log_in(accounting=accounting, conf=conf, prolog='#!/bin/sh\n[ "$SLURM_JOB_ID" != 1 ]\n')
    user.submit("job", "true")
    user.work_off()
    assert outcomes(user.job("job")) == ["aborted", "succeeded"]
    assert user.runs("job") == [2]


def test_errors_and_cancels_are_not_retried(log_in, accounting):
    user = log_in(accounting=accounting)
    user.submit("error", "echo out of memory >&2; exit 137")
    user.submit("ours", "sleep 600")
    user.submit("theirs", f"srun --mem=40M {hog(150, LONG_ENOUGH)}; echo >survived; sleep 600")
    user.start_handler()
    ours = user.running("ours")
    user.shell("lifecycle cancel ours")
    wait_for((user.home / "survived").exists)
    user.shell(f"scancel {user.running('theirs')}")
    error = user.settled("error")
    assert outcomes(error) == ["tool_error"]
    assert error.attempts[0].ending.exit_code == 137
    assert error.attempts[0].ending.stderr == "out of memory\n"
    assert outcomes(user.settled("ours")) == outcomes(user.settled("theirs")) == ["cancelled"]
    assert user.cluster.state_of(ours) == "CANCELLED"


def test_endings_outlive_the_controllers_memory(log_in):
    user = log_in(accounting=False, conf=["MinJobAge=2"])
    wait = "until [ -e go ]; do sleep 1; done"
    user.submit("fine", wait)
    user.submit("error", f"{wait}; exit 3")
    user.submit("oom", f"{wait}; {hog(90, LONG_ENOUGH)}", "--memory", "64MiB")
    user.submit("cancelled", "sleep 600")
    user.shell("lifecycle handler >/dev/null 2>&1 & echo $! >handler.pid")
    ids = {name: user.running(name) for name in ("fine", "error", "oom", "cancelled")}
    user.shell(f"kill -KILL $(cat handler.pid); touch go; scancel {ids['cancelled']}")
    wait_for(lambda: not user.shell("squeue -h -t all"))
    user.work_off()
    assert {name: outcomes(user.job(name)) for name in ids} == {
        "fine": ["succeeded"],
        "error": ["tool_error"],
        "oom": ["oom", "succeeded"],
        "cancelled": ["cancelled"],
    }
