"""What Galaxy's Pulsar runners lack: an id for each attempt, and a word to the failure handlers."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from galaxy.jobs.runners.util import runner_states
from galaxy.tool_util.output_checker import DETECTED_JOB_STATE

from lifecycle.core.events import Aborted, Ending, Stopped
from lifecycle.core.vocabulary import Cause
from lifecycle.integrations.galaxy import internals
from lifecycle.integrations.galaxy.attempt import WatchedAttempt
from lifecycle.integrations.galaxy.mode import Mode, never_raises
from lifecycle.systems.slurm.endings import ending_in_output

_FAILURES = {"failed": "Pulsar says that it failed", "lost": "Pulsar has lost it"}
_RUNNER_STATES = {
    DETECTED_JOB_STATE.OUT_OF_MEMORY_ERROR: runner_states.MEMORY_LIMIT_REACHED,
    DETECTED_JOB_STATE.GENERIC_ERROR: runner_states.TOOL_DETECT_ERROR,
}


def attempt_id(job: Any) -> str:
    """Return 42 for the first attempt of Galaxy's job 42, 042 for the second, and so on.

    Pulsar ignores a job whose id it has seen, and its messages name no attempt, so each attempt
    needs an id of its own. Galaxy reads that id as the job's number, so it must stay the number.
    """
    return "0" * (internals.attempt_number(job) - 1) + str(job.id)


def is_current(job: Any, remote_id: str) -> bool:
    """Tell whether a message is about the attempt under way. Galaxy may not have its id yet."""
    return remote_id == (job.job_runner_external_id or attempt_id(job))


@never_raises
def note_status(
    mode: Mode, runner: Any, job_state: Any, status: str, report: Mapping[str, Any] | None
) -> None:
    """*report* is the whole message, if the status came by queue."""
    if (seen := mode.watched(job_state.job_wrapper)) is None:
        return
    if status in ("complete", "cancelled"):
        _judge_before_finishing(mode, runner, job_state, seen, cancelled=status == "cancelled")
    elif status in _FAILURES:
        if report is None:
            with suppress(Exception):  # it is only evidence
                report = runner.get_client_from_state(job_state).full_status()
        report = report or {}
        seen.note_output(None, report.get("stderr"), report.get("job_stderr"))
        seen.remote_ending = _announced(seen) or _unknown(seen, _FAILURES[status])


def _judge_before_finishing(
    mode: Mode, runner: Any, job_state: Any, seen: WatchedAttempt, *, cancelled: bool
) -> None:
    """These runners finish a job however its tool ended. The others first ask the handlers."""
    wrapper = job_state.job_wrapper
    finish = wrapper.finish

    def judge(stdout: str, stderr: str, exit_code: int | None, **more: Any) -> None:
        detected = wrapper.check_tool_output(
            stdout, stderr, exit_code, None, job_stderr=more.get("job_stderr")
        )
        job_state.runner_state = _RUNNER_STATES.get(detected)
        if cancelled:
            seen.remote_ending = Stopped(attempt=seen.attempt, message="it was cancelled in Pulsar")
        elif exit_code is None:
            seen.remote_ending = _announced(seen) or _unknown(seen, "Pulsar has no exit status")
        elif exit_code:
            seen.remote_ending = _announced(seen)
        if job_state.runner_state or seen.remote_ending:
            never_raises(mode.failed)(runner, job_state)
        if job_state.runner_state_handled:
            return
        if job_state.runner_state is None and hasattr(job_state, "fail_message"):
            # The job is given up, and Galaxy would take it for a success.
            wrapper.fail(job_state.fail_message, tool_stdout=stdout, tool_stderr=stderr)
        else:
            finish(stdout, stderr, exit_code, **more)

    wrapper.finish = judge


def _announced(seen: WatchedAttempt) -> Ending | None:
    return ending_in_output(seen.job_stderr, attempt=seen.attempt)


def _unknown(seen: WatchedAttempt, message: str) -> Ending:
    return Aborted(attempt=seen.attempt, cause=Cause.UNKNOWN, message=message)
