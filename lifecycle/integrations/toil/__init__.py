"""A Toil batch system that wraps another and applies a policy. docs/toil.md is the manual."""
