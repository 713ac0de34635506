"""What is public has to work for ever. surface.txt only grows, and only on purpose."""

import inspect
from pathlib import Path

import click
import pytest

import lifecycle
from lifecycle import actions, events, testing
from lifecycle.cli.main import cli

HERE = Path(__file__).parent
NOT_BUILT_BY_USERS = (
    "Attempt",
    "Event",
    "Fact",
    "Job",
    "Journal",
    "Obligation",
    "Request",
    "Runner",
)
JOB = """
    id tool observed policy created phase reason settled attempts destination next_request
    retries_left cleanup_owed due wake_at variables
"""


def commands_of(group):
    if not isinstance(group, click.Group):
        return {"": group}
    context = click.Context(group)
    return {name: group.get_command(context, name) for name in group.list_commands(context)}


COMMANDS = commands_of(cli)


def spelled(function):
    """Give the arguments as a caller depends on them: name, order, and whether each is needed."""
    words = []
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind is argument.KEYWORD_ONLY and not any("*" in word for word in words):
            words.append("*")
        star = {argument.VAR_POSITIONAL: "*", argument.VAR_KEYWORD: "**"}.get(argument.kind, "")
        if name != "self" and not name.startswith("_"):
            words.append(f"{star}{name}{'' if argument.default is argument.empty else '='}")
    return f"({', '.join(words)})"


def surface():
    for module in (lifecycle, events, actions, testing):
        for name in module.__all__:
            it = getattr(module, name)
            plain = not callable(it) or name in NOT_BUILT_BY_USERS
            plain = plain or (inspect.isclass(it) and issubclass(it, str | Exception))
            yield f"{module.__name__}.{name}{'' if plain else spelled(it)}"
    for owner in (lifecycle.Journal, lifecycle.Handler, lifecycle.Runner, lifecycle.Destination):
        for name, method in inspect.getmembers(owner, inspect.isroutine):
            if not name.startswith("_"):
                yield f"{owner.__name__}.{name}{spelled(method)}"
    for name, command in COMMANDS.items():
        for sub, each in commands_of(command).items():
            options = [o for p in each.params if isinstance(p, click.Option) for o in p.opts]
            yield " ".join(filter(None, ["$", name, sub, *options]))


def test_the_surface_is_the_one_that_is_promised():
    assert list(surface()) == (HERE / "surface.txt").read_text().splitlines()


def test_the_reference_names_what_is_exported_and_what_a_job_has():
    page = (HERE.parent / "docs/reference/api.md").read_text()
    with lifecycle.Journal.open("memory:") as journal:
        job = journal.observe("1")
    assert [name for name in JOB.split() if not hasattr(job, name)] == []
    assert [name for name in (*lifecycle.__all__, *JOB.split()) if f"`{name}" not in page] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_commands_help_has_an_example(name):
    assert f"lifecycle {name}" in COMMANDS[name].help.partition("Example")[2]
