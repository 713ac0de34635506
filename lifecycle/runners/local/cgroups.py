"""Memory cgroups, of either version, where this process may make them."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lifecycle.core.errors import LifecycleError
from lifecycle.core.units import Size
from lifecycle.runners.supervisor.attempt import oom_counter_in

SETTING = "LIFECYCLE_CGROUP"

_LEAF = "lifecycle-handlers"


def is_off() -> bool:
    return os.environ.get(SETTING, "").lower() == "off"


def named() -> Path | None:
    if is_off() or not os.environ.get(SETTING):
        return None
    path = Path(os.environ[SETTING]).absolute()
    _enable_memory(path)
    if not _can_limit_memory(path):
        raise LifecycleError(
            f"{SETTING}: cannot make memory cgroups in {path}. Name a delegated cgroup that has no "
            'processes of its own, or write "off".'
        )
    return path


def parent(pid: int | None = None) -> Path | None:
    """Return the cgroup below which attempts can get theirs, of ours or of our new scope at *pid*.

    We stay below our own, so that no attempt escapes the limits on us.
    """
    for own in _cgroups_of(pid):
        if own.name == _LEAF:
            own = own.parent
        elif not _can_limit_memory(own) and (pid or _is_delegated(own)):
            _make_way(own)
        if _can_limit_memory(own):
            return own
    return None


def scope_command() -> list[str] | None:
    """Return the command that asks the user's systemd for a cgroup, if we may leave ours for it."""
    manager = f"user@{os.getuid()}.service"
    for own in _cgroups_of(None):
        users = [it for it in own.parents if it.name == f"user-{os.getuid()}.slice"]
        if not users or not _lists_memory(users[0] / manager / "cgroup.controllers"):
            continue  # such as a scheduler's job, whose processes must stay where it put them
        left = [it for it in (own, *own.parents) if users[0] in it.parents and it.name != manager]
        if (program := shutil.which("systemd-run")) and not any(map(_has_limits, left)):
            return [program, "--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes"]
    return None


def oom_counter() -> str | None:
    """Return the file in which the kernel counts its kills in our own cgroup."""
    around = (folder for own in _cgroups_of(None) for folder in (own, *own.parents))
    return next(filter(None, map(oom_counter_in, around)), None)


def create(path: Path, limit: Size) -> None:
    path.mkdir(exist_ok=True)
    if (path / "memory.max").exists():
        memory, swap, swap_limit = "memory.max", "memory.swap.max", 0
    else:
        memory, swap = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
        swap_limit = limit.bytes
    try:
        (path / memory).write_text(str(limit.bytes))
    except OSError:
        path.rmdir()  # or a tool would run in it with no limit
        raise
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
    for own in _cgroups_of(None):
        for folder in (own, *own.parents):
            for name in ("memory.max", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):
                    limits.append(Size(int((folder / name).read_text())))
    return min(limits, default=None)


def _can_limit_memory(path: Path) -> bool:
    if not (os.access(path, os.W_OK) and os.access(path / "cgroup.procs", os.W_OK)):
        return False
    if (controllers := path / "cgroup.subtree_control").exists():
        return _lists_memory(controllers)
    return (path / "memory.limit_in_bytes").exists()


def _lists_memory(controllers: Path) -> bool:
    return controllers.exists() and "memory" in controllers.read_text().split()


def _enable_memory(path: Path) -> None:
    with suppress(OSError), (path / "cgroup.subtree_control").open("r+") as controllers:
        controllers.write("+memory")


def _is_delegated(path: Path) -> bool:
    """systemd marks such a cgroup from version 251 on. Before, it only gave it to the user."""
    with suppress(OSError):
        return os.getxattr(path, "user.delegate") == b"1"
    return path.exists() and path.stat().st_uid == os.geteuid() != path.parent.stat().st_uid


def _make_way(path: Path) -> None:
    """In v2, only a cgroup with no processes of its own can share its memory out."""
    if not _lists_memory(path / "cgroup.controllers"):
        return
    with suppress(OSError):
        (path / _LEAF).mkdir(exist_ok=True)
        for pid in members(path):
            with suppress(ProcessLookupError):
                (path / _LEAF / "cgroup.procs").write_text(str(pid))
    _enable_memory(path)


def _has_limits(path: Path) -> bool:
    limits = (path / name for name in ("memory.max", "memory.high", "cpu.max"))
    return any(it.exists() and not it.read_text().startswith("max") for it in limits)


def _cgroups_of(pid: int | None) -> Iterator[Path]:
    """Yield the directories of a process's cgroups that may account for memory."""
    try:
        memberships = Path(f"/proc/{pid or 'self'}/cgroup").read_text().splitlines()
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
