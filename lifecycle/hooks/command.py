"""What every scheduler's hook command shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from lifecycle.hooks import forward
from lifecycle.hooks.node import Node
from lifecycle.hooks.settings import load_settings
from lifecycle.report.text import safe

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    default="/etc/lifecycle/hooks.toml",
    metavar="FILE",
    help="The site's pairs of commands. Default: /etc/lifecycle/hooks.toml.",
)


@contextmanager
def serving(
    config: Path,
    name: str,
    deadline: float,
    *,
    sweeping: bool,
    name_of: forward.NameOf | None = None,
) -> Iterator[Node]:
    node = Node(load_settings(config), name, deadline)
    try:
        yield node
    finally:
        for warning in node.warnings + (forward.last_problems(node.spool) if sweeping else []):
            click.echo(safe(warning), err=True)
        forward.forward_in_background(node.spool, node.settings.store, name_of)
