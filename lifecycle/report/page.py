"""The page to share: one file, with no script and nothing to fetch."""

from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lifecycle.analysis.explain import headline
from lifecycle.analysis.explain_story import abridged, story
from lifecycle.analysis.summary import Summary
from lifecycle.core.log import Log
from lifecycle.report import summary_tables, views
from lifecycle.report.chart import chart
from lifecycle.report.text import clipped, safe, show_time

_GROUPS = 25
_CHARTED = 10  # of each kind of concern


def job_page(log: Log, *, note: str | None = None) -> str:
    """Return one job's postmortem. Mask the log first."""
    lines = list(abridged(story(log)))
    return _environment().get_template("job.html").render(job=log.job, lines=lines, note=note)


def summary_page(
    summary: Summary, source: str, remarks: Sequence[str] = (), *, secrets: bool = False
) -> str:
    return (
        _environment()
        .get_template("summary.html")
        .render(
            summary=summary,
            source=source,
            remarks=remarks,
            kinds=[k for k in summary.concerns.kinds(summary.now, secrets=secrets) if k.jobs],
            breakdowns=summary_tables.breakdowns(summary, _GROUPS),
            named=summary_tables.named_jobs(summary, secrets=secrets),
            charted=_CHARTED,
        )
    )


def _visible(value: object) -> object:
    """Show control characters, which escaping for HTML leaves alone: one can reverse a line."""
    return safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("lifecycle.report"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "chart": chart,
        "headline": headline,
        "summary_tables": summary_tables,
        "views": views,
    }
    environment.filters |= {"time": show_time, "clipped": clipped}
    return environment
