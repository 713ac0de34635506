"""From the options that ``run`` and ``submit`` share to a job."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import click
from attrs import frozen

from lifecycle.cli import handling, schedulers
from lifecycle.cli.options import DURATION, SIZE
from lifecycle.config import builtin_policy, load_policy
from lifecycle.core.admit import check_job_id
from lifecycle.core.errors import InvalidFact, JobExists, LifecycleError, UnknownJob, quoted
from lifecycle.core.events import Created
from lifecycle.core.job import Job
from lifecycle.core.policy import Policy
from lifecycle.core.templates import escape
from lifecycle.core.units import Size
from lifecycle.core.vocabulary import Phase
from lifecycle.handler.waiting import in_words, log
from lifecycle.journal import Journal
from lifecycle.new_jobs import creation
from lifecycle.runners import environment
from lifecycle.runners.attempt_files import STDIN_WORK, make_folder
from lifecycle.systems import System

# What follows the command's name is the command's, with or without "--".
COMMAND_LAST = {"allow_interspersed_args": False}


Details = dict[str, Any]  # the arguments of `creation`


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise click.BadParameter(f"{quoted(text)} is not NAME=VALUE.")
    return name, value


def _variable(text: str) -> tuple[str, str]:
    name, value = _pair(text)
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
    click.option(
        "--label", "labels", type=_pair, multiple=True, metavar="KEY=VALUE", help="For filters."
    ),
    click.option(
        "--input-size", type=SIZE, metavar="SIZE", help="Default: that of the --input files."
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
    input_size: Size | None
    env: tuple[tuple[str, str], ...]
    labels: tuple[tuple[str, str], ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    optional_outputs: tuple[str, ...]
    command: tuple[str, ...]

    def check(self, listing: Path | None = None) -> tuple[str, Policy | None]:
        """Return the id and the policy named, before there is a store to leave behind."""
        if self.command and not self.command[0]:
            raise click.UsageError("The command's name is empty. Is a variable unset?")
        for word in (*self.command, *self.inputs, *self.outputs, *self.optional_outputs):
            _check_word(word)
        if self.scheduler:
            schedulers.require(self.scheduler)
        job_id = self.job
        if job_id is None:
            name = re.sub(r"[^\w.]+", "-", Path(listing or self.command[0]).stem)[:40].strip("-")
            job_id = f"{name or 'job'}-{os.urandom(4).hex()}"
        check_job_id(job_id)
        return job_id, None if self.policy is None else load_policy(self.policy)

    def details(self, journal: Journal, job_id: str, policy: Policy | None) -> Details:
        """A job or an array that exists keeps its policy."""
        if policy is None:
            known = existing(journal, job_id) or next(
                iter(journal.recorder.order.tasks(job_id)), None
            )
            policy = (known and known.created.policy) or self._default_policy()
        directory = _directory()
        tool = Path(self.command[0]).name if self.command else ""
        details: Details = {"tool": tool, "command": self.command}
        names = ("tool", "memory", "walltime", "cores", "gpus", "destination", "input_size")
        given = {name: value for name in names if (value := getattr(self, name)) is not None}
        job_of = partial(_job_behind, journal)
        runners = {destination.runner for destination in policy.destinations if self.command}
        for system in (system for system in schedulers.ALL if system.name in runners):
            read = schedulers.load(system).read_script
            if script := read(self.command, directory, policy, given=given, job_of=job_of):
                details |= {**script.request, "command": script.command}
        details |= given
        return details | {
            "policy": policy,
            "directory": str(directory),
            "env": {**details.get("env", {}), **dict(self.env)},
            "labels": dict(self.labels),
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


def _job_behind(journal: Journal, external_id: str) -> str | None:
    """Return our job or array that a scheduler knows by this id. It soon forgets ended ones."""
    if job := journal.find(external_id=external_id):
        return job.id
    for job in chain(journal.unsettled(), journal.jobs(since=journal.now() - timedelta(days=1))):
        if any((it.external_id or "").startswith(f"{external_id}_") for it in job.attempts):
            return job.created.array
    return None


def create(
    journal: Journal, jobs: Mapping[str, Details], work: Path | None, holder: str | None = None
) -> None:
    """Create all the jobs or none. With *work*, they get this process's environment."""
    known = {id: job for id in jobs if (job := existing(journal, id))}
    store = journal.recorder.store.name
    files = {id: environment.path_for(work, store, id) for id in jobs if work and id not in known}
    if work and files and not _save_environment(journal, work, list(files.values())):
        files = {}
    try:
        created = {id: _creation(it, known.get(id), files.get(id)) for id, it in jobs.items()}
        journal.recorder.create_all(created, holder=holder)
    except LifecycleError as error:
        for id, file in files.items():
            if not existing(journal, id):
                file.unlink(missing_ok=True)
        if not isinstance(error, JobExists):
            raise
        way_out = "Choose another --job, or give --job alone to run to resume that one."
        raise InvalidFact(f"{error}. {way_out}") from None
    if work:
        renew_environment(journal, work, known.values())


def renew_environment(journal: Journal, work: Path, jobs: Iterable[Job]) -> None:
    """Give this process's environment to those of the jobs that may run again."""
    unfinished = (job for job in jobs if job.phase is not Phase.SUCCEEDED)
    if files := list(filter(None, map(environment.path_of, unfinished))):
        _save_environment(journal, work, files)


def _save_environment(journal: Journal, work: Path, files: Sequence[Path]) -> bool:
    try:
        str(work).encode()
        handling.make_work(journal, work)
        make_folder(files[0].parent)
        environment.save(files)
    except (OSError, UnicodeEncodeError) as error:
        log.warning("a handler will use its own environment, not this one: %s", in_words(error))
        return False
    return True


def _creation(details: Details, known: Job | None, environment_file: Path | None) -> Created:
    """Where a job's input and environment are kept is no reason for a repeat to differ."""
    env = dict(details["env"])
    if known:
        kept = (STDIN_WORK, environment.VARIABLE)
        env |= {name: text for name, text in known.created.asked.env.items() if name in kept}
    elif environment_file:
        env[environment.VARIABLE] = escape(str(environment_file))
    details = details | {"env": env}
    return creation(**details)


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
