"""lifecycle hook"""

from collections.abc import Iterator
from pathlib import Path

import click

from lifecycle import Journal, systems
from lifecycle.core.wording import counted
from lifecycle.hooks import forward as forwarding
from lifecycle.hooks.command import config_option
from lifecycle.hooks.settings import load_settings
from lifecycle.hooks.spool import Spool
from lifecycle.report.text import safe


class _HookCommands(click.Group):
    """Loads no more systems than it must, since a job waits for each of its hooks."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [str(command.name) for command in self._all()]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return next((command for command in self._all() if command.name == cmd_name), None)

    def _all(self) -> Iterator[click.Command]:
        for system in systems.offering("hooks"):
            yield from system.load("hooks")
        yield forward


@click.group(cls=_HookCommands)
def hook() -> None:
    """Pair each set-up on a compute node with its clean-up, from a scheduler's hooks.

    \b
    Example:
      lifecycle hook forward --config hooks.toml
    """


@click.command()
@config_option
def forward(config: Path) -> None:
    """Send this node's reports to the store now.

    Every hook does so in the background. Run this to try a new node's way to the store, or before
    you reinstall a node. The exit status is 1 if anything is left unsent.

    \b
    Example:
      lifecycle hook forward
    """
    settings = load_settings(config)
    Journal.open(settings.store).close()
    spools = Spool.all_under(settings.spool)
    problems = [line for spool in spools for line in forwarding.forward(spool, settings.store)]
    for problem in problems:
        click.echo(f"Not sent: {safe(problem)}", err=True)
    if problems:
        raise click.exceptions.Exit(1)
    jobs = counted(sum(len(spool.ids()) for spool in spools), "job")
    click.echo(f"The store is up to date. This node still follows {jobs}.")
