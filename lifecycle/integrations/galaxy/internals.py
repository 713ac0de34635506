"""All that we use of Galaxy beyond what a runner plugin or a dynamic rule is offered.

Galaxy promises none of it, so `check` looks for each name before any job depends on one.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any

from galaxy.jobs import JobWrapper
from galaxy.jobs.runners.pulsar import PulsarJobRunner
from galaxy.model import Job as GalaxyJob
from galaxy.version import VERSION

from lifecycle.core.errors import LifecycleError
from lifecycle.core.units import Size

TESTED_WITH = "26.1"

State = GalaxyJob.states
DELETED = (State.DELETING, State.DELETED)
ENDED = (State.OK, State.ERROR, *DELETED)
# A user stops an interactive tool to keep its outputs. Galaxy then finishes the job as it is.
UNWANTED = (*ENDED, State.STOPPING, State.STOPPED)

# Galaxy's own resubmission leaves this among a job's params, and waits for as long as it is there.
DELAY_PARAM = "__resubmit_delay_seconds"

_INFO_LENGTH = 255
_IDS_PER_QUERY = 500
_SET_ASIDE = {
    "base_dir": "job_work",
    "dir_only": True,
    "obj_dir": True,
    "extra_dir": "_cleared_contents",
    "extra_dir_at_root": True,
}

_RUNNERS = "galaxy.jobs.runners"
_UNGOVERNABLE = {
    "ChronosJobRunner": "it stores no id for what it submits",
    "PulsarCoexecutionJobRunner": "it need not report a tool's exit status",
    "TaskedJobRunner": "it tells no failure handler when a job fails",
}

# The methods that we call or listen to, with the parameters that we name.
_WRAPPER_METHODS = {
    "change_state": ["state"],
    "check_tool_output": ["tool_stderr", "tool_exit_code", "job_stderr"],
    "cleanup": ["delete_files"],
    "clear_working_directory": [],
    "fail": ["message"],
    "finish": [],
    "set_cached_job_destination": [],
    "set_external_id": ["external_id", "job"],
    "set_job_destination": ["external_id"],
    "working_directory_exists": [],
}
_JOB_NAMES = ("get_destination_configuration", "input_datasets", "mark_deleted", "state_history")
_RUNNER_NAMES = ("runner_state_handlers", "work_queue")
_PULSAR_NAMES = ("_update_job_state_for_status", "get_client_from_state", "get_client_from_wrapper")
_APP_NAMES = (
    "job_config.destinations",
    "job_manager.job_handler.dispatcher.job_runners",
    "job_manager.job_handler.job_queue.job_wrapper",
)


def check(runner: Any) -> None:
    missing = [
        f"JobWrapper.{name}({', '.join(parameters)})"
        for name, parameters in _WRAPPER_METHODS.items()
        if not _takes(getattr(JobWrapper, name, None), parameters)
    ]
    for label, owner, names in (
        ("Job", GalaxyJob, _JOB_NAMES),
        ("BaseJobRunner", runner, _RUNNER_NAMES),
        ("PulsarJobRunner", PulsarJobRunner, _PULSAR_NAMES),
        ("app", runner.app, _APP_NAMES),
    ):
        missing += [f"{label}.{name}" for name in names if not _has(owner, name)]
    if missing:
        raise LifecycleError(
            f"Galaxy {VERSION} lacks {', '.join(missing)}. This release of lifecycle is tested "
            f"with Galaxy {TESTED_WITH}. Upgrade it, or load Galaxy's own runners."
        )


def why_ungovernable(runner: Any) -> str | None:
    names = (base.__name__ for base in _galaxys_classes(runner))
    return next((_UNGOVERNABLE[name] for name in names if name in _UNGOVERNABLE), None)


def is_galaxys(runner: Any) -> bool:
    """Tell whether it extends one of the runners that Galaxy ships, and not only their bases."""
    return any(base.__module__ != _RUNNERS for base in _galaxys_classes(runner))


def _galaxys_classes(runner: Any) -> list[type]:
    return [base for base in type(runner).__mro__ if base.__module__.startswith(_RUNNERS)]


def _takes(method: Any, parameters: Sequence[str]) -> bool:
    return callable(method) and set(parameters) <= set(inspect.signature(method).parameters)


def _has(owner: object, path: str) -> bool:
    try:
        attrgetter(path)(owner)
    except AttributeError:
        return False
    return True


# The handler


def runners(app: Any) -> Mapping[str, Any]:
    return dict(app.job_manager.job_handler.dispatcher.job_runners)


def dispatch(wrapper: Any) -> bool:
    return bool(wrapper.app.job_manager.job_handler.dispatcher.put(wrapper))


def environments(app: Any) -> Mapping[str, Any]:
    """Return the job_conf's environments by id. They are Galaxy's own, and not to be changed."""
    listed = app.job_config.destinations.items()
    return {name: each for name, members in listed for each in members if each.id == name}


def environment(app: Any, name: str | None) -> Any | None:
    return next(
        (each for each in app.job_config.destinations.get(name, ()) if each.id == name), None
    )


def knows(app: Any, id_or_tag: str) -> bool:
    return id_or_tag in app.job_config.destinations


def route(wrapper: Any, destination: Any | None) -> Any:
    """Send the job to *destination*, through any dynamic rules; with None, where its tool goes."""
    return wrapper.set_cached_job_destination(destination)


@contextmanager
def wrapper_of_ended(app: Any, job: Any) -> Iterator[Any]:
    wrapper = app.job_manager.job_handler.job_queue.job_wrapper(job, use_persisted_destination=True)
    try:
        yield wrapper
    finally:
        # Making a wrapper can make its working directory again.
        if wrapper.working_directory_exists():
            wrapper.cleanup(delete_files=not keeps_files(app, job))


def add_failure_handler(runner: Any, handler: Callable[[Any], None]) -> None:
    """Have *handler* see each failure ahead of Galaxy's resubmission."""
    handlers = runner.runner_state_handlers.setdefault("failure", [])
    handlers.insert(0, lambda app, runner, job_state: handler(job_state))


def fail_on_a_worker(runner: Any, job_state: Any) -> None:
    runner.work_queue.put((runner.fail_job, job_state))


def listen(wrapper: Any, name: str, listener: Callable[[Mapping[str, Any]], None]) -> None:
    """Give *listener* the arguments of each call of a method of this one wrapper, afterwards."""
    method = getattr(wrapper, name)

    def call(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        listener(inspect.signature(method).bind(*args, **kwargs).arguments)
        return result

    setattr(wrapper, name, call)


# Jobs in Galaxy's database


@contextmanager
def session(app: Any) -> Iterator[Any]:
    with app.model.session() as opened:
        yield opened


def load(app: Any, job_id: str) -> Any:
    return app.model.session.get(GalaxyJob, int(job_id))


def states_here(app: Any, job_ids: Sequence[int], lag: timedelta) -> Iterator[tuple[int, str]]:
    """Yield the id and state of this handler's jobs, but for those that ended within *lag*."""
    before = datetime.now(UTC).replace(tzinfo=None) - lag
    query = app.model.session.query(GalaxyJob.id, GalaxyJob.state)
    query = query.filter(GalaxyJob.handler == app.config.server_name)
    query = query.filter(~GalaxyJob.state.in_(ENDED) | (GalaxyJob.update_time < before))
    for start in range(0, len(job_ids), _IDS_PER_QUERY):
        yield from query.filter(GalaxyJob.id.in_(job_ids[start : start + _IDS_PER_QUERY])).all()


def attempt_number(job: Any) -> int:
    """Count as Galaxy does for `attempt` in a condition."""
    return 1 + sum(row.state == State.RESUBMITTED for row in job.state_history)


def input_size(job: Any) -> Size | None:
    """Add up the input datasets by their recorded sizes, each once. None if that is nothing."""
    inputs = (each.dataset for each in job.input_datasets + job.input_library_datasets)
    datasets = {each.dataset for each in inputs if each and each.dataset}
    total = sum(int(dataset.get_size(calculate_size=False)) for dataset in datasets)
    return Size(total) if total else None


def tell_user(wrapper: Any, text: str) -> str:
    """Set the job's info, and its outputs', which is where a user reads it."""
    text = text if len(text) <= _INFO_LENGTH else f"{text[: _INFO_LENGTH - 3]}..."
    job = wrapper.get_job()
    if job.info != text:
        job.info = text
        for output in job.output_datasets + job.output_library_datasets:
            output.dataset.info = text
        wrapper.sa_session.commit()
    return text


def forget_submission(wrapper: Any) -> None:
    job = wrapper.get_job()
    params = job.destination_params or {}
    job.destination_params = {key: value for key, value in params.items() if key != DELAY_PARAM}
    wrapper.set_external_id(None, job=job)


def stop(app: Any, job: Any, message: str) -> None:
    """Stop the job as an admin's request does."""
    job.mark_deleted(app.config.track_jobs_in_database, message[:_INFO_LENGTH])
    app.model.session.commit()
    app.job_manager.stop(job, message=message)


# Working directories set aside at resubmission


def set_aside_path(app: Any, job: Any) -> str:
    """Return the directory that holds the working directories of the job's earlier attempts."""
    app.object_store.create(job, **_SET_ASIDE)
    return str(app.object_store.get_filename(job, **_SET_ASIDE))


def delete_set_aside(app: Any, job: Any) -> bool:
    store = app.object_store
    return not store.exists(job, **_SET_ASIDE) or store.delete(job, entire_dir=True, **_SET_ASIDE)


def cleanup_setting(app: Any, job: Any) -> str:
    return str(job.get_destination_configuration({}, app.config, "cleanup_job", "always"))


def keeps_files(app: Any, job: Any) -> bool:
    """Tell whether Galaxy keeps the last working directory of this ended job."""
    setting = cleanup_setting(app, job)
    return setting != "always" and (setting != "onsuccess" or job.state == State.ERROR)
