import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks.check import large_policy
from lifecycle import Journal, check_policy, events, load_policy
from lifecycle.analysis.check.results import Kind
from lifecycle.cli.check import check as command

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/using/check.md").read_text()
WARNS = '[[rules]]\ncause = "aborted"\n'
ERRS = '[limits]\ncores = 1\n[tools."a \\u001b[31m*"]\ncores = 2\n'


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples/policy.toml", tmp_path)
    Path("warns.toml").write_text(WARNS)
    Path("errs.toml").write_text(ERRS)

    def run(line, columns=80):
        env = {"COLUMNS": str(columns)}
        return CliRunner().invoke(command, shlex.split(line), env=env, catch_exceptions=False)

    return run


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("policy.toml --strict", 0),
        ("warns.toml", 0),
        ("warns.toml --strict", 1),
        ("warns.toml --strict --ignore endless", 0),
        ("errs.toml", 1),
        ("errs.toml policy.toml --json", 1),
        ("errs.toml --tool other", 0),
        ("policy.toml --fail tool_error", 0),
    ],
)
def test_exit_status(check, line, status):
    assert check(line).exit_code == status


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("", "Name the POLICY"),
        ("policy.toml --fail oom,waltime", 'Did you mean "walltime"?'),
        ("policy.toml --fail down:sopt", 'Did you mean "spot"?'),
        ("policy.toml --fail exit:0", "is not a failing status"),
        ("policy.toml --ignore dead-end", "is an error"),
        ("policy.toml --schema", "takes no POLICY"),
    ],
)
def test_bad_usage_names_the_way_out(check, line, says):
    result = check(line)
    assert (result.exit_code, says in result.output) == (2, True)


def test_the_built_in_policy_passes_and_one_that_does_not_load_is_bad_input(cli, tmp_path):
    cli("init")
    assert cli("check", "policy.toml", "--strict").returncode == 0
    (tmp_path / "policy.toml").write_text('[defaults]\nmemory = "6"\n')
    result = cli("check", "policy.toml")
    assert (result.returncode, "has no unit" in result.stderr) == (2, True)


def test_json_has_the_ladders_and_the_worst_case(check):
    defaults, trinity = json.loads(check("policy.toml --json").output)["behaviours"]
    oom = defaults["ladders"]["oom"]["attempts"]
    assert [(rung["memory_bytes"] >> 30, rung["delay_seconds"]) for rung in oom] == [
        (6, 0),
        (12, 30),
        (24, 60),
        (48, 90),
    ]
    worst = trinity["worst"]
    assert (worst["attempts"], worst["memory_bytes"] >> 30) == (10, 48)
    assert worst["delay_seconds"] == (7 + 8 + 9) * 30
    assert worst["core_hours"] == 24 + 9 * 168


def test_a_walk_prints_what_replay_prints_of_the_same_job(check, cli):
    with Journal.open("jobs.db") as journal:
        journal.create("check", load_policy("policy.toml"), tool="trinity2")
        for ending in events.WalltimeExceeded(attempt=1), events.Exited(attempt=2, exit_code=0):
            journal.map("check")
            journal.begin_submit("check")
            journal.record("check", events.Started(attempt=ending.attempt), ending)
    replayed = json.loads(cli("replay", "jobs.db", "check", "--json").stdout)
    walked = json.loads(check("policy.toml --tool trinity2 --fail walltime --json").output)

    def timeless(value):
        if isinstance(value, dict):
            timed = ("_at", "not_before", "run_seconds", "headline", "history")
            return {k: timeless(item) for k, item in value.items() if not k.endswith(timed)}
        return list(map(timeless, value)) if isinstance(value, list) else value

    assert timeless(walked) == timeless(replayed)
    assert [attempt["outcome"] for attempt in walked["attempts"]] == ["walltime", "succeeded"]


@pytest.mark.parametrize(
    ("history", "phase", "outcomes"),
    [
        ("none", "succeeded", ["succeeded"]),
        ("OOM, oom", "succeeded", ["oom", "oom", "succeeded"]),
        ("oom,staging,oom", "failed", ["oom", "staging"]),
        ("exit:3", "failed", ["tool_error"]),
        ("oom,down:spot,down:long", "blocked", ["oom"]),
    ],
)
def test_a_walk_ends_in_success_if_it_gets_that_far(check, history, phase, outcomes):
    job = json.loads(check(f"policy.toml --fail '{history}' --json").output)
    assert (job["phase"], [attempt["outcome"] for attempt in job["attempts"]]) == (phase, outcomes)


def test_users_text_stays_text_and_a_narrow_terminal_is_respected(check):
    assert "\x1b" not in check("errs.toml").output
    assert max(map(len, check("policy.toml", columns=40).output.splitlines())) <= 40


def test_the_command_under_a_finding_shows_it(check):
    Path("errs.toml").write_text(ERRS.replace("\\u001b", "'"))
    (line,) = re.findall(r"see: lifecycle check (.*)", check("errs.toml").output)
    assert "The job failed after 0 attempts: no destination can" in check(line).output


def test_the_manual_shows_what_is_printed(check):
    (faulty,) = re.findall(r"(?s)```toml\n(\[defaults.*?)```", PAGE)
    Path("site.toml").write_text(faulty)
    sessions = re.findall(r"(?s)```console\n\$ lifecycle check (.*?)\n(.*?)```", PAGE)
    assert len(sessions) >= 2
    for line, printed in sessions:
        assert check(line).output == printed
    exec(*re.findall(r"(?s)```python\n(.*?)```", PAGE), {})
    assert [kind for kind in Kind if f"| `{kind}` | {kind.severity} |" not in PAGE] == []


def test_the_benchmarks_policy_is_sound_and_has_as_many_behaviours_as_requests():
    result = check_policy(large_policy(tools=30, requests=3, destinations=5))
    assert (result.complete, result.errors, len(result.behaviours)) == (True, (), 3 + 1)


def test_no_command_is_offered_that_would_not_show_the_finding(check):
    Path("warns.toml").write_text(WARNS + 'when = "signal == 9"\n')
    printed = check("warns.toml -q").output
    assert ("see:" in printed, "after: aborted" in printed) == (False, True)


def test_a_finding_names_the_file_that_has_its_line(check):
    Path("galaxy.yml").write_text("galaxy:\n  job_config_file: job_conf.xml\n")
    Path("macros.xml").write_bytes(b"<macros>\n\n<!-- \xe9 --></macros>")
    Path("job_conf.xml").write_text("""<job_conf><macros><import>macros.xml</import></macros>
        <destinations><destination id="a" runner="tasks">
        <resubmit condition="memory_limit_reached and attempt == 1"/>
        </destination></destinations></job_conf>""")
    findings = json.loads(check("galaxy.yml --json").output)["findings"]
    assert [(each["kind"], each["file"], each["line"]) for each in findings] == [
        ("futile-retry", "job_conf.xml", 3),
        ("file", "macros.xml", 3),
    ]
    printed = check("galaxy.yml -q").output
    assert re.findall(r"(?m)^(\S+): warning", printed) == ["job_conf.xml:3", "macros.xml:3"]
    assert "see: lifecycle check galaxy.yml" in printed
