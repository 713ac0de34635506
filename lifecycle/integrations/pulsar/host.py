"""The names of Pulsar's that we rebind or call though they are not public.

Pulsar has no plugins. `check` finds out whether this release still has each of them.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import reduce
from importlib import import_module, metadata
from typing import Any

from lifecycle.core.errors import LifecycleError

SUPPORTED = "pulsar-app 0.16"

# Each with the parameters that it must have.
_NAMES = {
    "pulsar.managers.stateful:StatefulManagerProxy": "manager manager_options",
    "pulsar.managers.stateful:RetryActionExecutor": "kwds",
    "pulsar.managers.stateful:preprocess": (
        "job_directory setup_actions action_executor was_cancelled object_store"
    ),
    "pulsar.managers.stateful:postprocess": "job_directory action_executor was_cancelled",
    "pulsar.managers.base.external:ExternalBaseManager._recover_active_job": "self job_id",
}

# Files in a job's directory.
LAUNCH_CONFIG = "launch_config"
FINAL_STATUS = "final_status"
EXTERNAL_ID = "external_id"
TOOL_ID = "tool_id"


def check() -> None:
    try:
        version = metadata.version("pulsar-app")
    except metadata.PackageNotFoundError:
        raise LifecycleError(
            f"Pulsar is not installed in this environment. Install {SUPPORTED} beside us."
        ) from None
    for name, parameters in _NAMES.items():
        if _parameters(name) != parameters.split():
            raise LifecycleError(
                f"pulsar-app {version} has changed or removed {name.replace(':', '.')}. "
                f"Install {SUPPORTED}, which is what this release supports."
            )


def _parameters(name: str) -> list[str] | None:
    module, _, path = name.partition(":")
    try:
        found: Any = reduce(getattr, path.split("."), import_module(module))
    except (ImportError, AttributeError):
        return None
    return list(inspect.signature(found).parameters)


def install(wrap: Callable[[Any, Mapping[str, Any]], Any]) -> None:
    """Have Pulsar use ``wrap(manager, options)`` for each manager, and stage through it."""
    from pulsar.managers import stateful

    stock_proxy, stock_executor = stateful.StatefulManagerProxy, stateful.RetryActionExecutor

    def proxy(manager: Any, **options: Any) -> Any:
        manager = wrap(manager, options)
        # An executor is all that Pulsar hands to its staging functions of what a manager has.
        ours = {"preprocess_action_owner": manager, "postprocess_action_owner": manager}
        return stock_proxy(manager, **options | ours)

    def executor(owner: Any, **options: Any) -> Any:
        built = stock_executor(**options)
        built.owner = owner
        return built

    def preprocess(directory: Any, actions: Any, executor: Any, *rest: Any, **more: Any) -> Any:
        return executor.owner.stage_in(directory, actions, executor, *rest, **more)

    def postprocess(directory: Any, executor: Any, was_cancelled: Any) -> Any:
        return executor.owner.stage_out(directory, executor, was_cancelled)

    stateful.StatefulManagerProxy, stateful.RetryActionExecutor = proxy, executor
    stateful.preprocess, stateful.postprocess = preprocess, postprocess


class Recovering:
    """A manager whose failure to recover a job after a restart calls `lost`."""

    manager: Any

    def lost(self, job_id: str, error: Exception) -> None:
        raise NotImplementedError

    def _recover_active_job(self, job_id: str) -> None:
        if recover := getattr(self.manager, "_recover_active_job", None):
            try:
                recover(job_id)
            except Exception as error:
                self.lost(job_id, error)
                raise
