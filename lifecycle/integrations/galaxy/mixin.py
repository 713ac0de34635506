"""Puts the journal between Galaxy's handler and any job runner."""

import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from galaxy.jobs.runners import BaseJobRunner

from lifecycle.core.errors import LifecycleError
from lifecycle.core.events import Ending
from lifecycle.integrations.galaxy import internals, pulsar
from lifecycle.integrations.galaxy.attempt import WatchedAttempt
from lifecycle.integrations.galaxy.governor import Governor
from lifecycle.integrations.galaxy.mode import never_raises
from lifecycle.integrations.galaxy.site import site_of

log = logging.getLogger("lifecycle.galaxy")


class LifecycleMixin(BaseJobRunner):
    """Name it ahead of the runner: ``class Condor(LifecycleMixin, CondorJobRunner)``.

    The tasks of a job that Galaxy splits pass through untouched.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for base in cls.__mro__[1 : cls.__mro__.index(LifecycleMixin)]:
            if issubclass(base, BaseJobRunner) and not issubclass(base, LifecycleMixin):
                raise LifecycleError(
                    f"{cls.__name__}: name the mixin first, as in "
                    f"class {cls.__name__}(LifecycleMixin, {base.__name__})."
                )

    def __init__(self, app: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(app, *args, **kwargs)
        self._site = site_of(app)
        self._site.runners.append(self)
        self._mode = self._site.mode_for(self)
        self._submitting: dict[str, Any] = {}  # the wrappers in queue_job, by their tags

    def start(self) -> None:
        # A runner that is told by queue may hear of a failure as soon as it starts.
        internals.add_failure_handler(self, self._on_failure)
        super().start()
        internals.check(self)
        self._site.start()

    def shutdown(self) -> None:
        self._mode.connection.stop_waiting()
        try:
            super().shutdown()
        finally:
            self._site.leave(self)

    def put(self, job_wrapper: Any) -> bool:
        enqueue = partial(super().put, job_wrapper)
        return enqueue() if job_wrapper.is_task else self._mode.admit(self, job_wrapper, enqueue)

    def queue_job(self, job_wrapper: Any) -> None:
        submit = partial(super().queue_job, job_wrapper)
        if job_wrapper.is_task:
            submit()
            return
        tag = job_wrapper.get_id_tag()
        self._submitting[tag] = job_wrapper
        try:
            self._mode.queue(self, job_wrapper, submit)
        finally:
            self._submitting.pop(tag, None)

    def recover(self, job: Any, job_wrapper: Any) -> None:
        if self._mode.recover(self, job_wrapper):
            super().recover(job, job_wrapper)

    def stop_job(self, job_wrapper: Any, *args: Any, **kwargs: Any) -> Any:
        stopped = super().stop_job(job_wrapper, *args, **kwargs)
        self._mode.ended(job_wrapper)
        return stopped

    def mark_as_resubmitted(self, job_state: Any, info: str | None = None) -> None:
        mark = partial(super().mark_as_resubmitted, job_state, info=info)
        self._mode.resubmit(self, job_state, info, mark)

    def _on_failure(self, job_state: Any) -> None:
        if not job_state.job_wrapper.is_task:
            self._mode.failed(self, job_state)

    def lifecycle_find(self, job_wrapper: Any, token: str) -> str | None:
        """Return the scheduler's id for a token in doubt. Most of Galaxy's runners cannot tell."""
        return None

    def lifecycle_ending(self, job_wrapper: Any, run: WatchedAttempt) -> Ending | None:
        """Return how a failed attempt ended; None if it is no matter for the policy."""
        return None if run.ended_by_galaxy else run.failure()

    # Only Galaxy's Pulsar runners call the rest.

    def get_client_from_wrapper(self, job_wrapper: Any) -> Any:
        client = super().get_client_from_wrapper(job_wrapper)
        if isinstance(self._mode, Governor):
            client.assign_job_id(pulsar.attempt_id(job_wrapper.get_job()))
        return client

    def get_client_from_state(self, job_state: Any) -> Any:
        client = super().get_client_from_state(job_state)
        if str(job_state.job_id).lstrip("0") == client.job_id:
            client.assign_job_id(str(job_state.job_id))
        return client

    def _update_job_state_for_status(
        self, job_state: Any, pulsar_status: str, full_status: Mapping[str, Any] | None = None
    ) -> Any:
        if full_status and not self._take_message(job_state, full_status["job_id"]):
            return None
        pulsar.note_status(self._mode, self, job_state, pulsar_status, full_status)
        return super()._update_job_state_for_status(job_state, pulsar_status, full_status)

    def _take_message(self, job_state: Any, remote_id: str) -> bool:
        """Each message comes with a new wrapper, and to any handler that has the runner."""
        wrapper = job_state.job_wrapper
        if not isinstance(self._mode, Governor):
            never_raises(self._mode.watch_again)(wrapper)
            return True
        while wrapper.get_id_tag() in self._submitting:  # Pulsar was quicker than our own worker
            time.sleep(0.05)
        wrapper.sa_session.refresh(theirs := wrapper.get_job())
        if not pulsar.is_current(theirs, remote_id):
            log.info("(%s) Pulsar's message is about an earlier attempt", wrapper.job_id)
            return False
        job_state.job_id = remote_id
        if self._mode.watch_again(wrapper).external_id is None:
            wrapper.set_external_id(remote_id)
        return True
