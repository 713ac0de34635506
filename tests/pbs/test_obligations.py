"""What a node owes: through late hooks, failing commands and a store that is away."""

import json
from datetime import UTC, datetime

import pytest

from lifecycle import Journal, events
from lifecycle.config import builtin_policy
from tests.pbs.complex import REJECT, Job
from tests.pbs.site import NODES, invoke


@pytest.fixture
def job():
    return Job(nodes=("n1", "n2"))


def later(site):
    """Let every back-off on the nodes run out."""
    for path in site.root.glob("spool/*/*.json"):
        record = json.loads(path.read_text())
        for news in record["news"]:
            news[0] = "2020-01-01T00:00:00+00:00"
        path.write_text(json.dumps(record))


def test_the_debt_is_on_disk_before_the_set_up_runs(site, job):
    site.declare(scratch={"set_up": f'grep -q acquired {site.root}/spool/"$LIFECYCLE_NODE"/*.json'})
    site.pbs.start(job)
    assert job.state == "running"


def test_a_launch_pair_is_set_up_once_for_all_tasks(site, job):
    site.pbs.start(job, tasks=3)
    assert site.ran("n2") == ["+scratch", "+licence", "+socket"]


def test_a_task_whose_set_up_fails_does_not_end_the_job_and_the_next_tries_again(site, job):
    once = f'[ "$LIFECYCLE_NODE" = n1 ] || ! mkdir {site.root}/tried'
    site.declare(socket={"at": "launch", "set_up": f"{once} || exit; {site.set_up('socket')}"})
    site.pbs.start(job, tasks=2)
    assert (site.ran("n2"), site.job().phase) == (["+socket"], "running")


def test_a_failure_that_is_ignored_is_logged_and_still_cleaned_up(site, job):
    site.declare(cache={"set_up": "false", "on_failure": "ignore"})
    site.pbs.start(job)
    site.pbs.finish(job)
    assert (site.job().phase, site.ran("n1")) == ("succeeded", ["-cache"])
    assert "the set-up of cache failed on n1: exit status 1" in site.pbs.log["n1"][0]


def test_a_sister_does_not_end_a_job_that_tolerates_its_failure(site, job):
    site.declare(scratch={"set_up": '[ "$LIFECYCLE_NODE" = n1 ]'})
    job.run_version, job.attributes["tolerate_node_failures"] = 1, "job_start"
    assert "rejected" not in site.pbs.fire("n1", "begin", job)
    assert "rejected" in site.pbs.fire("n2", "begin", job)
    assert site.job().attempts[0].ending is None


def test_no_sweep_touches_a_live_attempt(site, job):
    site.pbs.start(job)
    site.pbs.periodic(*NODES)
    site.pbs.start_up("n1")  # a MoM that keeps its jobs
    assert len(site.held()) == 6
    assert site.job().phase == "running"


def test_a_job_that_has_begun_but_is_not_yet_listed_is_left_alone(site, job):
    site.declare({"grace": "1h"}, scratch={})
    site.pbs.fire("n1", "begin", job)
    site.pbs.periodic("n1")
    assert site.held() == {("n1", "scratch"): 1}


def test_after_a_reboot_the_start_up_hook_cleans_up(site, reboot):
    site.declare({"grace": "1h"}, scratch={})
    site.pbs.start(Job(nodes=("n1",)))
    reboot()
    site.pbs.start_up("n1")
    assert site.held() == {}
    assert "was requeued after attempt 1" in site.headline()
    assert "n1 was restarted (inferred)" in site.headline()


@pytest.mark.parametrize("late", ["end", "abort"])
def test_late_clean_up_of_attempt_1_never_touches_what_attempt_2_acquired(site, job, late):
    site.declare(scratch={})
    site.pbs.start(job)
    site.pbs.lose(job, "n2")
    assert site.owed() == [(1, "n2", "scratch")]
    site.pbs.start(job)
    assert site.ran("n2") == ["+scratch", "-scratch", "+scratch"]
    for node in job.nodes:
        site.pbs.fire(node, late, job, 0, run_version=1)
        site.pbs.periodic(node)
    assert site.held() == {("n1", "scratch"): 2, ("n2", "scratch"): 2}
    assert (site.job().phase, site.owed()) == ("running", [])
    site.pbs.finish(job)
    assert site.job().settled


def test_attempt_2_takes_over_what_attempt_1_could_not_clean_up(site, job):
    only_the_second = f'[ "$LIFECYCLE_ATTEMPT" = 2 ]; {site.clean_up("scratch")}'
    site.declare(scratch={"clean_up": only_the_second})
    site.pbs.start(job)
    site.pbs.qrerun(job)
    site.pbs.start(job)
    site.declare(scratch={})
    later(site)
    site.pbs.periodic(*NODES)
    assert site.held() == {("n1", "scratch"): 2, ("n2", "scratch"): 2}
    site.pbs.finish(job)
    assert (site.held(), site.job().settled, site.spooled()) == ({}, True, [])


def test_a_failed_clean_up_backs_off_holds_up_no_other_and_can_be_mended(site):
    job = Job(nodes=("n1",))
    site.declare(scratch={}, mount={"clean_up": "echo busy >&2; exit 32"})
    site.pbs.start(job)
    site.pbs.finish(job)
    assert site.held() == {("n1", "mount"): 1}
    assert site.headline().endswith("clean-up is still owed on n1.")
    for _ in range(8):
        later(site)
        site.pbs.periodic("n1")
    site.pbs.periodic("n1")
    [debt] = site.job().cleanup_owed
    assert (debt.tries, debt.message) == (9, "busy (exit status 32)")
    site.declare(mount={})
    later(site)
    site.pbs.periodic("n1")
    assert (site.held(), site.job().settled) == ({}, True)


def test_a_waiver_reaches_the_node(site, job):
    site.declare(mount={"clean_up": "false"})
    site.pbs.start(job)
    site.pbs.finish(job)
    site.record(events.Waived(node="n2"))
    later(site)
    site.pbs.periodic(*NODES)
    assert (site.spooled(), site.owed()) == (["n1"], [(1, "n1", "mount")])


def test_a_pair_that_was_removed_meanwhile_is_still_cleaned_up(site, job):
    site.pbs.start(job)
    site.declare()
    site.pbs.finish(job)
    assert site.held() == {}


def test_a_sweeps_clean_up_has_the_variables_of_the_set_up_and_no_unset_one(site, job):
    told = f'echo "$PBS_JOBID $LIFECYCLE_USER" >{site.root}/told'
    site.declare(a={"clean_up": told}, b={"clean_up": f"touch {site.root}/typo$LIFECYCLE_JBO"})
    site.pbs.other_hooks["n1", "begin"] = REJECT
    site.pbs.start(job)
    site.pbs.periodic("n1")
    assert (site.root / "told").read_text() == "7.server alice\n"
    assert not (site.root / "typo").exists()
    assert "LIFECYCLE_JBO" in site.job().cleanup_owed[0].message


def test_a_jobs_words_stay_text(site):
    words = f"$(touch {site.root}/ran)\udcff\x1b"
    job = Job("7[4].server", ("n1",), {"Job_Name": words, "euser": words})
    site.pbs.start(job)
    site.pbs.finish(job)
    assert site.job(job.id).settled
    assert site.job(job.id).tool.startswith("$(touch")
    assert not (site.root / "ran").exists()


@pytest.mark.parametrize("order", [NODES, NODES[::-1]])
def test_a_store_that_is_away_stops_no_job_and_loses_nothing(site, order):
    site.store.parent.rmdir()
    site.store.parent.touch()
    job = Job()
    site.pbs.start(job)
    site.pbs.lose(job, "n3")
    job.nodes = ("n2", "n1")
    site.pbs.start(job)
    site.pbs.finish(job)
    assert (job.state, job.status, {node for node, _ in site.held()}) == ("over", 0, {"n3"})
    site.pbs.periodic("n1")
    assert "reports for the store are kept on the node" in site.pbs.log["n1"][-1]

    back = datetime.now(UTC)
    site.store.parent.unlink()
    site.store.parent.mkdir()
    site.pbs.periodic(*order)
    found = site.job()
    assert [attempt.outcome for attempt in found.attempts] == ["node_lost", "succeeded"]
    assert (found.settled, found.ledger.acquired, site.spooled()) == (True, 15, [])
    assert found.attempts[0].retry
    assert found.attempts[1].ended_at < back


def test_one_damaged_file_or_refused_job_holds_up_no_other(site):
    with Journal.open(site.store) as journal:
        journal.create("2.server", builtin_policy())
    jobs = [Job(f"{number}.server", ("n1",)) for number in (1, 2, 3)]
    for job in jobs:
        site.pbs.start(job)
    (site.root / "spool/n1/1.server.json").write_text("{")
    site.pbs.listed.clear()
    site.pbs.periodic("n1")
    assert {path.name.split()[-1] for path in (site.root / "held").iterdir()} == {"1.server"}
    assert site.job("3.server").phase == "backoff"
    result = invoke("forward", "--config", site.config)
    assert result.exit_code == 1
    assert 'Clean up after job "1.server" by hand' in result.stderr
    assert 'governs another job named "2.server"' in result.stderr


def test_a_broken_installation_keeps_jobs_from_starting_and_deletes_none(site, job):
    site.pbs.start(job)
    site.config.write_text("stor = 1")
    waiting = Job("8.server")
    site.pbs.start(waiting)
    assert waiting.state == "queued"
    assert site.pbs.fire("n1", "launch", job).get("rerun")
    for event in ("preterm", "epilogue", "end", "abort"):
        assert "rejected" not in site.pbs.fire("n1", event, job, 0)
    assert 'Did you mean "store"?' in site.pbs.log["n1"][0]


def test_with_a_spool_that_cannot_be_written_nothing_is_set_up_and_all_is_cleaned_up(site, job):
    site.pbs.start(job)
    for id in ("7", "8"):
        (site.root / f"spool/n1/{id}.server.draft").mkdir()
    site.pbs.start(waiting := Job("8.server"))
    site.pbs.finish(job)
    assert (waiting.state, site.held()) == ("queued", {})
    assert "8.server.json cannot be written" in site.pbs.log["n1"][0]


def test_a_spool_that_others_can_write_is_refused(site, job):
    (site.root / "spool").mkdir()
    (site.root / "spool").chmod(0o777)
    site.pbs.start(job)
    assert (job.state, site.held()) == ("queued", {})
    assert "another user can write to it" in site.pbs.log["n1"][0]


def test_a_job_that_began_before_the_hook_was_installed_is_reported(site, job):
    job.run_version = 1
    site.pbs.listed["n2"].add(job.id)
    site.pbs.finish(job, 1)
    assert (site.job().phase, site.ran("n1"), site.spooled()) == ("failed", [], [])


def test_a_command_that_hangs_is_killed_before_the_alarm(site):
    site.declare(scratch={"set_up": f"{site.set_up('scratch')}; sleep 600"})
    site.pbs.set_alarm(2)
    site.pbs.start(Job(nodes=("n1",)))
    assert "the hook's time ran out" in site.headline() or "no time left" in site.headline()
    site.pbs.set_alarm(600)
    site.pbs.periodic("n1")
    assert (site.held(), site.owed()) == ({}, [])
