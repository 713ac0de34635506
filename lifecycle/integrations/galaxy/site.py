"""The one observer or governor of a Galaxy process, which its runners and our rule share."""

import logging
import threading
from datetime import timedelta
from functools import cache
from typing import Any

from lifecycle.core.errors import PolicyError, quoted, suggestion
from lifecycle.integrations.galaxy import internals, placement
from lifecycle.integrations.galaxy.connection import Connection
from lifecycle.integrations.galaxy.governor import Governor
from lifecycle.integrations.galaxy.mode import Mode
from lifecycle.integrations.galaxy.observer import Observer
from lifecycle.integrations.galaxy.settings import GalaxySettings, read_settings
from lifecycle.integrations.galaxy.settling import Settler

log = logging.getLogger("lifecycle.galaxy")

# In rounds of Galaxy's handler, each of job_handler_monitor_sleep: a second unless it is set.
_ROUNDS_BETWEEN_TRIES = 5
_ROUNDS_BETWEEN_SWEEPS = 60
_ROUNDS_OF_LAG = 30
_SHORTEST_ROUND = 0.05


class Site:
    def __init__(self, app: Any) -> None:
        self.runners: list[Any] = []
        self._app = app
        self._settings = settings = read_settings(app.config)
        self._round = max(float(app.config.job_handler_monitor_sleep), _SHORTEST_ROUND)
        self._started = threading.Event()
        _check_rule(app, settings)
        _check_destinations(app, settings)
        policy = settings.policy
        connection = Connection(
            settings.store,
            meanwhile="jobs wait" if policy else "jobs run, and are recorded once it is back",
            pause_seconds=_ROUNDS_BETWEEN_TRIES * self._round,
            mappers=placement.mappers(app),
        )
        settler = Settler(
            app, may_act=policy is not None, lag=_ROUNDS_OF_LAG * timedelta(seconds=self._round)
        )
        self._observer = Observer(connection, settler)
        self.mode: Mode = Governor(connection, settler, policy) if policy else self._observer

    def mode_for(self, runner: Any) -> Mode:
        return self._observer if internals.why_ungovernable(runner) else self.mode

    def start(self) -> None:
        if self._started.is_set():
            return
        self._started.set()
        for name, runner in internals.runners(self._app).items():
            if runner not in self.runners:
                log.warning("The runner %s lacks LifecycleMixin, so its jobs are Galaxy's", name)
            elif self.mode_for(runner) is not self.mode:
                why = internals.why_ungovernable(runner)
                log.error("The runner %s cannot be governed, and is only observed: %s", name, why)
            elif self._settings.policy and not internals.is_galaxys(runner):
                log.warning(
                    "The runner %s is none of Galaxy's. Only the failures that it passes to "
                    "fail_job, or finds in the inherited finish_job, can be governed",
                    name,
                )
        log.info("lifecycle %s Galaxy's jobs", "governs" if self._settings.policy else "observes")
        self.mode.connection.start(self.mode.settler.sweep, _ROUNDS_BETWEEN_SWEEPS * self._round)

    def leave(self, runner: Any) -> None:
        """Stop with the last runner, so that what the others report as they stop is recorded."""
        self.runners.remove(runner)
        if not self.runners:
            self.mode.connection.stop()


@cache
def site_of(app: Any) -> Site:
    return Site(app)


def _check_rule(app: Any, settings: GalaxySettings) -> None:
    for name, environment in internals.environments(app).items():
        if not placement.is_our_rule(environment):
            continue
        where = f"job_conf: the environment {quoted(name)}"
        if environment.params.get("function") != "by_policy":
            raise PolicyError(f"{where} names no rule of ours. Set function: by_policy.")
        if not settings.own_policy:
            raise PolicyError(
                f"{where} leaves the choice to a policy, and there is none. In galaxy.yml, set "
                "lifecycle_mode: govern and lifecycle_policy, or else remove the environment."
            )
        if settings.policy and not settings.policy.destinations:
            raise PolicyError(
                f"{where} leaves the choice to the policy, which has no destinations."
            )


def _check_destinations(app: Any, settings: GalaxySettings) -> None:
    if not settings.policy or not settings.own_policy:
        return
    runners = [plugin["id"] for plugin in app.job_config.runner_plugins]
    mappers = placement.mappers(app)
    for destination in settings.policy.destinations:
        where = f"lifecycle_policy: the destination {quoted(destination.id)}"
        if destination.mapper and destination.mapper not in mappers:
            log.warning("%s has a mapper that is no dynamic environment of the job_conf", where)
        elif not destination.mapper and destination.runner not in runners:
            hint = suggestion(destination.runner, runners)
            raise PolicyError(f"{where} must name one of the job_conf's runners. {hint}")
