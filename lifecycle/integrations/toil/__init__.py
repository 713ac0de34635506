"""A Toil batch system that wraps another and applies a policy. See docs/systems/toil.md."""
