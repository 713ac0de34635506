"""The script and the command as processes, the script under the oldest Python that is here."""

import ast
import fcntl
import glob
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from lifecycle import UnknownJob
from lifecycle.hooks.spool import Spool
from tests.pbs.complex import Complex, Job
from tests.pbs.site import Site

STAND_IN = Path(__file__).with_name("stand_in")
PBS_PYTHON = f"""
import json, os, sys
sys.path.insert(0, {str(STAND_IN)!r})
import pbs
os.environ["PYTHONHOME"] = "/opt/pbs/python"
print(json.dumps(pbs.run_hook(*json.load(sys.stdin))))
"""


def python_3_6():
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    built = glob.glob(f"{pyenv}/versions/3.6*/bin/python")  # Path.glob raises if it may not look
    for python in filter(None, [*built, shutil.which("python3.6")]):
        if subprocess.run([python, "-V"], capture_output=True).stdout.startswith(b"Python 3.6"):
            return python
    return None


def install(site, python=sys.executable):
    command = [Path(sys.executable).with_name("lifecycle"), "hook", "script"]
    site.script = subprocess.check_output([*command, "--config", site.config], text=True)

    def run_hook(given):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(
            [python, "-ISBc", PBS_PYTHON], start_new_session=True, env={}, **pipes
        )
        output, _ = process.communicate(json.dumps([site.script, given]), timeout=120)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # as a MoM does after every hook
        return json.loads(output)

    site.pbs = Complex(run_hook, site.root / "pbs")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with suppress(UnknownJob):
            if condition():
                return
        time.sleep(0.1)
    pytest.fail("gave up waiting")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_the_script_has_only_python_3_6s_syntax_and_modules(site):
    tree = ast.parse(site.script, feature_version=(3, 6))
    nodes = list(ast.walk(tree))
    imported = {alias.name for it in nodes if isinstance(it, ast.Import) for alias in it.names}
    assert imported == {"json", "os", "pbs", "signal", "subprocess", "time"}
    assert not any(isinstance(it, ast.ImportFrom | ast.Assert) for it in nodes)
    used = {
        f"{it.value.id}.{it.attr}"
        for it in nodes
        if isinstance(it, ast.Attribute) and getattr(it.value, "id", "") in imported - {"pbs"}
    }
    assert used == {
        *("json.dumps", "json.loads", "time.monotonic"),
        *("os._exit", "os.close", "os.fork", "os.path", "os.pipe", "os.waitpid", "os.write"),
        *("signal.SIGALRM", "signal.SIG_DFL", "signal.alarm", "signal.signal"),
        *("subprocess.PIPE", "subprocess.Popen", "subprocess.TimeoutExpired"),
    }
    assert site.script.isascii()


@pytest.mark.parametrize("version", ["3.6", "ours"])
def test_a_sister_fails_to_join(site, cli, version):
    python = sys.executable if version == "ours" else python_3_6() or pytest.skip("no Python 3.6")
    install(site, python)
    job = Job(attributes={"Job_Name": "caf\u00e9"})
    site.pbs.start(job, unreachable=["n3"])
    site.pbs.periodic("n1")
    assert (site.ran("n1"), site.ran("n2")) == (["+scratch", "-scratch"],) * 2
    assert not any(site.pbs.log.values())
    wait_for(lambda: not site.spooled())
    told = " ".join(cli("replay", site.store, job.id).stdout.split())
    assert told.startswith("Job 7.server was requeued after attempt 1")
    assert "a sister node did not join" in told
    assert site.job().tool == "caf\u00e9"


def test_no_hook_waits_for_a_forwarder_that_hangs(site, cli):
    install(site)
    job = Job(nodes=("n1",))
    (site.root / "spool/n1").mkdir(mode=0o700, parents=True)
    (site.root / "spool").chmod(0o700)
    with (site.root / "spool/n1/forward.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "rejected" not in site.pbs.fire("n1", "begin", job)
        assert not site.store.exists()
    done = cli("hook", "forward", "--config", site.config)
    assert done.stdout == "The store is up to date. This node still follows 1 job.\n"
    assert list(site.job().ledger.open) == [("n1", "scratch")]


def test_a_sweep_passes_over_a_job_at_which_another_hook_is_at_work(site):
    install(site)
    for id in ("7.server", "8.server"):
        site.pbs.fire("n1", "begin", Job(id))
    with Spool(site.root / "spool", "n1").open("7.server", time.monotonic() + 120):
        site.pbs.periodic("n1")
    assert [path.name for path in (site.root / "held").iterdir()] == ["n1 scratch 7.server"]
    wait_for(lambda: site.job("8.server").phase == "backoff")


def test_a_hook_that_is_killed_in_a_set_up_leaves_the_debt(site):
    site.declare(scratch={"set_up": f"{site.set_up('scratch')}; kill -9 $PPID"})
    install(site)
    job = Job(nodes=("n1",))
    site.pbs.start(job)
    assert (job.state, site.held()) == ("queued", {("n1", "scratch"): 1})
    site.pbs.periodic("n1")
    assert site.held() == {}
    wait_for(lambda: not site.spooled())
    assert site.job().ledger.acquired == 1


def test_a_set_up_does_not_outlive_a_hook_that_is_killed(site):
    site.declare(scratch={"set_up": f"sleep 600 & echo $! >{site.root}/pid; kill -9 $PPID; wait"})
    install(site)
    site.pbs.start(Job(nodes=("n1",)))
    pid = int((site.root / "pid").read_text())

    def has_ended():
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(has_ended)


def test_a_command_that_never_answers_is_given_up_before_the_alarm(site):
    install(site)
    site.script = site.script.replace("COMMAND = [", "COMMAND = ['/bin/sleep', '600'] or [")
    site.pbs.set_alarm(1)
    assert "did not answer" in site.pbs.fire("n1", "begin", Job())["rejected"]
