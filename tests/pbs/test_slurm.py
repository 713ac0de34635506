"""The turns of a Prolog's life that a real Slurm cannot be made to take on cue."""

import pytest

from tests.pbs.site import invoke

PROLOG = {"SLURM_JOB_ID": "41", "SLURM_CLUSTER_NAME": "lab", "SLURM_JOB_USER": "alice"}
FORGOTTEN = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
DOWN = "echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1"


class Slurmd:
    def __init__(self, site):
        self.site = site
        site.declare(scratch={})
        self.answers(scontrol="exit 1", sacct="echo 'accounting storage is disabled' >&2; exit 1")

    def answers(self, **scripts):
        for name, script in scripts.items():
            (self.site.root / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.site.root / name).chmod(0o755)

    def lists(self, state, restarts=0, nodes="n1"):
        other_task = "echo '42|RUNNING|None|0|0|0:05|9:00|n1|0|wrf'"
        self.answers(
            squeue=f"{other_task}; echo '41|{state}|None|0|0|0:05|9:00|{nodes}|{restarts}|wrf'"
        )

    def runs(self, event, **more):
        env = {"PATH": str(self.site.root), "SLURMD_NODENAME": "n1", **more}
        env |= {} if event == "sweep" else PROLOG
        return invoke("slurm", event, "--config", self.site.config, env=env)


@pytest.fixture
def slurmd(site):
    return Slurmd(site)


@pytest.mark.parametrize("state", ["RUNNING", "SUSPENDED", "COMPLETING", "SOME_NEW_STATE"])
def test_a_live_job_is_left_alone(site, slurmd, state):
    slurmd.runs("prolog")
    slurmd.lists(state)
    slurmd.runs("sweep")
    assert site.held() == {("n1", "scratch"): 1}


@pytest.mark.parametrize("squeue", [DOWN, "echo what"])
def test_a_failed_query_ends_nothing(site, slurmd, squeue):
    slurmd.runs("prolog")
    slurmd.answers(squeue=squeue)
    assert "the next sweep will ask again" in slurmd.runs("sweep").stderr
    assert (len(site.held()), site.job("41.lab").phase) == (1, "running")


def test_the_job_has_its_name_although_no_prolog_is_told_it(site, slurmd):
    slurmd.lists("RUNNING")
    slurmd.runs("prolog")
    assert site.job("41.lab").tool == "wrf"


def test_a_reboot_needs_no_controller(site, slurmd, reboot):
    slurmd.runs("prolog")
    slurmd.answers(squeue=DOWN)
    reboot()
    slurmd.runs("sweep")
    assert site.held() == {}


def test_a_job_that_now_runs_elsewhere_is_cleaned_up_here(site, slurmd):
    slurmd.runs("prolog")
    slurmd.lists("RUNNING", restarts=1, nodes="n[2-3]")
    slurmd.runs("sweep")
    job = site.job("41.lab")
    assert (site.held(), job.phase, job.attempts[0].outcome) == ({}, "backoff", "node_lost")


def test_a_late_epilog_never_touches_the_next_attempt(site, slurmd):
    slurmd.runs("prolog")
    slurmd.runs("prolog", SLURM_JOB_RESTART_COUNT="1")
    slurmd.lists("RUNNING", restarts=1)
    slurmd.runs("epilog")
    slurmd.runs("sweep")
    assert site.held() == {("n1", "scratch"): 2}
    slurmd.lists("COMPLETING", restarts=1)
    slurmd.runs("epilog")
    assert site.held() == {}


def test_an_id_that_is_used_again_is_set_up_again(site, slurmd):
    for event in ("prolog", "epilog", "prolog", "prolog"):
        slurmd.runs(event)
    assert site.ran("n1") == ["+scratch", "-scratch", "+scratch"]


@pytest.mark.parametrize(("row", "outcome"), [("TIMEOUT|0:0|n1", "walltime"), (None, "unknown")])
def test_the_accounts_tell_of_a_forgotten_job(site, slurmd, row, outcome):
    slurmd.runs("prolog")
    slurmd.answers(squeue=FORGOTTEN)
    if row:
        slurmd.answers(sacct=f"echo '41|{row}||||1G|1|1||00:05:00|00:05:00|00:00:01|wrf'")
    slurmd.runs("sweep")
    job = site.job("41.lab")
    assert (job.settled, job.attempts[0].outcome, site.spooled()) == (True, outcome, [])


def test_a_failed_clean_up_does_not_drain_the_node_and_a_failed_set_up_does(site, slurmd):
    site.declare(scratch={"set_up": "exit 5", "clean_up": "exit 6"})
    prolog = slurmd.runs("prolog")
    assert (prolog.exit_code, slurmd.runs("epilog").exit_code) == (1, 0)
    assert "the set-up of scratch failed on n1: exit status 5" in prolog.stderr
