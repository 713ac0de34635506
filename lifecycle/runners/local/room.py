"""How much of the machine is taken, by every handler that shares a work directory.

Each live attempt has a link here to its result file, which its supervisor keeps locked. The link's
name says what the attempt was given. So room is free as soon as its attempt ends, however it ends.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from lifecycle.core.request import Resources
from lifecycle.core.units import Size
from lifecycle.runners.local import cgroups


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def machine_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def machine_memory() -> Size:
    installed = Size(psutil.virtual_memory().total)
    return min(installed, cgroups.memory_limit() or installed)


class Room:
    def __init__(self, directory: Path, cores: int, memory: Size) -> None:
        self._directory = directory
        self._cores = cores
        self.memory = memory

    def lacking(self, wanted: Resources) -> str | None:
        """Name what there is too little of. Whatever is alone on the machine has room."""
        if not (taken := list(self._taken())):
            return None
        cores, memory_bytes = (sum(each) for each in zip(_amounts(wanted), *taken, strict=True))
        if cores > self._cores:
            return "cores"
        return "memory" if memory_bytes > self.memory.bytes else None

    @contextmanager
    def door(self) -> Iterator[None]:
        """Let one handler at a time count the room and take from it."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._directory / ".lock").open("ab") as lock:
            _lock_if_soon(lock.fileno())
            yield

    def take(self, token: str, given: Resources, result: Path) -> None:
        cores, memory_bytes = _amounts(given)
        with suppress(FileExistsError):
            (self._directory / f"{cores}_{memory_bytes}_{token}").symlink_to(result)

    def sweep(self) -> None:
        """Forget the attempts that have ended."""
        for link in self._links():
            if not is_locked(link):
                link.unlink(missing_ok=True)

    def _taken(self) -> Iterator[tuple[int, int]]:
        for link in filter(is_locked, self._links()):
            cores, memory_bytes, _ = link.name.split("_", 2)
            yield int(cores), int(memory_bytes)

    def _links(self) -> list[Path]:
        return list(self._directory.glob("[0-9]*_[0-9]*_*"))


def _amounts(resources: Resources) -> tuple[int, int]:
    return resources.cores or 1, resources.memory.bytes if resources.memory else 0


def _lock_if_soon(descriptor: int) -> None:
    """One attempt too many is better than none while a handler is paused inside the door."""
    for _ in range(300):
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        time.sleep(0.01)
