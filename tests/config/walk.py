"""Takes a job through a list of failures under a policy, as a runner would."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from lifecycle import Journal, events

JOB_CONFS = Path(__file__).parent / "job_confs"


class Walk(NamedTuple):
    destinations: list
    delays: list  # in seconds, before each attempt
    failed: bool

    @property
    def path(self):
        return [destination.id for destination in self.destinations]


def walk(policy, failures, *, start=None, tool="hog", mappers=None):
    """A failure is a cause, perhaps with the seconds that the attempt ran: "oom", "unknown:90"."""
    now = datetime(2030, 1, 1, tzinfo=UTC)
    with Journal.open("memory:", clock=lambda: now, mappers=mappers) as journal:
        journal.create("1", policy, tool=tool, destination=start)
        job, delays = journal.map("1"), [0]
        for attempt, failure in enumerate(failures, 1):
            if job.phase != "mapped":
                break
            cause, _, seconds = failure.partition(":")
            submitted = events.Submitted(attempt=attempt, external_id=f"x{attempt}")
            journal.record("1", submitted, events.Started(attempt=attempt))
            now += timedelta(seconds=int(seconds or 0))
            job = journal.record("1", _ending(cause, attempt))
            if job.phase == "failed":
                break
            delays.append(((job.wake_at or now) - now).total_seconds())
            now += timedelta(seconds=delays[-1])
            job = journal.map("1")
    return Walk([attempt.destination for attempt in job.attempts], delays, job.phase == "failed")


def _ending(cause, attempt):
    match cause:
        case "oom":
            return events.OutOfMemory(attempt=attempt)
        case "walltime":
            return events.WalltimeExceeded(attempt=attempt)
        case "tool_error":
            return events.Exited(attempt=attempt, exit_code=1)
    return events.Aborted(attempt=attempt, cause=cause)
