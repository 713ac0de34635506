import json
import shlex

BAND = """
defaults = { memory = "4GiB" }
destinations = { main = {}, tiny = { max.memory = "1GiB" } }
[[rules]]
cause = "oom"
when = "input_mib is not None and 300 < input_mib < 310"
retries = 1
to = "tiny"
"""
SIZED = """
limits = { memory = "64GiB" }
[tools.sort]
memory = "8GiB"
by_input = { memory_mib = "1024 + 2 * input_mib" }
rules = [{ cause = "oom", when = "input_mib is not None", retries = 1, memory = "x1.5" }]
"""


def test_a_fault_that_needs_a_narrow_band_of_sizes_comes_with_a_command_that_shows_it(
    cli, tmp_path
):
    (tmp_path / "policy.toml").write_text(BAND)
    printed = cli("check", "policy.toml", "--quiet").stdout
    (see,) = (line for line in printed.splitlines() if "--input-size" in line)
    assert "[impossible-to]" in printed and see.endswith("--input-size 301MiB --fail oom")
    assert "The job failed after 1 attempt: no destination" in cli(*shlex.split(see)[2:]).stdout


def test_a_tool_is_shown_at_an_unknown_size_and_at_the_sizes_that_differ(checked):
    check = checked(SIZED)
    ladders = {
        str(each.input_size): [str(rung.resources.memory) for rung in each.ladders[0].rungs]
        for each in check.behaviours
        if each.tools == ("sort",)
    }
    assert check.findings == ()
    assert ladders == {
        "None": ["8 GiB"],
        "0 B": ["1 GiB", "1.5 GiB"],
        "1 GiB": ["3 GiB", "4.5 GiB"],
        "1 TiB": ["64 GiB"],
    }


def test_one_size_can_be_named(cli, tmp_path):
    (tmp_path / "policy.toml").write_text(SIZED)
    command = "check", "policy.toml", "--tool", "sort", "--input-size", "2GiB"
    assert cli(*command).stdout.startswith("sort, with an input of 2 GiB\n")
    (behaviour,) = json.loads(cli(*command, "--json").stdout)["behaviours"]
    assert (behaviour["input_bytes"], behaviour["worst"]["memory_bytes"]) == (2 << 30, 15 << 29)
