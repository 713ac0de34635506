"""The words that the rest is written in, and the limits on a job."""

from enum import StrEnum

MAX_ID_LENGTH = 256
MAX_ATTEMPTS = 1_000
MAX_FILES = 100_000
MAX_OBLIGATIONS = 100_000
MAX_EARLIER = 10_000  # names that one job comes after


class Phase(StrEnum):
    NEW = "new"
    BLOCKED = "blocked"
    MAPPED = "mapped"
    STAGING_IN = "staging_in"
    SUBMITTING = "submitting"
    QUEUED = "queued"
    RUNNING = "running"
    STAGING_OUT = "staging_out"
    BACKOFF = "backoff"
    CANCELLING = "cancelling"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Cause(StrEnum):
    """Why an attempt failed."""

    OOM = "oom"
    WALLTIME = "walltime"
    PREEMPTED = "preempted"
    NODE_LOST = "node_lost"
    ABORTED = "aborted"
    REJECTED = "rejected"
    TOOL_ERROR = "tool_error"
    STAGING = "staging"
    UNKNOWN = "unknown"


class Result(StrEnum):
    """The outcomes of an attempt that are not failures."""

    SUCCEEDED = "succeeded"
    CANCELLED = "cancelled"


Outcome = Cause | Result

# What Galaxy calls unknown_error: the system ended the attempt, and no limit was the reason.
SYSTEM_CAUSES = frozenset({Cause.PREEMPTED, Cause.NODE_LOST, Cause.ABORTED, Cause.UNKNOWN})


class Direction(StrEnum):
    IN = "in"
    OUT = "out"


class StageFault(StrEnum):
    MISSING = "missing"
    TRANSFER = "transfer"
    REFUSED = "refused"


class Preemptible(StrEnum):
    """Which kind of node a job may use."""

    EITHER = "either"
    NEVER = "never"
    ONLY = "only"
