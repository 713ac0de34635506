"""A year of a site's jobs, with as many users and failures as make about 100 match a question."""

from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import chain

import attrs

from benchmarks import workload
from benchmarks.sides import Ours, of_job
from lifecycle import Journal, events
from lifecycle.core.events import Entry
from lifecycle.core.evolve import fold
from lifecycle.core.log import Log

LIVE = 1_000
MATCHES = 100

# Fixed, so that a store that is kept for another day gives the same answers.
END = datetime(2026, 1, 1, tzinfo=UTC)
NIGHT, WEEK, YEAR = timedelta(hours=12), timedelta(days=7), timedelta(days=365)


def load(settled: int, url: str) -> None:
    step = YEAR / settled
    users = max(WEEK // step // MATCHES, 2)
    fails_every = max(NIGHT // step // MATCHES, 2)
    succeeding = [list(chain(*workload.transactions(attempts))) for attempts in (1, 2)]
    live, failing = list(chain(*workload.transactions(1)[:-1])), _failing()

    def log(number: int) -> Log:
        story = succeeding[number % 2] if number % fails_every else failing
        first, *rest = (of_job(entry, number) for entry in (story if number < settled else live))
        created = attrs.evolve(first.event, labels={"user": f"user-{number % users}"})
        at = END - step * max(settled - number, 0)
        entries = [entry._replace(at=at) for entry in (first._replace(event=created), *rest)]
        return Log(fold(entries), entries)

    with closing(Ours(url)) as ours:
        ours.store_all(map(log, range(settled + LIVE)))


def _failing() -> Sequence[Entry]:
    with Journal.open("memory:") as journal:
        steps = workload.run(journal, 0)
        for _ in workload.transactions(1)[:-1]:
            next(steps)
        journal.record(workload.name(0), events.Exited(attempt=1, exit_code=1))
        return journal.history(workload.name(0))
