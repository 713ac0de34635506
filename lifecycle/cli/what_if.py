"""``replay --policy``."""

import sys
from collections.abc import Iterable

from lifecycle.analysis.what_if import Totals, what_if
from lifecycle.config import load_policy
from lifecycle.core.log import Log
from lifecycle.report import what_if as views
from lifecycle.report.terminal import Terminal
from lifecycle.report.text import json_line


def compare(
    logs: Iterable[Log],
    policy: str,
    recorded_under: str | None,
    *,
    headroom: float | None,
    as_json: bool,
    each_job: bool,
) -> None:
    """With *headroom*, trust the peaks and estimate."""
    other = load_policy(policy)
    maker = load_policy(recorded_under) if recorded_under else None
    totals, label = Totals(), {} if headroom is None else {"estimate": True, "headroom": headroom}
    if headroom is not None and not as_json:
        views.show_estimate(headroom, Terminal())
    for log in logs:
        comparison = what_if(log, other, recorded_under=maker, headroom=headroom)
        if not each_job:
            totals.add(comparison)
        elif as_json:
            sys.stdout.write(json_line(views.comparison_to_json(comparison) | label))
        else:
            views.show_comparison(comparison, Terminal())
    if not each_job and as_json:
        sys.stdout.write(json_line(views.totals_to_json(totals) | label))
    elif not each_job:
        views.show_totals(totals, Terminal(), may_name_policy=maker is None)
