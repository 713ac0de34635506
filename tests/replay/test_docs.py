"""The examples of docs/using/replay.md and docs/reference/cli.md print what the pages say."""

import re
import shlex
from pathlib import Path

import pytest

from lifecycle.cli.main import cli

DOCS = Path(__file__).parents[2] / "docs"


def without_tokens(text):
    return re.sub(r"lc-[0-9a-f]{24}", "TOKEN", text)


@pytest.mark.parametrize("page", ["using/replay.md", "reference/cli.md"])
def test_the_examples(run, store, page):
    blocks = re.findall(r"(?s)```console\n(.*?)```", (DOCS / page).read_text())
    examples = re.findall(r"(?ms)^\$ lifecycle (.*?)\n(.*?)(?=^\$ |\Z)", "".join(blocks))
    assert len(examples) > 3
    for command, shown in examples:
        pieces = re.split(r"(?m)^ *\.\.\.\n", without_tokens(shown))
        printed = without_tokens(run(*shlex.split(command)).out)
        assert re.fullmatch("(?s:.*)".join(map(re.escape, pieces)), printed), printed


def keys_in(value):
    if isinstance(value, list):
        return {key for item in value for key in keys_in(item)}
    if not isinstance(value, dict):
        return set()
    named_by_data = {
        "retries_left",
        "phases",
        "outcomes",
        "by_cause",
        "params",
        "env",
        "passed_over",
    }
    return {*value, *keys_in([item for key, item in value.items() if key not in named_by_data])}


def test_every_json_key_and_metric_is_described(run, store):
    commands = ["replay lifecycle.db spot", "replay --summary", "status", "waive --all"]
    keys = keys_in([run(*command.split(), "--json").objects for command in commands])
    keys |= set(re.findall(r"(?m)^lifecycle_\w+", run("status", "--prometheus").out))
    pages = (DOCS / "using/replay.md").read_text() + (DOCS / "reference/cli.md").read_text()
    assert [key for key in keys if not re.search(f"`{key}[`{{]", pages)] == []


def test_every_command_is_listed():
    page = (DOCS / "reference/cli.md").read_text()
    assert [name for name in cli.list_commands(None) if f"[`{name}`](" not in page] == []
