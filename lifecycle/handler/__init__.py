"""Carries out due actions, through runners."""
