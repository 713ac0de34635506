"""Snakemake is killed or interrupted, and started again."""

import os
import signal

import pytest

from tests.real.hosts import replay, wait_for
from tests.real.slurm.cluster import Cluster


def test_a_job_climbs_two_ooms_while_snakemake_is_killed(snakemake):
    climb(snakemake)


def test_so_it_does_on_slurm(snakemake):
    with Cluster(accounting=False) as cluster:
        snakemake.popen = lambda command, **options: cluster.start(
            *command, cwd=snakemake.home, env={"HOME": str(snakemake.home)}, **options
        )
        snakemake.options += ["--lifecycle-slurm", "--set-resources=align:slurm_partition=long"]
        climb(snakemake)
        [job] = snakemake.jobs("align")
        assert [attempt.destination.id for attempt in job.attempts] == ["long"] * 3
        assert len(cluster.run("squeue", "-h", "-t", "all").stdout.splitlines()) == 3


def climb(snakemake):
    (snakemake.home / "reads").write_text("x" * 2048)
    snakemake.write("""
        rule align:
            input: "reads"
            output: "bam"
            resources: mem_mb=200, runtime=10
            params: heap=lambda wildcards, resources: resources.mem_mb // 2
            shell:
                "echo {params.heap} {resources.runtime} >{output}; " + NOTE
                + "[ $LIFECYCLE_ATTEMPT != 2 ] || " + WAIT + hog(450)
    """)
    snakemake.start()
    snakemake.has_seen("align", 2)
    snakemake.kill()
    leader = snakemake.restart()
    wait_for(lambda: "Its attempts are logged as" in snakemake.log)
    snakemake.go()
    assert leader.wait(400) == 0
    assert snakemake.seen("align") == ["1:200", "2:400", "3:800"]
    assert snakemake.outcomes("align") == [["oom", "oom", "succeeded"]]
    assert snakemake.read("bam") == "400 10\n"
    assert "after oom, attempt 3 has" in snakemake.log
    [job] = snakemake.jobs("align")
    assert (job.settled, job.created.input_size.bytes) == (True, 2048)
    assert "align" in replay(snakemake.home / "lifecycle.db")


COPIES = """
    for name in ("same", "input", "params"):
        rule:
            name: name
            input: name + ".in"
            output: name + ".out"
            params: word="old" if name == "params" else "", names={"a", "b", "c", "d"}
            resources: mem_mb=300
            shell: "cat {input} >{output}; echo {params.word} >>{output}; " + NOTE + WAIT

    rule code:
        output: "code.out"
        resources: mem_mb=300
        shell: "echo " + "old" + " >{output}; " + NOTE + WAIT

    rule script:
        output: "script.out"
        resources: mem_mb=300
        script: "script.sh"
"""
SCRIPT = "echo old >script.out; echo 1 >>script.seen; until [ -e go ]; do sleep 0.2; done"


@pytest.mark.parametrize("meanwhile", ["it runs on", "it finishes"])
@pytest.mark.parametrize("rule", ["same", "input", "code", "params", "script"])
def test_a_job_is_adopted_only_if_nothing_changed_while_snakemake_was_dead(
    snakemake, rule, meanwhile
):
    snakemake.write(COPIES)
    (snakemake.home / "script.sh").write_text(SCRIPT)
    (snakemake.home / f"{rule}.in").write_text("old" if rule == "input" else "")
    snakemake.start(f"{rule}.out")
    snakemake.has_seen(rule, 1)
    snakemake.kill()

    snakemake.write(COPIES.replace('"old"', '"new"'))
    (snakemake.home / "script.sh").write_text(SCRIPT.replace("old", "new"))
    (snakemake.home / "input.in").write_text("new")
    if meanwhile == "it finishes":
        snakemake.go()
        wait_for(lambda: next(snakemake.home.glob("lifecycle.db.work/*/1/*.result")).stat().st_size)
        os.utime(snakemake.home / f"{rule}.out")  # as if it had written it last
    leader = snakemake.restart(f"{rule}.out")
    output, phases = ("", ["succeeded"]) if rule == "same" else ("new", ["cancelled", "succeeded"])
    wait_for(lambda: "Its attempts are logged as" in snakemake.log)
    wait_for(lambda: len(snakemake.seen(rule)) == len(phases))
    snakemake.go()
    assert leader.wait(400) == 0
    assert snakemake.read(f"{rule}.out").strip() == output
    assert len(snakemake.seen(rule)) == len(phases)
    assert [job.phase for job in snakemake.jobs(rule)] == phases


def test_an_interrupt_cancels_and_work_that_is_done_again_is_a_new_job(snakemake):
    snakemake.write("""
        rule slow:
            output: "out"
            resources: mem_mb=300
            shell: NOTE + WAIT + "touch {output}"
    """)
    leader = snakemake.start()
    snakemake.has_seen("slow", 1)
    leader.send_signal(signal.SIGINT)
    assert leader.wait(200) == 1
    [job] = snakemake.jobs("slow")
    assert (job.phase, job.settled) == ("cancelled", True)

    snakemake.go()
    assert (snakemake.run(), snakemake.run()) == (0, 0)
    assert "Nothing to be done" in snakemake.log
    assert "Traceback" not in snakemake.log
    assert snakemake.run("--forceall") == 0
    assert snakemake.outcomes("slow") == [["cancelled", "succeeded"], ["succeeded"]]
    assert snakemake.jobs("slow")[1].id == f"{job.id}.2"
