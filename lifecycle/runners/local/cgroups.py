"""Memory cgroups, of either version, where this process may make them."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lifecycle.core.errors import LifecycleError
from lifecycle.core.units import Size

SETTING = "LIFECYCLE_CGROUP"


def parent() -> Path | None:
    """Return the cgroup below which attempts get theirs, or None if the watchdog has to do.

    Unless told otherwise we stay below our own, so that no attempt escapes the limits on us.
    """
    named = os.environ.get(SETTING, "")
    if named.lower() == "off":
        return None
    if not named:
        return next(filter(_can_limit_memory, _own()), None)
    path = Path(named).absolute()
    with suppress(OSError), (path / "cgroup.subtree_control").open("r+") as controllers:
        controllers.write("+memory")
    if not _can_limit_memory(path):
        raise LifecycleError(
            f"{SETTING}: cannot make memory cgroups in {path}. Name a delegated cgroup that has no "
            'processes of its own, or write "off".'
        )
    return path


def create(path: Path, limit: Size) -> None:
    path.mkdir(exist_ok=True)
    if (path / "memory.max").exists():
        memory, swap, swap_limit = "memory.max", "memory.swap.max", 0
    else:
        memory, swap = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
        swap_limit = limit.bytes
    (path / memory).write_text(str(limit.bytes))
    if (path / swap).exists():  # not on a kernel that does not account for swap
        (path / swap).write_text(str(swap_limit))


def members(path: Path) -> list[int]:
    try:
        return [int(pid) for pid in (path / "cgroup.procs").read_text().split()]
    except FileNotFoundError:
        return []


def remove(path: Path) -> None:
    """A tool may have made cgroups of its own below it."""
    for folder, _, _ in os.walk(path, topdown=False):
        try:
            os.rmdir(folder)
        except OSError as error:
            if error.errno != errno.ENOENT:
                raise


def memory_limit() -> Size | None:
    """Return the tightest limit on this process, which in a container is the machine's size."""
    limits = []
    for own in _own():
        for folder in (own, *own.parents):
            for name in ("memory.max", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):
                    limits.append(Size(int((folder / name).read_text())))
    return min(limits, default=None)


def _can_limit_memory(path: Path) -> bool:
    if not (os.access(path, os.W_OK) and os.access(path / "cgroup.procs", os.W_OK)):
        return False
    if (controllers := path / "cgroup.subtree_control").exists():
        return "memory" in controllers.read_text().split()
    return (path / "memory.limit_in_bytes").exists()


def _own() -> Iterator[Path]:
    """Yield the directories of this process's cgroups that may account for memory."""
    try:
        memberships = Path("/proc/self/cgroup").read_text().splitlines()
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, name = membership.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        for mount in mounts:
            _, _, _, root, mount_point, *_, kind, _, options = mount.split(" ")
            is_v1 = kind == "cgroup" and "memory" in options.split(",")
            if (is_v1 if controllers else kind == "cgroup2") and Path(name).is_relative_to(root):
                yield Path(mount_point, Path(name).relative_to(root))
