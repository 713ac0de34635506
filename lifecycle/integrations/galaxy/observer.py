"""Observe mode: Galaxy decides, and its threads never wait for the store."""

from collections.abc import Callable
from typing import Any

from attrs import evolve

from lifecycle.core import events
from lifecycle.core.vocabulary import Cause
from lifecycle.integrations.galaxy import destinations, internals
from lifecycle.integrations.galaxy.attempt import WatchedAttempt
from lifecycle.integrations.galaxy.mode import Mode, never_raises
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

    def report(self, seen: WatchedAttempt, *facts: events.Event) -> None:
        def record(journal: Journal) -> None:
            # A governed log is from before the site went back to observing. It is only closed.
            # Nothing follows a verdict, though Galaxy may go on to "resubmit" a cancelled job.
            job = seen.key.find_or_observe(journal)
            if job.observed and not job.verdict:
                journal.record(seen.key.id, *facts)

        self.connection.defer(record)

    @never_raises
    def _begin(self, wrapper: Any, external_id: str | None) -> None:
        seen = self.watch(wrapper, internals.attempt_number(wrapper.get_job()))
        seen.external_id = external_id
        destination = destinations.from_galaxy(wrapper.job_destination)
        mapped = events.Mapped(attempt=seen.attempt, destination=destination, by_host=True)
        begun, size = evolve(seen), internals.input_size(wrapper.get_job())

        def record(journal: Journal) -> None:
            job = begun.key.find_or_observe(journal, size)
            if job.observed and not job.verdict:
                journal.record(job.id, *begun.unrecorded(job, mapped), *begun.submission())

        self.connection.defer(record)

    @never_raises
    def _note_resubmission(self, job_state: Any, info: str | None) -> None:
        if (seen := self.watched(job_state.job_wrapper)) is None:
            return
        self.note_runners_resubmission(seen, job_state, info)
        ending, to = seen.failure(), job_state.job_wrapper.get_job().destination_id
        retry = events.RetryScheduled(
            attempt=seen.attempt,
            cause=Cause(ending.outcome),
            to=to,
            steps=(f"to {to}",) if to else (),
        )
        self.report(seen, ending, retry)
