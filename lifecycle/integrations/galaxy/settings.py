"""Our keys in galaxy.yml. A mistake in one stops Galaxy's start, not its jobs later."""

import logging
import os.path
import re
from typing import Any

from attrs import frozen

from lifecycle.config.load import load_located
from lifecycle.core.errors import PolicyError, quoted, suggestion
from lifecycle.core.policy import Policy

log = logging.getLogger("lifecycle.galaxy")

_KEYS = ("lifecycle_mode", "lifecycle_policy", "lifecycle_store")
_MODES = ("observe", "govern")


@frozen
class GalaxySettings:
    store: str
    policy: Policy | None  # None to observe
    own_policy: bool = False  # it is not the job_conf


def read_settings(config: Any) -> GalaxySettings:
    given = _given(config)
    mode = given.get("lifecycle_mode", "observe").lower()
    if mode not in _MODES:
        raise _mistake("lifecycle_mode", f"{quoted(mode)} is no mode. {suggestion(mode, _MODES)}")
    store = _store(given.get("lifecycle_store", "lifecycle.db"), config.data_dir)
    if mode == "observe":
        return GalaxySettings(store, None)
    if not config.track_jobs_in_database:
        raise _mistake("lifecycle_mode", "to govern, set track_jobs_in_database: true.")
    if named := given.get("lifecycle_policy"):
        path = os.path.join(config.config_dir, os.path.expanduser(named))
    else:
        path = config.config_file if "job_config" in config.config_dict else config.job_config_file
    located = load_located(path, default_condition=config.default_job_resubmission_condition)
    for warning in located.warnings:
        log.warning("%s", warning)
    return GalaxySettings(store, located.policy, own_policy=bool(named))


def _store(given: str, data_dir: str) -> str:
    """Refuse here what could never open, which would otherwise look like a store that is down."""
    if given in ("memory:", "memory://", ":memory:"):
        raise _mistake("lifecycle_store", "a store in memory forgets at a restart. Name a file.")
    if re.match(r"(?i)(postgres(ql)?(\+\w+)?://|sqlite:///)", given):
        return given
    if re.search(r"://|(^|\s)(host|dbname|password)\s*=", given):
        raise _mistake("lifecycle_store", 'give a file\'s path, or "postgresql://HOST/DATABASE".')
    return os.path.join(data_dir, os.path.expanduser(given))


def _given(config: Any) -> dict[str, str]:
    given = {}
    for key, value in config.config_dict.items():
        if not str(key).startswith("lifecycle") or value is None:
            continue
        if key not in _KEYS:
            raise _mistake(key, f"there is no such key. {suggestion(key, _KEYS)}")
        if not isinstance(value, str):
            raise _mistake(key, f"{quoted(value)} is not text. Give text, or remove the key.")
        if value.strip():
            given[key] = value.strip()
    return given


def _mistake(key: str, problem: str) -> PolicyError:
    return PolicyError(f"galaxy.yml: {key}: {problem}")
