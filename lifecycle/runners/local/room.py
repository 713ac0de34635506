"""How much of the machine is taken, by every handler that shares a work directory.

Each live attempt has a link here to its result file, which its supervisor keeps locked. The link's
name says what the attempt was given. So room is free as soon as its attempt ends, however it ends.

Each handler whose next job waits has a ticket, and later jobs get only the room that earlier
tickets leave. A ticket counts while its handler keeps it locked and touches it, so one that has
died or is paused holds nobody up.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import psutil

from lifecycle.core.request import Resources
from lifecycle.core.units import Size
from lifecycle.runners.attempt_files import make_folder
from lifecycle.runners.local import cgroups
from lifecycle.runners.supervisor.files import create, is_locked, lock_if_soon

_TICKET_SECONDS = 5


def machine_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def machine_memory() -> Size:
    installed = Size(psutil.virtual_memory().total)
    return min(installed, cgroups.memory_limit() or installed)


def stall_marker(result: Path) -> Path:
    return result.with_suffix(".stalled")


class _Ticket(NamedTuple):
    holder: object
    path: Path
    file: BinaryIO


class Room:
    def __init__(self, directory: Path, cores: int, memory: Size) -> None:
        self._directory = directory
        self._tickets = directory / "waiting"
        self._cores = cores
        self._ticket: _Ticket | None = None
        self.memory = memory

    def lacking(self, holder: object, wanted: Resources) -> str | None:
        """Get in line, and name what there is too little of.

        Whatever is alone on the machine has room. Attempts that only wait for their pipelines are
        no company, since they may be waiting for this very job.
        """
        ahead = self._ahead_of(holder, wanted)
        alive = [link for link in _entries(self._directory) if is_locked(link)]
        if not ahead and all(stall_marker(link.resolve()).exists() for link in alive):
            return None
        others = [map(int, path.name.split("_")[:2]) for path in (*ahead, *alive)]
        cores, memory_bytes = (sum(each) for each in zip(_amounts(wanted), *others, strict=True))
        if cores > self._cores:
            return "cores"
        return "memory" if memory_bytes > self.memory.bytes else None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Let one handler at a time count the room and take from it."""
        make_folder(self._directory)
        with open(create(self._directory / ".lock"), "rb") as lock:
            # One attempt too many is better than none while a handler is paused with the lock.
            lock_if_soon(lock.fileno(), seconds=3)
            yield

    def take(self, token: str, given: Resources, result: Path) -> None:
        with suppress(FileExistsError):
            (self._directory / _name(given, token)).symlink_to(result)
        self._leave_line()

    def sweep(self) -> None:
        """Forget the attempts that have ended, and the tickets of handlers that have."""
        for path in (*_entries(self._directory), *_entries(self._tickets)):
            if not is_locked(path):
                path.unlink(missing_ok=True)

    def _ahead_of(self, holder: object, wanted: Resources) -> list[Path]:
        with suppress(OSError):  # a full disk costs the job its place in line, and no more
            if self._ticket is None or self._ticket.holder != holder:
                self._get_in_line(holder, wanted)
            assert self._ticket
            os.utime(self._ticket.file.fileno(), (time.time(),) * 2)
        mine = _number(self._ticket.path) if self._ticket else time.monotonic_ns()
        return [it for it in _entries(self._tickets) if _number(it) < mine and _is_current(it)]

    def _get_in_line(self, holder: object, wanted: Resources) -> None:
        self._leave_line()
        make_folder(self._tickets)
        path = self._tickets / _name(wanted, time.monotonic_ns())
        draft = path.with_name(f".{path.name}")  # until it is locked, a sweep would remove it
        file = open(create(draft), "rb")  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)
        self._ticket = _Ticket(holder, draft.rename(path), file)

    def _leave_line(self) -> None:
        if ticket := self._ticket:
            self._ticket = None
            ticket.path.unlink(missing_ok=True)
            ticket.file.close()


def _entries(directory: Path) -> list[Path]:
    try:
        return [directory / name for name in os.listdir(directory) if name[0].isdigit()]
    except FileNotFoundError:
        return []


def _amounts(resources: Resources) -> tuple[int, int]:
    return resources.cores or 1, resources.memory.bytes if resources.memory else 0


def _name(resources: Resources, key: object) -> str:
    cores, memory_bytes = _amounts(resources)
    return f"{cores}_{memory_bytes}_{key}"


def _number(ticket: Path) -> int:
    return int(ticket.name.rpartition("_")[2])


def _is_current(ticket: Path) -> bool:
    try:
        return abs(time.time() - ticket.stat().st_mtime) < _TICKET_SECONDS and is_locked(ticket)
    except FileNotFoundError:
        return False
