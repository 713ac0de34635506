"""Proposing what each tool should ask for: a pure function from rows and a policy to a policy."""

from lifecycle.analysis.tune.proposals import Proposal
from lifecycle.analysis.tune.tuning import Tuning, tune

__all__ = ["Proposal", "Tuning", "tune"]
