"""The summary of many jobs."""

from lifecycle.analysis.summary.totals import Summary

__all__ = ["Summary"]
