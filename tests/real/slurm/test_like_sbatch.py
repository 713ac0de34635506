"""A script gets the first attempt that sbatch would give it. Each case is sent both ways."""

import json
import re
from pathlib import Path

from lifecycle.systems.slurm import parse_memory, parse_seconds
from tests.real.slurm.cluster import wait_for
from tests.real.slurm.user import hog, outcomes

# name: what the shell does first, and the script's lines
CASES = {
    "bare": ("", "-J bare"),
    "cores": ("", "-p long -c 12"),
    "tasks": ("", "-p long -N 1 -n 12"),
    "whole": ("", "-p flaky --exclusive"),
    "spread": ("", "-N 2 --ntasks-per-node=2 --mem-per-cpu=50M -t 1:30"),
    "listed": ("", "-p short,long --mem=1500K --time=0:01 --nice=7 --comment='a b'"),
    "mail": ("", "--mail-type=BEGIN\n#SBATCH --mail-type=END --mail-user=ann --mem=64"),
    "files": ("", "-D sub -i in.txt -o %x-%u.out --open-mode=append --signal=USR1@20 -x n1"),
    "all-memory": ("", "-p urgent --mem=0 -t 3"),
    "partition": ("export SBATCH_PARTITION=long SBATCH_TIMELIMIT=90", "-p short -t 2"),
    "named": ("export SBATCH_JOB_NAME='x|y' SBATCH_MEM_PER_NODE=300", "-J z --mem=64"),
    "other-flag": ("export SBATCH_MEM_PER_NODE=300", "--mem-per-cpu=70 -c 2"),
    "limits": ("ulimit -S -s 5000 -n 300; umask 027; export TOOL=bwa", "--mem=64"),
    "one-limit": ("ulimit -S -s 5000 -n 300", "--propagate=STACK --mem=64"),
    "no-export": ("ulimit -S -s 5000; export TOOL=bwa", "--export=NONE --mem=64"),
    "some-export": ("export TOOL=bwa OTHER=x", "--export=TOOL,NEW=1 --mem=64"),
    "steps": (
        "",
        "--mem=64 -d singleton --acctg-freq=task=3 -m cyclic --mem-bind=none --profile=None",
    ),
    "cluster": ("export SLURM_CLUSTERS=lab", "--mem=64"),
}
BODY = """
{ env -0; ulimit -aS | grep -v "max memory"; umask; pwd; cat; } >"$SLURM_SUBMIT_DIR/seen-$1"
"""
SAME = """JobName Nice Account QOS Dependency NumNodes NumCPUs NumTasks CPUs/Task NtasksPerN:B:S:C
    ExcNodeList Features OverSubscribe WorkDir Comment MailUser MailType TimeMin""".split()  # noqa: SIM905
# These tell of the job's id, node or shell, or of memory, which is compared as an amount.
OWN = re.compile(
    r"LIFECYCLE_\w+|_|SHLVL|OLDPWD|SLURM_(JOB_?ID|TASK_PID|MEM_PER_\w+|EXPORT_ENV|TOPOLOGY_ADDR"
    r"|(JOB_)?NODELIST)|SLURMD_NODENAME|HOSTNAME"
)


REFUSING = """
function slurm_job_submit(job, partitions, uid)
    slurm.log_user("Add --account and try again.")
    return 2045 -- ESLURM_INVALID_ACCOUNT
end
function slurm_job_modify(job, record, partitions, uid) return slurm.SUCCESS end
"""


def shown(user, id):
    return dict(re.findall(r"(\S+?)=(.*?)(?= \S+=|\s*$)", user.shell(f"scontrol -o show job {id}")))


def seen(path):
    *variables, rest = path.read_text().split("\0")
    pairs = (variable.split("=", 1) for variable in variables)
    return {name: value for name, value in pairs if not OWN.fullmatch(name)} | {"rest": rest}


def memory(job):
    return parse_memory(re.search(r"mem=([^,]+)", job["TRES"])[1])


def test_scripts_and_environments_give_the_same_job_both_ways(log_in):
    user = log_in(conf=["DefMemPerCPU=300", "MinJobAge=900"])
    user.write("sub/in.txt", "the input\n")
    plain = {}
    for name, (shell, lines) in CASES.items():
        user.write(f"{name}.sh", f"#!/bin/bash\n#SBATCH {lines}{BODY}")
        ours = f"lifecycle submit --slurm --job {name} -- {name}.sh ours-{name} >/dev/null"
        printed = user.shell(f"{shell}\n{ours}; sbatch --parsable {name}.sh plain-{name}")
        plain[name] = printed.strip().partition(";")[0]
    # The handler has other variables and limits than any of the jobs.
    user.shell("ulimit -S -s 7000; SLURM_CLUSTERS=nosuch lifecycle handler --until-idle")
    wait_for(lambda: not user.shell("squeue -h"))
    for name, id in plain.items():
        job = user.job(name)
        assert outcomes(job) == ["succeeded"], name
        theirs, ours = shown(user, id), shown(user, job.attempts[0].external_id)
        fields = [*SAME, "Partition"]
        assert {it: ours.get(it) for it in fields} == {it: theirs.get(it) for it in fields}, name
        assert parse_seconds(ours["TimeLimit"]) == parse_seconds(theirs["TimeLimit"]), name
        # Only a single task that names no memory may get more: the policy's default.
        raised = name in ("bare", "files", "partition")
        assert memory(ours) == (2 << 30 if raised else memory(theirs)) >= memory(theirs), name
        assert seen(user.home / f"seen-ours-{name}") == seen(user.home / f"seen-plain-{name}"), name


def test_an_arrays_tasks_see_the_same_both_ways(log_in):
    user = log_in()
    show = "echo $SLURM_ARRAY_TASK_{ID,COUNT,MIN,MAX,STEP} $SLURM_JOB_NAME"
    lines = "#SBATCH -J t -a 2-8:3 --mem=64 -o %x/%A_%a.log"
    grow = f'[ "$LIFECYCLE_JOB" != ours_5 ] || {hog(90, 12)}'
    user.write("a.sh", f"#!/bin/bash\n{lines}\n{grow}\n{show}\n")
    user.shell("mkdir t; sbatch -W a.sh; mv t plain; mkdir t")
    user.shell("lifecycle submit --slurm --job ours -- a.sh")
    user.work_off()
    first = user.job("ours_2").attempts[0].external_id.partition("_")[0]
    assert [user.job(f"ours_{n}").attempts[0].external_id for n in (5, 8)] == [
        f"{first}_5",
        f"{first}_8",
    ]
    assert outcomes(user.job("ours_5")) == ["oom", "succeeded"]
    for n in (2, 5, 8):
        assert (user.home / f"t/{first}_{n}.log").read_text() == (
            user.home / f"plain/1_{n}.log"
        ).read_text()
    assert len(list((user.home / "t").iterdir())) == 3
    user.shell("sacct -P -o JobID,JobName,State,Submit,SubmitLine >records")
    joined = json.loads(user.shell(f"lifecycle replay records {first}_5 --json"))
    assert [attempt["outcome"] for attempt in joined["attempts"]] == ["oom", "succeeded"]


def test_run_passes_on_its_limits_and_its_input(log_in):
    user = log_in(accounting=False)
    run = "lifecycle run --slurm -- bash -c 'ulimit -s; wc -l'"
    assert user.shell(f"seq 100 >lines; ulimit -S -s 5000; {run} <lines") == "5000\n100\n"


def test_slurms_own_commands_and_records_know_a_job_by_its_name(log_in):
    user = log_in()
    user.write("align.sh", f"#!/bin/sh\n#SBATCH -J align --mem=64\n{hog(90, 12)}\n")
    user.shell("lifecycle run --slurm -- align.sh")
    assert user.shell("squeue -h -t all -n align -o %i").split() in (["1", "2"], ["2", "1"])
    docs = (Path(__file__).parents[3] / "docs/systems/slurm.md").read_text()
    user.shell(f"{re.search(r'`(sacct -P [^`]*SubmitLine)`', docs)[1]} >records")
    job = json.loads(user.shell("lifecycle replay records 1 --json"))
    assert job["tool"] == "align"
    assert [attempt["outcome"] for attempt in job["attempts"]] == ["oom", "succeeded"]


def test_a_sites_advice_to_try_again_is_still_a_refusal(log_in):
    user = log_in(accounting=False, job_submit=REFUSING)
    user.submit("job", "true")
    user.work_off()
    assert outcomes(job := user.job("job")) == ["rejected"]
    assert "Add --account and try again." in job.reason
