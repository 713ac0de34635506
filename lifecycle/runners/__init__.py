"""Runners: they translate between actions and one way of running processes."""
