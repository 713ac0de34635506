"""Slurm's accounting, as sacct prints it."""

from lifecycle.systems.slurm.sacct.importer import Sacct

__all__ = ["Sacct"]
