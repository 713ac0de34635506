"""What a script's #$ lines and the cluster's queues become."""

import re

from lifecycle import load_policy
from tests.real.hosts import documented
from tests.real.slurm.user import hog, mebibytes, outcomes, places

PAGE = "systems/gridengine.md"


def test_the_pages_examples_work(user):
    user.write("align.sh", documented(PAGE, "bash"))
    user.shell(documented(PAGE, "sh"))
    [log] = user.home.glob("align.*.log")
    assert log.read_text() == "aligning reads.fq on 2 slots with 200 MiB\n"
    assert "h_rt=120,h_vmem=100M -pe smp 2" in user.shell("qacct -j 'align.*'")
    policy = load_policy(user.home / "policy.toml")
    assert [it.id for it in policy.destinations] == ["short.q", "long.q", "many-slots"]
    assert " 0 errors" in user.shell("lifecycle check policy.toml")


def test_memory_grows_for_each_slot_under_the_sites_name_for_it(user):
    user.write("wide.sh", f"#!/bin/bash\n#$ -pe smp 2 -l h_data=40M,h_rt=60\n{hog(100)}\n")
    user.shell("LIFECYCLE_GRIDENGINE_MEMORY=h_data lifecycle run --gridengine --job a -- wide.sh")
    job = user.job("a")
    assert (outcomes(job), mebibytes(job)) == (["oom", "succeeded"], [80, 160])
    asked = re.findall(r"category .*h_data=(\w+)", user.shell("qacct -j '*'"))
    assert asked == ["40M", "80M"]


def test_an_array_and_the_job_that_holds_for_it_follow_retries(user):
    tool = (
        f'[ "$SGE_TASK_ID" != 3 ] || {hog(90)} || exit\necho "$SGE_TASK_ID/$SGE_TASK_LAST $MODULE"'
    )
    header = "#!/bin/bash\n#$ -cwd -l h_vmem=64M -q long.q\n"
    user.write("part.sh", f"{header}#$ -t 1-5:2 -tc 2 -o part.$TASK_ID\n{tool}\n")
    user.write("merge.sh", f"{header}#$ -hold_jid part -j y -o merged\ncat part.?\n")
    user.shell("MODULE='b w'; export MODULE; lifecycle submit --gridengine --job part -- part.sh")
    user.shell("lifecycle submit --gridengine --job merge -- merge.sh")
    user.work_off()
    assert (user.home / "merged").read_text() == "1/5 b w\n3/5 b w\n5/5 b w\n"
    assert outcomes(user.job("part_3")) == ["oom", "succeeded"]
    assert places(user.job("merge")) == ["long.q"]


def test_a_mistake_in_a_script_is_named_and_nothing_is_queued(user):
    for line, words in {
        "-l h_vmem=lots": "h_vmem",
        "-frob 1": 'line 2: the word "-frob"',
        "-pe smp": "-pe lacks a value",
        "-q nowhere.q": "short.q, long.q",
    }.items():
        user.write("bad.sh", f"#!/bin/bash\n#$ {line}\n")
        done = user.cluster.run("lifecycle", "submit", "--gridengine", "bad.sh", check=False)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert user.shell("lifecycle status --json") == ""
