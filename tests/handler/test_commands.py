"""run, submit and handler, each in a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lifecycle import Handler, Journal, LocalRunner, Policy
from lifecycle.testing import check_invariants
from tests.handler.machine import Local, is_alive, pid_in, python, until
from tests.store.small_disk import on_small_disk, take_up_room

ROOT = Path(__file__).parents[2]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*arguments):
        env = {k: v for k, v in os.environ.items() if not k.startswith("LIFECYCLE_")}
        command = [sys.executable, "-m", "lifecycle", *arguments]
        options = {"cwd": tmp_path, "env": env, "stdin": subprocess.DEVNULL, **PIPES}
        started.append(subprocess.Popen(command, start_new_session=True, **options))
        return started[-1]

    yield start
    (tmp_path / "go").touch()
    for process in started:
        with process:
            process.kill()


def job_in(folder, job_id="a"):
    with Journal.open(folder / "lifecycle.db") as journal:
        check_invariants(journal.history(job_id))
        return journal.get(job_id)


def test_run_is_like_the_command_that_it_wraps(cli, tmp_path):
    script = 'cat; pwd; echo "$1"; test "$KEY" = "hun""ter2" && echo "$SET" >&2'
    done = cli(
        *("run", "--env", "SET={x}", "sh", "-c", script, "sh", "--help"),
        input="fed\n",
        env={"KEY": "hunter2"},
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, f"fed\n{tmp_path}\n--help\n", "{x}\n")
    kept = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"hunter2" not in kept


@pytest.mark.parametrize("kind", ["pipe", "file"])
def test_run_tells_of_an_escalation_and_each_attempt_reads_all_input(cli, tmp_path, kind):
    tool = python(
        "import os, sys, time\n"
        "if os.environ['LIFECYCLE_ATTEMPT'] == '2': sys.exit(print(len(sys.stdin.read())))\n"
        "sys.stdin.read(300_000); x = b'x' * (80 << 20); time.sleep(600)"
    )
    (tmp_path / "input").write_text("x" * 1_000_000)
    with (tmp_path / "input").open() as file:
        stdin = {"stdin": file} if kind == "file" else {"input": file.read()}
        done = cli("run", "--job", "a", "--memory", "40MiB", "--", *tool, **stdin)
    assert (done.returncode, done.stdout) == (0, "1000000\n")
    assert done.stderr.splitlines() == [
        "lifecycle: job a, attempt 1: the tool ran out of memory at 40 MiB. "
        "Trying again: memory 40 MiB x 2 = 80 MiB",
        "lifecycle: job a succeeded after 2 attempts",
    ]


def test_a_missing_command_fails_once_and_is_not_run_again(cli):
    done = cli("run", "--job", "a", "--", "no-such-tool")
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        "no-such-tool: command not found",
        "lifecycle: job a failed: the tool exited with status 127",
        "lifecycle: for the whole story: lifecycle replay lifecycle.db a",
    ]
    again = cli("run", "--job", "a")
    assert (again.returncode, "a had already failed" in again.stderr) == (1, True)
    other = cli("run", "--job", "a", "--", "true")
    assert (other.returncode, "Choose another --job" in other.stderr) == (2, True)


def test_ctrl_c_cancels(start, tmp_path):
    run = start("run", "--job", "a", "sh", "-c", f"echo $$ > pid; {until('go')}")
    pid = pid_in(tmp_path / "pid")
    os.killpg(run.pid, signal.SIGINT)
    assert "job a was cancelled" in run.communicate(timeout=60)[1]
    job = job_in(tmp_path)
    assert (run.returncode, job.phase, job.settled, is_alive(pid)) == (
        130,
        "cancelled",
        True,
        False,
    )


def test_a_closed_pipe_cancels(start, tmp_path):
    run = start("run", "--job", "a", "sh", "-c", "for _ in $(seq 1200); do echo; sleep .05; done")
    run.stdout.close()
    assert (run.wait(60), run.stderr.read(), job_in(tmp_path).phase) == (141, "", "cancelled")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_same_job_resumes_a_run_that_was_killed(start, cli, tmp_path, number):
    arguments = "run", "--job", "a", "sh", "-c", f"echo $$ >> pid; echo 1; {until('go')}; echo 2"
    run = start(*arguments)
    pid = pid_in(tmp_path / "pid")
    os.killpg(run.pid, number)
    said = run.communicate(timeout=60)[1]
    assert is_alive(pid)
    assert ("Resume with: lifecycle run" in said) == (number == signal.SIGTERM)
    (tmp_path / "go").touch()
    done = cli(*arguments)
    assert (done.returncode, done.stdout, pid_in(tmp_path / "pid")) == (0, "1\n2\n", pid)


KILLED_HANDLER = """
import os, socket, sys
from lifecycle import Handler, Journal, LocalRunner

class Killed(LocalRunner):
    def _start(self, orders):
        if sys.argv[1] == "during":  # the supervisor has its orders, and has yet to read them
            socket.socket.makefile = lambda *_: os.kill(os.getpid(), 9)
        if sys.argv[1] != "before":
            super()._start(orders)
        os.kill(os.getpid(), 9)

Handler(Journal.open("lifecycle.db"), {"local": Killed("work")}).round()
"""


@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_sigkill_around_a_submission_runs_the_tool_once(tmp_path, when):
    heir = Local(tmp_path, store=tmp_path / "lifecycle.db")
    heir.submit("echo ran >> runs")
    killed = subprocess.run([sys.executable, "-c", KILLED_HANDLER, when], cwd=tmp_path)
    assert (killed.returncode, heir.journal.get("a").phase) == (-9, "submitting")
    job = heir.finish()
    assert (job.phase, (tmp_path / "runs").read_text()) == ("succeeded", "ran\n")
    assert len(job.attempts[0].withdrawn) in {"before": [1], "during": [0, 1], "after": [0]}[when]


def test_sigterm_hands_jobs_back_running_and_until_idle_names_what_is_left(start, cli, tmp_path):
    queued = cli("submit", "--output", "pid", "sh", "-c", f"echo $$ >> pid; {until('go')}")
    with Journal.open(tmp_path / "lifecycle.db") as journal:
        journal.create("b", Policy(destinations={"far": {"runner": "grid"}}), command=["true"])
    handler = start("handler")
    pid = pid_in(tmp_path / "pid")
    handler.terminate()
    assert (handler.wait(60), is_alive(pid)) == (0, True)
    (tmp_path / "go").touch()
    done = cli("handler", "--until-idle")
    assert (done.returncode, "taking over" in done.stderr) == (0, False)
    assert 'job "b" is left: no destination can take the job now' in done.stderr
    assert job_in(tmp_path, queued.stdout.strip()).phase == "succeeded"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "Give the command to run"),
        (["run", "--job", "a"], "lifecycle.db"),
        (["run", "--memory", "6", "true"], '"6" has no unit'),
        (["submit", "--slurm", "true"], "--slurm needs sbatch"),
    ],
)
def test_bad_usage_leaves_nothing_behind(cli, tmp_path, arguments, words):
    done = cli(*arguments, env={"PATH": str(tmp_path)})
    assert (done.returncode, words in done.stderr, list(tmp_path.iterdir())) == (2, True, [])


def run_on_a_bad_disk(folder):
    def lifecycle(*arguments):
        command = [sys.executable, "-m", "lifecycle", *arguments, "--store", folder / "jobs.db"]
        return subprocess.Popen(command, **PIPES)

    def is_refused(process, words):
        said = process.communicate(timeout=60)[1]
        return (process.returncode, said.count("\n"), words in said) == (2, 1, True)

    with Journal.open(folder / "jobs.db") as journal:
        journal.create("a", Policy(), command=["echo", "ran"])
    ballast = take_up_room(folder, but=0)
    assert is_refused(lifecycle("run", "--job", "a"), "full")
    ballast.unlink()
    if os.geteuid() == 0:
        subprocess.run(["mount", "-o", "remount,ro", folder], check=True)
    else:
        (folder / "jobs.db").chmod(0o400)
    assert is_refused(lifecycle("handler"), "read-only")
    if os.geteuid() == 0:
        subprocess.run(["mount", "-o", "remount,rw", folder], check=True)
    (folder / "jobs.db").chmod(0o600)
    assert lifecycle("run", "--job", "a").communicate(timeout=60)[0] == "ran\n"


def test_a_full_disk_and_a_read_only_store_give_one_line_and_lose_nothing(tmp_path):
    on_small_disk(run_on_a_bad_disk, tmp_path, "2m")


def test_the_demo(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "TMPDIR": str(tmp_path)}
    done = subprocess.run(["sh", ROOT / "examples/demo.sh"], env=env, timeout=200, **PIPES)
    assert done.returncode == 0, done.stderr
    job = job_in(next(tmp_path.iterdir()), "kmers")
    assert [attempt.outcome for attempt in job.attempts] == ["oom", "oom", "succeeded"]
    assert "Restart" in done.stdout


def test_an_output_that_cannot_be_moved_home_is_kept(cli, tmp_path):
    (tmp_path / "res/old").mkdir(parents=True)
    script = 'mkdir "$LIFECYCLE_SCRATCH/res"; echo precious >"$LIFECYCLE_SCRATCH/res/new"'
    done = cli("run", "--job", "a", "--output", "res", "--", "sh", "-c", script)
    [kept] = tmp_path.glob("lifecycle.db.work/*/1/unstaged/res/new")
    assert (done.returncode, kept.read_text()) == (1, "precious\n")
    assert f"it is kept as {kept.parent}" in done.stderr
    assert job_in(tmp_path).settled


@pytest.mark.parametrize("ctype", ["", "C", "C.UTF-8"])
def test_the_tool_does_not_get_the_locale_that_python_gave_itself(cli, ctype):
    env = {"LANG": "C", "LC_ALL": "", "LC_CTYPE": ctype}
    assert cli("run", "--", "printenv", "LC_CTYPE", env=env).stdout == f"{ctype}\n"


def test_a_work_directory_that_a_log_cannot_name_is_refused(cli):
    done = cli("run", "--work", "caf\udce9", "--", "true")
    assert (done.returncode, done.stderr.count("its path is not UTF-8")) == (2, 1)


def test_a_supervisor_that_cannot_be_started_fails_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    with Journal.open("memory:") as journal:
        journal.create("a", Policy(), command=["true"])
        with Handler(journal, {"local": LocalRunner(tmp_path)}) as handler:
            handler.run(until=lambda: handler.idle)
        assert "its supervisor cannot be started" in journal.get("a").reason


def test_a_handler_says_that_its_store_is_empty(cli):
    assert "typo.db has no jobs yet" in cli("handler", "--until-idle", "--store", "typo.db").stderr


def test_commands_work_with_their_streams_closed(cli, tmp_path):
    for command in (["submit", "--job", "a", "--", "true"], ["status"], ["export"]):
        assert cli(*command, preexec_fn=lambda: os.closerange(0, 3)).returncode == 0
    assert job_in(tmp_path).phase == "new"
