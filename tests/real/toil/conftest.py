import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from lifecycle import Journal
from tests.real.hosts import BIN, documented, replay, require_offline

SITE = Path(__file__).with_name("site")


class Workflow:
    """A real leader and its workers, in a directory of their own."""

    def __init__(self, home):
        self.home, self.store = home, home / "lifecycle.db"
        self.leader = None
        self.policy = documented("systems/toil.md", "toml")

    def plan(self, **jobs):
        (self.home / "plan.json").write_text(json.dumps(jobs))

    def start(self, *options):
        env = {k: v for k, v in os.environ.items() if not k.startswith(("LIFECYCLE_", "TOIL_"))}
        env |= {
            "PATH": f"{self.home / 'bin'}:{BIN}:{os.defpath}",
            "PYTHONPATH": str(SITE),
            "HOME": str(self.home),
            "TOIL_HISTORY": "False",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        command = [sys.executable, SITE / "workflow.py", "jobstore", f"--workDir={self.home}"]
        command += [f"--coordinationDir={self.home}", "--defaultDisk=1Mi", *options]
        with (self.home / "log").open("w") as log:
            self.leader = subprocess.Popen(
                command, cwd=self.home, env=env, stdout=log, stderr=log, start_new_session=True
            )
        return self.leader

    def options(self, wraps="scripted"):
        options = ["--batchSystem=lifecycle", f"--lifecycleWraps={wraps}"]
        if self.policy is not None:
            (self.home / "policy.toml").write_text(self.policy)
            options.append("--lifecyclePolicy=policy.toml")
        return options

    def run(self, *options, wraps="scripted"):
        return self.start(*self.options(wraps), *options).wait(timeout=200)

    def restart(self):
        return self.start("--batchSystem=lifecycle", "--restart").wait(timeout=200)

    def run_stock(self, *options):
        stock = ["--batchSystem=scripted", "--retryBackoffSeconds=0"]
        return self.start(*stock, *options).wait(timeout=200)

    @property
    def log(self):
        return (self.home / "log").read_text()

    def _lines(self, name):
        file = self.home / name
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def sizes(self, name):
        """Return the MiB of each request that reached the wrapped system."""
        return [mib for mib, _ in self._lines(f"{name}.asked")]

    def on_spot(self, name):
        return [preemptible for _, preemptible in self._lines(f"{name}.asked")]

    def seen(self, name):
        """Return the sizes that the job's own code saw: job.memory, and the variable."""
        return self._lines(f"{name}.ran")

    def job(self, name):
        if not self.store.exists():
            return None
        with Journal.open(self.store) as journal:
            jobs = (job for job, _ in journal.recorder.logs.scan(print))
            return next((job for job in jobs if job.tool == name), None)

    def outcomes(self, name):
        return [attempt.outcome for attempt in self.job(name).attempts]

    def replay(self, name):
        return replay(self.store, self.job(name).id)


@pytest.fixture
def toil(tmp_path):
    require_offline()
    workflow = Workflow(tmp_path)
    yield workflow
    if workflow.leader and workflow.leader.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(workflow.leader.pid, signal.SIGKILL)
        workflow.leader.wait()
    if workflow.leader:
        print(workflow.log)


@pytest.fixture
def slurm(tmp_path):
    """Put stand-ins for Slurm on the path. Give it the states in which the first jobs end."""

    def script(*states):
        (tmp_path / "states.json").write_text(json.dumps(states))
        (tmp_path / "bin").mkdir()
        for name in ("sinfo", "sbatch", "scontrol", "squeue", "sacct", "scancel"):
            command = tmp_path / "bin" / name
            command.write_text(
                f'#!/bin/sh\nexec "{sys.executable}" "{SITE}/slurm.py" {name} "$@"\n'
            )
            command.chmod(0o755)
        return lambda: [job["flags"] for job in json.loads((tmp_path / "slurm.json").read_text())]

    return script
