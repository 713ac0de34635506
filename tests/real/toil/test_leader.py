"""What the leader still decides, and what is refused."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from toil.batchSystems.slurm import SlurmBatchSystem

from lifecycle import LifecycleError
from lifecycle.integrations.toil import host


def test_a_checkpoint_is_still_restarted(toil):
    toil.plan(root={"asks": {"checkpoint": True}}, a={"parent": "root", "faults": ["FAILED"] * 2})
    assert toil.run("--retryCount=1") == 0
    assert toil.outcomes("root") == ["succeeded", "succeeded"]
    assert len(toil.sizes("a")) == 3


def test_a_job_that_the_leader_kills_is_recorded(toil):
    toil.plan(a={"faults": ["HANG"]})
    assert toil.run("--maxJobDuration=1", "--rescueJobsFrequency=1", "--retryCount=0") == 1
    assert toil.job("a").attempts[0].started
    assert "ran past --maxJobDuration" in toil.replay("a")


def test_a_request_that_the_wrapped_system_refuses_fails_that_job(toil):
    toil.plan(a={"asks": {"disk": "1Gi"}})
    assert toil.run("--maxDisk=10Mi") == 1
    assert toil.outcomes("a") == ["rejected"]
    assert "Finished toil run with" in toil.log
    assert "--maxDisk" in toil.job("a").reason


def test_a_tool_entry_sizes_a_job_that_asks_for_nothing(toil):
    toil.policy += '[tools."align*"]\nmemory = "300MiB"\n'
    toil.plan(aligner={"asks": {"memory": None}})
    assert toil.run() == 0
    assert toil.seen("aligner") == [[300, "300"]]


def test_a_bad_policy_is_refused_before_a_job_store_is_made(toil):
    toil.policy = '[limits]\nmemory = "6"\n'
    toil.plan(a={})
    assert toil.run() == 2
    assert 'limits.memory: "6" has no unit' in toil.log
    assert "Traceback" not in toil.log
    assert not (toil.home / "jobstore").exists()


def test_a_store_that_cannot_be_opened_ends_the_leader(toil):
    toil.plan(a={})
    assert toil.run("--lifecycleStore=plan.json") == 1
    assert "plan.json" in toil.log.splitlines()[-1]


def test_a_toil_that_has_changed_is_refused_with_the_supported_versions(monkeypatch):
    config = SimpleNamespace(lifecycle_wraps="slurm")
    host.check(config)
    monkeypatch.delattr(SlurmBatchSystem.GridEngineThread, host.SLURM_STATES)
    with pytest.raises(LifecycleError, match=r"_get_job_details\. Install toil 9\.6"):
        host.check(config)


def test_other_toil_commands_do_not_load_the_library(toil):
    code = (
        "import sys; from toil.job import Job; "
        "assert '--lifecyclePolicy' in Job.Runner.getDefaultArgumentParser().format_help(); "
        "assert 'lifecycle' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], env={"HOME": toil.home}, cwd=toil.home, check=True)
