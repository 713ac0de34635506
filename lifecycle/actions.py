"""What ``Job.due`` asks of a runner."""

from lifecycle.core.actions import (
    Action,
    Find,
    Kill,
    Map,
    Release,
    Stage,
    Submit,
    Watch,
)

__all__ = [
    "Action",
    "Find",
    "Kill",
    "Map",
    "Release",
    "Stage",
    "Submit",
    "Watch",
]
