"""Carries out due actions, through runners."""

from lifecycle.handler.handler import Handler
from lifecycle.handler.runner import Runner

__all__ = ["Handler", "Runner"]
