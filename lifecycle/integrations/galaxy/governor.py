"""Govern mode: at each of Galaxy's hooks, report what is new and do what the log says."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from attrs import evolve
from galaxy.jobs.runners import AsynchronousJobRunner, JobState

from lifecycle.core import events
from lifecycle.core.errors import LifecycleError, NotDue
from lifecycle.core.job import Job
from lifecycle.core.machine import OPEN
from lifecycle.core.policy import Policy
from lifecycle.core.vocabulary import Cause, Phase
from lifecycle.core.wording import describe_failure
from lifecycle.integrations.galaxy import destinations, internals, placement
from lifecycle.integrations.galaxy.attempt import ForeignLog, JobKey, WatchedAttempt
from lifecycle.integrations.galaxy.connection import Connection, StoreDown
from lifecycle.integrations.galaxy.mode import Mode
from lifecycle.integrations.galaxy.settling import Settler, answer_to_find
from lifecycle.journal import Journal

log = logging.getLogger("lifecycle.galaxy")

# The param of a destination that stands for "wherever the policy says".
UNDECIDED = "lifecycle_undecided"

_WRONG_STORE = "This job is waiting: an administrator must correct Galaxy's lifecycle_store."


class Refused(Exception):
    """Raised by a runner, in the scheduler's words, when submitting has failed."""


class Governor(Mode):
    def __init__(self, connection: Connection, settler: Settler, policy: Policy) -> None:
        super().__init__(connection, settler)
        self._policy = policy

    # Placing

    def place(self, wrapper: Any, *, by_policy: bool) -> Job:
        def placing(journal: Journal) -> Job:
            job = self._log_of(journal, wrapper, placed=not by_policy)
            return placement.place(journal, job, wrapper, by_policy=by_policy)

        try:
            return self.connection.call(placing)
        except ForeignLog as error:
            # The job is not at fault, and runs once the store is put right.
            if wrapper.get_job().info != _WRONG_STORE:
                log.error("(%s) The job waits: %s", wrapper.job_id, error)
                internals.tell_user(wrapper, _WRONG_STORE)
            raise StoreDown from error

    def destination_of(self, job: Job, wrapper: Any, chosen: Any = None) -> Any:
        """Return the open attempt's destination, with the tags that Galaxy's limits count by."""
        assert job.destination is not None and job.policy is not None
        name = job.destination.id
        sources = (chosen, internals.environment(wrapper.app, name), job.policy.destination(name))
        tags = next((each.tags for each in sources if each and each.id == name and each.tags), None)
        return destinations.to_galaxy(job.destination, job.variables(job.standing.attempt), tags)

    def admit(self, runner: Any, wrapper: Any, enqueue: Callable[[], bool]) -> bool:
        # Whatever this raised for a resubmitted job would keep the handler from all others.
        try:
            job = self.place(wrapper, by_policy=UNDECIDED in wrapper.job_destination.params)
            if job.phase not in OPEN:
                self._hold_or_fail(job, wrapper)
                return False
            internals.route(wrapper, self.destination_of(job, wrapper, wrapper.job_destination))
        except StoreDown:
            return False
        except Exception as error:
            log.exception("(%s) The job could not be placed", wrapper.job_id)
            known = isinstance(error, LifecycleError)
            wrapper.fail(f"The job could not be placed{f': {error}' if known else '.'}")
            self.ended(wrapper)
            return False
        if internals.runners(wrapper.app).get(wrapper.job_destination.runner) is runner:
            return enqueue()
        return internals.dispatch(wrapper)

    def _hold_or_fail(self, job: Job, wrapper: Any) -> None:
        if job.verdict:
            wrapper.fail(why_given_up(job))
            self.ended(wrapper)
        else:
            self.say_why_waiting(job, wrapper)

    def say_why_waiting(self, job: Job, wrapper: Any) -> None:
        if job.phase is Phase.BLOCKED:
            internals.tell_user(wrapper, f"This job is waiting: {job.reason}.")

    def _log_of(self, journal: Journal, wrapper: Any, *, placed: bool = True) -> Job:
        """Return the job's governed log, beginning one or adopting the attempt under way."""
        theirs = wrapper.get_job()
        key = JobKey.of(theirs)
        job = key.find(journal)
        if job and not job.observed:
            return job
        number, external_id = internals.attempt_number(theirs), theirs.job_runner_external_id
        size = None if job else internals.input_size(theirs)
        if job is None and (not placed or (number == 1 and external_id is None)):
            return journal.create(
                key.id, self._policy, tool=key.tool, labels=key.labels, input_size=size
            )
        job = key.find_or_observe(journal, size)
        facts: list[events.Event] = []
        if placed:
            destination = destinations.from_galaxy(wrapper.job_destination)
            mapped = events.Mapped(attempt=number, destination=destination, by_host=True)
            seen = WatchedAttempt(key, number, external_id=external_id)
            facts += [*seen.unrecorded(job, mapped), *seen.submission()]
            if number > 1:
                path = internals.set_aside_path(wrapper.app, theirs)
                facts.append(events.Acquired(attempt=number, resource=path))
        return journal.record(
            job.id, *facts, events.PolicyChanged(policy=self._policy, why="adopted")
        )

    # Submitting

    def queue(self, runner: Any, wrapper: Any, submit: Callable[[], None]) -> None:
        job = self.connection.call_until_done(lambda journal: self._log_of(journal, wrapper))
        seen = self.watch(wrapper, job.standing.attempt)
        while job.phase in (Phase.MAPPED, Phase.SUBMITTING) and seen.token is None:
            job = self.connection.call_until_done(
                lambda journal: self._claim(journal, runner, wrapper, seen)
            )
        if seen.token is None:
            self._rejoin(runner, wrapper, job)
            return
        try:
            submit()
        except Refused as refusal:
            seen.cause, seen.message = Cause.REJECTED, str(refusal)
            job_state = JobState(wrapper, wrapper.job_destination)
            job_state.stop_job, job_state.fail_message = False, str(refusal)
            runner.fail_job(job_state)
        if seen.external_id and isinstance(runner, AsynchronousJobRunner):
            # If the user cancelled during the submission, Galaxy had no id to stop.
            if wrapper.get_state() in internals.DELETED:
                runner.stop_job(wrapper)
        else:
            self.ended(wrapper)

    def _claim(self, journal: Journal, runner: Any, wrapper: Any, seen: WatchedAttempt) -> Job:
        """Take one step towards a token: resolve an earlier one's doubt, or wait, or get it."""
        job = journal.get(seen.key.id)
        if job.phase is Phase.SUBMITTING and (token := job.attempts[-1].token):
            return journal.record(job.id, answer_to_find(runner, wrapper, seen.attempt, token))
        try:
            seen.token = journal.begin_submit(job.id)
        except NotDue:
            self.connection.pause(1)
        return job

    def _rejoin(self, runner: Any, wrapper: Any, job: Job) -> None:
        """Give Galaxy the submission that it had lost track of."""
        external_id = job.attempts[-1].external_id
        if job.phase in OPEN and external_id:
            log.info("(%s/%s) The job was already submitted", job.id, external_id)
            wrapper.set_external_id(external_id)
            runner.recover(wrapper.get_job(), wrapper)
        elif job.phase is Phase.BACKOFF:
            self._resubmit(runner, JobState(wrapper, wrapper.job_destination), job)
        else:
            wrapper.fail(why_given_up(job))

    def report(self, seen: WatchedAttempt, *facts: events.Event) -> None:
        def record(journal: Journal) -> None:
            if (job := seen.key.find(journal)) and not job.observed:
                journal.record(job.id, *facts)

        try:
            self.connection.call(record)
        except StoreDown:
            self.connection.defer(record)

    # Restarts and failures

    def recover(self, runner: Any, wrapper: Any) -> bool:
        seen = self.watch_again(wrapper)
        # With no store the job is only watched, and a failure catches up with the rest.
        with suppress(StoreDown):
            try:
                job = self.connection.call(lambda journal: self._catch_up(journal, wrapper, seen))
            except LifecycleError as error:
                log.error("(%s) The job runs on, but cannot be retried: %s", wrapper.job_id, error)
                return True
            if job.phase is Phase.BACKOFF:
                self._resubmit(runner, JobState(wrapper, wrapper.job_destination), job)
                return False
        return True

    def _catch_up(self, journal: Journal, wrapper: Any, seen: WatchedAttempt) -> Job:
        job = self._log_of(journal, wrapper)
        seen.attempt = job.standing.attempt
        if job.attempts and job.attempts[-1].external_id is None:
            return journal.record(job.id, *seen.submission())
        return job

    def failed(self, runner: Any, job_state: Any) -> None:
        wrapper = job_state.job_wrapper
        job_state.job_destination.resubmit = []
        seen = self.watched(wrapper)
        if seen is None or wrapper.get_state() in internals.UNWANTED:
            return
        if not seen.failed:
            seen.note_failure(job_state)
        job = self.connection.call_until_done(
            lambda journal: self._catch_up(journal, wrapper, seen)
        )
        if (ending := runner.lifecycle_ending(wrapper, seen)) and not job.attempts[-1].is_over:
            ending = evolve(ending, attempt=seen.attempt)
            job = self.connection.call_until_done(
                lambda journal: journal.record(seen.key.id, ending)
            )
        if job.phase is Phase.BACKOFF:
            self._resubmit(runner, job_state, job)
        elif job.verdict and wrapper.get_state() not in internals.ENDED:
            job_state.fail_message = internals.tell_user(wrapper, why_given_up(job))

    def resubmit(
        self, runner: Any, job_state: Any, info: str | None, mark: Callable[[], None]
    ) -> None:
        seen = self.watched(job_state.job_wrapper)
        if seen is None or job_state.runner_state_handled:
            mark()
            return
        self.note_runners_resubmission(seen, job_state, info)
        job_state.stop_job = False
        internals.fail_on_a_worker(runner, job_state)

    def _resubmit(self, runner: Any, job_state: Any, job: Job) -> None:
        """Hand the job back to the handler, which offers it to `admit` until its retry is due."""
        wrapper = job_state.job_wrapper
        if wrapper.get_state() in internals.ENDED:
            return
        path = internals.set_aside_path(wrapper.app, wrapper.get_job())
        acquired = events.Acquired(attempt=job.standing.attempt, resource=path)
        self.connection.call_until_done(lambda journal: journal.record(job.id, acquired))
        wrapper.clear_working_directory()
        if not os.listdir(path):
            log.warning("(%s) Galaxy set nothing aside in %s, where we clear up", job.id, path)
        info = internals.tell_user(wrapper, why_resubmitted(job))
        log.info("(%s) %s", job.id, info)
        internals.forget_submission(wrapper)
        job_state.runner_state_handled = True
        runner.mark_as_resubmitted(job_state, info=info)


def why_resubmitted(job: Job) -> str:
    attempt = job.attempts[-1]
    assert attempt.retry is not None
    what = describe_failure(Cause(attempt.retry.cause), attempt.ending, attempt.resources)
    steps = f" ({'; '.join(attempt.retry.steps)})" if attempt.retry.steps else ""
    return f"Resubmitted after attempt {attempt.number}{steps}: {what.rstrip('.')}."


def why_given_up(job: Job) -> str:
    after = f" after attempt {job.standing.attempt}" if job.attempts else ""
    return f"Given up{after}: {(job.reason or job.phase).rstrip('.')}."
