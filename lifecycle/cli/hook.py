"""lifecycle hook"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from time import monotonic

import click

from lifecycle.cli.options import DURATION
from lifecycle.core.wording import counted
from lifecycle.hooks import forward as forwarding
from lifecycle.hooks.node import Node
from lifecycle.hooks.settings import load_settings
from lifecycle.hooks.shell import PATH
from lifecycle.hooks.spool import Spool
from lifecycle.report.text import safe
from lifecycle.systems.pbs.hooks import serve

_config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    default="/etc/lifecycle/hooks.toml",
    metavar="FILE",
    help="The site's pairs of commands. Default: /etc/lifecycle/hooks.toml.",
)


@click.group()
def hook() -> None:
    """Pair each set-up on a PBS or Slurm node with its clean-up.

    \b
    Example:
      lifecycle hook script > lifecycle.py    # for PBS's qmgr
      lifecycle hook slurm prolog             # in Slurm's Prolog
    """


@hook.command()
@_config_option
def script(config: Path) -> None:
    """Print the hook script for PBS.

    The pairs are checked first. The script calls this installation of lifecycle and reads this
    file, so each must have the same path on every node.

    \b
    Example:
      lifecycle hook script > lifecycle.py
      qmgr -c 'import hook lifecycle application/x-python default lifecycle.py'
    """
    load_settings(config)
    program = Path(sys.argv[0]).absolute()
    start = [str(program)] if program.name == "lifecycle" else [sys.executable, "-Pm", "lifecycle"]
    click.echo(serve.script([*start, "hook", "pbs", f"--config={config.absolute()}"]), nl=False)


@hook.command(hidden=True)
@_config_option
def pbs(config: Path) -> None:
    """Serve the event that the hook script describes on standard input."""
    told = serve.Told.parse(sys.stdin.buffer.read())
    with _serving(config, told.node, told.deadline, sweeping=not told.job) as node:
        refusal = serve.serve(node, told)
    click.echo(json.dumps({"then": refusal.then, "why": safe(refusal.why)} if refusal else {}))


@hook.command()
@click.argument("event", type=click.Choice(["prolog", "epilog", "sweep"], case_sensitive=False))
@_config_option
@click.option(
    "--timeout",
    type=DURATION,
    default="45s",
    metavar="DURATION",
    help="The time for all the commands together. Default: 45s.",
)
def slurm(event: str, config: Path, timeout: timedelta) -> None:
    """Serve Slurm's Prolog, Epilog or HealthCheckProgram.

    The exit status is 1 if a set-up failed. A clean-up that fails stays owed, and is tried again
    by the sweep.

    \b
    Example:
      lifecycle hook slurm prolog
      SLURMD_NODENAME=n4 lifecycle hook slurm sweep
    """
    from lifecycle.systems.slurm import prolog as slurm  # PBS's hooks need not pay for loading it

    os.environ.setdefault("PATH", PATH)  # slurmd sets none
    name = os.environ.get("SLURMD_NODENAME") or os.uname().nodename.partition(".")[0]
    deadline = monotonic() + timeout.total_seconds()
    with _serving(config, name, deadline, sweeping=event == "sweep") as node:
        if event == "sweep":
            slurm.sweep(node)
        elif event == "epilog":
            slurm.epilog(node, os.environ)
        elif refusal := slurm.prolog(node, os.environ):
            node.remarks.append(refusal.why)
            raise click.exceptions.Exit(1)


@hook.command()
@_config_option
def forward(config: Path) -> None:
    """Send this node's news to the store now.

    Every hook does so in the background. Run this to try a new node's way to the store, or before
    you reinstall a node. The exit status is 1 if anything is left unsent.

    \b
    Example:
      lifecycle hook forward
    """
    settings = load_settings(config)
    forwarding.reach(settings.store)
    spools = Spool.all_under(settings.spool)
    problems = [line for spool in spools for line in forwarding.forward(spool, settings.store)]
    for problem in problems:
        click.echo(f"Not sent: {safe(problem)}", err=True)
    if problems:
        raise click.exceptions.Exit(1)
    jobs = counted(sum(len(spool.ids()) for spool in spools), "job")
    click.echo(f"The store is up to date. This node still follows {jobs}.")


@contextmanager
def _serving(config: Path, name: str, deadline: float, *, sweeping: bool) -> Iterator[Node]:
    node = Node(load_settings(config), name, deadline)
    try:
        yield node
    finally:
        for remark in node.remarks + (forwarding.last_problems(node.spool) if sweeping else []):
            click.echo(safe(remark), err=True)
        forwarding.forward_in_background(node.spool, node.settings.store)
