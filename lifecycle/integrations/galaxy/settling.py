"""Bringing a log level with a job that Galaxy has ended, and clearing up after it.

Galaxy ends jobs in places that no runner hears of, and may be killed before it tells us. So all
of this works from Galaxy's database, for one job as it ends and for every live log now and then.
"""

import logging
from datetime import timedelta
from typing import Any

from attrs import frozen

from lifecycle.core import events
from lifecycle.core.actions import Release
from lifecycle.core.errors import DamagedLog, StoreError
from lifecycle.core.job import Job
from lifecycle.core.vocabulary import Cause
from lifecycle.core.wording import verdict_of
from lifecycle.integrations.galaxy import internals
from lifecycle.integrations.galaxy.attempt import ForeignLog, JobKey, WatchedAttempt
from lifecycle.integrations.galaxy.internals import State
from lifecycle.journal import Journal

log = logging.getLogger("lifecycle.galaxy")


@frozen
class Settler:
    app: Any
    may_act: bool  # on Galaxy and the cluster, and not only on the log
    lag: timedelta  # for which a sweep leaves an ended job to its runner, which knows more

    def sweep(self, journal: Journal) -> None:
        jobs = {int(job.id): job for job in journal.unsettled() if _is_galaxys(job.id)}
        with internals.session(self.app):
            states = list(internals.states_here(self.app, list(jobs), self.lag))
        for number, state in states:
            if state not in internals.ENDED and not jobs[number].cancel:
                continue
            try:
                self.settle(journal, str(number))
            except (DamagedLog, ForeignLog) as error:
                log.error("(%s) The job's log could not be settled: %s", number, error)
            except StoreError:
                raise
            except Exception:
                log.exception("(%s) The job's log could not be settled", number)

    def settle(self, journal: Journal, job_id: str, seen: WatchedAttempt | None = None) -> None:
        with internals.session(self.app):
            theirs = internals.load(self.app, job_id)
            job = JobKey.of(theirs).find(journal)
            if job is None or job.settled:
                return
            if theirs.state not in internals.ENDED:
                if job.cancel and self.may_act:
                    who = f" by {job.cancel.who}" if job.cancel.who else ""
                    internals.stop(self.app, theirs, job.cancel.why or f"Job cancelled{who}.")
            elif job.observed:
                journal.record(job.id, *_observed_end(job, theirs, seen))
            else:
                job = self._end_governed(journal, job, theirs, seen)
                if self.may_act:
                    self._release(journal, job, theirs)

    def _end_governed(
        self, journal: Journal, job: Job, theirs: Any, seen: WatchedAttempt | None
    ) -> Job:
        if theirs.state in internals.DELETED:
            job = journal.record(job.id, events.CancelRequested(why=theirs.info))
        if job.attempts and theirs.state == State.OK:
            job = journal.record(job.id, _success(job, theirs))
        elif job.attempts and self.may_act:
            job = self._end_submissions(journal, job, theirs, seen)
        if job.verdict:
            return job
        reason = theirs.info if theirs.state == State.ERROR else None
        fallback = f"Galaxy ended the job, in its state {theirs.state}"
        return journal.record(job.id, events.Abandoned(reason=reason or fallback))

    def _end_submissions(
        self, journal: Journal, job: Job, theirs: Any, seen: WatchedAttempt | None
    ) -> Job:
        """Galaxy stops the submission whose id it has stored. Any other is ours to stop."""
        attempt = job.attempts[-1]
        runner = internals.runners(self.app).get(theirs.job_runner_name)
        # A job that its runner failed with the token in hand was never sent.
        unsent = seen and seen.token == attempt.token and theirs.state == State.ERROR
        token = attempt.token if attempt.in_doubt and not unsent else None
        if token and hasattr(runner, "lifecycle_find"):
            with internals.wrapper_of_ended(self.app, theirs) as wrapper:
                job = journal.record(job.id, answer_to_find(runner, wrapper, attempt.number, token))
            attempt = job.attempts[-1]
        alive = list(job.strays)
        if attempt.may_be_alive and attempt.external_id:
            alive.append((attempt.number, attempt.external_id))
        for number, external_id in alive:
            if runner and external_id != theirs.job_runner_external_id:
                with internals.wrapper_of_ended(self.app, theirs) as wrapper:
                    wrapper.set_external_id(external_id)
                    runner.stop_job(wrapper)
            if job.cancel or (number, external_id) in job.strays:
                job = journal.record(
                    job.id, events.Stopped(attempt=number, external_id=external_id)
                )
        return job

    def _release(self, journal: Journal, job: Job, theirs: Any) -> None:
        """Treat what was set aside as Galaxy treats the last working directory."""
        for due in job.due(journal.now()):
            if not isinstance(due, Release):
                continue
            obligation: dict[str, Any] = {"attempt": due.attempt, "resource": due.resource}
            fact: events.Event
            if internals.keeps_files(self.app, theirs):
                setting = internals.cleanup_setting(self.app, theirs)
                fact = events.Waived(**obligation, why=f"kept, since cleanup_job is {setting}")
            elif internals.delete_set_aside(self.app, theirs):
                fact = events.Released(**obligation)
            else:
                message = "Galaxy could not delete it, and its log says why"
                fact = events.ReleaseFailed(
                    **obligation, try_number=due.try_number, message=message
                )
            journal.record(job.id, fact)


def answer_to_find(runner: Any, wrapper: Any, attempt: int, token: str) -> events.Fact:
    if external_id := runner.lifecycle_find(wrapper, token):
        return events.Submitted(attempt=attempt, external_id=external_id, token=token)
    return events.NotSubmitted(attempt=attempt, token=token, message="no submission was found")


def _is_galaxys(job_id: str) -> bool:
    return job_id.isascii() and job_id.isdigit() and len(job_id) < 10


def _success(job: Job, theirs: Any) -> events.Ending:
    return events.Exited(attempt=job.standing.attempt, ok=True, exit_code=theirs.exit_code)


def _observed_end(job: Job, theirs: Any, seen: WatchedAttempt | None) -> list[events.Event]:
    number = internals.attempt_number(theirs)
    attempt = job.attempt(number)
    if theirs.state in internals.DELETED:
        stopped = [events.Stopped(attempt=number)] if attempt and attempt.may_be_alive else []
        return [
            events.CancelRequested(why=theirs.info),
            *stopped,
            events.Cancelled(reason=theirs.info),
        ]
    if theirs.state == State.OK:
        exited = events.Exited(attempt=number, ok=True, exit_code=theirs.exit_code)
        return [exited, events.Succeeded()]
    if seen and seen.failed:
        ending = seen.failure()
    elif theirs.exit_code is not None:
        ending = events.Exited(attempt=number, ok=False, exit_code=theirs.exit_code)
    elif attempt and attempt.may_be_alive:
        ending = events.Aborted(attempt=number, cause=Cause.UNKNOWN, message=theirs.info)
    else:
        return [events.Failed(reason=theirs.info)]
    return [ending, verdict_of(ending, attempt.resources if attempt else job.next_request)]
