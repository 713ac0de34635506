"""`lifecycle init`: write a policy to start from."""

import os
import shlex
import sys
import tomllib
from pathlib import Path

import click

from lifecycle.cli import schedulers
from lifecycle.config import BUILTIN_TEXT, policy_to_toml
from lifecycle.core.errors import LifecycleError
from lifecycle.store.durable import whole_file
from lifecycle.systems import System

_CLUSTER_HEAD = """\
# The queues of this {} cluster, with the built-in rules.
# After an edit, run `lifecycle check` on this file.

"""


@click.command()
@click.argument("file", default="policy.toml", type=click.Path(dir_okay=False, readable=False))
@schedulers.flags("Make destinations of this {} cluster's queues.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
def init(file: str, scheduler: System | None, force: bool) -> None:
    """Write the built-in policy to FILE, for you to edit.

    FILE is policy.toml unless you name another. A name that ends in .yml or .yaml gets YAML,
    and "-" is standard output.

    \b
    Example:
      lifecycle init
      lifecycle run --policy policy.toml -- ./align.sh
    """
    text = _cluster_text(scheduler) if scheduler else BUILTIN_TEXT
    if file.lower().endswith((".yml", ".yaml")):
        import yaml

        text = yaml.safe_dump(tomllib.loads(text), sort_keys=False)
    if file == "-" or _is_standard_output(file):
        click.echo(text, nl=False)
        return
    try:
        with whole_file(Path(file), replace=force and os.path.isfile(file)) as written:
            written.write(text.encode())
    except FileExistsError:
        way_out = "" if force else ", or replace it with --force"
        raise LifecycleError(f"{file} already exists. Name another file{way_out}.") from None
    except OSError as error:
        raise LifecycleError(f"{file} cannot be written: {error.strerror}.") from None
    click.echo(f"Wrote {file}. After an edit, run: lifecycle check {shlex.quote(file)}", err=True)


def _cluster_text(system: System) -> str:
    return _CLUSTER_HEAD.format(system.title) + policy_to_toml(schedulers.load(system).policy())


def _is_standard_output(file: str) -> bool:
    """After `lifecycle init > policy.toml` the file exists, because the shell has just made it."""
    try:
        return os.path.samestat(os.stat(file), os.fstat(sys.stdout.fileno()))
    except OSError:
        return False
