"""What Slurm makes of our requests, and what we make of its partitions."""

import json
import re
import sys
from datetime import timedelta
from pathlib import Path

from lifecycle import Journal, load_policy
from tests.real.slurm.cluster import wait_for
from tests.real.slurm.user import hog, outcomes, places

DOCS = (Path(__file__).parents[3] / "docs/systems/slurm.md").read_text()
SCRIPTS = re.findall(r"```bash\n(.*?)```", DOCS, re.DOTALL)
HOSTILE = "a b,c=d'\"\\ $(touch pwned) `touch pwned`; %j\r\n#SBATCH --hold\n#PBS -h\nü"


def create(user, name, params=(), command=("true",), **request):
    """Queue a job on a destination that knows nothing of the cluster's limits."""
    policy = load_policy(user.write("any.toml", 'destinations.any.runner = "slurm"'))
    with Journal.open(user.home / "lifecycle.db") as journal:
        journal.create(name, policy, params=dict(params), command=command, **request)


def test_the_docs_examples_work(log_in):
    user = log_in()
    user.write("align.sh", SCRIPTS[0])
    user.write("handler.sh", SCRIPTS[1])
    user.shell("scontrol update partition=short maxtime=60")
    for example in re.findall(r"```sh\n(.*?)```", DOCS, re.DOTALL):
        user.shell(f"{example}\nwait")
    assert outcomes(user.settled("one")) == outcomes(user.settled("two")) == ["succeeded"]
    assert sorted(log.read_text() for log in user.home.glob("align-*.log")) == [
        f"aligning {name}.fq with 100 MiB\n" for name in ("one", "reads", "two")
    ]
    assert load_policy(user.home / "policy.toml") == user.job("one").policy


def test_the_docs_handler_outlasts_its_jobs(log_in):
    user = log_in(accounting=False)
    user.write("handler.sh", SCRIPTS[1].replace("--time=60", "--time=1").replace("55m", "15s"))
    # The first attempt lasts until a second handler has replaced the first.
    replaced = 'squeue -h -t all -n lifecycle -o %T | sort | xargs | grep -q "COMPLETED RUNNING"'
    user.submit("job", f"until {replaced}; do sleep 1; done; {hog(90, 12)}", "--memory", "64MiB")
    user.shell("sbatch handler.sh")
    assert outcomes(user.settled("job")) == ["oom", "succeeded"]
    wait_for(lambda: not user.shell("squeue -h"), "the last handler to leave no successor")
    states = user.shell("squeue -h -t all -n lifecycle -o %T").split()
    assert len(states) > 1
    assert set(states) == {"COMPLETED"}


def test_params_env_arguments_and_paths_arrive_as_data(log_in):
    user = log_in(accounting=False)
    dump = "import json, os, sys; json.dump([sys.argv[1:], dict(os.environ)], open('seen', 'w'))"
    env = {
        "X": HOSTILE,
        "BASH_ENV": "$(touch pwned)",
        "SBATCH_ARRAY_INX": "1-9",
        "a-b": "",
        "PATH": "/no",
    }
    for number, name in enumerate(["100%j 'sure'", "back\\slash%j"]):
        (directory := user.home / name).mkdir()
        command = [sys.executable, "-c", dump, HOSTILE, ""]
        params = {"comment": f"--hold {HOSTILE}"}
        create(user, name, params, command, env=env, directory=str(directory))
        user.cluster.run("lifecycle", "handler", "--until-idle", "--work", directory / "work")
        assert outcomes(user.job(name)) == ["succeeded"]
        arguments, seen = json.loads((directory / "seen").read_text())
        assert arguments == [HOSTILE, ""]
        assert seen.items() >= (env | {"SLURM_SUBMIT_DIR": str(directory)}).items()
        assert "--hold a b,c=d" in user.shell(f"squeue -h -t all -j {number + 1} -o %k")
    assert not list(user.home.rglob("pwned"))


def test_a_script_that_exports_nothing_still_gets_its_own_variables(log_in):
    user = log_in(accounting=False)
    body = 'echo "[$OURS] $ITS $LIFECYCLE_ATTEMPT $HOME"'
    user.write("job.sh", f"#!/bin/sh\n#SBATCH --export=NONE\n{body}")
    output = user.shell("OURS=x lifecycle run --slurm --env ITS=y -- job.sh")
    assert output == "[] y 1 /root\n"


def test_a_script_of_several_tasks_keeps_its_shape(log_in):
    user = log_in(accounting=False)
    user.write(
        "mpi.sh",
        "#!/bin/sh\n#SBATCH -N 2 --ntasks-per-node 2 -c2 --mem-per-cpu=50M -t 1:30\n"
        "srun sh -c 'echo $SLURMD_NODENAME $SLURM_MEM_PER_CPU $SLURM_CPUS_PER_TASK' | sort\n",
    )
    assert (
        user.shell("lifecycle run --slurm --job mpi -- mpi.sh") == 2 * "n1 50 2\n" + 2 * "n2 50 2\n"
    )
    assert user.job("mpi").attempts[0].nodes == ("n1", "n2")


def test_a_refusal_has_slurms_words_and_a_hopeless_wait_its_reason(log_in):
    user = log_in(accounting=False)
    create(user, "large", {"partition": "long"}, memory="64GiB")
    create(user, "nowhere", {"partition": "nosuch"})
    create(user, "misspelt", {"acount": "x"})
    create(user, "long", walltime="1h")
    user.start_handler()
    for name, words in {
        "large": "Memory specification can not be satisfied",
        "nowhere": "Invalid partition name specified",
        "misspelt": "unrecognized option '--acount=x'",
    }.items():
        assert outcomes(job := user.settled(name)) == ["rejected"]
        assert words in job.reason
    user.when("long", lambda job: "PartitionTimeLimit" in (job.reason or ""))
    assert "more time than the partition allows" in " ".join(
        user.shell("lifecycle status long").split()
    )


def test_a_partition_that_is_down_is_passed_over_or_waited_for(log_in):
    user = log_in(accounting=False)
    user.shell("scontrol update partition=short state=down")
    user.shell("scontrol update nodename=n4 state=drain reason=test")
    user.submit("any", "true")
    user.submit("short", "true", "--destination", "short")
    user.submit("flaky", "true", "--destination", "flaky", "--memory", "100MiB")
    user.start_handler()
    assert places(user.settled("any")) == ["long"]
    assert "partition short is down" in user.job("short").reason
    assert "every node of partition flaky is down or drained" in user.job("flaky").reason
    user.shell("scontrol update partition=short state=up; scontrol update nodename=n4 state=resume")
    assert outcomes(user.settled("short")) == outcomes(user.settled("flaky")) == ["succeeded"]


def test_the_policy_has_the_limits_that_bind_this_user(log_in):
    user = log_in(conf=["AccountingStorageEnforce=limits"])
    user.shell(
        """
        sacctmgr -i add qos tight MaxWall=10 MaxTRES=cpu=4 MaxTRESPerNode=mem=3G
        sacctmgr -i modify user root set MaxWall=3
        """
    )
    wait_for(lambda: "QOS=tight" in user.shell("scontrol show assoc_mgr flags=qos"))
    user.shell(
        """
        scontrol update partition=long qos=tight
        scontrol update partition=flaky allowaccounts=others
        lifecycle init --slurm
        """
    )
    policy = load_policy(user.home / "policy.toml")
    most = policy.destination("long").max
    assert (most.memory.mib, most.walltime, most.cores) == (3072, timedelta(minutes=10), 4)
    assert policy.destination("short").max.memory.mib == 4000
    assert policy.defaults.walltime == timedelta(minutes=3)
    assert [d.id for d in policy.destinations if d.reserved] == ["flaky"]
    assert [d.id for d in policy.destinations if d.preemptible] == ["preempt", "scavenge"]
