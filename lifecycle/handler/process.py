"""Naming a handler's process, so that its neighbours can tell at once when it has died."""

import os
from pathlib import Path

from lifecycle.store.base import Holder


def this_host() -> str:
    return os.uname().nodename


def new_holder(host: str) -> Holder:
    pid = os.getpid()
    process = f"{_pid_space()} {pid} {_started(pid)}"
    return Holder(id=f"{host}:{pid}:{os.urandom(6).hex()}", host=host, process=process)


def is_in_sight(holder: Holder) -> bool:
    """Tell whether we would know at once if the holder died."""
    return holder.process.partition(" ")[0] == _pid_space()


def is_gone(holder: Holder) -> bool:
    """Tell whether a holder on this host has certainly died. If in doubt, its term decides."""
    pid, _, started = holder.process.partition(" ")[2].partition(" ")
    if not (is_in_sight(holder) and pid.isdecimal()):
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return _started(int(pid)) not in (started, "")


def _pid_space() -> str:
    """Containers may share a host's name, and yet not see each other's processes."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return "-"


def _started(pid: int) -> str:
    """Return the start in ticks since boot. psutil's create_time moves when the clock is set."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return ""
    return "dead" if state == b"Z" else fields[18].decode()
