"""Someone on a cluster's login node, with a store in their directory."""

import sys

from lifecycle import Journal, UnknownJob
from tests.real.slurm.cluster import wait_for

NOTE_THE_RUN = 'echo "$LIFECYCLE_ATTEMPT" >>"runs-$LIFECYCLE_JOB"'


def hog(mebibytes, seconds=0):
    """Return a shell command that uses this much memory."""
    code = f"import time; held = b'x' * ({mebibytes} << 20); time.sleep({seconds})"
    return f'{sys.executable} -S -c "{code}"'


class User:
    def __init__(self, cluster):
        self.cluster = cluster
        self.home = cluster.directory

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def shell(self, text, **options):
        return self.cluster.run("bash", "-ec", text, **options).stdout

    def submit(self, job, tool, *options):
        """Queue a line of shell, which first notes that it ran."""
        policy = (
            ["--policy", "policy.toml"]
            if (self.home / "policy.toml").exists()
            else [self.cluster.flag]
        )
        command = ["bash", "-c", f"{NOTE_THE_RUN}; {tool}"]
        self.cluster.run("lifecycle", "submit", *policy, "--job", job, *options, "--", *command)

    def start_handler(self, **options):
        with (self.home / "handler.log").open("a") as log:
            return self.cluster.start("lifecycle", "handler", stdout=log, stderr=log, **options)

    def work_off(self):
        return self.cluster.run("lifecycle", "handler", "--until-idle").stderr

    def job(self, job):
        with Journal.open(self.home / "lifecycle.db") as journal:
            return journal.get(job)

    def when(self, job, condition):
        """Return the job once the condition holds for it."""

        def ready():
            try:
                found = self.job(job)
            except UnknownJob:
                return None
            return found if condition(found) else None

        try:
            return wait_for(ready, f"job {job}")
        except AssertionError:
            print(self.shell(f"lifecycle replay lifecycle.db {job}; cat handler.log", check=False))
            raise

    def settled(self, job):
        return self.when(job, lambda it: it.settled)

    def running(self, job, attempt=1):
        """Return Slurm's id for the attempt, once its tool has started."""
        found = self.when(job, lambda it: attempt in self.runs(job) and it.attempts[-1].external_id)
        return found.attempts[-1].external_id

    def runs(self, job):
        """Return the attempt of each run of the tool."""
        path = self.home / f"runs-{job}"
        return [int(line) for line in path.read_text().split()] if path.exists() else []


def outcomes(job):
    return [attempt.outcome for attempt in job.attempts]


def places(job):
    return [attempt.destination.id for attempt in job.attempts]


def mebibytes(job):
    return [attempt.resources.memory.mib for attempt in job.attempts]
