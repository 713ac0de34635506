"""From the options that ``run`` and ``submit`` share to a job."""

import os
import re
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import click
from attrs import frozen

from lifecycle.cli import schedulers
from lifecycle.cli.options import DURATION, SIZE
from lifecycle.config import builtin_policy, load_policy
from lifecycle.core.admit import check_job_id
from lifecycle.core.errors import InvalidFact, LifecycleError, UnknownJob, quoted
from lifecycle.core.job import Job
from lifecycle.core.policy import Policy
from lifecycle.core.templates import escape
from lifecycle.core.units import Size
from lifecycle.journal import Journal
from lifecycle.recorder import creation
from lifecycle.runners.attempt_files import STDIN_WORK
from lifecycle.systems import System

# What follows the command's name is the command's, with or without "--".
COMMAND_LAST = {"allow_interspersed_args": False}


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise click.BadParameter(f"{quoted(text)} is not NAME=VALUE.")
    return name, escape(value)


def _files(flag: str, name: str, help: str) -> Callable[[Any], Any]:
    return click.option(flag, name, multiple=True, metavar="FILE", help=help)


_OPTIONS = [
    click.option("--job", metavar="ID", help="The job's id. Default: a new one."),
    click.option("--policy", metavar="FILE", help="Default: the one that init writes."),
    schedulers.flags("With no --policy, use the {} cluster."),
    click.option("--memory", type=SIZE, metavar="SIZE", help="For the first attempt, like 4GiB."),
    click.option("--walltime", type=DURATION, metavar="DURATION", help="Likewise, like 90min."),
    click.option("--cores", type=click.IntRange(min=1), metavar="N", help="Cores to ask for."),
    click.option("--gpus", type=click.IntRange(min=0), metavar="N", help="GPUs to ask for."),
    click.option("--destination", metavar="NAME", help="A destination or tag of the policy."),
    click.option("--tool", metavar="ID", help="For the policy's tools. Default: COMMAND's name."),
    click.option(
        "--env",
        type=_variable,
        multiple=True,
        metavar="NAME=VALUE",
        help="Set a variable. It is stored: write a secret as '${env:NAME}'.",
    ),
    _files("--input", "inputs", "A file that must exist before an attempt starts."),
    _files("--output", "outputs", "A file that the job fails without."),
    _files("--optional-output", "optional_outputs", "An output that may be missing."),
    click.argument("command", nargs=-1, type=click.UNPROCESSED),
]


def job_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


@frozen(kw_only=True)
class Asked:
    """The options as they were given."""

    job: str | None
    policy: str | None
    scheduler: System | None
    memory: Size | None
    walltime: timedelta | None
    cores: int | None
    gpus: int | None
    destination: str | None
    tool: str | None
    env: tuple[tuple[str, str], ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    optional_outputs: tuple[str, ...]
    command: tuple[str, ...]

    def check(self) -> tuple[str, Policy | None]:
        """Return the id and the policy named, before there is a store to leave behind."""
        if self.command and not self.command[0]:
            raise click.UsageError("The command's name is empty. Is a variable unset?")
        for word in (*self.command, *self.inputs, *self.outputs, *self.optional_outputs):
            _check_word(word)
        if self.scheduler:
            schedulers.require(self.scheduler)
        job_id = self.job
        if job_id is None:
            name = re.sub(r"[^\w.]+", "-", Path(self.command[0]).stem)[:40].strip("-")
            job_id = f"{name or 'job'}-{os.urandom(4).hex()}"
        check_job_id(job_id)
        return job_id, None if self.policy is None else load_policy(self.policy)

    def details(self, journal: Journal, job_id: str, policy: Policy | None) -> dict[str, Any]:
        """Return the arguments of ``Journal.create``. A job that exists keeps its policy."""
        known = existing(journal, job_id)
        if policy is None:
            policy = (known and known.created.policy) or self._default_policy()
        directory = _directory()
        details: dict[str, Any] = {"tool": Path(self.command[0]).name, "command": self.command}
        runners = {destination.runner for destination in policy.destinations}
        for system in (system for system in schedulers.ALL if system.name in runners):
            if script := schedulers.load(system).read_script(self.command, directory, policy):
                details |= {**script.request, "command": script.command}
        for name in ("tool", "memory", "walltime", "cores", "gpus", "destination"):
            if (value := getattr(self, name)) is not None:
                details[name] = value
        env = {**details.get("env", {}), **dict(self.env)}
        if known and STDIN_WORK in known.created.asked.env:
            env[STDIN_WORK] = known.created.asked.env[STDIN_WORK]
        return details | {
            "policy": policy,
            "directory": str(directory),
            "env": env,
            "inputs": self.inputs,
            "outputs": self.outputs,
            "optional_outputs": self.optional_outputs,
        }

    def _default_policy(self) -> Policy:
        return schedulers.load(self.scheduler).policy() if self.scheduler else builtin_policy()


def existing(journal: Journal, job_id: str) -> Job | None:
    try:
        return journal.get(job_id)
    except UnknownJob:
        return None


def create(journal: Journal, job_id: str, details: dict[str, Any], holder: str | None) -> Job:
    try:
        return journal.recorder.create(job_id, creation(**details), holder=holder)
    except InvalidFact as error:
        if existing(journal, job_id) is None:
            raise
        way_out = "Choose another --job, or give --job alone to run to resume that one."
        raise InvalidFact(f"{error}. {way_out}") from None


def _check_word(word: str) -> None:
    if re.search("[\ud800-\udfff]", word):
        raise click.UsageError(
            f"{quoted(os.fsencode(word).decode(errors='replace'))} is not UTF-8, and a job's log "
            "holds only text. Rename the file, or name it in a script."
        )
    number = re.fullmatch(r"(?:.*=)?/(?:dev|proc/self)/fd/(\d+)", word)
    if number and int(number[1]) > 2 and os.path.exists(f"/dev/fd/{number[1]}"):
        raise click.UsageError(
            f"{quoted(word)} is open only in this process, and can be read only once. Put <(...) "
            "inside the job: bash -c 'diff <(a) <(b)'."
        )


def _directory() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise LifecycleError("The current directory has been removed. Change to another.") from None
