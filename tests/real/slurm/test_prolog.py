"""Set-ups from a real Prolog, installed as docs/systems/prolog.md says."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.real.slurm.cluster import wait_for

PAGE = (Path(__file__).parents[3] / "docs/systems/prolog.md").read_text()
PAIRS = """
store = "{home}/lifecycle.db"
spool = "{root}/spool"
grace = "1s"

[pairs.scratch]
set_up = '''
echo "$LIFECYCLE_ATTEMPT" >"{root}/held/$SLURM_JOB_ID@$LIFECYCLE_NODE"
[ ! -e {root}/broken ]'''
clean_up = 'rm -f "{root}/held/$SLURM_JOB_ID@$LIFECYCLE_NODE"'
"""


class Admin:
    def __init__(self, log_in, root):
        self.root = root
        (root / "held").mkdir()
        lifecycle = root / "lifecycle"
        lifecycle.write_text(
            f"#!/bin/sh\n[ -e {root}/hooks.toml ] || exit 0\n"
            f'{sys.executable} -m lifecycle "$@" --config {root}/hooks.toml 2>>{root}/said\n'
            f'status=$?\necho "$3 $SLURMD_NODENAME" >>{root}/calls\nexit $status\n'
        )
        lifecycle.chmod(0o755)
        page = PAGE.replace("/opt/lifecycle/bin", str(root)).replace("/etc/slurm", str(root))
        shell, conf = re.findall(r"(?s)```(?:sh|ini)\n(.*?)```", page)
        subprocess.run(["sh", "-ec", shell], check=True)
        self.user = log_in(accounting=False, conf=[*conf.splitlines(), "HealthCheckInterval=10"])
        self.cluster = self.user.cluster
        (root / "calls").touch()
        (root / "hooks.toml").write_text(PAIRS.format(home=self.user.home, root=root))

    def sbatch(self, script, *options):
        return self.cluster.run("sbatch", "--parsable", *options, "--wrap", script).stdout.strip()

    def held(self):
        return {file.name: file.read_text().strip() for file in (self.root / "held").iterdir()}

    def calls(self, event, node):
        return (self.root / "calls").read_text().splitlines().count(f"{event} {node}")

    def sweep(self, node):
        self.cluster.run(self.root / "lifecycle-sweep", env={"SLURMD_NODENAME": node})

    def written(self, name):
        path = self.user.home / name
        return wait_for(lambda: path.exists() and path.read_text().split(), name)

    def replay(self, id):
        return " ".join(self.user.shell(f"lifecycle replay lifecycle.db {id}").split())


@pytest.fixture
def admin(log_in, tmp_path):
    yield Admin(log_in, tmp_path)
    print((tmp_path / "said").read_text())


def test_a_set_up_is_released_after_its_epilog_never_ran(admin):
    cluster = admin.cluster
    id = admin.sbatch("echo $$ $PPID >pids; exec sleep 900", "-p", "flaky", "--no-requeue")
    pids = admin.written("pids")
    admin.user.when(f"{id}.lab", lambda job: job.phase == "running")

    cluster.service("crash", "n4")
    cluster.run("scontrol", "update", "nodename=n4", "state=down", "reason=power")
    wait_for(lambda: cluster.state_of(id) == "NODE_FAIL")
    admin.sweep("n4")
    assert (admin.root / "said").read_text() == ""
    assert admin.held() == {f"{id}@n4": "1"}, "Slurm has given up on it, but it is still running"

    cluster.run("kill", "-KILL", *reversed(pids))  # the step's daemon first, as in a power cut
    # The controller calls for the Epilog for some seconds, and then never again. Cut that short.
    cluster.service("stop", "slurmctld")
    cluster.service("start", "slurmctld")
    cluster.service("start", "n4")
    job = admin.user.settled(f"{id}.lab")
    assert (admin.held(), admin.calls("epilog", "n4")) == ({}, 0)
    assert (job.attempts[0].outcome, job.ledger.acquired) == ("node_lost", 1)
    assert "Released scratch on n4" in admin.replay(id)


def test_each_node_cleans_up_in_its_epilog_and_no_sweep_does_before(admin):
    id = admin.sbatch(
        "srun true; echo 1 >up; until [ -e go ]; do sleep 1; done; exit 3", "-N2", "-Jwrf"
    )
    admin.written("up")
    for node in ("n1", "n2"):
        swept = admin.calls("sweep", node)
        wait_for(lambda: admin.calls("sweep", node) > swept + 1)  # noqa: B023
    assert admin.held() == {f"{id}@n1": "1", f"{id}@n2": "1"}
    admin.user.write("go", "")
    job = admin.user.settled(f"{id}.lab")
    assert (admin.held(), job.reason) == ({}, "the tool exited with status 3")
    assert job.tool == "wrf"
    assert (job.attempts[0].nodes, job.ledger.acquired) == (("n1", "n2"), 2)
    wait_for(lambda: not list(admin.root.glob("spool/*/*.json")), "the nodes to forget the job")


def test_a_failed_set_up_is_undone_and_the_requeued_job_sets_up_anew(admin):
    (admin.root / "broken").touch()
    id = admin.sbatch(f"cp {admin.root}/held/* saw", "-p", "flaky")
    admin.user.when(f"{id}.lab", lambda job: job.phase == "backoff")
    assert admin.held() == {}
    assert "was requeued after attempt 1" in admin.replay(id)
    assert "the set-up of scratch failed on n4" in admin.replay(id)

    (admin.root / "broken").unlink()
    admin.user.shell(f"scontrol update nodename=n4 state=resume; scontrol release {id}")
    job = admin.user.settled(f"{id}.lab")
    assert [attempt.outcome for attempt in job.attempts] == ["aborted", "succeeded"]
    assert (admin.written("saw"), admin.held()) == (["2"], {})
