import json
import resource
import tomllib

import pytest
from click.testing import CliRunner

from lifecycle import Policy, load_policy
from lifecycle.cli.init import init
from lifecycle.config import BUILTIN_TEXT, builtin_policy
from lifecycle.runners.scheduler import Scheduler
from tests.config.walk import JOB_CONFS


@pytest.mark.parametrize(("arguments", "name"), [([], "policy.toml"), (["p.yml"], "p.yml")])
def test_init_writes_the_built_in_policy(cli, tmp_path, arguments, name):
    done = cli("init", *arguments)
    assert (done.returncode, f"Wrote {name}" in done.stderr) == (0, True)
    assert load_policy(tmp_path / name) == builtin_policy()


def test_init_replaces_a_file_only_when_told_to(cli, tmp_path):
    file = tmp_path / "policy.toml"
    file.write_text("mine")
    file.chmod(0o640)
    refused = cli("init")
    assert (refused.returncode, file.read_text()) == (2, "mine")
    assert "--force" in refused.stderr
    assert cli("init", "--force").returncode == 0
    assert (file.read_text(), file.stat().st_mode & 0o777) == (BUILTIN_TEXT, 0o640)


def test_a_write_that_fails_loses_nothing_and_leaves_nothing(cli, tmp_path):
    (tmp_path / "policy.toml").write_text("mine")
    done = cli(
        "init",
        "--force",
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert done.stderr == "Error: policy.toml cannot be written: File too large.\n"
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"policy.toml": "mine"}


@pytest.mark.parametrize("arguments", [[], ["-"]])
def test_init_can_be_redirected(cli, tmp_path, arguments):
    with open(tmp_path / "policy.toml", "w") as file:
        assert cli("init", *arguments, capture_output=False, stdout=file).returncode == 0
    assert (tmp_path / "policy.toml").read_text() == BUILTIN_TEXT


def test_init_slurm_writes_the_clusters_policy(tmp_path, monkeypatch):
    policy = Policy(destinations={"batch": {"runner": "slurm", "max": {"memory": "8GiB"}}})
    scheduler = Scheduler(runner=None, policy=lambda: policy, read_script=None)
    monkeypatch.setattr("lifecycle.cli.schedulers.load", lambda _: scheduler)
    assert CliRunner().invoke(init, ["--slurm", str(tmp_path / "p.toml")]).exit_code == 0
    assert load_policy(tmp_path / "p.toml") == policy


def test_init_slurm_with_no_cluster_writes_nothing(cli, tmp_path):
    done = cli("init", "--slurm", env={"PATH": str(tmp_path)})
    assert (done.returncode, done.stderr.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])


def test_convert_prints_the_policy_and_lists_what_is_left_out(cli):
    done = cli("convert", JOB_CONFS / "pbs_tags.xml")
    assert Policy(**tomllib.loads(done.stdout)) == load_policy(JOB_CONFS / "pbs_tags.xml")
    for output in done.stdout, done.stderr:
        assert "not carried over: the change of handler. (line 28)" in output


def test_convert_as_json(cli):
    file = JOB_CONFS / "lsf_dynamic.yml"
    printed = json.loads(cli("convert", file, "--json", "--default-condition", "attempt<2").stdout)
    assert printed["policy"]["destinations"]["lsf_week"]["rules"][0]["when"] == "attempt<2"
    assert (len(printed["warnings"]), len(printed["omitted"])) == (1, 2)


def test_convert_prints_no_policy_that_has_mistakes(cli):
    done = cli("convert", JOB_CONFS / "pitfalls.yml")
    assert (done.returncode, done.stdout) == (2, "")
    assert 'Did you mean "large"?' in done.stderr
