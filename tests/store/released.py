"""Release 0.1, taken from the repository's history, to run beside this one."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "5632430"


def check_out(folder):
    """Python finds that release's packages first, if it is started in the folder."""
    command = ["git", "-C", Path(__file__).parents[2], "archive", COMMIT]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as files:
        files.extractall(folder, filter="data")
    return folder


def python(folder, code, *arguments):
    check = "import lifecycle, os; assert lifecycle.__file__.startswith(os.getcwd())\n"
    command = [sys.executable, "-c", check + code, *map(str, arguments)]
    return subprocess.check_output(command, cwd=folder, text=True)
