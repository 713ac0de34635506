"""A wait between two times, read off a clock that may be set back."""

from datetime import datetime, timedelta
from typing import NamedTuple

# Machines that share a store disagree a little, and a caller's "now" may precede its last write.
_SKEW = timedelta(seconds=5)


class Wait(NamedTuple):
    since: datetime | None  # None for a deadline, which must not pass early either
    until: datetime

    def is_over(self, now: datetime) -> bool:
        """A time before the wait began shows a clock set back, which must not lengthen it."""
        return now >= self.until or (self.since is not None and self.since - now > _SKEW)


def wait_of(length: timedelta, since: datetime | None) -> Wait | None:
    return Wait(since, since + length) if since else None
