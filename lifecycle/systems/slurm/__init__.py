"""Slurm's states, codes and flags, for the runner that drives it and the importers that read it."""

from lifecycle.systems.slurm.endings import Row, ending, is_over, state_name
from lifecycle.systems.slurm.fields import expand_nodes, parse_memory, parse_seconds

__all__ = [
    "Row",
    "ending",
    "expand_nodes",
    "is_over",
    "parse_memory",
    "parse_seconds",
    "state_name",
]
