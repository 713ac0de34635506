"""`lifecycle check --tpv`, on the real TPV."""

import json
import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from lifecycle import PolicyError
from lifecycle.cli.check import check
from lifecycle.core.units import GIB
from tests.replay.test_tune import around, trace

DOC = (Path(__file__).parents[3] / "docs/systems/tpv.md").read_text()
COMPOUNDING = re.search(r"(?s)```yaml\n(.*?)```", DOC)[1]
LAST = "float((job.destination_params or {}).get('tpv_mem', 0))"
DOUBLING = f"2 * {LAST} or 6"
FLAGS = {"tpv_mem": "{mem}", "nativeSpecification": "--mem={round(mem * 1024)}"}


def site(mem=DOUBLING, *, when="attempt <= 3", to="tpv", tools=(), **destination):
    again = {"condition": f"memory_limit_reached and {when}", "destination": to}
    default = {"abstract": True, "mem": mem, "resubmit": {"again": again}}
    return {
        "global": {"default_inherits": "default"},
        "tools": {"default": default, **dict(tools)},
        "destinations": {"slurm": {"runner": "slurm", "params": FLAGS, **destination}},
    }


def job_conf(**environments):
    tpv = {"runner": "dynamic_tpv", "tpv_config_files": ["config/1.yml"]}
    return {"execution": {"default": "tpv", "environments": {"tpv": tpv, **environments}}}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Check the tables as the files 0.yml and so on; with *given*, name only so many."""
    (tmp_path / "config").mkdir()
    monkeypatch.chdir(tmp_path / "config")

    def run(*tables, options=(), given=None):
        names = [f"{number}.yml" for number in range(len(tables))]
        for name, table in zip(names, tables, strict=True):
            text = table if isinstance(table, str) else yaml.safe_dump(table, sort_keys=False)
            Path(name).write_text(text)
        arguments = ["--tpv", "--json", *options, *names[:given]]
        result = CliRunner().invoke(check, arguments, catch_exceptions=False)
        told = json.loads(result.stdout)
        assert result.exit_code == (not told["passed"])
        return told

    return run


def ladder(told, tool=""):
    [behaviour] = [each for each in told["behaviours"] if tool in each["tools"]]
    return [rung["memory_bytes"] / GIB for rung in behaviour["ladders"]["oom"]["attempts"]]


def found(told):
    return [(each["kind"], each["message"]) for each in told["findings"]]


def test_the_documented_example_prints_just_that(cli, tmp_path):
    command, printed = re.search(r"(?s)```console\n\$ lifecycle (.*?)\n(.*?)```", DOC).groups()
    (tmp_path / "tpv.yml").write_text(COMPOUNDING)
    result = cli(*command.split(), env={"COLUMNS": "80"}, timeout=600)
    assert (result.returncode, result.stdout, result.stderr) == (1, printed, "")


def test_six_gigabytes_become_twelve_petabytes(run):
    told = run(COMPOUNDING.replace("<= 3", "<= 6"), options=["--tool", "assembler"])
    assert ladder(told, "assembler") == [6, 12, 48, 384, 6144, 196608, 12582912]
    assert [kind for kind, _ in found(told)] == ["jump"]


def test_one_retry_does_not_hide_a_factor_that_compounds(run):
    told = run(COMPOUNDING.replace("<= 3", "<= 1"), options=["--tool", "assembler"])
    assert "6 GiB, 12 GiB, and then 48 GiB, 384 GiB if TPV is asked again" in found(told)[0][1]


@pytest.mark.parametrize(
    ("mem", "rungs"),
    [
        (DOUBLING, [6, 12, 24, 48]),
        (f"4 * {LAST} or 6", [6, 24, 96, 384]),
        (f"8 + {LAST}", [8, 16, 24, 32]),
        (
            "[8, 16, 64, 96][sum(s.state == 'resubmitted' for s in job.state_history)]",
            [8, 16, 64, 96],
        ),
    ],
)
def test_a_sound_ladder_passes(run, mem, rungs):
    told = run(site(mem), options=["--strict"])
    assert (ladder(told), found(told), told["passed"]) == (rungs, [], True)


@pytest.mark.parametrize(
    ("table", "kind", "words"),
    [
        (site(f"1024 * {LAST} or 6", when="attempt <= 1"), "jump", "6 GiB, 6 TiB"),
        (site(6), "futile-retry", "attempt 2 gets 6 GiB after 6 GiB"),
        (site(max_mem=24), "futile-retry", "attempt 4 gets 24 GiB after 24 GiB"),
        (site(params=FLAGS | {"nativeSpecification": "--mem=6G"}), "futile-retry", "attempt 2"),
        (site(to=None), "futile-retry", "names no destination"),
        (site(max_accepted_mem=32), "impossible-rung", "attempt 4, which asks for 48 GiB"),
        (site(max_accepted_mem=4), "no-destination", "which asks for 6 GiB"),
        (site(f"1 + {LAST}", when="True"), "endless", "after 20 attempts"),
        (site("job.destination_params['gb'] if job.destination_params else 6"), "dead-end", "'gb'"),
        (site(when="atempt < 3"), "broken-expression", "atempt"),
        (site("gigabytes"), "broken-expression", "NameError"),
    ],
)
def test_a_fault_is_found(run, table, kind, words):
    [(found_kind, message)] = found(run(table))
    assert found_kind == kind
    assert words in message


def test_a_rule_that_keeps_what_it_grew_is_found(run):
    table = site("sizes['gb']")
    grow = {"if": "job.destination_params", "execute": "sizes['gb'] *= 2"}
    table["global"]["context"], table["tools"]["default"]["rules"] = {"sizes": {"gb": 6}}, [grow]
    [(kind, message)] = found(run(table))
    assert kind == "jump"
    assert "the next job starts with 48 GiB, where the first had 6 GiB" in message


def test_a_tool_whose_rules_need_data_is_named_and_costs_no_other(run):
    tools = {
        "sized": {"rules": [{"if": "input_size > 1", "cores": 8}]},
        "chosen": {"cores": "job.get_param_values(app)['threads']"},
        "personal": {"rules": [{"if": "user.email == 'x'", "cores": 8}]},
        "private": {"rules": [{"if": "not user", "fail": "Log in"}]},
        r"shed\.example/repos/lab/(bwa|bowtie)/.*": {"mem": f"print('hi')\n2 * {LAST} or 1"},
    }
    told = run(site(tools=tools), options=["--strict"])
    assert [(each["tools"], each["message"]) for each in told["findings"]] == [
        (["sized"], "not followed: the rules need the job's inputs (try --input-size)."),
        (["chosen"], "not followed: the rules need job.get_param_values."),
        (["personal"], "not followed: the rules need the email of a user or a workflow."),
        (["private"], 'not followed: a job with no user is refused with "Log in".'),
    ]
    assert (ladder(told, [*tools][-1]), told["passed"]) == ([1, 2, 4, 8], True)


def test_an_input_size_lets_such_rules_be_followed(run):
    told = run(site(f"2 * {LAST} or 3 * input_size"), options=["--input-size", "2GiB"])
    assert (ladder(told), found(told)) == ([6, 12, 24, 48], [])


def test_a_later_file_overrides_and_one_fault_is_told_once(run):
    told = run(site(tools={"a": {}, "b": {}}), {"tools": {"default": {"abstract": True, "mem": 2}}})
    [finding] = told["findings"]
    assert (finding["file"], finding["line"], finding["tools"]) == ("1.yml", 2, ["", "a", "b"])


def test_a_job_conf_names_the_files_and_where_an_entry_leads(run):
    conf = job_conf(big={"runner": "slurm"})
    assert ladder(run(conf, site(), given=1)) == [6, 12, 24, 48]
    [behaviour] = run(conf, site(to="big"), given=1)["behaviours"]
    assert behaviour["ladders"]["oom"]["end"].startswith('goes to "big"')
    assert found(run(conf, site(to="slurm"), given=1))[0][0] == "impossible-to"


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ([site("2 *")], "0.yml: TPV cannot load it: .*2 \\*"),
        ([site(), "tools: ["], "1.yml: TPV cannot load it"),
        ([""], "0.yml: TPV cannot load it: it holds no keys"),
        ([{"tools": {"a": {"mem": 1}}}], "TPV has no destination"),
        ([job_conf()], "config/1.yml: TPV cannot load it: No such file"),
        ([job_conf(), site()], "give it alone"),
        ([job_conf(b={"runner": "dynamic_tpv", "tpv_config_files": ["x"]})], "different files"),
    ],
)
def test_files_that_cannot_be_followed_are_refused(run, tables, words):
    with pytest.raises(PolicyError, match=words):
        run(*tables)


def test_the_entries_that_tune_writes_give_its_ladders(run, cli):
    sizes = range(100, 6100, 200)
    trace(
        ("bwa+mem", 65536, around(4000)),
        ("sized", 65536, [{"size": size, "peak": 200 + 3 * size} for size in sizes]),
    )
    options = ["--limit", "64GiB", "--headroom", "0%", "--json", "--as", "tpv", "-o", "tuned.yml"]
    tools = json.loads(cli("tune", "trace.tsv", *options, cwd=".").stdout)["tools"]
    plain = next(tool for tool in tools if tool["tool"] == "bwa+mem")
    tables = site("1") | {"tools": {"default": {"abstract": True}}}, Path("tuned.yml").read_text()

    def followed(tool):
        return ladder(run(*tables, options=["--tool", tool, "--input-size", "1GiB"]), tool)

    assert followed("bwa+mem") == [n / GIB for n in (plain["memory_bytes"], *plain["ladder_bytes"])]
    rungs = followed("sized")
    assert (3.2 <= rungs[0] < 3.8, rungs[-1], rungs) == (True, 64, sorted(set(rungs)))
