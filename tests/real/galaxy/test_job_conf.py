"""A site with a job_conf observes, then governs, and has its handler killed."""

import json

import pytest

from lifecycle import Journal, events
from tests.real.galaxy.server import outcomes

OURS = {"runners": {"latecomer": {"load": "lifecycle.integrations.galaxy:ShellJobRunner"}}}


@pytest.fixture(scope="module")
def galaxy(site):
    observe(site)
    govern_until_killed(site)
    site.start()
    for name in ("ladder", "stock", "scaling"):
        site.release(name)
    site.wait("its id", lambda: site.row("pending")["job_runner_external_id"])
    site.release("pending")
    site.wait("second submission", lambda: len(site.submissions("hidden")) == 2)
    site.release("hidden")
    return site


def observe(site):
    site.configure()
    site.start()
    site.submit("seen_ladder", "mem_1g", need=2000)
    site.submit("seen_error", "here", fates="3")
    site.submit("seen_node", "drmaa", fates="NODE_FAIL,TIMEOUT")
    site.submit("seen_cancel", "mem_1g", "hold-1")
    site.submit("adopted", "doubling", "hold-2", need=4000)
    site.submit("unseen", "unseen", "hold-2", fates="TIMEOUT,TIMEOUT,TIMEOUT,TIMEOUT")
    site.running("seen_cancel", 1)
    site.cancel("seen_cancel")
    site.running("adopted", 2)
    site.running("unseen", 2)
    with site.store_down():
        site.submit("seen_late", "mem_1g", fates="OUT_OF_MEMORY,7")
        site.end("seen_late")
    for name in ("seen_ladder", "seen_error", "seen_node", "seen_cancel", "seen_late"):
        site.settled(name)
    site.kill()


def govern_until_killed(site):
    site.configure("galaxy.yml, to govern", job_conf=OURS)
    site.start()
    site.release("adopted")
    site.release("unseen")
    site.submit("ladder", "doubling", "hold-2", need=4000)
    site.submit("stock", "stock_doubling", "hold-2", need=4000)
    site.submit("local", "here", "hold-1")
    site.submit("patient", "patient", fates="TIMEOUT")
    site.submit("interrupted", "mem_1g", "hold-1", fates="TIMEOUT,5")
    site.running("interrupted", 1)
    site.running("ladder", 2)
    site.running("stock", 2)
    site.running("local", 1)
    site.reaches("patient", "resubmitted")
    site.settled("adopted")
    site.settled("unseen")

    in_doubt = {
        "in_doubt": ("mem_1g", "stall"),
        "scaling": ("tpv_scaling", "stall", "hold-1"),
        "orphan": ("mem_1g", "stall", "hold-1"),
        "pending": ("mem_1g", "stall", "pend"),
        "hidden": ("mem_1g", "stall", "pend", "nameless"),
    }
    for name, (start, *switches) in in_doubt.items():
        site.submit(name, start, *switches)
    site.submit("lost", "mem_1g", "lose")
    site.wait("sbatch", lambda: all(map(site.submissions, in_doubt)))
    site.wait("sbatch", (site.spool / "lost.lost").exists)
    site.kill()
    for name in (*in_doubt, "lost"):
        assert site.row(name)["job_runner_external_id"] is None
        site.switch(name, "stall").unlink(missing_ok=True)
    site.release("lost")
    site.release("local")
    site.cancel("orphan")

    # As if the handler had recorded a failure, and been killed before it could tell Galaxy.
    site.release("interrupted")
    with Journal.open(site.store) as journal:
        journal.record(site.id("interrupted"), events.OutOfMemory(attempt=1))


# Observing


def test_observing_records_galaxys_own_resubmission(galaxy):
    job = galaxy.settled("seen_ladder")
    assert (job.observed, job.phase) == (True, "succeeded")
    assert outcomes(job) == [("mem_1g", "oom"), ("mem_2g", "succeeded")]
    assert [attempt.resources.memory.mib for attempt in job.attempts] == [1024, 2048]
    assert [attempt.external_id for attempt in job.attempts] == [*galaxy.submissions("seen_ladder")]


def test_observing_changes_nothing(galaxy):
    assert galaxy.runs("seen_ladder") == [("1024", "", ""), ("2048", "", "")]
    assert galaxy.info("seen_ladder").startswith("This job was resubmitted to the queue because")
    assert len(galaxy.set_aside("seen_ladder")) == 1
    for external_id in galaxy.submissions("seen_ladder"):
        assert "--comment" not in (galaxy.spool / f"{external_id}.sh").read_text()


def test_observing_records_a_tools_error_with_its_evidence(galaxy):
    job = galaxy.settled("seen_error")
    assert (job.phase, job.reason) == ("failed", "the tool exited with status 3")
    assert job.attempts[0].ending.stderr == "hog gives up\n"


def test_observing_records_the_drmaa_runners_own_resubmission(galaxy):
    assert outcomes(galaxy.settled("seen_node")) == [("drmaa", "node_lost"), ("drmaa", "walltime")]


def test_observing_records_a_cancel(galaxy):
    job = galaxy.settled("seen_cancel")
    assert (job.phase, outcomes(job)) == ("cancelled", [("mem_1g", "cancelled")])


def test_an_observed_job_runs_while_the_store_is_down_and_is_recorded_later(galaxy):
    job = galaxy.settled("seen_late")
    assert outcomes(job) == [("mem_1g", "oom"), ("mem_2g", "tool_error")]
    assert "The lifecycle store is down, so jobs run" in galaxy.log()


# Adoption


def test_an_observed_job_is_adopted_with_the_rules_that_were_computed_for_it(galaxy):
    job = galaxy.settled("adopted")
    assert (job.observed, job.phase) == (False, "succeeded")
    assert galaxy.memory("adopted") == [1024, 2048, 4096]
    assert galaxy.set_aside("adopted") == []


def test_a_job_with_no_log_is_adopted_with_galaxys_count_of_attempts(galaxy):
    job = galaxy.settled("unseen")
    assert [attempt.number for attempt in job.attempts] == [2, 3]
    assert (job.phase, len(galaxy.runs("unseen"))) == ("failed", 3)


# Killed and restarted


def test_stock_galaxy_forgets_a_dynamic_ladder(galaxy):
    assert galaxy.end("stock") == "error"
    assert galaxy.memory("stock") == [1024, 2048]


def test_a_governed_job_climbs_the_same_ladder(galaxy, cli):
    job = galaxy.settled("ladder")
    assert galaxy.end("ladder") == "ok"
    assert galaxy.runs("ladder") == [
        (str(memory), str(number), f"{{attempt}} of {memory}")
        for number, memory in enumerate([1024, 2048, 4096], 1)
    ]
    assert outcomes(job) == [("made_1024", "oom"), ("made_2048", "oom"), ("made_4096", "succeeded")]
    told = galaxy.replay(cli, "ladder")
    assert all(words in told for words in ("1 GiB", "2 GiB", "4 GiB", "doubling", "succeeded"))
    attempts = json.loads(galaxy.replay(cli, "ladder", "--json"))["attempts"]
    assert [attempt["external_id"] for attempt in attempts] == [*galaxy.submissions("ladder")]


@pytest.mark.parametrize("name", ["in_doubt", "pending", "scaling"])
def test_a_kill_before_the_id_is_stored_neither_repeats_nor_grows_the_job(galaxy, cli, name):
    job = galaxy.settled(name)
    assert galaxy.end(name) == "ok"
    assert galaxy.memory(name) == [1024]
    [external_id] = galaxy.submissions(name)
    assert [attempt.external_id for attempt in job.attempts] == [external_id]
    assert galaxy.row(name)["job_runner_external_id"] == external_id
    assert external_id in galaxy.replay(cli, name)


def test_a_submission_that_never_arrived_is_sent_again(galaxy):
    assert outcomes(galaxy.settled("lost")) == [("mem_1g", "succeeded")]
    assert len(galaxy.events("lost", "not_submitted")) == 1
    assert len(galaxy.runs("lost")) == 1


def test_a_submission_that_could_not_be_found_never_runs_the_tool(galaxy):
    assert galaxy.settled("hidden").phase == "succeeded"
    galaxy.wait(
        "both to end", lambda: [*galaxy.submissions("hidden").values()] == ["FAILED", "COMPLETED"]
    )
    assert len(galaxy.runs("hidden")) == 1


def test_a_job_in_doubt_that_is_cancelled_while_the_handler_is_down_is_stopped(galaxy):
    assert galaxy.settled("orphan").phase == "cancelled"
    assert [*galaxy.submissions("orphan").values()] == ["CANCELLED"]


def test_a_retry_that_only_the_log_knew_of_is_made(galaxy):
    assert outcomes(galaxy.settled("interrupted")) == [("mem_1g", "oom"), ("mem_2g", "tool_error")]


def test_a_local_job_that_galaxy_fails_at_a_restart_is_closed(galaxy):
    job = galaxy.settled("local")
    assert job.phase == "failed"
    assert "killed when Galaxy was restarted" in job.reason


def test_a_delay_outlasts_a_restart_and_a_cancel_ends_it(galaxy):
    assert galaxy.row("patient")["state"] == "resubmitted"
    assert galaxy.job("patient").phase == "backoff"
    assert galaxy.info("patient") == (
        "Resubmitted after attempt 1 (to patient; delay 1 day): the tool ran out of time."
    )
    assert len(galaxy.set_aside("patient")) == 1
    galaxy.cancel("patient")
    assert galaxy.settled("patient").phase == "cancelled"
    assert (len(galaxy.runs("patient")), galaxy.set_aside("patient")) == (1, [])


# Governing


@pytest.fixture(scope="module")
def governed(galaxy):
    for name, start, fates in [
        ("no_leak", "mem_1g", "TIMEOUT,OUT_OF_MEMORY,9"),
        ("untargeted", "untargeted", "OUT_OF_MEMORY," * 9),
        ("leaver", "to_stock", "TIMEOUT,TIMEOUT"),
        ("across", "here", "42,9"),
        ("node", "mem_1g", "NODE_FAIL,CANCELLED"),
        ("drmaa_node", "drmaa", "NODE_FAIL,NODE_FAIL,NODE_FAIL"),
        ("template", "mem_1g", "template"),
        ("refusing", "to_refusing", "TIMEOUT"),
        ("keep_all", "keep_all", "TIMEOUT"),
        ("keep_failed", "keep_failed", "TIMEOUT,TIMEOUT"),
        ("keep_none", "keep_failed", "TIMEOUT"),
    ]:
        galaxy.submit(name, start, fates=fates)
    galaxy.submit("hesitant", "to_hesitant", "wait", fates="TIMEOUT,TIMEOUT")
    galaxy.submit("forgotten", "mem_4g", "hold-1", fates="OUT_OF_MEMORY")
    galaxy.submit("refused", "mem_1g", "refuse")
    galaxy.submit("cancelled", "mem_1g", "hold-1")
    galaxy.submit("stopped", "mem_1g", "hold-1")
    return galaxy


def test_no_param_leaks_into_a_later_attempt(governed):
    job = governed.settled("no_leak")
    assert outcomes(job) == [("mem_1g", "walltime"), ("long", "oom"), ("mem_2g", "tool_error")]
    scripts = [
        (governed.spool / f"{each}.sh").read_text() for each in governed.submissions("no_leak")
    ]
    assert ["#SBATCH -p long" in script for script in scripts] == [False, True, False]
    assert (job.attempts[1].mapped_at - job.attempts[0].ended_at).total_seconds() >= 3


def test_the_user_reads_why_a_job_was_given_up(governed):
    governed.settled("no_leak")
    why = "Given up after attempt 3: the tool exited with status 9."
    assert governed.row("no_leak")["info"] == why
    assert governed.info("no_leak") == f"{why}\nhog gives up"


def test_a_computed_rule_with_no_target_holds_for_as_long_as_it_says(governed):
    assert outcomes(governed.settled("untargeted")) == [("made_1024", "oom")] * 4
    assert governed.info("untargeted").startswith(
        "Given up after attempt 4: the tool ran out of memory at 1 GiB, and"
    )


def test_a_retry_moves_to_another_runner(governed):
    assert outcomes(governed.settled("across")) == [("here", "oom"), ("mem_2g", "tool_error")]


def test_a_retry_on_a_runner_without_the_mixin_is_the_last_and_its_end_is_noticed(governed):
    job = governed.settled("leaver")
    assert [attempt.destination.id for attempt in job.attempts] == ["to_stock", "on_stock"]
    assert (job.phase, job.reason) == ("failed", governed.row("leaver")["info"])
    assert len(governed.runs("leaver")) == 2


def test_slurms_accounting_tells_a_lost_node_from_an_admins_scancel(governed):
    job = governed.settled("node")
    assert outcomes(job) == [("mem_1g", "node_lost"), ("mem_1g", "cancelled")]
    assert (job.attempts[0].nodes, governed.end("node")) == (("n1",), "error")


def test_the_drmaa_runner_needs_a_rule_to_resubmit(governed):
    assert outcomes(governed.settled("drmaa_node")) == [("drmaa", "node_lost")] * 2


def test_an_oom_that_only_sacct_knows_of_is_no_success(governed):
    governed.running("forgotten", 1)
    governed.switch("forgotten", "unlisted").touch()
    governed.switch("forgotten", "hold-1").unlink()
    job = governed.settled("forgotten")
    assert (governed.end("forgotten"), outcomes(job)) == ("error", [("mem_4g", "oom")])


def test_galaxys_own_failure_closes_the_log_and_is_not_retried(governed):
    job = governed.settled("template")
    assert (job.phase, len(job.attempts)) == ("failed", 1)
    assert job.reason == governed.row("template")["info"]


def test_a_refusal_is_given_in_slurms_words(governed):
    assert outcomes(governed.settled("refused")) == [("mem_1g", "rejected")]
    assert "Invalid account" in governed.info("refused")


def test_a_dynamic_rule_that_refuses_a_retry_fails_that_job_alone(governed):
    assert governed.settled("refusing").reason == "Your group has no large nodes"
    assert "Your group has no large nodes" in governed.info("refusing")


def test_a_dynamic_rule_that_is_not_ready_makes_a_retry_wait(governed):
    governed.wait("word of it", lambda: "This job is waiting" in (governed.info("hesitant") or ""))
    assert governed.info("hesitant").endswith("has no answer: its rule is not ready.")
    assert governed.job("hesitant").phase == "blocked"
    governed.release("hesitant")
    assert outcomes(governed.settled("hesitant"))[1] == ("mem_4g", "walltime")


@pytest.mark.parametrize(
    ("name", "kept"), [("keep_all", 1), ("keep_failed", 1), ("keep_none", 0), ("no_leak", 0)]
)
def test_what_was_set_aside_goes_as_cleanup_job_says(governed, name, kept):
    governed.settled(name)
    assert governed.events(name, "acquired")
    assert len(governed.set_aside(name)) == kept
    assert len(governed.events(name, "waived")) == kept


def test_a_users_cancel_is_not_retried(governed):
    governed.running("cancelled", 1)
    governed.cancel("cancelled")
    assert governed.settled("cancelled").phase == "cancelled"
    governed.wait("scancel", lambda: [*governed.submissions("cancelled").values()] == ["CANCELLED"])


def test_an_operators_cancel_stops_the_job_in_galaxy(governed, cli):
    governed.running("stopped", 1)
    assert cli("cancel", "--store", governed.store, governed.id("stopped")).returncode == 0
    assert governed.settled("stopped").phase == "cancelled"
    governed.wait("scancel", lambda: [*governed.submissions("stopped").values()] == ["CANCELLED"])


def test_a_cancel_during_sbatch_leaves_nothing_running(galaxy):
    galaxy.submit("overtaken", "mem_1g", "stall", "hold-1")
    galaxy.wait("its run", lambda: galaxy.runs("overtaken"))
    galaxy.cancel("overtaken")
    galaxy.end("overtaken")
    galaxy.switch("overtaken", "stall").unlink()
    assert galaxy.settled("overtaken").phase == "cancelled"
    galaxy.wait("scancel", lambda: [*galaxy.submissions("overtaken").values()] == ["CANCELLED"])


def test_a_job_waits_if_the_store_has_anothers_log_under_its_id(galaxy):
    with Journal.open(galaxy.store) as journal:
        number = str(max(int(ids[0]) for ids in galaxy.ids.values()) + 1)
        journal.observe(number, tool="of another Galaxy")
        galaxy.submit("namesake", "mem_1g")
        galaxy.wait("word of it", lambda: "must correct" in (galaxy.info("namesake") or ""))
        assert (galaxy.row("namesake")["state"], journal.get(number).seq) == ("new", 1)
        galaxy.cancel("namesake")
    assert galaxy.log().count("The job waits: the lifecycle store's job") == 1


def test_nothing_of_ours_has_raised(governed):
    assert governed.tracebacks() == []
