import os
import subprocess
import sys
import textwrap

import psutil
import pytest

from lifecycle import Journal
from tests.real.hosts import BIN, documented, require_offline, wait_for

# What a Snakefile's commands can use: NOTE writes down the attempt and the memory that it sees.
PRELUDE = f"""
NOTE = "echo $LIFECYCLE_ATTEMPT:{{resources.mem_mb}} >>{{rule}}.seen; "
WAIT = "until [ -e go ]; do sleep 0.2; done; "
def hog(mebibytes):
    code = "import time; held = b'x' * (%d << 20); time.sleep(2)" % mebibytes
    return '{sys.executable} -S -c "%s"; ' % code
"""


class Workflow:
    """A real Snakemake, in a directory of its own."""

    def __init__(self, home):
        self.home = home
        self.leader = None
        self.options = ["--executor=lifecycle", "--jobs=8", "--scheduler=greedy", "--nocolor"]

    def write(self, snakefile):
        (self.home / "Snakefile").write_text(PRELUDE + textwrap.dedent(snakefile))

    def use_the_pages_policy(self):
        (self.home / "policy.toml").write_text(documented("systems/snakemake.md", "toml"))
        self.options.append("--lifecycle-policy=policy.toml")

    def popen(self, command, **options):
        env = {k: v for k, v in os.environ.items() if not k.startswith("LIFECYCLE_")}
        env |= {"HOME": str(self.home), "PATH": f"{BIN}:{os.defpath}"}
        return subprocess.Popen(command, cwd=self.home, env=env, **options)

    def start(self, *options):
        with (self.home / "log").open("w") as log:
            command = [BIN / "snakemake", *self.options, *options]
            self.leader = self.popen(command, stdout=log, stderr=log)
        return self.leader

    def run(self, *options):
        return self.start(*options).wait(timeout=400)

    def kill(self):
        """Kill Snakemake alone, which on a cluster is below the process that we started."""
        started = psutil.Process(self.leader.pid)
        family = [started, *started.children(recursive=True)]
        next(it for it in family if it.name() == "snakemake").kill()
        self.leader.wait()

    def restart(self, *options):
        return self.start("--nolock", "--rerun-incomplete", *options)

    @property
    def log(self):
        return self.read("log")

    def read(self, name):
        return (self.home / name).read_text() if (self.home / name).exists() else ""

    def seen(self, rule):
        return self.read(f"{rule}.seen").split()

    def has_seen(self, rule, times):
        def ready():
            assert self.leader.poll() is None
            return len(self.seen(rule)) >= times

        wait_for(ready, 300)

    def go(self):
        (self.home / "go").touch()

    def jobs(self, tool):
        with Journal.open(self.home / "lifecycle.db") as journal:
            return list(journal.jobs(tool=tool))

    def outcomes(self, tool):
        return [[attempt.outcome for attempt in job.attempts] for job in self.jobs(tool)]

    def close(self):
        self.go()
        if self.leader and self.leader.poll() is None:
            self.kill()
        print(self.log)


@pytest.fixture
def snakemake(tmp_path):
    require_offline()
    workflow = Workflow(tmp_path)
    yield workflow
    workflow.close()
