import json
import re
import signal
import sys
import tomllib
from pathlib import Path

import pytest
from attrs import evolve

from lifecycle import actions, events
from lifecycle.core.policy import Policy
from lifecycle.runners.batch import commands
from lifecycle.runners.batch.commands import CommandError
from lifecycle.runners.batch.wrapper import NOT_STARTED, read_result, read_stderr

HOSTILE = "a b,c=d'\"\\ $(touch pwned) `touch pwned`; *\r\n#SBATCH --hold\nü"
FAILED = "sbatch: error: Batch job submission failed: "
POLICY_WORDS = (
    "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
)
OURS = re.compile(
    r"--(job-name|chdir|input|output|error|open-mode|export|export-file|no-requeue|parsable)\b"
)


def asked(site):
    return {word for word in site.slurm.arguments("sbatch") if not OURS.match(word)}


@pytest.mark.parametrize(
    ("details", "flags"),
    [
        ({}, ""),
        ({"memory": "1.5GiB", "walltime": "90s"}, "--mem=1536M --time=2"),
        ({"memory": "1KiB", "walltime": "1ms"}, "--mem=1M --time=1"),
        ({"cores": 4, "gpus": 0}, "--cpus-per-task=4"),
        ({"gpus": 2, "params": {"gres": "ssd:1"}}, "--gres=ssd:1,gpu:2"),
        ({"gpus": 2, "params": {"gpus": "a100:{gpus}"}}, "--gpus=a100:2"),
        ({"memory": "1GiB", "params": {"mem": 0}}, "--mem=0"),
        ({"memory": "1GiB", "params": {"mem": "{memory_mib + 100}"}}, "--mem=1124"),
        (
            {"memory": "1GiB", "cores": 3, "params": {"mem_per_cpu": True}},
            "--mem-per-cpu=342M --cpus-per-task=3",
        ),
        (
            {"params": {"p": ["a", "b"], "exclusive": True, "hold": False, "qos": "", "nice": -1}},
            "--partition=a,b --exclusive --nice=-1",
        ),
    ],
)
def test_resources_and_params_become_flags(site, details, flags):
    assert site.submit(**details).external_id == "7"
    assert asked(site) == set(flags.split())
    assert {"--no-requeue", "--job-name=job"} < set(site.slurm.arguments("sbatch"))


def test_the_docs_destination(site, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/systems/slurm.md").read_text()
    monkeypatch.setenv("PROJECT", "p1")
    site.submit(policy=Policy(**tomllib.loads(re.search(r"(?s)```toml(.*?)```", page)[1])), gpus=2)
    assert asked(site) == {"--partition=gpu", "--account=p1", "--gres=gpu:a100:2", "--exclusive"}


@pytest.mark.parametrize(
    ("details", "words"),
    [
        ({"params": {"array": "1-9"}}, "use submit --array"),
        ({"params": {"arr": "1-9"}}, "use submit --array"),
        ({"params": {"wrap": "touch pwned"}}, "give the command after --"),
        ({"params": {"requeue": True}}, "rules decide on retries"),
        ({"params": {"qos=x --wrap": "y"}}, "not the name of an option"),
        ({"params": {"qos": {"a": 1}}}, "must be text"),
        ({"params": {"qos": "a\0b"}}, "NUL"),
        ({"params": {"account": "${env:UNSET}"}}, '"UNSET" is not set'),
        ({"params": {"time": 10}, "walltime": "1h"}, "less than the attempt's walltime of 1 h"),
        ({"params": {"mem": "1G"}, "memory": "2GiB"}, "less than the attempt's memory of 2 GiB"),
        ({"directory": "/no/such/place"}, "does not exist"),
        ({"command": []}, "command is empty"),
    ],
)
def test_what_cannot_be_asked_is_rejected_unsent(site, details, words):
    assert site.submit(**details).outcome == "rejected"
    assert words in site.attempt.ending.message
    assert site.slurm.take_calls() == []


def test_params_env_and_arguments_are_data(site, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    env = {"X": HOSTILE, "KEY": "${env:SECRET}", "BASH_ENV": "$(touch pwned)", "PATH": "/none"}
    show = "import os, sys; print(ascii([*sys.argv[1:], os.environ['X'], os.environ['KEY']]))"
    command = [sys.executable, "-S", "-c", show, HOSTILE, "", "{x}"]
    site.submit(command=command, env=env, params={"comment": HOSTILE}, tool=HOSTILE)
    assert asked(site) == {f"--comment={HOSTILE}"}
    assert site.slurm.run_job(7) == (0, f"{[HOSTILE, '', '{x}', HOSTILE, 'hunter2']!a}\n")
    assert not list(site.home.rglob("pwned"))
    script = (site.slurm.directory / "script").read_text()
    assert "hunter2" not in script + str(site.slurm.arguments("sbatch"))
    assert "\n#SBATCH" not in script


def test_a_handler_that_is_itself_a_job_passes_none_of_that_on(site, monkeypatch):
    kept = {"SLURM_CONF": "/etc/x", "SBATCH_ACCOUNT": "lab"}
    dropped = {"SLURM_JOB_ID": "1", "SLURM_MEM_PER_NODE": "300"}
    for name, value in (kept | dropped | {"SBATCH_WAIT": "1"}).items():
        monkeypatch.setenv(name, value)
    site.submit()
    for variables in map(site.slurm.variables, ("sbatch.environ", "exported")):
        assert variables.items() >= kept.items()
        assert not variables.keys() & dropped.keys()
    assert "SBATCH_WAIT" not in site.slurm.variables("sbatch.environ")


def test_export_limits_what_is_inherited(site, monkeypatch):
    monkeypatch.setenv("KEPT", "1")
    site.submit(params={"export": "KEPT,NEW=2"}, env={"OWN": "3"})
    exported = site.slurm.variables("exported")
    others = {
        name: value for name, value in exported.items() if not re.search("LIFECY|RLIMIT", name)
    }
    assert others == {"KEPT": "1", "NEW": "2", "OWN": "3", "SLURM_JOB_NAME": "job"}
    assert {"--export=ALL", "--get-user-env"} < set(site.slurm.arguments("sbatch"))


def test_export_is_read_from_left_to_right(site, monkeypatch):
    monkeypatch.setenv("A", "old")
    monkeypatch.setenv("B", "old")
    site.submit(params={"export": "A=new,all,B=new,C='1,2'"})
    assert [site.slurm.variables("exported")[name] for name in "ABC"] == ["old", "new", "'1,2'"]


def saved_environment(site, **saved):
    (path := site.home / "environments/key").parent.mkdir()
    path.write_text(json.dumps({"env": {}, "umask": 0o22, "limits": {}} | saved))
    return {"LIFECYCLE_ENVIRONMENT": str(path)}


@pytest.mark.parametrize(
    ("params", "limits"),
    [
        ({}, {"STACK": "5000", "CORE": str(2**64 - 1)}),
        ({"propagate": "stack"}, {"STACK": "U5000"}),
        ({"propagate": "NONE"}, {}),
        ({"get-user-env": True}, {}),
    ],
)
def test_the_submitters_limits_are_passed_on(site, params, limits):
    site.submit(env=saved_environment(site, limits={"STACK": 5000, "CORE": -1}), params=params)
    sent = site.slurm.variables("exported").items()
    assert {name[13:]: value for name, value in sent if "RLIMIT" in name} == limits


def test_the_submitters_variables_beat_the_handlers(site, monkeypatch):
    for name in ("TOOL", "SBATCH_QOS", "SLURM_CLUSTERS"):
        monkeypatch.setenv(name, "handlers")
    env = saved_environment(site, env={"TOOL": "own", "SBATCH_ACCOUNT": "lab"}, umask=0o27)
    site.submit(env=env, command=["sh", "-c", "echo $TOOL; umask"])
    assert site.slurm.run_job(7) == (0, "own\n0027\n")
    sbatchs = site.slurm.variables("sbatch.environ")
    assert [name for name in sbatchs if name.startswith(("SBATCH", "SLURM"))] == ["SBATCH_ACCOUNT"]


def test_the_script_starts_the_tool_once(site):
    site.submit(command=["sh", "-c", "echo ran; exit 200"])
    assert site.slurm.run_job(7) == (200, "ran\n")
    assert site.slurm.run_job(7) == site.slurm.run_job(8) == (NOT_STARTED, "")
    assert read_result(site.files, site.attempt.token).status == 200


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGINT, signal.SIGTERM])
def test_a_warning_signal_reaches_the_tool(site, number):
    tool = f"trap 'echo saved; exit 3' {number.name[3:]}; echo up; while :; do sleep 0.05; done"
    site.submit(command=["bash", "-c", tool], params={"signal": f"B:{number.value}@60"})
    with site.slurm.start_job(7) as script:
        assert script.stdout.readline() == b"up\n"
        script.send_signal(number)
        assert script.communicate(timeout=60)[0] == b"saved\n"
    assert script.returncode == 3


def test_the_tools_own_files_are_named_as_sbatch_would(site):
    params = {"output": "$(%x) %4j-%N.%%", "error": "e\\%j", "job-name": "a b"}
    site.submit(command=["sh", "-c", "echo out; echo err >&2"], params=params)
    assert site.slurm.run_job(7) == (0, "")
    assert (site.home / "$(a b) 0007-n1.%").read_text() == "out\n"
    assert read_stderr(site.files) == ("err\n", site.home / "e%j")


@pytest.mark.parametrize(
    "words",
    [
        f"{FAILED}Unable to contact slurm controller (connect failure)",
        f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{FAILED}{POLICY_WORDS}",
        f"sbatch: error: AssocGrpSubmitJobsLimit\n{FAILED}{POLICY_WORDS}",
        f"{FAILED}Required partition not available (inactive or drain)",
        f"{FAILED}Resource temporarily unavailable",
        f"{FAILED}Protocol authentication error",
        f"{FAILED}Rate limit exceeded, please retry later",
    ],
)
def test_what_will_pass_is_waited_out(site, words):
    site.slurm.fails("sbatch", words)
    assert isinstance(site.submit(), events.NotSubmitted)
    assert (site.job.phase, len(site.job.attempts)) == ("mapped", 1)
    assert words.rpartition(": ")[2] in site.job.reason
    assert site.slurm.run_job(7)[0] == NOT_STARTED


@pytest.mark.parametrize(
    "said", ["Add --account and try again.", "Socket timed out?", "Mind your QOSMaxSubmitJobs"]
)
@pytest.mark.parametrize(
    "verdict",
    [
        f"{FAILED}Invalid account or account/partition combination specified",
        "sbatch: error: cli_filter plugin terminated with error",
    ],
)
def test_slurms_own_line_decides_and_not_a_sites(site, said, verdict):
    site.slurm.fails("sbatch", f"sbatch: error: {said}\n{verdict}")
    assert site.submit().outcome == "rejected"
    assert said in site.attempt.ending.message


def test_a_refusal_has_slurms_words(site):
    site.slurm.fails(
        "sbatch", f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{FAILED}{POLICY_WORDS}"
    )
    refusal = site.submit()
    assert refusal.outcome == "rejected"
    assert refusal.message.startswith("sbatch: QOSMaxWallDurationPerJobLimit; Batch job submission")


@pytest.mark.parametrize(
    "words",
    [
        "Socket timed out on send/recv operation",
        "Unable to contact slurm controller (receive failure)",
        "Zero Bytes were transmitted or received",
    ],
)
def test_a_broken_conversation_leaves_doubt(site, words):
    site.slurm.fails("sbatch", FAILED + words)
    with pytest.raises(CommandError, match=re.escape(words)):
        site.submit()
    assert site.slurm.run_job(7)[0] == 0


def test_an_sbatch_that_hangs_leaves_doubt(site, monkeypatch):
    monkeypatch.setattr(commands, "TIMEOUT_SECONDS", 0.1)
    (sbatch := site.slurm.directory / "sbatch").unlink()
    sbatch.write_text("#!/bin/sh\nexec sleep 60")
    sbatch.chmod(0o700)
    with pytest.raises(CommandError, match="no answer"):
        site.submit()


def test_the_id_is_found_among_a_sites_own_lines(site):
    site.slurm.answers("sbatch", "Your job costs 12 units", "3016;lab")
    assert site.submit().external_id == "3016"
    site.slurm.answers("sbatch", "Thank you")
    with pytest.raises(CommandError, match="no job id"):
        site.runner.submit(*site.begin("other"))


def test_a_silent_controller_is_not_called_for_every_job(site):
    site.slurm.fails("sbatch", f"{FAILED}Unable to contact slurm controller (connect failure)")
    facts = [site.runner.submit(*site.begin(str(n))) for n in range(5)]
    assert {type(fact) for fact in facts} == {events.NotSubmitted}
    assert site.slurm.take_calls() == ["sbatch"]
    site.slurm.answers("sbatch", "7")
    site.seconds += 10
    assert site.submit().external_id == "7"


@pytest.mark.parametrize(
    ("avoid", "memory", "flags"),
    [
        (("n1", "laptop"), "1GiB", {"--exclude=n1"}),
        (("n1", "n2"), "1GiB", set()),
        (("n1",), "8GiB", set()),
    ],
)
def test_a_node_is_shunned_only_if_another_can_take_the_job(site, avoid, memory, flags):
    site.slurm.answers("sinfo", "p*|up|idle|4|16000|(null)|n1", "p*|up|idle|4|2000|(null)|n2")
    job, action, token = site.begin(memory=memory)
    site.runner.submit(job, evolve(action, avoid_nodes=avoid), token)
    assert {flag for flag in asked(site) if "exclude" in flag} == flags


@pytest.mark.parametrize("witness", ["squeue", "sacct", "claim"])
def test_a_submission_in_doubt_is_found(site, witness):
    site.runner.submit(*site.begin())
    if witness == "claim":
        site.slurm.run_job(7)
    else:
        line = site.queued("PENDING") if witness == "squeue" else site.accounted("CANCELLED by 1")
        site.slurm.answers(witness, line)
    assert site.runner.find(site.job, *site.due(actions.Find)).external_id == "7"


def test_absent_is_answered_only_once_the_token_cannot_run(site):
    site.runner.submit(*site.begin())
    site.slurm.fails("squeue", "slurm_load_jobs error: Connection refused")
    with pytest.raises(CommandError):
        site.runner.find(site.job, *site.due(actions.Find))
    site.slurm.answers("squeue")
    assert isinstance(site.runner.find(site.job, *site.due(actions.Find)), events.NotSubmitted)
    assert site.slurm.run_job(7)[0] == NOT_STARTED


def test_a_submission_whose_token_was_withdrawn_meanwhile_is_not_adopted(site):
    job, action, token = site.begin()
    site.files.withdraw(token)
    assert isinstance(site.runner.submit(job, action, token), events.NotSubmitted)
