"""Galaxy's own JobConfiguration and resubmit handler, around a stand-in for a job."""

import copy
from datetime import datetime, timedelta
from functools import cache
from types import SimpleNamespace
from unittest import mock

from galaxy.jobs import JobConfiguration
from galaxy.jobs.runners.state_handlers import resubmit
from galaxy.jobs.runners.util import runner_states
from galaxy.tools import Tool
from tpv.commands.test.mock_galaxy import App

STATES = {
    "oom": runner_states.MEMORY_LIMIT_REACHED,
    "walltime": runner_states.WALLTIME_REACHED,
    "tool_error": runner_states.TOOL_DETECT_ERROR,
    **dict.fromkeys(["preempted", "node_lost", "aborted", "unknown"], runner_states.UNKNOWN_ERROR),
}
_DELAY = "__resubmit_delay_seconds"


class _FirstOfATag(JobConfiguration):
    """Galaxy draws a tag's member at random. This is the draw that we always make."""

    def _get_single_item(self, collection, index=None):
        return collection[0]


@cache
def _app():
    return App(create_model=True)


def configuration(path, default_condition=None):
    app = _app()
    app.config.job_config_file = str(path)
    app.config.default_job_resubmission_condition = default_condition
    return _FirstOfATag(app)


def destination_of(config, tool_id):
    ids = [tool_id.lower()]
    if "/repos/" in tool_id:
        ids += [ids[0].rsplit("/", 1)[0], ids[0].split("/")[-2]]
    found = config.get_job_tool_configurations(ids, [])
    tool = SimpleNamespace(id=tool_id, job_tool_configurations=found)
    return config.get_destination(Tool._Tool__get_job_tool_configuration(tool).destination)


class _Job:
    """A job's row, its wrapper and its runner, as far as the resubmit handler uses them."""

    job_id = 1
    destination_params = None  # so nothing leaks into the next attempt: a deliberate difference

    def __init__(self, destination):
        self.job_destination = destination
        self.state_history = []
        self.now = datetime(2030, 1, 1)  # noqa: DTZ001 (Galaxy's times have no zone)

    def get_job(self):
        return self

    def clear_working_directory(self):
        pass

    def set_job_destination(self, destination):
        self.job_destination = copy.deepcopy(destination)

    def mark_as_resubmitted(self, job_state, info):
        self.enter("resubmitted")

    def enter(self, state):
        self.state_history.append(SimpleNamespace(state=state, create_time=self.now))


def walk(config, failures, tool_id):
    """Return the path, the delay before each attempt, and whether the job failed."""
    job = _Job(destination_of(config, tool_id))
    path, delays = [job.job_destination.id], [0]
    for failure in failures:
        cause, _, seconds = failure.partition(":")
        job.enter("queued")
        job.enter("running")
        job.now += timedelta(seconds=int(seconds or 0))
        state = SimpleNamespace(
            job_wrapper=job,
            job_destination=job.job_destination,
            runner_state=STATES[cause],
            runner_state_handled=False,
        )
        with mock.patch.object(resubmit, "now", lambda: job.now):
            resubmit.failure(SimpleNamespace(job_config=config), job, state)
        if not state.runner_state_handled:
            return path, delays, True
        path.append(job.job_destination.id)
        delays.append(float(job.job_destination.params.pop(_DELAY, 0)))
    return path, delays, False
