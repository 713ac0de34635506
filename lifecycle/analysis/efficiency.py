"""How much of what it was given an attempt used."""

from lifecycle.core.attempt import Attempt
from lifecycle.core.vocabulary import Result


def memory_efficiency(attempt: Attempt) -> float | None:
    peak, given = attempt.ending and attempt.ending.peak_memory, attempt.resources.memory
    return peak.bytes / given.bytes if peak and given and given.bytes else None


def cpu_efficiency(attempt: Attempt) -> float | None:
    used = attempt.ending.cpu_time if attempt.ending else None
    cores, ran = attempt.resources.cores, attempt.time_run
    return used / ran / cores if used is not None and cores and ran else None


def peak_tells_little(attempt: Attempt) -> bool:
    peak, given = attempt.ending and attempt.ending.peak_memory, attempt.resources.memory
    succeeded = attempt.outcome is Result.SUCCEEDED
    return bool(succeeded and peak and given and is_at_request(peak.bytes, given.bytes))


DEFAULT_HEADROOM = 0.2  # how much more than its peak a job is taken to need


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:,.0%}"


def is_at_request(peak_bytes: int, memory_bytes: int) -> bool:
    """Tell whether a success's peak shows only that the request was enough.

    A cgroup's peak counts the file cache, which fills whatever it is given, and so does a JVM.
    """
    return 0.95 * memory_bytes <= peak_bytes <= 1.05 * memory_bytes
