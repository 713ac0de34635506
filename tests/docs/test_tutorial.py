"""The tutorial's commands, with this environment in place of the one that it installs."""

import os
import re
import subprocess
import sys
from pathlib import Path

from lifecycle import Journal

ROOT = Path(__file__).parents[2]


def test_it_goes_as_it_says(tmp_path):
    _, *blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text())
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    env = {name: value for name, value in os.environ.items() if not name.startswith("LIFECYCLE_")}
    done = subprocess.run(
        ["bash", "-ec", "".join(blocks)], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    printed = " ".join(done.stdout.split())
    for words in (
        "64 MiB x 2 = 128 MiB",
        "Restart",
        "lost to over-asking",
        "No handler is running",
    ):
        assert words in printed
    with Journal.open(tmp_path / "tutorial/lifecycle.db") as journal:
        jobs = {job.id: job for job in journal.jobs()}
    given = {id: [it.resources.memory.mib for it in job.attempts] for id, job in jobs.items()}
    assert {job.phase for job in jobs.values()} == {"succeeded"}
    assert given["first"] == given["second"] == [64, 128, 256]
    assert [250 < amount < 450 for amount in given["next_1"]] == [True]
    assert len((tmp_path / "tutorial/merged.txt").read_text().splitlines()) == 12
