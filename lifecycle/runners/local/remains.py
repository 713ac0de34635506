"""What a handler does for an attempt whose supervisor is stopped or gone."""

import signal
from contextlib import suppress
from pathlib import Path

import psutil

from lifecycle.runners.local import cgroups
from lifecycle.runners.supervisor.processes import signal_all, tag_of, tag_on

TOKEN_VARIABLE = "LIFECYCLE_TOKEN"


def continue_supervisor(external_id: str | None, token: str) -> None:
    """While it is stopped, nothing enforces the attempt's limits or ends it."""
    with suppress(psutil.Error, ValueError):
        supervisor = psutil.Process(int((external_id or "").rpartition(":")[2]))
        stopped = supervisor.status() == psutil.STATUS_STOPPED
        if stopped and tag_on(supervisor) in (tag_of(token), None):
            supervisor.resume()


def end_remains(token: str, cgroup: Path | None) -> bool:
    """Kill the attempt's processes without its supervisor's help. Tell whether there were any."""
    members, remains = set(cgroups.members(cgroup) if cgroup else ()), []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE and (
                process.pid in members
                or tag_on(process) == tag_of(token)
                or process.environ().get(TOKEN_VARIABLE) == token  # where it could not be tagged
            ):
                remains += [process, *process.children(recursive=True)]
    signal_all(remains, signal.SIGKILL)
    return bool(remains)
