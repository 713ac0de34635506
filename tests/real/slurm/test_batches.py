"""Whole batches: in order, through failures, and tuned for the next time."""

import json
from pathlib import Path

from tests.real.slurm.cluster import wait_for
from tests.real.slurm.user import hog, mebibytes, outcomes

PIPELINE = Path(__file__).parents[3] / "examples/pipeline"
QUICK = {"conf": ["SchedulerParameters=batch_sched_delay=0,sched_interval=1"]}
HANDLER = "LIFECYCLE_POLL_INTERVAL=1s lifecycle handler >>handler.log 2>&1 & echo $! >handler.pid"


def test_thirty_samples_reach_one_merge_through_ooms_a_failure_and_a_killed_handler(log_in):
    user = log_in(**QUICK)
    user.shell(f"python3 {PIPELINE}/make_samples.py 30")
    user.shell("cp samples/13.txt good; echo '?' >>samples/13.txt")
    user.shell(f"{PIPELINE}/queue.sh --slurm; {HANDLER}")
    user.when("trim_9", lambda job: job.attempts)
    user.shell(f"kill -KILL $(cat handler.pid); {HANDLER}")
    waited = user.cluster.run("lifecycle", "wait", "merge", check=False)
    assert (waited.returncode, "trim_13 failed" in waited.stderr) == (1, True)
    assert (user.job("merge").attempts, len(list(user.home.glob("counts/*")))) == ((), 29)

    user.shell("cp good samples/13.txt; lifecycle reopen trim; lifecycle wait merge")
    merged = [line.split() for line in (user.home / "merged.tsv").read_text().splitlines()]
    assert merged == [[str(n), "8000" if n % 10 else merged[n - 1][1]] for n in range(1, 31)]
    assert outcomes(user.job("merge")) == ["succeeded"]
    assert outcomes(user.job("trim_13")) == ["tool_error", "succeeded"]
    for n in range(1, 31):
        *failures, last = outcomes(user.job(f"count_{n}"))
        assert (set(failures), last) == (set() if n % 10 else {"oom"}, "succeeded")


def test_an_unedited_array_keeps_its_names_on_a_retry_and_a_dependency_follows_it(log_in):
    user = log_in(**QUICK)
    tool = f'[ "$SLURM_ARRAY_TASK_ID" != 2 ] || {hog(90, 12)} || exit\necho $SLURM_ARRAY_TASK_ID'
    user.write("part.sh", f"#!/bin/bash\n#SBATCH --array=1-4 --mem=64M -o %A_%a.out\n{tool}\n")
    user.shell(f"lifecycle submit --slurm --job part -- part.sh; {HANDLER}")
    first = user.when("part_1", lambda job: job.attempts and job.attempts[0].external_id)
    array = first.attempts[0].external_id.partition("_")[0]
    header = f"#!/bin/bash\n#SBATCH --dependency=afterok:{array} -o merged\n"
    user.write("merge.sh", f"{header}cat {array}_?.out\n")
    user.shell("lifecycle submit --slurm --job merge -- merge.sh; lifecycle wait merge")
    assert (user.home / "merged").read_text() == "1\n2\n3\n4\n"
    assert outcomes(user.job("part_2")) == ["oom", "succeeded"]
    ids = [user.job(f"part_{n}").attempts[0].external_id for n in range(1, 5)]
    assert ids == [f"{array}_{n}" for n in range(1, 5)]


def test_a_large_array_is_sent_and_cancelled_in_a_few_calls(log_in):
    user = log_in(accounting=False)
    for name in ("sbatch", "scancel"):
        user.write(f"bin/{name}", f'#!/bin/sh\necho {name} >>calls\nexec /usr/bin/{name} "$@"\n')
    user.shell("lifecycle submit --slurm --job a --array 1-300 -- sleep 600")
    user.shell(f"export PATH=$PWD/bin:$PATH; {HANDLER}")
    wait_for(lambda: len(user.shell("squeue -h -r").splitlines()) == 300)
    user.shell("lifecycle cancel a")
    assert user.cluster.run("lifecycle", "wait", "a", check=False).returncode == 1
    wait_for(lambda: not user.shell("squeue -h"))
    assert len((user.home / "calls").read_text().split()) < 20


def test_a_batch_asks_for_less_under_a_policy_tuned_from_the_last_ones_sacct(log_in):
    user = log_in(**QUICK)
    tool = hog("$((40 + 2 * SLURM_ARRAY_TASK_ID))", 7)
    user.write("align.sh", f"#!/bin/bash\n#SBATCH -J align --array=1-10 --mem=900M -t 2\n{tool}\n")
    user.shell("sbatch --wait align.sh; lifecycle init --slurm site.toml")
    fields = "JobID,JobName,State,ExitCode,Submit,Elapsed,ReqMem,MaxRSS"
    wait_for(lambda: user.shell("sacct -n -o State").count("COMPLETED") == 20)
    user.shell(f"sacct -P -o {fields} >sacct.txt")
    told = json.loads(
        user.shell("lifecycle tune sacct.txt --policy site.toml -o tuned.toml --json")
    )
    assert [(tool["tool"], tool["jobs"]) for tool in told["tools"]] == [("align", 10)]
    user.shell(f"lifecycle submit --policy tuned.toml --job next -- align.sh; {HANDLER}")
    user.shell("lifecycle wait next")
    assert sum(sum(mebibytes(user.job(f"next_{n}"))) for n in range(1, 11)) < 10 * 900 / 3
