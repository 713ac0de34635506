"""A handler's runners, by the names that destinations give them."""

import inspect
from collections.abc import Mapping
from importlib.metadata import entry_points

from lifecycle.core.errors import LifecycleError, quoted
from lifecycle.core.job import Job
from lifecycle.core.policy import LOCAL, Destination, Policy
from lifecycle.handler.runner import ReportsOutages, Runner
from lifecycle.handler.waiting import in_words, log

ENTRY_POINTS = "lifecycle.runners"

_METHODS = ("submit", "find", "poll", "kill")
_OPTIONAL = (
    "submit_many",
    "kill_many",
    "stage",
    "acquires",
    "release",
    "unavailable",
    "lacks_room",
)


class NoRunner(LifecycleError):
    """This handler cannot drive that destination, though another might."""


def runner_name(destination: Destination | None) -> str:
    return (destination and destination.runner) or LOCAL.id


def runner_of(job: Job, attempt: int) -> str:
    found = job.attempt(attempt)
    return runner_name(found.destination if found else None)


class Registry:
    """The host's runners come first. An installed one is built when it is first needed."""

    def __init__(self, runners: Mapping[str, Runner]) -> None:
        self._runners = {name: _checked(name, runner) for name, runner in runners.items()}
        self._absent: dict[str, str] = {}

    def __getitem__(self, name: str) -> Runner:
        if why := self.why_absent(name):
            raise NoRunner(why)
        return self._runners[name]

    def why_absent(self, name: str) -> str | None:
        if name not in self._runners and name not in self._absent:
            self._load(name)
        return self._absent.get(name)

    def unavailable(self, job: Job, policy: Policy) -> dict[str, str]:
        """Return why each destination that cannot take a job from this handler now cannot."""
        down: dict[str, str] = {}
        names: dict[str, None] = {}
        for destination in policy.candidates(None):
            if destination.mapper:  # its answer brings the runner
                continue
            if why := self.why_absent(name := runner_name(destination)):
                down[destination.id] = why
            else:
                names[name] = None
        for name in names:
            if isinstance(runner := self._runners[name], ReportsOutages):
                try:
                    down |= runner.unavailable(job)
                except Exception:  # a failed query says nothing about a destination either
                    log.debug("runner %s cannot tell what is down", quoted(name), exc_info=True)
        return down

    def _load(self, name: str) -> None:
        point = next(iter(entry_points(group=ENTRY_POINTS, name=name)), None)
        if point is None:
            self._absent[name] = f"the handler has no runner called {quoted(name)}"
            return
        try:
            self._runners[name] = _checked(name, point.load()())
        except Exception as error:
            log.debug("runner %s did not load", quoted(name), exc_info=True)
            self._absent[name] = f"the runner {quoted(name)} did not load: {in_words(error)}"


def _checked(name: str, runner: Runner) -> Runner:
    if isinstance(runner, type):
        raise LifecycleError(f"the runner {quoted(name)} is a class. Give an instance of it.")
    if lacking := [method for method in _METHODS if not callable(getattr(runner, method, None))]:
        raise LifecycleError(f"the runner {quoted(name)} needs a method called {lacking[0]}")
    for method in (*_METHODS, *_OPTIONAL):
        function = getattr(runner, method, None)
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise LifecycleError(
                f"the runner {quoted(name)} has an async def {method}, which a handler cannot "
                "await. Write a plain def, which may call asyncio.run()."
            )
    return runner
