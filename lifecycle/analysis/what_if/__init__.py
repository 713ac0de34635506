"""Recorded jobs, rerun under another policy as far as their records can tell."""

from lifecycle.analysis.what_if.rerun import Comparison, what_if
from lifecycle.analysis.what_if.totals import Totals

__all__ = ["Comparison", "Totals", "what_if"]
