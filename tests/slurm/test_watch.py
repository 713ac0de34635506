from datetime import timedelta

import pytest
from attrs import evolve

from lifecycle import LifecycleError, SlurmRunner, actions, events
from lifecycle.runners.batch.commands import CommandError
from lifecycle.runners.batch.watch import LAG_SECONDS
from lifecycle.runners.batch.wrapper import NOT_STARTED
from tests.slurm.site import NO_ACCOUNTS

DATABASE_DOWN = "sacct: error: Problem talking to the database: Connection refused"


@pytest.mark.parametrize("count", [10, 10_000])
def test_a_round_costs_two_calls(site, count):
    site.submit()
    job, attempt = site.job, site.attempt
    watched, queue, accounts = [], [], []
    for n in range(count):
        id, token = str(60_000_000 + n), f"lc-{n}"
        other = evolve(job, id=id, attempts=(evolve(attempt, token=token, external_id=id),))
        watched.append((other, actions.Watch(attempt=1, external_id=id, token=token)))
        queue.append(site.queued("TIMEOUT" if n % 2 else "RUNNING", id=id, name=token))
        accounts.append(site.accounted("TIMEOUT", id=id, name=token))
    site.slurm.answers("squeue", *queue)
    site.slurm.answers("sacct", *accounts)
    site.slurm.take_calls()
    tags = [fact.tag for _, fact in site.runner.poll(watched)]
    assert site.slurm.take_calls() == ["squeue", "sacct"]
    assert tags.count("started") == tags.count("walltime") == count // 2


def test_a_job_is_followed_from_the_queue_to_its_end(site):
    site.submit()
    for reason in ("Priority", "Resources"):
        site.slurm.answers("squeue", site.queued("PENDING", reason=reason, nodes=""))
        assert site.poll() == []
    site.slurm.answers("squeue", site.queued("PENDING", reason="MaxMemPerLimit", nodes=""))
    site.poll()
    assert "will not start it as it is: it asks for more memory" in site.job.reason
    site.slurm.answers("squeue", site.queued("RUNNING", nodes="n[1-2]"))
    site.poll()
    assert (site.job.phase, site.attempt.nodes) == ("running", ("n1", "n2"))
    site.slurm.answers("squeue", site.queued("COMPLETING"))
    assert site.poll() == []
    assert "sacct" not in site.slurm.take_calls()


def test_an_ending_waits_for_every_step_to_reach_the_accounts(site):
    site.submit()
    site.slurm.answers("squeue", site.queued("COMPLETED"))
    for job, step in [("RUNNING", "RUNNING"), ("COMPLETED", "RUNNING")]:
        site.slurm.answers("sacct", site.accounted(job), site.accounted(step, id="7.0", name="x"))
        assert site.poll() == []
    step = site.accounted("OUT_OF_MEMORY", id="7.0", peak="1024", name="a|b")
    site.slurm.answers("sacct", site.accounted("COMPLETED"), step)
    (oom,) = site.poll()
    assert (oom.tag, oom.peak_memory.bytes, oom.cpu_time) == ("oom", 1024, timedelta(seconds=3.12))


def test_accounts_that_are_down_delay_an_ending_for_a_while(site):
    site.submit()
    site.slurm.answers("squeue", site.queued("TIMEOUT"))
    site.slurm.fails("sacct", DATABASE_DOWN)
    assert site.poll() == []
    site.seconds += LAG_SECONDS
    assert [fact.tag for fact in site.poll()] == ["walltime"]


def test_a_job_that_ended_unstarted_can_never_start(site):
    site.submit()
    site.slurm.answers("sacct", site.accounted("NODE_FAIL"))
    assert [fact.outcome for fact in site.poll()] == ["node_lost"]
    assert site.slurm.run_job(7)[0] == NOT_STARTED


def test_a_failed_query_ends_nothing(site):
    site.submit()
    site.slurm.fails("sacct", DATABASE_DOWN)
    for _ in range(3):
        assert site.poll() == []
        site.seconds += LAG_SECONDS
    site.slurm.fails("squeue", "slurm_load_jobs error: Socket timed out on send/recv operation")
    with pytest.raises(CommandError):
        site.poll()


@pytest.mark.parametrize(("claimed", "cause"), [(False, "aborted"), (True, "unknown")])
def test_a_reused_id_tells_nothing_of_our_job(site, claimed, cause):
    site.submit()
    if claimed:
        site.files.claim(site.attempt.token).symlink_to("7")
    site.slurm.answers("squeue", site.queued("RUNNING", name="theirs"))
    site.slurm.answers("sacct", site.accounted("COMPLETED", name="theirs"))
    assert site.poll() == []
    site.seconds += LAG_SECONDS
    assert [fact.outcome for fact in site.poll()] == [cause]
    assert site.slurm.run_job(7)[0] == NOT_STARTED


@pytest.mark.parametrize(
    ("status", "line", "outcome"),
    [
        (0, "", "succeeded"),
        (3, "", "tool_error"),
        (0, "error: Detected 1 oom-kill event(s) in StepId=7.0.", "oom"),
        (0, "error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***", "walltime"),
        (0, "error: *** JOB 6 ON n1 CANCELLED AT 2026-01-01 ***", "succeeded"),
    ],
)
def test_a_forgotten_job_is_read_from_its_files(site, status, line, outcome):
    site.submit(command=["sh", "-c", f"exit {status}"])
    site.slurm.run_job(7)
    site.files.stderr.write_text(line)
    site.slurm.fails("sacct", NO_ACCOUNTS)
    assert [fact.outcome for fact in site.poll()] == [outcome]


def test_the_tools_own_status_corrects_slurms(site):
    site.submit(command=["sh", "-c", "exit 137"])
    site.slurm.run_job(7)
    site.slurm.answers("sacct", site.accounted("FAILED", code="9:0"))
    assert [fact.exit_code for fact in site.poll()] == [137]


def test_a_failure_before_the_tool_started_is_not_the_tools(site):
    site.submit()
    site.slurm.answers("sacct", site.accounted("FAILED", code="1:0"))
    assert [fact.outcome for fact in site.poll()] == ["aborted"]


@pytest.mark.parametrize(
    ("by", "ran", "outcome"),
    [(0, False, "aborted"), (0, True, "cancelled"), (9, False, "cancelled")],
)
def test_a_cancel_stands_unless_a_node_refused_to_launch_the_job(site, by, ran, outcome):
    site.submit()
    if ran:
        site.files.claim(site.attempt.token).symlink_to("7")
    site.slurm.answers("sacct", site.accounted(f"CANCELLED by {by}"))
    assert [fact.outcome for fact in site.poll()] == [outcome]


def test_a_cancel_that_came_after_the_tool_had_ended_undoes_nothing(site):
    site.submit()
    site.slurm.run_job(7)
    site.slurm.answers("sacct", site.accounted("CANCELLED by 0"))
    assert [fact.outcome for fact in site.poll()] == ["succeeded"]


def test_a_second_launch_of_a_job_that_was_cut_off_aborts_the_attempt(site):
    site.submit()
    site.files.claim(site.attempt.token).symlink_to("7")
    site.slurm.answers("sacct", site.accounted("FAILED", code=f"{site.slurm.run_job(7)[0]}:0"))
    (aborted,) = site.poll()
    assert aborted.outcome == "aborted"
    assert "second launch" in aborted.message


def test_a_twin_of_the_submission_is_cancelled_and_ends_nothing(site):
    site.submit()
    own = site.queued("RUNNING")
    site.slurm.answers("squeue", own, site.queued("PENDING", id=8))
    site.poll()
    site.runner.kill(site.job, *site.due(actions.Kill))
    assert site.slurm.arguments("scancel") == ["8"]
    site.slurm.answers("squeue", own, site.queued("CANCELLED", id=8))
    site.poll()
    assert (site.job.phase, site.job.strays) == ("running", ())


@pytest.mark.parametrize("name", [None, "theirs"])
def test_only_our_own_job_is_cancelled(site, name):
    site.submit()
    site.journal.record("job", events.CancelRequested())
    site.slurm.answers("squeue", site.queued("RUNNING", name=name))
    site.runner.kill(site.job, *site.due(actions.Kill))
    assert ("scancel" in site.slurm.take_calls()) == (name is None)


def test_a_users_defaults_do_not_hide_jobs(site, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "debug")
    site.submit()
    site.poll()
    assert "SQUEUE_PARTITION" not in site.slurm.variables("squeue.environ")


@pytest.mark.parametrize("first", ["north", ""])
def test_an_attempt_stays_on_the_cluster_that_it_was_sent_to(site, monkeypatch, first):
    monkeypatch.setenv("SLURM_CLUSTERS", first)
    site.submit()
    monkeypatch.setenv("SLURM_CLUSTERS", "south")
    site.runner = SlurmRunner(site.home / "work")
    site.slurm.answers("squeue", site.queued("RUNNING"))
    site.runner.kill(site.job, actions.Kill(attempt=1, external_id="7"))
    site.slurm.answers("squeue", site.queued("TIMEOUT"))
    site.poll()
    for name in ("sbatch", "squeue", "scancel"):
        assert site.slurm.variables(f"{name}.environ").get("SLURM_CLUSTERS", "") == first
    named = [word for word in site.slurm.arguments("sacct") if word.startswith("--clusters")]
    assert named == (["--clusters=north"] if first else [])


def test_a_list_of_clusters_is_refused(site, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTERS", "north,south")
    assert "watched on one cluster" in site.submit().message
    assert site.slurm.take_calls() == []


def test_a_job_that_the_first_release_sent_is_known_by_its_name(site):
    site.submit()
    (site.files.directory / "cluster").unlink()
    name = f"align.{site.attempt.token}"
    site.slurm.answers("squeue", site.queued("RUNNING", name=f"{name}|(null)"))
    assert [fact.tag for fact in site.poll()] == ["started"]
    site.slurm.answers("squeue")
    site.slurm.answers("sacct", site.accounted("TIMEOUT", name=f"{name}|sbatch --job-name={name}"))
    assert [fact.tag for fact in site.poll()] == ["walltime"]


def test_a_line_end_in_the_submit_line_does_not_hide_the_token(site):
    site.submit()
    line = f"a|sbatch --comment=two\nlines /work/{site.attempt.token}.sh lifecycle-job=a"
    site.slurm.answers("sacct", site.accounted("TIMEOUT", name=line))
    assert [fact.tag for fact in site.poll()] == ["walltime"]


def test_scratch_serves_on_a_node_that_lacks_the_creators_directory(site, monkeypatch):
    (here := site.home / "login-node-only").mkdir()
    monkeypatch.chdir(here)
    site.submit(command=["pwd"], directory=None)
    here.rmdir()
    assert site.slurm.run_job(7) == (0, f"{site.files.scratch}\n")
    here.mkdir()
    site.slurm.answers("sacct", site.accounted("COMPLETED"))
    (exited,) = site.poll()
    assert exited.outcome == "succeeded"
    assert f"in scratch, since {here} is not" in exited.message


def test_the_poll_interval_is_a_setting(site, monkeypatch):
    monkeypatch.setenv("LIFECYCLE_POLL_INTERVAL", "2min")
    assert SlurmRunner(site.home).poll_interval == timedelta(minutes=2)
    assert SlurmRunner(site.home, poll_interval=timedelta(0)).poll_interval == timedelta(0)
    monkeypatch.setenv("LIFECYCLE_POLL_INTERVAL", "soon")
    with pytest.raises(LifecycleError, match=r'^LIFECYCLE_POLL_INTERVAL: "soon"'):
        SlurmRunner(site.home)


def test_a_state_that_we_do_not_know_is_reported_until_it_passes(site):
    site.submit()
    for state, unrecognized in [("RUNNING", None), ("LIMBO", "LIMBO"), ("RUNNING", None)]:
        site.slurm.answers("squeue", site.queued(state))
        site.poll()
        assert site.attempt.unrecognized == unrecognized
