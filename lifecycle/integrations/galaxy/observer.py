"""Observe mode: Galaxy decides, and its threads never wait for the store."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from lifecycle.core import events
from lifecycle.core.vocabulary import Cause
from lifecycle.integrations.galaxy import destinations, internals
from lifecycle.integrations.galaxy.attempt import Run
from lifecycle.integrations.galaxy.mode import Mode, harmless
from lifecycle.journal import Journal


class Observer(Mode):
    def queue(self, runner: Any, wrapper: Any, submit: Callable[[], None]) -> None:
        self._begin(wrapper, None)
        submit()
        self.ended(wrapper)

    def recover(self, runner: Any, wrapper: Any) -> bool:
        self._begin(wrapper, wrapper.get_job().job_runner_external_id)
        return True

    def resubmit(
        self, runner: Any, job_state: Any, info: str | None, mark: Callable[[], None]
    ) -> None:
        mark()
        self._note_resubmission(job_state, info)

    def report(self, run: Run, *facts: events.Event) -> None:
        def record(journal: Journal) -> None:
            # A governed log is from before the site went back to observing. It is only closed.
            # Nothing follows a verdict, though Galaxy may go on to "resubmit" a cancelled job.
            job = run.subject.find_or_observe(journal)
            if job.observed and not job.verdict:
                journal.record(run.subject.id, *facts)

        self.connection.defer(record)

    @harmless
    def _begin(self, wrapper: Any, external_id: str | None) -> None:
        run = self.watch(wrapper, internals.attempt_number(wrapper.get_job()))
        run.external_id = external_id
        destination = destinations.from_galaxy(wrapper.job_destination)
        mapped = events.Mapped(attempt=run.attempt, destination=destination, by_host=True)
        begun = evolve(run)

        def record(journal: Journal) -> None:
            job = begun.subject.find_or_observe(journal)
            if job.observed and not job.verdict:
                journal.record(job.id, *begun.unrecorded(job, mapped), *begun.submission())

        self.connection.defer(record)

    @harmless
    def _note_resubmission(self, job_state: Any, info: str | None) -> None:
        if (run := self.run_of(job_state.job_wrapper)) is None:
            return
        self.note_resubmission_unasked(run, job_state, info)
        ending, to = run.failure(), job_state.job_wrapper.get_job().destination_id
        retry = events.RetryScheduled(
            attempt=run.attempt,
            cause=Cause(ending.outcome),
            to=to,
            steps=(f"to {to}",) if to else (),
        )
        self.report(run, ending, retry)
