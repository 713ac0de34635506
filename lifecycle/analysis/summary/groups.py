"""What a summary can be grouped by, and the tallies of one such grouping."""

from collections.abc import Callable
from functools import lru_cache

from lifecycle.analysis.local_time import local
from lifecycle.analysis.summary.tally import Tally
from lifecycle.core.rows import JobRow, from_us

# Job names make as many "tools" as there are jobs. Names past this many share one row.
MAX_GROUPS = 10_000

ALWAYS = ("tool", "destination", "node")
PERIODS = {"day": "%Y-%m-%d", "week": "%G-W%V"}
LABEL_PREFIX = "label:"  # for a label that is called "day" or the like

_QUARTER_HOUR_US = 900_000_000  # every time zone's day begins on one


class Groups(dict[str, Tally]):
    """Tallies by name. Each is exact, since a name is admitted when first seen or never."""

    def __init__(self) -> None:
        self.others = Tally()
        self.title: Callable[[str], str] = str
        self.failures_first = False

    def __missing__(self, name: str) -> Tally:
        return self.others if len(self) >= MAX_GROUPS else self.setdefault(name, Tally())

    def ranked(self) -> list[tuple[str, Tally]]:
        """Return the groups that waste most first: memory, then cores, then attempts."""

        def rank(group: tuple[str, Tally]) -> tuple[object, ...]:
            name, tally = group
            # Rounded, since the last digits of a sum depend on its order.
            wasted = (-round(hours.wasted, 6) for hours in (tally.memory, tally.cores))
            failed = -tally.failed_attempts
            return failed if self.failures_first else 0, *wasted, failed, -tally.attempts, name

        return sorted(((self.title(key), tally) for key, tally in self.items()), key=rank)


def label_of(key: str) -> str | None:
    """Return the label that a grouping's key means, if it means one."""
    return None if key in ALWAYS or key in PERIODS else key.removeprefix(LABEL_PREFIX)


def namer(key: str) -> Callable[[JobRow], str]:
    """Return what names a job's group under a label or a period; "" where the job has none."""
    if (label := label_of(key)) is not None:
        return lambda row: row.labels.get(label, "")

    @lru_cache(maxsize=1_024)
    def period(quarter_hour: int) -> str:
        return local(from_us(quarter_hour * _QUARTER_HOUR_US)).strftime(PERIODS[key])

    return lambda row: "" if row.created_us is None else period(row.created_us // _QUARTER_HOUR_US)
