"""An attempt's processes: finding them, measuring them and ending them."""

import hashlib
import os
import resource
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

# A process can leave its parent, its session and its environment behind, but it keeps its limits.
# Linux has not enforced this one since 2.4, so its value can say whose process it is.
_TAG_LIMIT = getattr(psutil, "RLIMIT_LOCKS", None)
_TAG_BITS = 56
_TAG_PREFIX = 0x4C


def tag_of(token: str) -> int:
    digest = hashlib.sha256(token.encode()).digest()[: _TAG_BITS // 8]
    return _TAG_PREFIX << _TAG_BITS | int.from_bytes(digest)


def take_tag(token: str) -> None:
    """Mark this process, and so all that it starts, as the token's."""
    if _TAG_LIMIT is not None:
        with suppress(psutil.Error, OSError, ValueError):  # the hard limit is lower
            process = psutil.Process()
            process.rlimit(_TAG_LIMIT, (tag_of(token), process.rlimit(_TAG_LIMIT)[1]))


def tag_on(process: psutil.Process) -> int | None:
    if _TAG_LIMIT is not None:
        with suppress(psutil.Error, OSError):
            limit: int = process.rlimit(_TAG_LIMIT)[0]
            return limit if limit >> _TAG_BITS == _TAG_PREFIX else None
    return None


def other_limits(wanted: dict[str, int]) -> dict[int, tuple[int, int]]:
    """Return what to set for those soft limits, as far as the hard ones allow them."""
    changes = {}
    for name, soft in wanted.items():
        now, hard = resource.getrlimit(kind := getattr(resource, f"RLIMIT_{name}"))
        if soft != now:
            allowed = hard == resource.RLIM_INFINITY or 0 <= soft <= hard
            changes[kind] = soft if allowed else hard, hard
    return changes


def descendants() -> list[psutil.Process]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # which spares us a look at every process of the machine
        return []
    return psutil.Process().children(recursive=True)


def signal_all(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def total(processes: Iterable[psutil.Process], amount: Callable[[psutil.Process], float]) -> int:
    found = 0.0
    for process in processes:
        with suppress(psutil.Error):
            found += amount(process)
    return int(found)


def resident_bytes(process: psutil.Process) -> int:
    return int(process.memory_info().rss)


def proportional_bytes(process: psutil.Process) -> int:
    with suppress(psutil.AccessDenied, AttributeError):
        return int(process.memory_full_info().pss)
    return resident_bytes(process)


def cpu_milliseconds(process: psutil.Process) -> float:
    return 1_000 * float(sum(process.cpu_times()[:4]))
