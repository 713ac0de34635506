"""A real Slurm in namespaces of its own, so that any number can run side by side.

cluster.sh lists the partitions and nodes. Inside, files are the same as outside, except for /run.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HAS_CGROUP_V1 = Path("/sys/fs/cgroup/memory/memory.limit_in_bytes").exists()
PATIENCE_SECONDS = 300


def wait_for(condition, what="the condition"):
    """Return the condition's first true value."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return value


class Cluster:
    """Use it in a with statement. *prolog*, *epilog* and *job_submit* are the texts of scripts.

    *conf* are lines for the end of slurm.conf, where they override earlier ones.
    """

    script = Path(__file__).with_name("cluster.sh")
    flag = "--slurm"

    def __init__(
        self,
        *,
        accounting=True,
        cgroups=HAS_CGROUP_V1,
        prolog="",
        epilog="",
        job_submit="",
        conf=(),
    ):
        self.directory = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.directory.chmod(0o755)
        self._state = self.directory / "cluster"
        lines = list(conf)
        for name, text in {"Prolog": prolog, "Epilog": epilog}.items():
            if text:
                script = self.directory / name.lower()
                script.write_text(text)
                script.chmod(0o755)
                lines.append(f"{name}={script}")
        self._settings = {
            "CLUSTER_ACCOUNTING": "yes" if accounting else "no",
            "CLUSTER_MEM": "cgroup" if cgroups else "poll",
            "CLUSTER_JOB_SUBMIT": job_submit,
            "CLUSTER_CONF": "\n".join(lines),
        }

    def __enter__(self):
        subprocess.run(
            [self.script, "up", self._state], env=os.environ | self._settings, check=True
        )
        return self

    def __exit__(self, *exception):
        subprocess.run([self.script, "down", self._state], check=True)
        shutil.rmtree(self.directory)

    def start(self, *command, env=(), **options):
        """Start a command inside, as root, with `lifecycle` on its path."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("LIFECYCLE_")}
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            [self.script, "run", self._state, "--", *map(str, command)],
            **{"cwd": self.directory, "stdin": subprocess.DEVNULL, **piped, **options},
            env=inherited | {"PATH": path} | dict(env),
        )

    def run(self, *command, check=True, **options):
        """Run a command inside, and return its CompletedProcess."""
        process = self.start(*command, **options)
        stdout, stderr = process.communicate(timeout=PATIENCE_SECONDS)
        assert not check or process.returncode == 0, f"{command}: {stdout}{stderr}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def service(self, verb, name):
        """start, stop, crash, pause or resume one of slurmctld, slurmdbd and the nodes n1 to n4."""
        self.run("svc", verb, name)

    def state_of(self, slurm_id):
        """Return the job's state, or "" once the controller has forgotten it."""
        asked = self.run("squeue", "-h", "-t", "all", "-j", slurm_id, "-o", "%T", check=False)
        return asked.stdout.strip()

    def log(self, name):
        """Return what slurmctld, slurmdbd or a node has logged."""
        return (self._state / "log" / f"{name}.log").read_text(errors="replace")
