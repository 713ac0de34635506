"""Real endings and outages, and the attempts that follow from them."""

import json
from datetime import timedelta

from tests.real.slurm.cluster import wait_for
from tests.real.slurm.user import NOTE_THE_RUN, hog, mebibytes, outcomes, places

HANG_AT_FIRST = '[ "$LIFECYCLE_ATTEMPT" != 1 ] || sleep 600'
HANDLER = "lifecycle handler >>handler.log 2>&1 & echo $! >handler.pid"
ACCOUNTING = "$SGE_ROOT/default/common/accounting"


def test_a_job_climbs_two_ooms_while_its_handler_is_killed(user):
    held = '[ "$LIFECYCLE_ATTEMPT" != 2 ] || until [ -e go ]; do sleep 0.2; done'
    user.submit("job", f"{held}; {hog(150, 4)}", "--memory", "64MiB", "--tool", "align")
    user.shell(HANDLER)
    user.running("job", attempt=2)
    user.shell("kill -KILL $(cat handler.pid); touch go")
    user.work_off()
    job = user.job("job")
    assert outcomes(job) == ["oom", "oom", "succeeded"]
    assert (mebibytes(job), user.runs("job")) == ([64, 128, 256], [1, 2, 3])
    assert job.attempts[2].ending.peak_memory.mib > 150
    tuned = json.loads(user.shell(f"lifecycle tune {ACCOUNTING} --json"))
    assert [(tool["tool"], tool["jobs"]) for tool in tuned["tools"]] == [("align", 3)]


def test_each_ending_has_its_cause(user):
    user.shell("qconf -mattr queue h_rt 0:0:6 short.q")
    user.submit("slow", HANG_AT_FIRST, "--destination", "short.q", "--walltime", "6s")
    together = f"{hog(60, 15)} & {hog(60, 15)} & {hog(60, 15)} & wait"
    user.submit("together", together, "--memory", "150MiB", "--walltime", "5min")
    for status in (3, 99, 100, 137):
        user.submit(f"exit{status}", f"echo said >&2; exit {status}", "--walltime", "5min")
    for name in ("ours", "theirs"):
        user.submit(name, "sleep 600", "--walltime", "20min")
    user.start_handler()
    user.running("ours")
    user.shell(f"lifecycle cancel ours; qdel {user.running('theirs')}")
    assert outcomes(user.settled("ours")) == outcomes(user.settled("theirs")) == ["cancelled"]
    slow = user.settled("slow")
    assert (outcomes(slow), places(slow)) == (["walltime", "succeeded"], ["short.q", "long.q"])
    assert slow.attempts[1].resources.walltime == timedelta(seconds=12)
    assert outcomes(user.settled("together")) == ["oom", "succeeded"]
    for status in (3, 99, 100, 137):
        [attempt] = user.settled(f"exit{status}").attempts
        assert (attempt.ending.exit_code, attempt.ending.stderr) == (status, "said\n")
        assert user.runs(f"exit{status}") == [1]
    assert user.shell("qstat -u '*'") == ""


def test_an_error_state_is_cleared(user):
    once = user.write("prolog", f"#!/bin/sh\nmkdir {user.home}/failed || exit 0\nexit 100\n")
    user.shell(f"qconf -mattr queue prolog {once} short.q long.q")
    user.submit("job", "true")
    user.work_off()
    job = user.job("job")
    assert (outcomes(job), user.runs("job")) == (["aborted", "succeeded"], [2])
    assert "error state" in job.attempts[0].ending.message
    assert user.shell("qstat -u '*'") == ""


def test_an_outage_is_waited_out_and_a_refusal_is_not(user):
    user.write("odd.sh", "#!/bin/bash\n#$ -l no_such_thing=1\n")
    user.shell("lifecycle submit --gridengine --job odd -- odd.sh")
    user.submit("job", "true")
    user.cluster.service("stop", "qmaster")
    user.start_handler()
    user.when("job", lambda job: job.attempts and job.attempts[0].withdrawn)
    user.cluster.service("start", "qmaster")
    assert (outcomes(user.settled("job")), user.runs("job")) == (["succeeded"], [1])
    odd = user.settled("odd")
    assert outcomes(odd) == ["rejected"]
    assert 'unknown resource "no_such_thing"' in odd.attempts[0].ending.message


def test_a_crash_after_qsub_and_a_rerun_start_no_second_tool(user):
    user.write("bin/qsub", '#!/bin/sh\n/usr/bin/qsub "$@"\nkill -KILL $PPID\n')
    user.submit("job", '[ "$LIFECYCLE_ATTEMPT" != 1 ] || until [ -e go ]; do sleep 0.2; done')
    user.shell("PATH=$PWD/bin:$PATH lifecycle handler || true")
    assert user.job("job").phase == "submitting"
    user.start_handler()
    first = user.running("job")
    assert user.shell("qstat -u '*'").count("\n") == 3  # a header of two lines, and one job
    user.shell(f"qmod -f -rj {first}")
    job = user.settled("job")
    assert len(set(user.runs("job"))) == len(user.runs("job")) == len(job.attempts)
    assert job.attempts[0].outcome in ("unknown", "aborted")


def test_a_closed_queue_is_passed_over_and_a_waiting_job_can_be_cancelled(user):
    user.shell("qmod -d short.q")
    user.write("held.sh", f"#!/bin/bash\n#$ -h\n{NOTE_THE_RUN}\n")
    user.shell("lifecycle submit --gridengine --job held -- held.sh")
    user.submit("job", "true", "--walltime", "1min")
    user.start_handler()
    assert places(user.settled("job")) == ["long.q"]
    user.when("held", lambda job: job.attempts and job.attempts[0].pending)
    user.shell("lifecycle cancel held")
    assert (outcomes(user.settled("held")), user.runs("held")) == (["cancelled"], [])
    wait_for(lambda: not user.shell("qstat -u '*'"))
