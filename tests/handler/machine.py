"""The local runner with real processes, and a handler in the test's own process."""

import sys
import time
from pathlib import Path

import psutil

from lifecycle import Handler, Journal, LocalRunner, Policy
from lifecycle.testing import check_invariants
from tests.handler.site import wait_for

NO_RETRIES = Policy(defaults={"memory": "200MiB"})


def python(code):
    return [sys.executable, "-IS", "-c", code]


def hog(mib):
    """It holds the memory until it is killed."""
    return python(f"import time; x = b'x' * ({mib} << 20); time.sleep(600)")


def until(flag):
    """Shell text that waits for a file, though not for ever."""
    return f"for _ in $(seq 1200); do test -e {flag} && break; sleep 0.05; done"


def pid_in(path):
    return int(wait_for(lambda: path.exists() and path.read_text().strip()))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Local:
    def __init__(self, folder, store="memory:", **options):
        self.folder = folder
        self.journal = Journal.open(store)
        self.runner = LocalRunner(folder / "work", **options)
        self.handler = Handler(self.journal, {"local": self.runner})

    def submit(self, command, job_id="a", policy=NO_RETRIES, **details):
        command = ["sh", "-c", command] if isinstance(command, str) else command
        details.setdefault("directory", str(self.folder))
        self.journal.create(job_id, policy, command=command, **details)

    def drive(self, condition, job_id="a"):
        deadline = time.monotonic() + 60
        while not condition(job := self.journal.get(job_id)):
            assert time.monotonic() < deadline, (job, job.reason)
            if not self.handler.round():
                time.sleep(0.02)
        return job

    def finish(self, job_id="a"):
        job = self.drive(lambda job: job.settled, job_id)
        check_invariants(self.journal.history(job_id))
        for entry in self.journal.history(job_id):
            if entry.event.tag == "acquired":
                assert not Path(entry.event.resource.partition(":")[2]).exists()
        return job

    def run(self, command, **details):
        self.submit(command, **details)
        return self.finish(details.get("job_id", "a"))

    def stdout(self, job):
        return self.runner.files(job, len(job.attempts)).stdout.read_text()
