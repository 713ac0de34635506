"""Where a runner's attempts start: its launcher, and the cgroup that the tools can be put in."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lifecycle.handler.waiting import in_words, log
from lifecycle.runners.local import cgroups
from lifecycle.runners.local.launcher import Launcher


class Confinement(NamedTuple):
    launcher: Launcher
    cgroup: Path | None  # None leaves memory to the watchdog
    oom_counter: str | None


def confine(named: Path | None) -> Confinement:
    """Start a launcher where its tools get a real limit, if there is such a place."""
    cgroup = None if cgroups.is_off() else named or cgroups.parent()
    scope = None if cgroups.is_off() else cgroups.scope_command()
    launcher, problem = None, None
    if cgroup:
        launcher = Launcher()
        if not (problem := _trial(launcher, cgroup)):
            return Confinement(launcher, cgroup, None)
    if scope:
        try:
            scoped = Launcher(scope)
        except (OSError, subprocess.TimeoutExpired) as error:
            log.debug("systemd gives no scope: %s", in_words(error))
        else:
            cgroup = named or cgroups.parent(scoped.pid)
            if cgroup and not (problem := _trial(scoped, cgroup)):
                return Confinement(scoped, cgroup, None)
    if named:
        log.warning(
            "%s: the kernel does not let us move a process there (%s). A watchdog limits memory.",
            cgroups.SETTING,
            problem,
        )
    return Confinement(launcher or Launcher(), None, cgroups.oom_counter())


def _trial(launcher: Launcher, parent: Path) -> str | None:
    """A move needs leave to write to the cgroup that holds both the old one and the new."""
    trial = parent / f"lifecycle-trial-{os.urandom(6).hex()}"
    try:
        trial.mkdir()
        return launcher.ask({"join": str(trial)})
    except OSError as error:
        return in_words(error)
    finally:
        with suppress(OSError):
            trial.rmdir()
