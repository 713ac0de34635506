"""Proving a policy: every history that it allows is explored, with production's own decisions."""

from lifecycle.analysis.check.checking import check_policy
from lifecycle.analysis.check.results import Check

__all__ = ["Check", "check_policy"]
