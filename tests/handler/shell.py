"""Command lines as a user types them, in bash."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from lifecycle import Journal, UnknownJob
from lifecycle.testing import check_invariants
from tests.handler.site import wait_for


class Shell:
    def __init__(self, folder):
        self.folder = folder
        self._started = []

    def start(self, script, **options):
        env = {k: v for k, v in os.environ.items() if not k.startswith("LIFECYCLE_")}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            ["bash", "-c", script],
            **{"cwd": self.folder, "env": env, "text": True, **pipes, **options},
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def __call__(self, script, **options):
        process = self.start(script, **options)
        return subprocess.CompletedProcess(script, *_ended(process))

    def interrupt(self, script, number=signal.SIGKILL):
        """Signal the whole pipeline, once its tool has made the file "began"."""
        process = self.start(script)
        wait_for((self.folder / "began").exists)
        os.killpg(process.pid, number)
        process.communicate(timeout=60)

    def job(self, job_id="a"):
        with Journal.open(self.folder / "lifecycle.db") as journal:
            check_invariants(journal.history(job_id))
            return journal.get(job_id)

    def wait_until(self, condition, job_id="a"):
        def holds():
            with suppress(UnknownJob):
                return (self.folder / "lifecycle.db").exists() and condition(self.job(job_id))

        wait_for(holds)

    def touch(self, name):
        (self.folder / name).touch()

    def read(self, name):
        return (self.folder / name).read_text()

    def close(self):
        self.touch("go")
        for process in self._started:
            with process:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)


def _ended(process):
    output = process.communicate(timeout=120)
    return process.returncode, *output
