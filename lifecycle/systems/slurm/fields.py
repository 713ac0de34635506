"""How Slurm spells sizes, times and lists of nodes. A value that says nothing reads as None."""

import re
from functools import lru_cache
from itertools import product
from math import ceil, prod

from lifecycle.core.units import MAX_BYTES, MAX_DURATION

NO_NODES = "None assigned"
MAX_NODES = 20_000
_MAX_TASKS = 4_000_001  # the highest MaxArraySize

_MEMORY = re.compile(r"([0-9]{1,19}(?:\.[0-9]{0,9})?)([kmgtp]?)i?b?([nc]?)\??", re.IGNORECASE)
_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})(?:\.[0-9]{1,6})?")
_NAME = re.compile(r"(?:[^,\[]|\[[^\]]*+\]?)++")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_TASKS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")


@lru_cache(maxsize=4096)
def parse_memory(text: str, *, bare: int = 1, nodes: int = 1, cpus: int = 1) -> int | None:
    """Return the bytes in 1.50G, or in the 4Gn (a node) and 500Mc (a CPU) of Slurm before 21.08.

    A number with no unit counts *bare* bytes: MaxRSS is in bytes, a request in mebibytes.
    """
    if not (match := _MEMORY.fullmatch(text)):
        return None
    number, unit, per = match.groups()
    scale: int = 1024 ** ("kmgtp".index(unit.lower()) + 1) if unit else bare
    count = ceil(float(number) * scale) if "." in number else int(number) * scale
    count *= {"n": nodes, "c": cpus}.get(per.lower(), 1)
    return count if count <= MAX_BYTES else None


@lru_cache(maxsize=4096)
def parse_seconds(text: str) -> int | None:
    """Read a time as sbatch does: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. UNLIMITED is None."""
    if not (match := _TIME.fullmatch(text)):
        return None
    days, clock = match[1], match[2].split(":")
    units = (3600, 60, 1) if days or len(clock) == 3 else (60, 1)
    seconds = int(days or 0) * 86_400 + sum(int(n) * u for n, u in zip(clock, units, strict=False))
    return seconds if seconds <= MAX_DURATION.total_seconds() else None


@lru_cache(maxsize=4096)
def expand_nodes(text: str) -> tuple[str, ...]:
    """Name each node in n[01-03,7],gpu1. A list that is cut short, or vast, stays one name."""
    if text in ("", NO_NODES, "(null)", "None") or text.startswith("None a"):
        return ()
    nodes: list[str] = []
    for name in _NAME.findall(text):
        pieces = re.split(r"\[([^\[\]]*)\]", name)
        choices = [_numbers(piece) if odd % 2 else [piece] for odd, piece in enumerate(pieces)]
        if "[" in pieces[-1] or not 0 < prod(map(len, choices)) <= MAX_NODES - len(nodes):
            return (text,)
        nodes += map("".join, product(*choices))
    return tuple(nodes)


def array_indices(text: str) -> list[int]:
    """Read 1-9:2,12%4, with or without brackets. What is cut short or vast is left out."""
    parts = (_TASKS.fullmatch(part) for part in text.strip("[]").partition("%")[0].split(","))
    spans = (range(int(it[1]), int(it[2] or it[1]) + 1, int(it[3] or 1)) for it in parts if it)
    return sorted({index for span in spans if len(span) <= _MAX_TASKS for index in span})


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        if not (match := _RANGE.fullmatch(part)):
            return []
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(numbers) + len(span) > MAX_NODES:
            return []
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers
