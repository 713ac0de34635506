"""lifecycle hook script, and the command that this script calls."""

import json
import sys
from importlib.resources import files
from pathlib import Path

import click

from lifecycle.hooks.command import config_option, serving
from lifecycle.hooks.settings import load_settings
from lifecycle.report.text import safe
from lifecycle.systems.pbs.hooks.serve import HookEvent, serve


@click.command()
@config_option
def script(config: Path) -> None:
    """Print the hook script for PBS.

    The script calls this installation of lifecycle and reads this file, so each must have the same
    path on every node. If the file is here too, it is checked first.

    \b
    Example:
      lifecycle hook script > lifecycle.py
      qmgr -c 'import hook lifecycle application/x-python default lifecycle.py'
    """
    if config.exists():
        load_settings(config)
    else:
        click.echo(f"{safe(str(config))} is not on this host, so it was not checked.", err=True)
    program = Path(sys.argv[0]).absolute()
    start = [str(program)] if program.name == "lifecycle" else [sys.executable, "-Pm", "lifecycle"]
    command = ascii([*start, "hook", "pbs", f"--config={config.absolute()}"])
    text = files(__package__).joinpath("hook_script.py").read_text()
    click.echo(text.replace('["lifecycle", "hook", "pbs"]', command, 1), nl=False)


@click.command(hidden=True)
@config_option
def pbs(config: Path) -> None:
    """Serve the event that the hook script describes on standard input."""
    event = HookEvent.parse(sys.stdin.buffer.read())
    with serving(config, event.node, event.deadline, sweeping=not event.job) as node:
        refusal = serve(node, event)
    click.echo(json.dumps({"then": refusal.then, "why": safe(refusal.why)} if refusal else {}))


COMMANDS = (script, pbs)
