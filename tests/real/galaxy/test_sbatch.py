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
    listing = f"6 {TOKEN}4\n7 {TOKEN}\n8 (null)\n"
    assert sbatch.find(lambda command: listing, directory, TOKEN, withdraw=True) == "7"
    assert runs("7")


def test_a_straggler_never_runs_in_a_later_attempts_directory(runs, directory):
    shutil.move(directory, f"{directory}.aside")
    sbatch.guarded("", directory, "lc-next")
    assert not runs("7")


def test_a_link_that_holds_no_job_id_is_not_taken_for_one(runs, directory):
    assert runs("7; echo")
    assert sbatch.find(silent, directory, TOKEN, withdraw=True) is None


TOOL_ERROR = events.Exited(attempt=1, ok=False, exit_code=137)
UNKNOWN = events.Aborted(attempt=1, cause="unknown")


@pytest.mark.parametrize(
    ("galaxys", "printed", "outcome"),
    [
        (TOOL_ERROR, "7|COMPLETED|0:0|n1||9\n7.batch|OUT_OF_MEMORY|0:125|n1|2G|9", "oom"),
        (TOOL_ERROR, "7|COMPLETED|0:0|n1||9", "tool_error"),
        (events.OutOfMemory(attempt=1), "7|FAILED|42:0|n1||9", "oom"),
        (events.OutOfMemory(attempt=1), "7|CANCELLED by 0|0:0|n1||9", "oom"),
        (UNKNOWN, "7|PREEMPTED|0:0|n1||9", "preempted"),
        (UNKNOWN, "7|RUNNING|0:0|n1||9", "unknown"),
        (UNKNOWN, "Slurm accounting storage is disabled", "unknown"),
        (None, "7|NODE_FAIL|0:0|n1||9", "node_lost"),
        (None, "7|COMPLETED|0:0|n1||9", None),
    ],
)
def test_slurm_says_what_slurm_did_and_galaxy_what_the_tool_did(galaxys, printed, outcome):
    ending = sbatch.better_ending(galaxys, sbatch.accounted_ending(lambda _: printed, "7", 1))
    assert (ending and ending.outcome) == outcome


def test_a_tools_error_gains_slurms_evidence():
    printed = "7|COMPLETED|0:0|n[1-2]||9\n7.batch|COMPLETED|0:0|n1|2G|9"
    ending = sbatch.better_ending(TOOL_ERROR, sbatch.accounted_ending(lambda _: printed, "7", 1))
    assert (ending.exit_code, ending.nodes) == (137, ("n1", "n2"))
    assert ending.peak_memory == Size.parse("2GiB")
