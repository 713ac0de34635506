"""Start Pulsar as its own scripts do, once the journal has been put in place."""

from importlib import import_module

import click

from lifecycle.core.errors import LifecycleError
from lifecycle.integrations.pulsar import host

_SCRIPTS = {"serve": "pulsar.scripts.serve", "main": "pulsar.main"}


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("script", type=click.Choice(list(_SCRIPTS)))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def main(context: click.Context, script: str, arguments: tuple[str, ...]) -> None:
    """Run pulsar-serve or pulsar-main, with staging retries that come from the journal.

    ARGUMENTS go to that script.

    \b
    Examples:
      lifecycle-pulsar serve server.ini
      lifecycle-pulsar main --app_conf_path app.yml
    """
    try:
        host.check()
        from lifecycle.integrations.pulsar.manager import JournalledManager

        host.install(JournalledManager)
        context.exit(import_module(_SCRIPTS[script]).main(list(arguments)) or 0)
    except LifecycleError as error:
        click.echo(f"lifecycle-pulsar: {error}", err=True)
        context.exit(2)
