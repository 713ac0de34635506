"""Galaxy as sites run it: two handlers, PostgreSQL for both databases, TPV and a real Slurm."""

import os
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest
import yaml
from psycopg.rows import dict_row

from tests.real.galaxy.remote import PULSAR_PORT, Remote, listens
from tests.real.galaxy.server import SLURM_COMMANDS, Galaxy, outcomes
from tests.real.postgres.server import Server

HANDLERS = ("handler_a", "handler_b")
CLI = {"shell_plugin": "LocalShell", "job_plugin": "Slurm"}
TPV = {
    "tools": {"hog": {"cores": 1, "mem": 0.125}},
    "destinations": {
        "cluster": {"runner": "cli", "params": CLI | {"job_--mem": "{round(mem * 1024)}"}}
    },
}
JOB_CONF = {
    "runners": {"pulsar": {"load": "lifecycle.integrations.galaxy:PulsarRESTJobRunner"}},
    "handling": {"assign": ["db-skip-locked"], "processes": {name: {} for name in HANDLERS}},
    "execution": {
        "environments": {
            "warned": CLI
            | {"runner": "cli", "job_--mem": 128, "job_time": 1, "job_--signal": "B:USR1@55"},
            "remote": {
                "runner": "pulsar",
                "url": f"http://127.0.0.1:{PULSAR_PORT}",
                "dependency_resolution": "none",
            },
        }
    },
}


class Deployed(Galaxy):
    def __init__(self, root, postgres):
        super().__init__(root)
        self.store, self.database = postgres.new_database(), postgres.new_database()
        for command in SLURM_COMMANDS:
            (root / "site/bin" / command).unlink()
        hog = Path(__file__).with_name("hog.py").read_text()
        (root / "site/bin/slurm").write_text(f"#!{sys.executable} -S\n{hog}")
        (root / "site/tpv_site.yml").write_text(yaml.safe_dump(TPV))

    def configure(self):
        super().configure(
            "galaxy.yml, with a policy",
            job_conf=JOB_CONF,
            lifecycle_store=self.store,
            database_connection=self.database.replace("postgresql:", "postgresql+psycopg:"),
        )

    def _query(self, statement, *values):
        with psycopg.connect(self.database, row_factory=dict_row) as database:
            return database.execute(statement.replace("?", "%s"), values).fetchone()


def in_slurm(*options):
    command = ["squeue", "--noheader", "--format=%A", *options]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def overflow_unwatched(galaxy, run):
    """Kill the climber's handler, and let Slurm kill this run meanwhile."""
    galaxy.running("climber", run)
    galaxy.kill(handler := galaxy.row("climber")["handler"])
    galaxy.switch("climber", f"hold-{run}").unlink()
    galaxy.wait("Slurm's kill", lambda: galaxy.runs("climber")[-1][2] not in in_slurm())
    return handler


@pytest.fixture(scope="module")
def galaxy(tmp_path_factory):
    assert "SLURM_CONF" in os.environ, "Run `make test-galaxy-deployed`, which starts a cluster."
    root = tmp_path_factory.mktemp("galaxy")
    path = f"{root}/site/bin:/usr/bin:/bin"
    with Server(fsync="off") as postgres, Remote(root / "remote", path) as remote:
        galaxy = Deployed(root, postgres)
        try:
            remote.start_polled(type="queued_cli", **CLI, **{"job_--mem": 128})
            galaxy.open()
            galaxy.start(*HANDLERS)
            galaxy.submit("climber", "tpv", "hold-1", "hold-2", need=300)
            handler = overflow_unwatched(galaxy, 1)

            # These can only go to the other handler.
            galaxy.wait("Pulsar", lambda: listens(PULSAR_PORT))
            galaxy.submit("bystander", "tpv", need=150)
            galaxy.submit("warned", "warned", "hold-1")
            galaxy.submit("remote", "remote", need=300, fates="once")
            galaxy.running("bystander", 1)

            galaxy.start(handler)
            galaxy.start(overflow_unwatched(galaxy, 2))
            yield galaxy
        finally:
            galaxy.close()


def test_a_job_climbs_two_ooms_while_its_handler_is_killed(galaxy, cli):
    job = galaxy.settled("climber")
    assert outcomes(job) == [("cluster", "oom"), ("cluster", "oom"), ("cluster", "succeeded")]
    assert (galaxy.end("climber"), galaxy.output("climber")) == ("ok", "done\n")
    ids = [attempt.external_id for attempt in job.attempts]
    assert galaxy.runs("climber") == [
        ("128", "1", ids[0]),
        ("256", "2", ids[1]),
        ("512", "3", ids[2]),
    ]
    name = f"--name=g{galaxy.id('climber')}_hog_tester_example_org"
    assert sorted(in_slurm("--states=all", name)) == sorted(ids)
    assert "256 MiB x 2 = 512 MiB" in galaxy.replay(cli, "climber")


def test_the_other_handler_goes_on_in_the_same_store(galaxy):
    assert outcomes(galaxy.settled("bystander")) == [("cluster", "oom"), ("cluster", "succeeded")]
    assert {galaxy.row(name)["handler"] for name in ("climber", "bystander")} == set(HANDLERS)
    assert galaxy.memory("bystander") == [128, 256]


def test_a_warning_signal_is_the_time_limit(galaxy):
    [attempt] = galaxy.settled("warned").attempts
    assert (attempt.outcome, attempt.ending.inferred) == ("walltime", True)


def test_slurms_kill_behind_pulsar_reaches_the_rules(galaxy):
    assert outcomes(galaxy.settled("remote")) == [("remote", "oom"), ("remote", "succeeded")]


def test_nothing_of_ours_has_raised(galaxy):
    assert [record for name in HANDLERS for record in galaxy.tracebacks(name)] == []
