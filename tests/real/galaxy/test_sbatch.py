"""The claim on a token, with a real shell on one side of it."""

import shutil
import subprocess

import pytest

from lifecycle import Size, events
from lifecycle.integrations.galaxy import sbatch

TOKEN = "lc-0123"


def silent(command):
    return ""


@pytest.fixture
def directory(tmp_path):
    return str(tmp_path / "it's a $directory")


@pytest.fixture
def runs(directory):
    script = sbatch.guarded("#SBATCH --mem 1\n", directory, TOKEN) + "echo tool"

    def run(job_id):
        env = {"SLURM_JOB_ID": job_id} if job_id else {}
        result = subprocess.run(["/bin/sh", "-c", script], env=env, capture_output=True, text=True)
        assert (result.returncode == 0) == (result.stdout == "tool\n")
        return result.returncode == 0

    return run


def test_one_of_two_submissions_runs_and_is_the_one_found(runs, directory):
    assert [runs("7"), runs("8")] == [True, False]
    assert sbatch.find(silent, directory, TOKEN, withdraw=True) == "7"


def test_a_job_that_slurm_requeues_keeps_its_claim(runs):
    assert [runs("7"), runs("7")] == [True, True]


def test_galaxys_trial_of_the_script_claims_nothing(runs):
    assert [runs(None), runs("7")] == [True, True]


@pytest.mark.parametrize("withdraw", [True, False])
def test_only_a_withdrawn_token_never_runs(runs, directory, withdraw):
    assert sbatch.find(silent, directory, TOKEN, withdraw=withdraw) is None
    assert runs("7") is not withdraw


def test_a_pending_job_is_found_and_keeps_its_place(runs, directory):
    comments = {6: f"{TOKEN}4", 7: TOKEN, 8: "(null)"}
    listing = "".join(f"{n}|PENDING|None|0|0|0:00|1:00||0|{text}\n" for n, text in comments.items())
    assert sbatch.find(lambda command: listing, directory, TOKEN, withdraw=True) == "7"
    assert runs("7")


def test_a_straggler_never_runs_in_a_later_attempts_directory(runs, directory):
    shutil.move(directory, f"{directory}.aside")
    sbatch.guarded("", directory, "lc-next")
    assert not runs("7")


def test_a_link_that_holds_no_job_id_is_not_taken_for_one(runs, directory):
    assert runs("7; echo")
    assert sbatch.find(silent, directory, TOKEN, withdraw=True) is None


def accounted(printed):
    """Each line has the id, State, ExitCode, NodeList and MaxRSS, of 1 GiB and 10 minutes."""
    columns = ["JobIDRaw", "State", "ExitCode", "NodeList", "MaxRSS", "Elapsed"]

    def ask(command):
        if command[0] == "squeue":
            return ""
        asked = command[-1].removeprefix("--format=").split(",")
        rows = (dict(zip(columns, line.split("|"), strict=False)) for line in printed.splitlines())
        limits = {"ReqMem": "1G", "Timelimit": "00:10:00", "NNodes": "1"}
        return "\n".join("|".join((limits | row).get(name, "") for name in asked) for row in rows)

    return sbatch.accounted_ending(ask, "7", 1)


TOOL_ERROR = events.Exited(attempt=1, ok=False, exit_code=137)
UNKNOWN = events.Aborted(attempt=1, cause="unknown")


@pytest.mark.parametrize(
    ("galaxys", "printed", "outcome"),
    [
        (
            TOOL_ERROR,
            "7|COMPLETED|0:0|n1||00:00:09\n7.batch|OUT_OF_MEMORY|0:125|n1|2G|00:00:09",
            "oom",
        ),
        (TOOL_ERROR, "7|COMPLETED|0:0|n1||00:00:09", "tool_error"),
        (events.OutOfMemory(attempt=1), "7|FAILED|42:0|n1||00:00:09", "oom"),
        (events.OutOfMemory(attempt=1), "7|CANCELLED by 0|0:0|n1||00:00:09", "oom"),
        (UNKNOWN, "7|PREEMPTED|0:0|n1||00:00:09", "preempted"),
        (UNKNOWN, "7|RUNNING|0:0|n1||00:00:09", "unknown"),
        (UNKNOWN, "Slurm accounting storage is disabled", "unknown"),
        (UNKNOWN, "7|FAILED|0:9|n1||00:00:09\n7.batch|CANCELLED by 0|0:9|n1|2G|00:00:09", "oom"),
        (UNKNOWN, "7|FAILED|0:10|n1||00:09:00\n7.batch|CANCELLED|0:10|n1|2M|00:09:00", "walltime"),
        (None, "7|NODE_FAIL|0:0|n1||00:00:09", "node_lost"),
        (None, "7|COMPLETED|0:0|n1||00:00:09", None),
    ],
)
def test_slurm_says_what_slurm_did_and_galaxy_what_the_tool_did(galaxys, printed, outcome):
    ending = sbatch.better_ending(galaxys, accounted(printed))
    assert (ending and ending.outcome) == outcome


@pytest.mark.parametrize(
    ("written", "state", "cut_short"),
    [
        (None, "FAILED", True),
        (None, "COMPLETED", False),
        ("", "OUT_OF_MEMORY", True),
        ("137\n", "OUT_OF_MEMORY", True),
        ("141\n", "FAILED", False),
        ("0\n", "OUT_OF_MEMORY", False),
    ],
)
def test_a_job_that_slurm_killed_is_no_success(tmp_path, written, state, cut_short):
    file = tmp_path / "galaxy_4.ec"
    if written is not None:
        file.write_text(written)
    assert sbatch.was_cut_short(file, lambda: accounted(f"7|{state}|0:0|n1||00:00:09")) is cut_short


def test_the_controller_is_asked_while_sacct_lags_and_on_the_jobs_own_cluster():
    def ask(command):
        assert {"--jobs=7", "--clusters=west"} <= set(command)
        return "7|PREEMPTED|None|0|0|0:09|10:00|n1|0|g4" if command[0] == "squeue" else ""

    assert sbatch.accounted_ending(ask, "7.west", 1).outcome == "preempted"


def test_a_tools_error_gains_slurms_evidence():
    printed = "7|COMPLETED|0:0|n[1-2]||00:00:09\n7.batch|COMPLETED|0:0|n1|2G|00:00:09"
    ending = sbatch.better_ending(TOOL_ERROR, accounted(printed))
    assert (ending.exit_code, ending.nodes) == (137, ("n1", "n2"))
    assert ending.peak_memory == Size.parse("2GiB")
