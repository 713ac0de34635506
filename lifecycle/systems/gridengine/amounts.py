"""Sizes and times as Grid Engine spells them, and the limits that a job asked for."""

import re
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from lifecycle.core.units import MAX_BYTES, MAX_DURATION, Size
from lifecycle.importers.remarks import bad

# The usual names of a limit on memory, the likeliest to be enforced first.
MEMORY_RESOURCES = ("h_vmem", "m_mem_free", "h_rss", "h_data", "mem_free", "virtual_free")

_NUMBER = r"([0-9]{1,20}(?:\.[0-9]{0,20})?)"


class JobLimits(NamedTuple):
    """For the whole job, although Grid Engine's memory and CPU time are for each slot."""

    memory: Size | None = None
    soft_memory: Size | None = None
    walltime: timedelta | None = None
    soft_walltime: timedelta | None = None
    cpu_time: timedelta | None = None
    soft_cpu_time: timedelta | None = None
    gpus: int | None = None


def parse_size(text: str, name: str) -> Size | None:
    """Read 4G or 4.1MB. A unit in lower case counts in thousands, and in upper case in 1,024s."""
    if text.lower() in ("", "infinity"):
        return None
    if match := re.fullmatch(rf"{_NUMBER}([kmgtKMGT]?)[bB]?", text):
        power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
        count = round(float(match[1]) * (1000 if match[2].islower() else 1024) ** power)
        if count <= MAX_BYTES:
            return Size(count) if count else None
    raise bad(name, text, "a size like 4G")


def parse_time(text: str, name: str) -> timedelta | None:
    """Read seconds, or hours:minutes:seconds of which any may be empty."""
    if text.lower() in ("", "infinity"):
        return None
    if match := re.fullmatch(rf"(?:([0-9]{{0,9}}):([0-9]{{0,9}}):)?{_NUMBER}?[sS]?", text):
        hours, minutes, seconds = (float(part or 0) for part in match.groups())
        if (total := (hours * 60 + minutes) * 60 + seconds) <= MAX_DURATION.total_seconds():
            return timedelta(seconds=round(total, 3))
    raise bad(name, text, "a time like 3600 or 1:00:00")


def resource_list(text: str) -> dict[str, str]:
    """Read what follows -l. A name alone means true."""
    pairs = (item.partition("=") for item in re.split(r"[,\s]+", text) if item)
    return {name: value if equals else "true" for name, equals, value in pairs}


@lru_cache(maxsize=4096)
def limits_in(category: str, slots: int) -> JobLimits:
    """Read the hard requests among the options that accounting calls a job's category."""
    hard = re.split(r"(?:^|\s)-soft\s", category)[0]
    asked = resource_list(",".join(re.findall(r"(?:^|\s)-l (\S+)", hard)))
    memory = next((name for name in MEMORY_RESOURCES if name in asked), "")
    sizes = [parse_size(asked.get(name, ""), name) for name in (memory, "s_vmem")]
    times = [parse_time(asked.get(name, ""), name) for name in ("h_rt", "s_rt", "h_cpu", "s_cpu")]
    gpus = asked.get("gpu", "")
    return JobLimits(
        sizes[0] and sizes[0] * slots,
        sizes[1] and sizes[1] * slots,
        times[0] or None,
        times[1] or None,
        min(times[2], MAX_DURATION / slots) * slots if times[2] else None,
        min(times[3], MAX_DURATION / slots) * slots if times[3] else None,
        int(gpus) if re.fullmatch("[0-9]{1,4}", gpus) else None,
    )
