"""A Slurm runner whose commands are scripted, and a journal to record what it says."""

import os
import subprocess
from itertools import takewhile
from pathlib import Path

from lifecycle import Journal, actions
from lifecycle.core.policy import Policy
from lifecycle.systems.slurm.runner import SlurmRunner

COMMANDS = ("sbatch", "squeue", "sacct", "scancel", "sinfo", "scontrol", "sacctmgr")
POLICY = Policy(destinations={"any": {"runner": "slurm"}})
NO_ACCOUNTS = "Slurm accounting storage is disabled"


class StandIn:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        for name in COMMANDS:
            (directory / name).symlink_to(Path(__file__).with_name("stand_in.sh"))

    def answers(self, name, *lines):
        (self.directory / f"{name}.err").unlink(missing_ok=True)
        (self.directory / f"{name}.out").write_text("".join(f"{line}\n" for line in lines))

    def fails(self, name, words):
        (self.directory / f"{name}.err").write_text(words)

    def take_calls(self):
        path = self.directory / "calls"
        calls = path.read_text().split() if path.exists() else []
        path.unlink(missing_ok=True)
        return calls

    def arguments(self, name):
        """Return the command's arguments, up to a script."""
        return list(takewhile(lambda it: it[0] != "/", self._list(f"{name}.arguments")))

    def variables(self, file):
        return dict(item.split("=", 1) for item in self._list(file))

    def start_job(self, slurm_id, **variables):
        """Start the script that sbatch was last given, as a node would."""
        script = self.directory / "script"
        script.chmod(0o700)
        env = self.variables("exported") | {"SLURM_JOB_ID": str(slurm_id), "SLURMD_NODENAME": "n1"}
        env |= variables
        return subprocess.Popen(
            [script], env=env, cwd="/", stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    def run_job(self, slurm_id, **variables):
        process = self.start_job(slurm_id, **variables)
        output = process.communicate(timeout=60)[0]
        return process.returncode, output.decode()

    def _list(self, file):
        return os.fsdecode((self.directory / file).read_bytes()).split("\0")[:-1]


class Site:
    def __init__(self, home):
        self.home = home
        self.seconds = 0.0
        self.slurm = StandIn(home / "bin")
        self.slurm.answers("sbatch", "7")
        self.journal = Journal.open("memory:")
        self.runner = SlurmRunner(home / "work")

    @property
    def job(self):
        return self.journal.get("job")

    @property
    def attempt(self):
        return self.job.attempts[-1]

    @property
    def files(self):
        return self.runner.files(self.job, 1)

    def begin(self, name="job", policy=POLICY, **details):
        """Return the job, its Submit and its token."""
        details = {"command": ["true"], "directory": str(self.home), **details}
        self.journal.create(name, policy, **details)
        (action,) = self.journal.map(name).due(self.journal.now())
        token = self.journal.begin_submit(name)
        return self.journal.get(name), action, token

    def submit(self, **details):
        fact = self.runner.submit(*self.begin(**details))
        self.journal.record("job", fact)
        return fact

    def due(self, kind):
        return [it for it in self.job.due(self.journal.now()) if isinstance(it, kind)]

    def poll(self):
        facts = [f for _, f in self.runner.poll([(self.job, it) for it in self.due(actions.Watch)])]
        self.journal.record("job", *facts)
        return facts

    def name(self, token=None):
        """Return a job's name, followed by its command."""
        return f"tool|{self.files.directory}/{token or self.attempt.token}.sh"

    def queued(self, state, *, id=7, reason="None", status=0, nodes="n1", name=None):
        """Return a line of squeue."""
        return f"{id}|{state}|{reason}|{status}|0|0:05|10:00|{nodes}|0|{name or self.name()}"

    def accounted(self, state, *, id=7, code="0:0", peak="", name=None):
        """Return a line of sacct."""
        times = "00:00:05|00:10:00|00:03.120"
        return f"{id}|{state}|{code}|n1|{peak}|1||64M|1|1||{times}|{name or self.name()}"
