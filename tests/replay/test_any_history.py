"""Whatever a log holds, every view of it can be made, and says something of each entry."""

import io
import json
from contextlib import redirect_stdout
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from lifecycle import Destination, events
from lifecycle.analysis.explain import as_of, headline, waits_for
from lifecycle.analysis.explain_story import story
from lifecycle.analysis.summary import Summary
from lifecycle.core.events import Entry
from lifecycle.core.evolve import fold
from lifecycle.core.log import Log
from lifecycle.core.units import Size
from lifecycle.report.as_json import job_to_json
from lifecycle.report.chart import chart
from lifecycle.report.page import job_page, summary_page
from lifecycle.report.postmortem import print_postmortem
from lifecycle.report.summary import print_summary
from lifecycle.report.summary_json import summary_to_json
from lifecycle.report.terminal import Terminal
from lifecycle.testing.strategies import histories
from tests.replay.site import START

fewer = settings(max_examples=settings().max_examples // 3)


def reports(attempt):
    """What a host may say of an attempt, with as little as it may say."""
    sizes = [None, "0B", "1GiB", "12PiB"]
    places = [Destination(id="", resources={"memory": size, "walltime": "0s"}) for size in sizes]
    about = {
        events.Submitted: {"external_id": "1"},
        events.Started: {},
        events.Pending: {},
        events.Exited: {"ok": True, "elapsed": timedelta(0)},
        events.OutOfMemory: {"peak_memory": Size(0), "elapsed": timedelta(hours=1)},
        events.Aborted: {},
        events.Stopped: {},
        events.Acquired: {"resource": ""},
        events.Classified: {"cause": events.Aborted(attempt=1).outcome},
        events.RetryScheduled: {"cause": events.Aborted(attempt=1).outcome},
        events.Succeeded: {},
    }
    return [
        *(kind(attempt=attempt, **fields) for kind, fields in about.items()),
        *(events.Mapped(attempt=attempt, destination=place) for place in places),
    ]


OBSERVED = [
    *(event for attempt in (1, 2, 5) for event in reports(attempt)),
    *(events.Failed(), events.Cancelled(), events.CancelRequested(), events.Reopened()),
    *(events.Blocked(reasons={}), events.Waived(), events.Succeeded()),
]
TIMES = [None, *(START + timedelta(seconds=n) for n in (0, 1, 90, 10**6, -50))]


def check(entries):
    whole = Log(fold(entries), entries)
    for seq in range(1, len(entries) + 1):
        job = as_of(whole, seq).job
        assert job.seq == seq
        assert headline(job).startswith(f"Job {job.id} ")
        assert (waits_for(job, START) is None) == job.settled
    lines = story(whole)
    assert [line.entry for line in lines] == list(entries)
    assert [line for line in lines if line.note.text == line.entry.event.tag] == []
    for lane in chart(whole.job).lanes:
        assert all(0 <= bar.start <= bar.start + bar.length <= 100.001 for bar in lane.bars)
        assert all(0 <= (share or 0) <= 100.001 for share in lane.memory)
    json.dumps(job_to_json(whole, history=True), allow_nan=False)
    summary, terminal = Summary(), Terminal()
    summary.add(whole)
    json.dumps(summary_to_json(summary), allow_nan=False)
    with redirect_stdout(io.StringIO()) as printed:
        print_postmortem(terminal, whole)
        print_summary(terminal, summary)
    for view in (printed.getvalue(), job_page(whole), summary_page(summary, "x")):
        assert "None" not in view


@fewer
@given(histories())
def test_any_governed_history(entries):
    check(entries)


@given(st.lists(st.tuples(st.sampled_from(TIMES), st.sampled_from(OBSERVED)), max_size=8))
def test_any_observed_history_with_gaps_and_stepping_clocks(happened):
    timed = [(None, events.Created()), *happened]
    check([Entry("j", seq, at, "host", event) for seq, (at, event) in enumerate(timed, 1)])
