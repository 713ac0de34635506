"""Arrays, order and waiting, through the commands and the local runner."""

import json
import os
import pty
import signal
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from lifecycle import Journal, PolicyError
from lifecycle.cli.arrays import Range
from lifecycle.store.base import Holder
from tests.handler.machine import until

PIPELINE = Path(__file__).parents[2] / "examples/pipeline"
WORK_OFF = "lifecycle handler --until-idle 2>/dev/null"


def jobs_in(sh):
    with Journal.open(sh.folder / "lifecycle.db") as journal:
        return {job.id: job for job in journal.jobs()}


def test_thirty_samples_reach_one_merge_through_ooms_a_failure_and_a_killed_handler(sh):
    sh(f"python3 {PIPELINE}/make_samples.py 30; cp samples/13.txt good; echo '?' >>samples/13.txt")
    assert sh(f"{PIPELINE}/queue.sh").stdout.split() == ["trim", "count", "merge"]
    handler = sh.start("exec lifecycle handler")
    sh.wait_until(lambda job: job.attempts, "trim_9")
    handler.send_signal(signal.SIGKILL)
    sh.start("exec lifecycle handler 2>/dev/null")
    waited = sh("lifecycle wait merge")
    assert (waited.returncode, waited.stderr.splitlines()[-2:]) == (
        1,
        [
            "lifecycle: job trim_13 failed: the tool exited with status 1",
            "lifecycle: blocked until that is reopened and succeeds: merge",
        ],
    )
    assert (sh.job("merge").attempts, len(list(sh.folder.glob("counts/*")))) == ((), 29)
    assert "trim_13" in sh.job("count_13").reason
    mended = sh("cp good samples/13.txt; lifecycle reopen trim; lifecycle wait merge")
    assert (mended.returncode, mended.stdout) == (0, "trim_13: failed -> new\nReopened 1 job.\n")
    merged = [line.split() for line in sh.read("merged.tsv").splitlines()]
    assert merged == [[str(n), "8000" if n % 10 else merged[n - 1][1]] for n in range(1, 31)]
    jobs = {id: sh.job(id) for id in jobs_in(sh)}
    retried = {id for id, job in jobs.items() if len(job.attempts) > 1}
    assert retried == {"trim_13", "count_10", "count_20", "count_30"}
    assert jobs["count_10"].attempts[0].outcome == "oom"


def test_a_handler_does_not_leave_while_one_on_a_lost_node_holds_the_jobs(sh):
    sh("lifecycle submit --job a -- true")
    lost = Holder(id="n1:7", host="n1", process="another-machine 7 0")
    with Journal.open(sh.folder / "lifecycle.db") as journal:
        journal.recorder.store.heartbeat(lost, timedelta(seconds=5))
        assert journal.recorder.claim(lost, 1)
    sh(WORK_OFF)
    assert sh.job("a").phase == "succeeded"


def test_a_throttle_holds_across_handlers(sh):
    tool = "echo + >>log; sleep 0.2; echo - >>log"
    sh(f"lifecycle submit --job a --array 1-6%1 -- sh -c '{tool}'")
    for work in "xy":
        sh.start(f"exec lifecycle handler --work {work}")
    assert (sh("lifecycle wait a").returncode, sh.read("log")) == (0, "+\n-\n" * 6)


@pytest.mark.parametrize(
    ("text", "indices", "throttle"),
    [
        ("1-3%2", (1, 2, 3), 2),
        ("0-9:4,2", (0, 2, 4, 8), None),
        ("7,7%0", (7,), None),
        ("%3", (), 3),
    ],
)
def test_a_range_has_slurms_syntax(text, indices, throttle):
    assert Range.parse(text)[:2] == (indices, throttle)


@pytest.mark.parametrize("text", ["", "a", "3-1", "1-", "1-5:0", "1%", "1,,2", "1-999999999"])
def test_a_bad_range_is_refused(text):
    with pytest.raises(PolicyError):
        Range.parse(text)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--job b --array 1-3 --after nobody -- true", '"nobody"'),
        ("--job b --array 1-3 --after-each a -- true", '"a_3"'),
        ("--job b --after-each a -- true", "Give --array"),
        ("--job a --array 1-3 -- false", 'job "a_1" already exists'),
        ("--array 1-10001 -- true", "above the limit of 10,000 tasks"),
        ("--slurm --gridengine -- true", "and not both"),
        ("--from absent", "absent: cannot be read"),
        ("--from /dev/null", "has no lines"),
    ],
)
def test_a_batch_that_is_refused_queues_nothing(sh, arguments, words):
    done = sh(f"lifecycle submit --job a --array 1-2 -- true; lifecycle submit {arguments}")
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    assert list(jobs_in(sh)) == ["a_1", "a_2"]
    assert len(list(sh.folder.glob("*.work/environments/*"))) == 2


def test_each_line_of_a_file_is_a_command_or_an_argument(sh):
    text = "# samples\r\necho é >>ran\r\n\r\n echo $LIFECYCLE_ARRAY_INDEX >>ran\r\n"
    (sh.folder / "lines").write_bytes(text.encode("utf-8-sig"))
    sh("lifecycle submit --job a --from lines --array %1")
    sh("lifecycle submit --job b --after-any a --from - --array 2 -- sh -c 'echo $0 >>ran' <lines")
    sh(WORK_OFF)
    assert sh.read("ran") == "é\n2\necho $LIFECYCLE_ARRAY_INDEX >>ran\n"
    assert {id: job.tool for id, job in jobs_in(sh).items()} == {
        "a_1": "echo",
        "a_2": "echo",
        "b_2": "sh",
    }


def test_an_arrays_name_stands_for_its_tasks_and_a_repeat_queues_nothing_new(sh):
    name = sh("a=$(lifecycle submit --array 1-2 -- true); echo $a").stdout.strip()
    again = sh(f"lifecycle submit --job {name} --array 1-2 -- true; lifecycle cancel {name}")
    assert again.stdout.splitlines()[-1] == "Cancelled 2 jobs."
    assert [job.phase for job in jobs_in(sh).values()] == ["cancelled"] * 2
    assert sh(f"lifecycle wait {name}").returncode == 1
    assert sh(f"lifecycle logs {name}; lifecycle run --job {name}").stderr.count("is an array") == 2


def test_wait_shows_progress_on_a_terminal_and_misses_a_handler(sh):
    sh("lifecycle submit --job a --array 1-2 -- true")
    ours, theirs = pty.openpty()
    waiting, seen = sh.start("lifecycle wait a", stderr=theirs), b""
    os.close(theirs)
    while b"no handler is alive" not in seen:
        seen += os.read(ours, 1024)
    assert b"\r0 of 2 succeeded, 2 new" in seen
    sh(WORK_OFF)
    assert waiting.wait(60) == 0
    os.close(ours)


def test_a_job_runs_in_the_environment_that_it_was_queued_in_which_is_not_stored(sh):
    tool = 'echo "$MODULE $KEY $(umask) $(ulimit -Ss)" >$LIFECYCLE_JOB'
    submit = f"lifecycle submit --env 'KEY=${{env:SECRET}}' %s -- sh -c '{tool}'"
    sh(f"""export MODULE=bwa SECRET=hunter2; umask 027; ulimit -Ss 5000
        {submit % "--job a"}; {submit % "--job b --handler-env"}""")
    (file,) = sh.folder.glob("*.work/environments/*")
    assert (file.stat().st_mode & 0o777, "hunter2" in sh("lifecycle export").stdout) == (
        0o600,
        False,
    )
    sh(f"umask 022; ulimit -Ss 6000; MODULE=other SECRET=handlers {WORK_OFF}")
    assert (sh.read("a"), sh.read("b")) == (
        "bwa handlers 0027 5000\n",
        "other handlers 0022 6000\n",
    )
    assert not file.exists()


def test_submitting_a_failed_job_again_renews_its_environment(sh):
    submit = "lifecycle submit --job a -- sh -c 'test $MODULE'"
    sh(f"{submit}; {WORK_OFF}; MODULE=bwa {submit}; lifecycle reopen a; {WORK_OFF}")
    assert [attempt.outcome for attempt in sh.job().attempts] == ["tool_error", "succeeded"]


def test_reopen_says_when_the_request_is_the_one_that_failed_and_can_set_another(sh):
    (sh.folder / "policy.toml").write_text("[defaults]\ncores = 1\n")
    sh("lifecycle run --job a --policy policy.toml --walltime 0.1s -- sleep 1")
    said = sh("lifecycle reopen a --dry-run").stdout
    assert "with walltime 0.1 s again, which was too little. See --walltime" in said
    done = sh("lifecycle reopen a --walltime 1min; lifecycle run --job a")
    assert (done.returncode, done.stdout) == (0, "a: failed -> new, with walltime 1 min\n")


def test_a_verdicts_command_gets_the_job_as_data_and_is_owed_until_it_succeeds(sh):
    job_id = "a; touch $(echo injected)"
    hook = 'test -e up && { echo "$LIFECYCLE_JOB" >>names; cat >>told; }'
    sh(f"lifecycle submit --job '{job_id}' -- false")
    said = sh(f"lifecycle handler --until-idle --on-verdict '{hook}'").stderr
    assert "it still owes the notice of its verdict" in said
    assert "still owes the notice" in sh("lifecycle handler --until-idle").stderr
    sh(f"touch up; lifecycle reopen '{job_id}'")
    sh.start(f"exec lifecycle handler --on-verdict '{hook}'", stderr=subprocess.DEVNULL)
    sh.wait_until(lambda job: job.settled, job_id)
    told = [json.loads(line) for line in sh.read("told").splitlines()]
    assert [(it["phase"], len(it["attempts"])) for it in told] == [("failed", 1), ("failed", 2)]
    assert (sh.read("names"), (sh.folder / "injected").exists()) == (f"{job_id}\n" * 2, False)


def test_run_can_wait_for_its_turn(sh):
    sh(f"lifecycle submit --job a -- sh -c '{until('go')}'")
    sh("lifecycle submit --job b --after a -- true")
    sh.start("lifecycle run --job a")
    later = sh.start("lifecycle run --job b")
    sh.wait_until(lambda job: job.phase == "blocked", "b")
    sh.touch("go")
    assert later.wait(60) == 0
