"""Times in the reader's own zone."""

from datetime import datetime


def local(at: datetime) -> datetime:
    try:
        return at.astimezone()
    except (OverflowError, ValueError, OSError):  # at either end of the calendar
        return at
