"""The entry points: find a command, run it, and turn what went wrong into one line."""

import io
import os
import re
import sys
from importlib import import_module
from typing import NoReturn

import click

from lifecycle.core.errors import LifecycleError, quoted, suggestion
from lifecycle.core.escaping import escaped

# Each is imported only when it is used, since hooks call "record" once for every fact.
_COMMANDS = {
    "run": "run:run",
    "submit": "submit:submit",
    "handler": "handler:handler",
    "wait": "wait:wait",
    "logs": "logs:logs",
    "status": "status:status",
    "replay": "replay:replay",
    "init": "init:init",
    "check": "check:check",
    "tune": "tune:tune",
    "convert": "convert:convert",
    "record": "record:record",
    "cancel": "acts:cancel",
    "reopen": "acts:reopen",
    "waive": "acts:waive",
    "set-policy": "acts:set_policy",
    "hook": "hook:hook",
    "import": "import_:import_",
    "export": "export:export",
    "verify": "upkeep:verify",
    "archive": "upkeep:archive",
}

_BAD_INPUT = 2
_INTERRUPTED = 130
_CLOSED_PIPE = 141


def _load(name: str) -> click.Command:
    module, _, attribute = _COMMANDS[name].partition(":")
    command: click.Command = getattr(import_module(f"lifecycle.cli.{module}"), attribute)
    return command


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if not (cmd_name in _COMMANDS or ctx.resilient_parsing or cmd_name.startswith("-")):
            ctx.fail(f"{quoted(cmd_name)} is not a command. {suggestion(cmd_name, _COMMANDS)}")
        return _load(cmd_name) if cmd_name in _COMMANDS else None


@click.group(cls=_Commands)
@click.version_option(package_name="job-lifecycle")
def cli() -> None:
    """Run jobs through their retries, and explain them afterwards.

    \b
    Example:
      lifecycle run --job align --memory 2GiB -- ./align.sh
      lifecycle replay lifecycle.db align
    """


def main() -> NoReturn:
    _run(cli, "lifecycle")


def replay() -> NoReturn:
    _run(_load("replay"), "replay")


def _run(command: click.Command, name: str) -> NoReturn:
    """Exit with 1 only if a command says so: that status is kept for failed jobs and checks."""
    _fill_closed_streams()
    try:
        with command.make_context(name, sys.argv[1:], help_option_names=["-h", "--help"]) as ctx:
            command.invoke(ctx)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        sys.exit(done.exit_code)
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        _refuse(usage.getvalue().rstrip("\n"))
    except (KeyboardInterrupt, click.Abort):
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        _discard_output()
        sys.exit(_CLOSED_PIPE)
    except LifecycleError as error:
        _fail(str(error))
    except OSError as error:
        _discard_output()
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    sys.exit(0)


def _fill_closed_streams() -> None:
    """Otherwise the store would be opened under a closed stream's number, and be written to."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _discard_output() -> None:
    """Flush what can be, so that Python does not complain at exit about what cannot."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str) -> NoReturn:
    _refuse(f"Error: {message}")


def _refuse(message: str) -> NoReturn:
    """A store's URL may have been given in the wrong place, and be quoted, whole or cut short."""
    message = re.sub(r'(:/+[^\s:/@]*:)(?!PASSWORD@)\S+(?=@|\.\.\.")', r"\1***", message)
    message = re.sub(r'(?i)(\bpassword=)[^\s&")]+', r"\1***", message)
    safe = "\n".join(map(escaped, message.split("\n")))
    click.echo(safe, err=True)
    sys.exit(_BAD_INPUT)
