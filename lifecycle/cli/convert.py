"""`lifecycle convert`: print a Galaxy job_conf as a policy."""

import json
import tomllib

import click

from lifecycle.cli.options import json_option
from lifecycle.config import load_located, policy_to_toml


@click.command()
@click.argument("file")
@click.option(
    "--default-condition",
    metavar="EXPRESSION",
    help="Galaxy's default_job_resubmission_condition, if FILE is not the galaxy.yml that sets it.",
)
@json_option
def convert(file: str, default_condition: str | None, as_json: bool) -> None:
    """Print a Galaxy job_conf as a policy in TOML.

    FILE is a job_conf.xml, a job_conf.yml, a galaxy.yml that holds or names one, or a policy.
    Warnings, and whatever a policy cannot hold, are listed on standard error.

    \b
    Example:
      lifecycle convert config/job_conf.xml > policy.toml
    """
    located = load_located(file, default_condition=default_condition)
    text = policy_to_toml(located.policy)
    if as_json:
        notes = {"warnings": located.warnings, "omitted": located.omitted}
        click.echo(json.dumps({"policy": tomllib.loads(text), **notes}))
        return
    for warning in located.warnings:
        click.echo(f"warning: {warning}", err=True)
    for omission in located.omitted:
        click.echo(f"note: {omission}", err=True)
    head = "".join(f"# {omission}\n" for omission in located.omitted)
    # TOML is UTF-8, whatever the locale.
    click.echo((f"{head}\n{text}" if head else text).encode(), nl=False)
