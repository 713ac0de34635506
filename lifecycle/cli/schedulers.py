"""Batch schedulers on the command line. Each in the list of systems has a flag."""

import shutil
from collections.abc import Callable
from typing import Any

import click

from lifecycle.core.errors import LifecycleError
from lifecycle.runners.scheduler import Scheduler
from lifecycle.systems import System, offering

Command = Callable[..., None]

ALL = offering("scheduler")


def flags(help: str) -> Callable[[Command], Command]:
    """Give the command a *scheduler*: the system whose flag was given, or None."""

    def choose(ctx: click.Context, flag: click.Parameter, given: Any) -> None:
        chosen = ctx.params.setdefault("scheduler", None)
        if given and chosen:
            raise click.UsageError(f"Give --{chosen.name} or --{flag.name}, and not both.")
        if given:
            ctx.params["scheduler"] = next(system for system in ALL if system.name == flag.name)

    def add(command: Command) -> Command:
        for system in reversed(ALL):
            command = click.option(
                f"--{system.name}",
                is_flag=True,
                expose_value=False,
                callback=choose,
                help=help.format(system.title),
            )(command)
        return command

    return add


def load(system: System) -> Scheduler:
    scheduler: Scheduler = system.load("scheduler")
    return scheduler


def is_installed(system: System) -> bool:
    return shutil.which(system.submit_command or "") is not None


def require(system: System) -> None:
    if not is_installed(system):
        raise LifecycleError(
            f"--{system.name} needs {system.submit_command}, which is not on PATH. "
            "Run it on a login node."
        )
