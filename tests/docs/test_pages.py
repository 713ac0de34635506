"""The pages that no one part owns: they are current, their examples run, their links lead on."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lifecycle import Cause, Phase
from tests.docs import states

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_states_page_is_current():
    page = states.PAGE.read_text()
    assert page == states.drawn(page), "run: make docs"
    written = re.sub(r"(?s)<!-- generated.*?<!-- end -->", "", page)
    assert [word for word in (*Phase, *Cause) if f"`{word}`" not in written] == []


@pytest.mark.parametrize("page", ["README.md", "docs/using/embedding.md"])
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/policy.toml", tmp_path)
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text())
    assert any("assert " in block for block in blocks)
    exec("\n".join(blocks), {})


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page for page in PAGES[2:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_python_examples_pass_strict_type_checking(tmp_path):
    for number, page in enumerate(PAGES):
        code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", page.read_text()))
        if "from lifecycle import" in code:
            (tmp_path / f"{page.stem.lower()}_{number}.py").write_text(code)
    files = [*tmp_path.glob("*.py"), ROOT / "examples/shell_runner.py"]
    command = [sys.executable, "-m", "mypy", "--strict", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, len(files) > 4) == (0, True), done.stdout
