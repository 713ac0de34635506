import re
import shlex
import shutil
from pathlib import Path

from lifecycle.systems.nextflow.trace import Nextflow
from lifecycle.systems.slurm.sacct.rows import COMMAND
from tests.importers.records import SLURM

PAGE = (Path(__file__).parents[2] / "docs/using/importing.md").read_text()


def test_the_page_gives_the_settings_that_the_messages_give():
    assert f"\n{COMMAND}\n" in PAGE
    assert Nextflow.advice.splitlines()[-1].strip() in PAGE


def test_the_example_runs(cli, tmp_path):
    shutil.copy(SLURM / "sacct-wide.txt", tmp_path / "sacct.txt")
    steps = re.findall(r"^\$ (?:lifecycle )?(.*)\n((?:[^$`].*\n)*)", PAGE, re.MULTILINE)
    assert len(steps) == 4
    for command, printed in steps:
        done = cli(*shlex.split(command))
        assert (done.returncode, done.stderr) == (0, "")
        assert printed in done.stdout
