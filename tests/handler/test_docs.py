import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


def run_the_commands_of(page, tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith("LIFECYCLE_")}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    script = "".join(blocks(page, "sh"))
    return subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=env, timeout=120)


def test_the_commands_of_batches(tmp_path):
    assert run_the_commands_of("using/batches.md", tmp_path) == b"square\nmerge\n1\n4\n9\n16\n"


def test_the_commands_of_running(tmp_path):
    said = run_the_commands_of("using/running.md", tmp_path)
    assert said.split()[0] == b"CAGT"
    assert said.split()[-2:] == [b"count", b"100"]


def test_the_code_of_runners(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = blocks("using/runners.md", "python")
    exec(code, names := {})
    assert names["handler"].idle
