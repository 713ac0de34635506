"""From a manager's options in app.yml to a store and a policy."""

import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from pulsar.managers.util import retry

from lifecycle.core.errors import PolicyError, quoted, suggestion
from lifecycle.core.policy import Destination, Limits, Policy
from lifecycle.core.rules import Budget, StagingBudgets
from lifecycle.core.units import parse_duration
from lifecycle.core.values import count

T = TypeVar("T")

_OURS = ("lifecycle_store", "lifecycle_missing_retries", "lifecycle_missing_delay")
_FOR_EVER = 2**31 - 1
_MOST_DELAYS = 1_000


def store_url(options: Mapping[str, Any], persistence_directory: str | None) -> str:
    named = options.get("lifecycle_store") or os.environ.get("LIFECYCLE_STORE")
    return str(named or os.path.join(persistence_directory or "", "lifecycle.db"))


def staging_policy(manager: str, options: Mapping[str, Any]) -> Policy:
    """Return a policy of one attempt, since to run a job again is Galaxy's business."""
    try:
        for key in options:
            if key.startswith("lifecycle") and key not in _OURS:
                raise PolicyError(f"there is no such option. {suggestion(key, _OURS)}", key)
        budgets = StagingBudgets(
            missing=_missing_budget(options),
            transfer=_transfer_budget(options, "postprocess_action_"),
            transfer_in=_transfer_budget(options, "preprocess_action_"),
        )
    except PolicyError as error:
        raise error.within(f"managers.{manager}") from None
    return Policy(
        limits=Limits(attempts=1),
        destinations=[Destination(id=manager, runner="pulsar")],
        staging=budgets,
    )


def _missing_budget(options: Mapping[str, Any]) -> Budget:
    usual = StagingBudgets().missing
    return Budget(
        retries=_read(options, "lifecycle_missing_retries", usual.retries, _count),
        delay=_read(options, "lifecycle_missing_delay", usual.delay[0], parse_duration),
    )


def _transfer_budget(options: Mapping[str, Any], prefix: str) -> Budget:
    """Spell out the waits that Pulsar would make. Its ceiling is the maximum plus the start."""
    retries = _read(options, f"{prefix}max_retries", retry.DEFAULT_MAX_RETRIES, _retries)
    start = _read(options, f"{prefix}interval_start", retry.DEFAULT_INTERVAL_START, _seconds)
    step = _read(options, f"{prefix}interval_step", retry.DEFAULT_INTERVAL_STEP, _seconds)
    most = _read(options, f"{prefix}interval_max", retry.DEFAULT_INTERVAL_MAX, _seconds)
    delays = [start]
    while step and len(delays) < min(retries, _MOST_DELAYS) and delays[-1] + step <= start + most:
        delays.append(delays[-1] + step)
    return Budget(retries=retries, delay=delays)


def _read(options: Mapping[str, Any], key: str, default: object, parse: Callable[[Any], T]) -> T:
    try:
        return parse(options.get(key, default))
    except PolicyError as error:
        raise error.within(key) from None


def _count(value: Any) -> int:
    """In job_managers.ini, every value is text."""
    return count(int(value) if isinstance(value, str) and value.isdecimal() else value)


def _retries(value: Any) -> int:
    try:
        retries = int(value or 0)
    except (TypeError, ValueError, OverflowError):
        raise PolicyError(
            f"{quoted(value)} is not a count. Write a whole number: -1 for none, 0 for no limit."
        ) from None
    return min(max(retries, 0), _FOR_EVER) if retries else _FOR_EVER


def _seconds(value: Any) -> timedelta:
    try:
        return parse_duration(timedelta(seconds=float(value)))
    except (TypeError, ValueError, OverflowError):
        raise PolicyError(f"{quoted(value)} is not a number of seconds. Write it like 2.") from None
