"""Runs the examples of docs/using/operations.md."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(language, page="using/operations.md"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (DOCS / page).read_text())


def run_example(words, folder, store, path=()):
    """Run the one shell example that has these words, and return what it prints."""
    [script] = [block for block in blocks("sh") if words in block]
    path = os.pathsep.join([str(Path(sys.executable).parent), *map(str, path), os.environ["PATH"]])
    result = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        env=os.environ | {"PATH": path, "LIFECYCLE_STORE": str(store)},
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
