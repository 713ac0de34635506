"""The page to share: one file, with no script and nothing to fetch."""

from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from lifecycle.analysis.explain import headline
from lifecycle.analysis.explain_story import abridged, story
from lifecycle.analysis.summary import Summary, needs_a_look
from lifecycle.core.log import Log
from lifecycle.core.wording import counted
from lifecycle.report import summary_tables, views
from lifecycle.report.chart import chart
from lifecycle.report.summary_charts import failure_chart, memory_chart
from lifecycle.report.text import clipped, safe, show_time

_GROUPS = 25
_NAMED = 20
_WORST = 10
_CHARTED = 10  # of each kind of concern


def job_page(log: Log, *, note: str | None = None) -> str:
    """Return one job's postmortem. Mask the log first."""
    lines = list(abridged(story(log)))
    return environment().get_template("job.html").render(job=log.job, lines=lines, note=note)


def summary_page(
    summary: Summary, source: str, remarks: Sequence[str] = (), top: int | None = None
) -> str:
    rows = top or (None if summary.by else _GROUPS)
    return (
        environment()
        .get_template("summary.html")
        .render(
            summary=summary,
            source=source,
            remarks=remarks,
            kinds=[kind for kind in needs_a_look(summary) if kind.found],
            memory=memory_chart(summary, top or _GROUPS),
            failures=failure_chart(summary),
            worst=list(summary.worst.logs(summary.read, _WORST)),
            breakdowns=summary_tables.breakdowns(summary, rows),
            named=summary_tables.named_jobs(summary, _NAMED),
            charted=_CHARTED,
        )
    )


def _visible(value: object) -> object:
    """Show control characters, which escaping for HTML leaves alone: one can reverse a line."""
    return safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def environment() -> Environment:
    jinja = Environment(
        loader=PackageLoader("lifecycle.report"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals |= {
        "chart": chart,
        "headline": headline,
        "tables": summary_tables,
        "counted": counted,
        "views": views,
    }
    jinja.filters |= {"time": show_time, "clipped": clipped}
    return jinja
