"""What the tests of Pulsar and of Toil share."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

BIN = Path(sys.executable).parent


def require_offline():
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        pytest.exit("These tests run only under tests/real/offline. Use their make target.", 2)


def documented(page, language):
    """Return a page's first example in this language."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.search(rf"(?s)```{language}\n(.*?)```", text)[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def replay(*arguments):
    """Return what `lifecycle replay` prints, with its wrapping undone."""
    done = subprocess.run([BIN / "lifecycle", "replay", *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return " ".join(done.stdout.split())
