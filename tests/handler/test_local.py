import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lifecycle import Handler, Journal, LifecycleError, LocalRunner, Policy, Size, events
from lifecycle.runners.local import cgroups
from tests.handler.machine import Local, hog, is_alive, pid_in, python, until
from tests.handler.site import Crash, wait_for
from tests.store.small_disk import on_small_disk, take_up_room

EXAMPLE = Path(__file__).parents[2] / "examples/shell_runner.py"
IMPATIENT = Policy(staging={"missing": {"retries": 0}})


@pytest.fixture
def local(tmp_path):
    return Local(tmp_path)


@pytest.fixture(params=["cgroup", "watchdog"])
def limited(request, tmp_path, monkeypatch):
    if request.param == "watchdog":
        monkeypatch.setenv("LIFECYCLE_CGROUP", "off")
    elif cgroups.parent() is None:
        pytest.skip("this user may not make a memory cgroup")
    local = Local(tmp_path)
    local.enforcer = request.param
    return local


def test_a_tool_over_its_memory_is_an_oom(limited):
    job = limited.run(hog(80), memory="40MiB")
    assert job.reason == "the tool ran out of memory at 40 MiB"
    assert limited.enforcer in job.attempts[0].ending.message
    assert job.attempts[0].ending.peak_memory > Size.parse("30MiB")


def test_the_limit_is_on_the_whole_tree_with_its_daemons(limited):
    script = '(setsid "$@" & echo $! > pid); "$@"; exit 0'
    job = limited.run(["sh", "-c", script, "sh", *hog(40)], memory="70MiB")
    assert job.attempts[0].outcome == "oom"
    assert not is_alive(pid_in(limited.folder / "pid"))


def test_pages_shared_after_a_fork_count_once(limited):
    code = "import os, time; x = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(0.4)"
    assert limited.run(python(code), memory="90MiB").phase == "succeeded"


def test_a_tools_own_137_or_sigkill_is_no_oom(limited):
    assert limited.run("exit 137").reason == "the tool exited with status 137"
    assert limited.run("kill -9 $$", job_id="b").reason == "the tool was killed by signal 9"


def test_a_tool_over_its_time_is_a_walltime_however_it_exits(limited):
    job = limited.run("trap 'exit 0' TERM; sleep 600 & wait", walltime="0.3s")
    assert job.reason == "the tool ran out of time at 0.3 s"


def test_a_cancel_ends_even_a_tool_that_ignores_sigterm(local):
    local.submit("trap '' TERM; echo $$ > pid; sleep 600")
    local.drive(lambda job: job.phase == "running")
    pid = pid_in(local.folder / "pid")
    local.journal.record("a", events.CancelRequested())
    assert local.finish().attempts[0].ending.signal == signal.SIGKILL
    assert not is_alive(pid)


def test_nothing_outlives_a_tool_that_has_exited(local):
    assert local.run("sleep 600 & echo $! > pid").phase == "succeeded"
    assert not is_alive(pid_in(local.folder / "pid"))


def signal_supervisor(local, number):
    job = local.drive(lambda job: job.phase == "running")
    pid = pid_in(local.folder / "pid")
    os.kill(int(job.attempts[0].external_id.rpartition(":")[2]), number)
    return pid


@pytest.mark.parametrize("disguise", ["exec", "exec env -i", "env -i setsid -f"])
def test_a_killed_supervisor_leaves_nothing_behind(limited, disguise):
    limited.submit(f"{disguise} sh -c 'echo $$ > pid; exec sleep 600'; sleep 600")
    pid = signal_supervisor(limited, signal.SIGKILL)
    assert limited.finish().attempts[0].outcome == "unknown"
    assert not is_alive(pid)


@pytest.mark.parametrize("outcome", ["walltime", "cancelled"])
def test_a_stopped_supervisor_defeats_neither_walltime_nor_cancel(local, outcome):
    local.submit("echo $$ > pid; exec sleep 600", walltime="2s" if outcome == "walltime" else "1h")
    pid = signal_supervisor(local, signal.SIGSTOP)
    if outcome == "cancelled":
        local.journal.record("a", events.CancelRequested())
    assert (local.finish().attempts[0].outcome, is_alive(pid)) == (outcome, False)


def test_a_deep_scratch_tree_is_released(local):
    code = "import os\nos.chdir(os.environ['LIFECYCLE_SCRATCH'])\n"
    code += "for _ in range(1500): os.mkdir('deep'); os.chdir('deep')"
    try:
        assert local.run(python(code)).phase == "succeeded"
    finally:  # pytest could not remove it
        subprocess.run(["rm", "-rf", local.folder / "work"])


def test_scratch_serves_where_the_creators_directory_is_missing(local, monkeypatch):
    (elsewhere := local.folder / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    local.submit("pwd", directory=None)
    monkeypatch.chdir(local.folder)
    elsewhere.rmdir()
    job = local.finish()
    assert (job.phase, local.stdout(job).endswith("/1/scratch\n")) == ("succeeded", True)
    assert f"runs in scratch, since {elsewhere} is not" in job.attempts[0].ending.message


def test_output_is_kept_whole_and_the_tail_of_stderr_is_evidence(local):
    job = local.run(r"echo 1; echo 2 > /dev/stdout; seq 9999 >&2; printf '\377end' >&2")
    assert local.stdout(job) == "1\n2\n"
    assert job.attempts[0].ending.stderr.endswith("9999\n\ufffdend")
    assert Path(job.attempts[0].ending.stderr_path).read_bytes().startswith(b"1\n2\n")


def test_variables_reach_the_tool_as_data_and_secrets_are_stored_nowhere(local, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    env = {"A": "$(id) {memory_mib}", "B": "${env:KEY}"}
    script = 'echo "$A $LIFECYCLE_ATTEMPT $LIFECYCLE_JOB"; test "${B%2}" = hunter'
    job = local.run(script, env=env, job_id="../x y")
    assert (job.phase, local.stdout(job)) == ("succeeded", "$(id) 200 1 ../x y\n")
    kept = [path.read_text() for path in local.folder.rglob("*") if path.is_file()]
    assert "hunter2" not in repr([kept, local.journal.history("../x y")])


@pytest.mark.parametrize(
    ("command", "details", "reason"),
    [
        (["no-such-tool"], {}, "the tool exited with status 127"),
        (["/dev/null"], {}, "the tool exited with status 126"),
        (["true"], {"directory": "/no/such"}, "cannot use /no/such: No such file"),
        (["true"], {"env": {"A": "${env:UNSET_}"}}, '"UNSET_" is not set'),
        (["true"], {"memory": "1PiB"}, "it asks for 1 PiB of memory, and"),
        (["true"], {"inputs": ["absent"], "policy": IMPATIENT}, 'input "absent" is missing'),
        (["true"], {"outputs": ["absent"], "policy": IMPATIENT}, 'output "absent" is missing'),
    ],
)
def test_a_job_that_cannot_work_says_why(local, command, details, reason):
    job = local.run(command, **details)
    assert (job.phase, len(job.attempts)) == ("failed", 1)
    assert reason in job.reason


@pytest.mark.parametrize(("command", "status"), [("absent", 127), ("not-executable", 126)])
def test_a_folder_on_path_that_cannot_be_searched_changes_no_status(local, command, status):
    (local.folder / "closed").symlink_to("closed")  # which stops even root
    (local.folder / "not-executable").touch()
    job = local.run([command], env={"PATH": "closed:."})
    assert job.reason == f"the tool exited with status {status}"


def test_a_script_with_no_interpreter_line_runs_as_in_a_shell(local):
    (script := local.folder / "plain").write_text('echo "$1"\n')
    script.chmod(0o755)
    assert local.stdout(local.run(["./plain", "a b"])) == "a b\n"


def test_files_are_staged_through_a_scratch_directory_that_is_then_removed(local):
    (local.folder / "data").mkdir()
    (local.folder / "data/in").write_text("reads\n")
    script = """echo here > in-place; cd "$LIFECYCLE_SCRATCH"; mkdir -p out locked/up
        cp data/in out/copy; cp data/in target; ln -s target link; chmod 0 locked/up locked"""
    outputs = ["in-place", "out/copy", "link", "data/in"]
    job = local.run(script, inputs=["data", "data/in"], outputs=outputs)
    assert job.phase == "succeeded"
    assert [(local.folder / name).read_text() for name in outputs] == ["here\n", *["reads\n"] * 3]


def test_a_recorded_resource_that_is_not_the_attempts_own_is_not_removed(local):
    (precious := local.folder / "scratch").mkdir()
    local.submit("true")
    local.journal.map("a")
    local.journal.record("a", events.Acquired(attempt=1, resource=f"scratch:{precious}"))
    job = local.drive(lambda _: local.handler.idle)
    assert (len(job.cleanup_owed), precious.exists()) == (1, True)


@pytest.mark.parametrize(
    ("machine", "lacking"), [({"cores": 2}, "cores"), ({"cores": 9, "memory": "500MiB"}, "memory")]
)
def test_handlers_that_share_a_work_directory_share_the_machine(tmp_path, machine, lacking):
    one, other = Local(tmp_path, **machine), Local(tmp_path, **machine)
    for job_id in "ab":
        one.submit(until("go"), job_id)
    one.drive(lambda job: job.phase == "running", "b")
    other.submit("test -e go")
    assert f"free {lacking} on" in other.drive(lambda job: job.reason).reason
    (tmp_path / "go").touch()
    assert [other.finish().phase, one.finish("a").phase, one.finish("b").phase] == ["succeeded"] * 3


def test_a_submission_that_arrives_after_find_does_not_run_even_under_another_work(local):
    def pause(orders):
        del local.runner._start
        heir = LocalRunner(local.folder / "elsewhere")
        job = local.journal.get("a")
        local.journal.record("a", heir.find(job, *job.due(local.journal.now())))
        return local.runner._start(orders)

    local.runner._start = pause
    job = local.run("echo ran >> runs")
    assert (len(job.attempts[0].withdrawn), (local.folder / "runs").read_text()) == (1, "ran\n")


def fill_the_disk(folder):
    local = Local(folder)
    job = local.run("yes")
    assert job.attempts[0].outcome == "aborted"
    assert job.reason.endswith("No space left on device")
    ballast = take_up_room(folder, but=0)
    local.submit("true", "b")
    assert "No space left on device" in local.drive(lambda job: job.reason, "b").reason
    ballast.unlink()
    assert local.finish("b").phase == "succeeded"


def test_a_full_disk_ends_the_attempt_that_filled_it_and_holds_the_next(tmp_path):
    on_small_disk(fill_the_disk, tmp_path, "1m")


def test_a_cgroup_that_cannot_be_used_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("LIFECYCLE_CGROUP", str(tmp_path))
    with pytest.raises(LifecycleError, match=f"cannot make memory cgroups in {tmp_path}"):
        LocalRunner(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_the_example_runner_is_short_and_runs():
    assert len(EXAMPLE.read_text().splitlines()) < 100
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=60)
    assert done.stdout == "succeeded after 2 attempts\n", done.stderr


def test_the_example_runner_survives_a_crash_and_cancels(tmp_path):
    def crash(*arguments):
        type(runner).submit(runner, *arguments)
        raise Crash

    runner = runpy.run_path(str(EXAMPLE))["ShellRunner"](tmp_path)
    journal, runner.submit = Journal.open("memory:"), crash
    command = ["sh", "-c", "echo $$ >> pid; exec sleep 600"]
    journal.create("a", Policy(), command=command, directory=str(tmp_path))
    with pytest.raises(Crash), Handler(journal, {"local": runner}) as handler:
        handler.round()
    pid = pid_in(tmp_path / "pid")
    journal.record("a", events.CancelRequested())
    with Handler(journal, {"local": runner}) as handler:
        handler.run(until=lambda: handler.idle)
    assert journal.get("a").phase == "cancelled"
    wait_for(lambda: not is_alive(pid))
