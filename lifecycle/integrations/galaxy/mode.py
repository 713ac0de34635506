"""What observing and governing share: listening to an attempt, and settling its job."""

import logging
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, ParamSpec

from lifecycle.core import events
from lifecycle.core.vocabulary import Cause
from lifecycle.integrations.galaxy import internals
from lifecycle.integrations.galaxy.attempt import Run, Subject
from lifecycle.integrations.galaxy.connection import Connection
from lifecycle.integrations.galaxy.internals import State
from lifecycle.integrations.galaxy.settling import Settler

log = logging.getLogger("lifecycle.galaxy")

P = ParamSpec("P")


def harmless(function: Callable[P, None]) -> Callable[P, None]:
    """Keep a fault in our record-keeping from Galaxy, which would fail the job for it."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> None:
        try:
            function(*args, **kwargs)
        except Exception:
            log.exception("Not recorded")

    return call


class Mode:
    def __init__(self, connection: Connection, settler: Settler) -> None:
        self.connection = connection
        self.settler = settler

    def admit(self, runner: Any, wrapper: Any, enqueue: Callable[[], bool]) -> bool:
        """Answer the handler's offer of a job. It offers one that is not taken again and again."""
        return enqueue()

    def queue(self, runner: Any, wrapper: Any, submit: Callable[[], None]) -> None:
        raise NotImplementedError

    def recover(self, runner: Any, wrapper: Any) -> bool:
        """Take up a job from before a restart, and tell whether the runner is to watch it."""
        raise NotImplementedError

    def failed(self, runner: Any, job_state: Any) -> None:
        if run := self.run_of(job_state.job_wrapper):
            run.note_failure(job_state)

    def resubmit(
        self, runner: Any, job_state: Any, info: str | None, mark: Callable[[], None]
    ) -> None:
        raise NotImplementedError

    def report(self, run: Run, *facts: events.Event) -> None:
        """Record facts that nothing waits for."""
        raise NotImplementedError

    @harmless
    def ended(self, wrapper: Any) -> None:
        """Settle the job's log, if Galaxy has ended the job."""
        if wrapper.get_job().state in internals.ENDED:
            job_id, run = str(wrapper.job_id), self.run_of(wrapper)
            self.connection.defer(lambda journal: self.settler.settle(journal, job_id, run))

    def run_of(self, wrapper: Any) -> Run | None:
        return getattr(wrapper, "lifecycle_run", None)

    def watch(self, wrapper: Any, attempt: int) -> Run:
        if self.run_of(wrapper) is None:
            for name in ("set_external_id", "change_state", "check_tool_output", "fail", "finish"):
                internals.listen(wrapper, name, partial(self._heard, wrapper, name))
        run = wrapper.lifecycle_run = Run(Subject.of(wrapper.get_job()), attempt)
        return run

    def note_resubmission_unasked(self, run: Run, job_state: Any, info: str | None) -> None:
        """The DRMAA Slurm runner resubmits after a node's failure with no word of a failure."""
        if not run.failed:
            run.note_failure(job_state)
            run.message = info
            run.cause = Cause.NODE_LOST if "node failure" in (info or "") else Cause.ABORTED

    @harmless
    def _heard(self, wrapper: Any, method: str, arguments: Mapping[str, Any]) -> None:
        run: Run = wrapper.lifecycle_run
        if method == "set_external_id":
            if arguments["external_id"] is not None:
                run.external_id = str(arguments["external_id"])
                self.report(run, *run.submission())
        elif method == "check_tool_output":
            run.note_output(arguments["tool_exit_code"], arguments["tool_stderr"])
        elif method != "change_state" or arguments["state"] in internals.ENDED:
            self.ended(wrapper)
        elif arguments["state"] == State.RUNNING:
            self.report(run, events.Started(attempt=run.attempt))
