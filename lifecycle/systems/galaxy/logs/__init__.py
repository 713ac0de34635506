"""The logs of Galaxy's job handlers."""

from lifecycle.systems.galaxy.logs.importer import Galaxy

__all__ = ["Galaxy"]
