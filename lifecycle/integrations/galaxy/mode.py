"""What observing and governing share: listening to an attempt, and settling its job."""

import logging
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, ParamSpec

from lifecycle.core import events
from lifecycle.core.vocabulary import Cause
from lifecycle.integrations.galaxy import internals
from lifecycle.integrations.galaxy.attempt import JobKey, WatchedAttempt
from lifecycle.integrations.galaxy.connection import Connection
from lifecycle.integrations.galaxy.internals import State
from lifecycle.integrations.galaxy.settling import Settler

log = logging.getLogger("lifecycle.galaxy")

P = ParamSpec("P")

_STORING_THE_ID = ("set_external_id", "set_job_destination")
_LISTENED_TO = (*_STORING_THE_ID, "change_state", "check_tool_output", "fail", "finish")


def never_raises(function: Callable[P, object]) -> Callable[P, None]:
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
        if seen := self.watched(job_state.job_wrapper):
            seen.note_failure(job_state)

    def resubmit(
        self, runner: Any, job_state: Any, info: str | None, mark: Callable[[], None]
    ) -> None:
        raise NotImplementedError

    def report(self, seen: WatchedAttempt, *facts: events.Event) -> None:
        """Record facts that nothing waits for."""
        raise NotImplementedError

    @never_raises
    def ended(self, wrapper: Any) -> None:
        """Settle the job's log, if Galaxy has ended the job."""
        if wrapper.get_job().state in internals.ENDED:
            job_id, seen = str(wrapper.job_id), self.watched(wrapper)
            self.connection.defer(lambda journal: self.settler.settle(journal, job_id, seen))

    def watched(self, wrapper: Any) -> WatchedAttempt | None:
        return getattr(wrapper, "lifecycle_attempt", None)

    def watch(self, wrapper: Any, attempt: int) -> WatchedAttempt:
        if self.watched(wrapper) is None:
            for name in _LISTENED_TO:
                internals.listen(wrapper, name, partial(self._after_call, wrapper, name))
        seen = wrapper.lifecycle_attempt = WatchedAttempt(JobKey.of(wrapper.get_job()), attempt)
        return seen

    def watch_again(self, wrapper: Any) -> WatchedAttempt:
        """Watch, through a new wrapper, the attempt that Galaxy's database shows."""
        theirs = wrapper.get_job()
        seen = self.watch(wrapper, internals.attempt_number(theirs))
        seen.external_id = theirs.job_runner_external_id
        return seen

    def note_runners_resubmission(
        self, seen: WatchedAttempt, job_state: Any, info: str | None
    ) -> None:
        """The DRMAA Slurm runner resubmits after a node's failure with no word of a failure."""
        if not seen.failed:
            seen.note_failure(job_state)
            seen.message = info
            seen.cause = Cause.NODE_LOST if "node failure" in (info or "") else Cause.ABORTED

    @never_raises
    def _after_call(self, wrapper: Any, method: str, arguments: Mapping[str, Any]) -> None:
        seen: WatchedAttempt = wrapper.lifecycle_attempt
        if method in _STORING_THE_ID:
            if arguments.get("external_id") is not None:
                seen.external_id = str(arguments["external_id"])
                self.report(seen, *seen.submission())
        elif method == "check_tool_output":
            seen.note_output(
                arguments["tool_exit_code"], arguments["tool_stderr"], arguments.get("job_stderr")
            )
        elif method != "change_state" or arguments["state"] in internals.ENDED:
            self.ended(wrapper)
        elif arguments["state"] == State.RUNNING:
            self.report(seen, events.Started(attempt=seen.attempt))
