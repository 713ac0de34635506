"""A job together with the entries that make it."""

from collections.abc import Sequence
from typing import NamedTuple

from lifecycle.core.events import Entry
from lifecycle.core.job import Job


class Log(NamedTuple):
    job: Job
    entries: Sequence[Entry]
