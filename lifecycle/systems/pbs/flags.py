"""The amounts in a list of resources, as qsub's -l takes it, and PBS's other values."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import NamedTuple, TypeVar

from lifecycle.core.units import MAX_BYTES, Size, parse_duration

_T = TypeVar("_T")

TASKS = "Resource_Request_2.0"  # Torque's name for what -L asks for

_WORD_BYTES = 8


class PbsAmounts(NamedTuple):
    """Of the whole job. Each is None if it is not given, or is zero."""

    memory: Size | None
    walltime: timedelta | None
    cores: int | None
    gpus: int | None
    unread: list[str]  # the names of the resources whose values make no sense


def read_amounts(given: Mapping[str, str]) -> PbsAmounts:
    unread = []

    def first(names: str, parse: Callable[[str], _T]) -> _T | None:
        name = next((name for name in names.split() if name in given), None)
        try:
            return parse(given[name]) if name else None
        except (ValueError, OverflowError):
            unread.append(str(name))
            return None

    cores, gpus, memory = first("select nodes", _chunks) or first(TASKS, _tasks) or (0, 0, 0)
    cores = first("ncpus procs", _count) or cores
    memory = first("mem vmem", _bytes) or memory
    memory = memory or (first("pmem pvmem", _bytes) or 0) * (cores or 1)
    size = Size(memory) if 0 < memory <= MAX_BYTES else None
    walltime, gpus = first("walltime", parse_time), first("ngpus", _count) or gpus
    return PbsAmounts(size, walltime or None, cores or None, gpus or None, unread)


def _chunks(text: str) -> tuple[int, int, int]:
    """Add up the cores, GPUs and bytes of 2:ncpus=4:mem=8gb+1:ngpus=1, or of Torque's 2:ppn=4."""
    cores = gpus = memory = 0
    for chunk in text.split("+"):
        parts = chunk.split(":")
        copies = _count(parts[0]) if parts[0].isdigit() else 1
        each = dict(part.partition("=")[::2] for part in parts)
        cores += copies * _count(each.get("ncpus", each.get("ppn", "1")))
        gpus += copies * _count(each.get("ngpus", each.get("gpus", "0")))
        memory += copies * _bytes(each.get("mem", "0"))
    return cores, gpus, memory


def _tasks(text: str) -> tuple[int, int, int]:
    """Add up the same of -L tasks=2:lprocs=4:memory=12GB -L tasks=1:gpus=1."""
    cores = gpus = memory = 0
    for request in re.findall(r"tasks=\S*", text):
        each = dict(part.partition("=")[::2] for part in request.split(":"))
        copies, size = _count(each["tasks"]), each.get("memory", "0")
        cores += 0 if each.get("lprocs") == "all" else copies * _count(each.get("lprocs", "1"))
        gpus += copies * _count(each.get("gpus", "0"))
        memory += copies * _bytes(size + "kb" if size.isdigit() else size)
    return cores, gpus, memory


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text):
        raise ValueError(text)
    return int(text)


def _bytes(text: str) -> int:
    return parse_size(text).bytes


def parse_size(text: str) -> Size:
    """Read 30b, 756960kb, 30GB or 4mw, or raise a ValueError. A bare number is bytes."""
    if text.endswith(("w", "W")):
        return Size.parse(text[:-1] + "b") * _WORD_BYTES
    return Size.parse(text + "b" if text[-1:].isdigit() else text)


def parse_time(text: str) -> timedelta:
    """Read [[HH:]MM:]SS, or raise a ValueError. Torque allows days before the hours."""
    if not re.fullmatch(r"[0-9]*(:[0-9]*){0,3}", text):
        raise ValueError(text)
    terms = list(zip(reversed(text.split(":")), "smhd", strict=False))
    return parse_duration("".join(f"{number or 0}{unit}" for number, unit in reversed(terms)))


def parse_integer(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,9}", text):
        raise ValueError(text)
    return int(text)


def hosts(exec_host: str) -> tuple[str, ...]:
    """Name each host in n1/0*4+n2/0-3+n2/4, or in n1:15002/0, once, the primary first."""
    names = (re.split("[:/]", chunk)[0] for chunk in exec_host.split("+"))
    return tuple(dict.fromkeys(filter(None, names)))
