"""What a server shows only now and then, with no server."""

from datetime import UTC, datetime
from types import SimpleNamespace

from galaxy.jobs.job_destination import JobDestination
from galaxy.jobs.mapper import JobNotReadyException

from lifecycle import Journal, Policy, events
from lifecycle.integrations.galaxy import placement
from lifecycle.integrations.galaxy.attempt import JobKey, WatchedAttempt
from lifecycle.integrations.galaxy.governor import Governor
from lifecycle.integrations.galaxy.observer import Observer


def test_galaxys_resubmission_of_a_cancelled_job_does_not_reopen_its_log():
    with Journal.open("memory:") as journal:
        observer = Observer(SimpleNamespace(defer=lambda work: work(journal)), None)
        seen = WatchedAttempt(JobKey("4", "hog", {"galaxy_created": "once"}), 1)
        observer.report(seen, events.Started(attempt=1))
        journal.record("4", events.CancelRequested(), events.Stopped(attempt=1), events.Cancelled())
        observer.report(seen, seen.failure(), events.RetryScheduled(attempt=1, cause="unknown"))
        assert journal.get("4").settled


def test_a_rule_that_is_not_ready_blocks_the_job_with_no_traceback(caplog):
    def not_ready(destination):
        raise JobNotReadyException

    theirs = JobDestination(id="pool", runner="dynamic")
    conf = SimpleNamespace(destinations={"pool": [theirs]}, get_destination=lambda name: theirs)
    app = SimpleNamespace(job_config=conf)
    wrapper = SimpleNamespace(app=app, set_cached_job_destination=not_ready)
    with Journal.open("memory:", mappers=placement.mappers(app)) as journal, caplog.at_level(1):
        job = journal.create("4", Policy(destinations={"pool": {"mapper": "pool"}}))
        job = placement.place(journal, job, wrapper, by_policy=True)
    assert job.reason.endswith("has no answer: its rule is not ready")
    assert "Traceback" not in caplog.text


def test_computed_rules_outlast_a_restart_while_observing_and_then_adoption():
    def wrapper(external_id, resubmit):
        theirs = SimpleNamespace(
            id=4, tool_id="hog", user_id=None, user=None, create_time=then, state_history=[]
        )
        theirs.job_runner_external_id, theirs.state = external_id, "queued"
        theirs.input_datasets = theirs.input_library_datasets = []
        made = JobDestination(id="made", runner="cli", resubmit=resubmit)
        return SimpleNamespace(
            get_job=lambda: theirs, job_destination=made, lifecycle_attempt=object()
        )

    then = datetime.now(UTC)
    with Journal.open("memory:") as journal:
        now = SimpleNamespace(defer=lambda work: work(journal), call=lambda work: work(journal))
        observer = Observer(now, None)
        observer.queue(None, wrapper(None, [{"condition": "memory_limit_reached"}]), lambda: None)
        observer.recover(None, wrapper("9", []))
        Governor(now, None, Policy()).recover(None, wrapper("9", []))
        assert journal.record("4", events.OutOfMemory(attempt=1)).phase == "backoff"
