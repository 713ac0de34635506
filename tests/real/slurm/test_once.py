"""Whatever dies or stalls, the tool runs once per attempt and no retry is spent."""

import pytest

from tests.real.slurm.cluster import wait_for
from tests.real.slurm.user import outcomes

KILL_THE_HANDLER = "kill -KILL $PPID"
SBATCH = '/usr/bin/sbatch "$@"'
SBATCH_HELD = '/usr/bin/sbatch --hold "$@"'


def with_sbatch(user, text):
    """Return an environment in which this script stands before the real sbatch."""
    path = user.write("bin/sbatch", f"#!/bin/bash\n{text}\n")
    return {"PATH": f"{path.parent}:{user.shell('echo -n $PATH')}"}


def assert_ran_once(user, name="job"):
    assert outcomes(user.settled(name)) == ["succeeded"]
    wait_for(lambda: not user.shell("squeue -h"), "an empty queue")
    assert user.runs(name) == [1]


def test_a_handler_killed_before_sbatch_sends_again(log_in, accounting):
    user = log_in(accounting=accounting)
    user.submit("job", "true")
    assert user.start_handler(env=with_sbatch(user, KILL_THE_HANDLER)).wait()
    assert user.job("job").attempts[0].in_doubt
    user.work_off()
    assert_ran_once(user)
    assert len(user.job("job").attempts[0].withdrawn) == 1


@pytest.mark.parametrize("held", ["--hold", ""], ids=["still queued", "has run"])
def test_a_handler_killed_after_sbatch_adopts_the_job(log_in, held):
    user = log_in(accounting=False)
    user.submit("job", "true")
    sbatch = SBATCH_HELD if held else SBATCH
    assert user.start_handler(env=with_sbatch(user, f"{sbatch}; {KILL_THE_HANDLER}")).wait()
    assert user.job("job").attempts[0].in_doubt
    wait_for(lambda: user.cluster.state_of(1) == ("PENDING" if held else "COMPLETED"))
    user.start_handler()
    assert user.when("job", lambda job: job.attempts[0].external_id).attempts[0].external_id == "1"
    user.shell("scontrol release 1", check=False)
    assert_ran_once(user)
    assert user.shell("squeue -h -t all -o %i") == "1\n"


def test_an_sbatch_that_outlives_its_handler_cannot_start_the_tool(log_in):
    user = log_in(accounting=False)
    user.submit("job", "echo precious")
    late = f"exec >late.log 2>&1; {KILL_THE_HANDLER}; until [ -e go ]; do sleep 1; done; {SBATCH}"
    assert user.start_handler(env=with_sbatch(user, late)).wait()
    user.work_off()
    user.shell("touch go")
    wait_for(lambda: user.cluster.state_of(2) == "FAILED", "the late submission")
    assert_ran_once(user)
    (stdout,) = user.home.glob("lifecycle.db.work/*/1/stdout")
    assert stdout.read_text() == "precious\n"


def test_a_stalled_controller_takes_the_job_after_sbatch_gave_up(log_in, accounting):
    user = log_in(accounting=accounting)
    user.submit("job", "true")
    stall = f"[ -e stalled ] || {{ touch stalled; svc pause slurmctld; }}; exec {SBATCH}"
    user.start_handler(env=with_sbatch(user, stall))
    wait_for(lambda: "Socket timed out" in (user.home / "handler.log").read_text())
    (attempt,) = user.job("job").attempts
    assert attempt.in_doubt
    user.cluster.service("resume", "slurmctld")
    assert_ran_once(user)
    assert attempt.token in user.shell("squeue -h -t all -o %o")


def test_a_controller_that_crashes_as_the_job_ends_does_not_have_it_run_again(log_in):
    user = log_in(accounting=False)
    user.submit("job", "svc crash slurmctld && touch crashed")
    user.start_handler()
    wait_for(lambda: list(user.home.glob("lifecycle.db.work/*/1/*.result")))
    assert (user.home / "crashed").exists()
    user.cluster.service("start", "slurmctld")
    assert_ran_once(user)


def test_a_controller_that_is_down_is_waited_out(log_in):
    user = log_in(accounting=False)
    user.submit("before", "until [ -e go ]; do sleep 1; done")
    user.shell("lifecycle init --slurm")
    user.start_handler()
    user.running("before")
    user.cluster.service("stop", "slurmctld")
    user.submit("during", "true")
    user.when("during", lambda job: "Unable to contact slurm controller" in (job.reason or ""))
    user.cluster.service("start", "slurmctld")
    user.shell("touch go")
    assert_ran_once(user, "before")
    assert_ran_once(user, "during")


def test_a_submit_limit_is_waited_out(log_in):
    user = log_in(conf=["AccountingStorageEnforce=limits"])
    user.shell("sacctmgr -i modify qos normal set MaxSubmitJobsPerUser=1")
    in_the_way = user.shell("sbatch --parsable --hold --wrap true")
    wait_for(lambda: "MaxSubmitJobsPU=1(" in user.shell("scontrol show assoc_mgr flags=qos"))
    user.submit("job", "true")
    user.start_handler()
    user.when("job", lambda job: "QOSMaxSubmitJobPerUserLimit" in (job.reason or ""))
    user.shell(f"scancel {in_the_way}")
    assert_ran_once(user)


def test_a_reused_id_is_neither_adopted_nor_cancelled(log_in):
    user = log_in(accounting=False)
    user.submit("job", "true")
    user.shell(
        "lifecycle handler >/dev/null 2>&1 & echo $! >handler.pid",
        env=with_sbatch(user, SBATCH_HELD),
    )
    assert user.when("job", lambda job: job.attempts and job.attempts[0].external_id == "1")
    user.shell("kill -KILL $(cat handler.pid); svc stop slurmctld; svc reset slurmctld")
    assert user.shell("sbatch --parsable --wrap 'sleep 280'") == "1\n"
    wait_for(lambda: user.cluster.state_of(1) == "RUNNING")
    user.shell("lifecycle cancel job")
    user.work_off()
    job = user.job("job")
    assert job.phase == "cancelled"
    assert not job.attempts[0].started
    assert user.cluster.state_of(1) == "RUNNING"


def test_jobs_end_while_slurmdbd_is_down(log_in):
    user = log_in()
    user.submit("job", "true")
    user.cluster.service("stop", "slurmdbd")
    user.work_off()
    assert_ran_once(user)


def test_a_handler_killed_after_it_sent_an_array_adopts_every_task(log_in, accounting):
    user = log_in(accounting=accounting)
    user.submit("job", "true", "--array", "1-5", "--memory", "64MiB")
    assert user.start_handler(env=with_sbatch(user, f"{SBATCH_HELD}; {KILL_THE_HANDLER}")).wait()
    user.start_handler()
    for n in range(1, 6):
        found = user.when(f"job_{n}", lambda job: job.attempts[0].external_id)
        assert found.attempts[0].external_id == f"1_{n}"
    user.shell("lifecycle cancel job_3; scancel '1_[4-5]'")
    for n in (3, 4, 5):
        assert outcomes(user.settled(f"job_{n}")) == ["cancelled"]
    user.shell("scontrol release 1_1,1_2")
    assert_ran_once(user, "job_1")
    assert_ran_once(user, "job_2")


def test_an_array_above_a_submit_limit_goes_in_parts(log_in):
    user = log_in(conf=["AccountingStorageEnforce=limits"])
    user.shell("sbatch -W --wrap true")  # or the controller shows no limits of this user
    user.shell("sacctmgr -i modify qos normal set MaxSubmitJobsPerUser=5")
    wait_for(lambda: "MaxSubmitJobsPU=5(" in user.shell("scontrol show assoc_mgr flags=qos"))
    user.submit("job", "true", "--array", "1-12", "--memory", "64MiB")
    user.work_off()
    for n in range(1, 13):
        assert_ran_once(user, f"job_{n}")
