"""The logs of Galaxy's job handlers."""

from lifecycle.importers.galaxy.importer import Galaxy

__all__ = ["Galaxy"]
