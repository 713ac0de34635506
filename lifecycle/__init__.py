"""Retries cluster jobs with more memory or time, remembers every attempt, and explains it all."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from lifecycle import actions, events
from lifecycle.core.attempt import Attempt
from lifecycle.core.cleanup import Obligation
from lifecycle.core.errors import (
    InvalidFact,
    JobExists,
    LifecycleError,
    PolicyError,
    StoreError,
    UnknownJob,
)
from lifecycle.core.job import Job
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Request, Resources
from lifecycle.core.rules import Rule
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Cause, Phase, Result
from lifecycle.journal import Journal

if TYPE_CHECKING:
    from lifecycle.analysis.check import check_policy
    from lifecycle.config import builtin_policy
    from lifecycle.handler import Handler, Runner
    from lifecycle.runners.local import LocalRunner
    from lifecycle.systems.slurm.runner import SlurmRunner

# A host that only records has no need of these, nor of what they import.
_LAZY = {
    "Handler": "handler",
    "Runner": "handler",
    "LocalRunner": "runners.local",
    "SlurmRunner": "systems.slurm.runner",
    "builtin_policy": "config",
    "check_policy": "analysis.check",
}

__all__ = [
    "Attempt",
    "Cause",
    "Destination",
    "Handler",
    "InvalidFact",
    "Job",
    "JobExists",
    "Journal",
    "LifecycleError",
    "LocalRunner",
    "Obligation",
    "Phase",
    "Policy",
    "PolicyError",
    "Request",
    "Resources",
    "Result",
    "Rule",
    "Runner",
    "Size",
    "SlurmRunner",
    "StoreError",
    "UnknownJob",
    "actions",
    "builtin_policy",
    "check_policy",
    "events",
    "load_policy",
]


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a policy from TOML or YAML, or from a Galaxy job_conf."""
    from lifecycle import config

    return config.load_policy(path)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'lifecycle' has no attribute {name!r}")
        return getattr(import_module(f"lifecycle.{_LAZY[name]}"), name)
