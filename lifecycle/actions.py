"""What ``Job.due`` asks of a runner."""

from lifecycle.core.actions import (
    Action,
    Expire,
    Find,
    Kill,
    Map,
    Notify,
    Release,
    Stage,
    Submit,
    Watch,
)

__all__ = [
    "Action",
    "Expire",
    "Find",
    "Kill",
    "Map",
    "Notify",
    "Release",
    "Stage",
    "Submit",
    "Watch",
]
