"""Real handlers in a made-up world, where everything that can go wrong follows from one seed."""

from lifecycle.testing.simulation.site import simulate

__all__ = ["simulate"]
