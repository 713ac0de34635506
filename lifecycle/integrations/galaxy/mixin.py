"""Puts the journal between Galaxy's handler and any job runner."""

from functools import partial
from typing import Any

from galaxy.jobs.runners import BaseJobRunner

from lifecycle.core.errors import LifecycleError
from lifecycle.core.events import Ending
from lifecycle.integrations.galaxy import internals
from lifecycle.integrations.galaxy.attempt import WatchedAttempt
from lifecycle.integrations.galaxy.site import site_of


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
        self._mode = self._site.mode

    def start(self) -> None:
        super().start()
        internals.check(self)
        internals.add_failure_handler(self, self._on_failure)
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
        else:
            self._mode.queue(self, job_wrapper, submit)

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
