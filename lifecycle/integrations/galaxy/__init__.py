"""Embeds the journal in Galaxy. These are the names that a site's configuration cites."""

from lifecycle.integrations.galaxy.mixin import LifecycleMixin
from lifecycle.integrations.galaxy.placement import escalated
from lifecycle.integrations.galaxy.rule import by_policy
from lifecycle.integrations.galaxy.runners import (
    LocalJobRunner,
    PulsarEmbeddedJobRunner,
    PulsarMQJobRunner,
    PulsarRESTJobRunner,
    ShellJobRunner,
    SlurmJobRunner,
)

__all__ = [
    "LifecycleMixin",
    "LocalJobRunner",
    "PulsarEmbeddedJobRunner",
    "PulsarMQJobRunner",
    "PulsarRESTJobRunner",
    "ShellJobRunner",
    "SlurmJobRunner",
    "by_policy",
    "escalated",
]
