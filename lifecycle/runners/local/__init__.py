"""Runs jobs as processes of this machine."""

from lifecycle.runners.local.runner import LocalRunner

__all__ = ["LocalRunner"]
