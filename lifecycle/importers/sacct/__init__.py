"""Slurm's accounting, as sacct prints it."""

from lifecycle.importers.sacct.importer import Sacct

__all__ = ["Sacct"]
