"""The memory and the judgement of a job runner."""

import os

from lifecycle import actions, events
from lifecycle.core.errors import InvalidFact, LifecycleError, PolicyError, StoreError, UnknownJob
from lifecycle.core.job import Job
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import Resources
from lifecycle.core.rules import Rule
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Cause, Phase
from lifecycle.journal import Journal

__all__ = [
    "Cause",
    "Destination",
    "InvalidFact",
    "Job",
    "Journal",
    "LifecycleError",
    "Phase",
    "Policy",
    "PolicyError",
    "Resources",
    "Rule",
    "Size",
    "StoreError",
    "UnknownJob",
    "actions",
    "events",
    "load_policy",
]


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """Read a policy from TOML or YAML, or from a Galaxy job_conf."""
    from lifecycle import config

    return config.load_policy(path)
