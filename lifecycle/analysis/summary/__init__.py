"""The summary of many jobs."""

from lifecycle.analysis.summary.patterns import needs_a_look
from lifecycle.analysis.summary.totals import Summary

__all__ = ["Summary", "needs_a_look"]
