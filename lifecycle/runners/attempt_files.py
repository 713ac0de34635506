"""An attempt's own directory and environment, for the runners that start a job's command.

    WORK/JOB/ATTEMPT/stdout, stderr   kept
                     TOKEN.claim      a symbolic link to the name of whoever claimed the token; kept
                     TOKEN.result     how the tool ended, in the runner's own format; kept
                     unstaged/        outputs that could not be moved home; kept
                     scratch/         the tool's, until the attempt is released
             stdin/                   the input that `run` was given, until the verdict
             passed-on                how much of the output `run` has passed on

A claim outlives its job, since it is what stops a submission that arrives late.
"""

import errno
import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Self

from attrs import asdict, frozen

from lifecycle.core.actions import Release, Stage
from lifecycle.core.errors import LifecycleError, PolicyError, quoted
from lifecycle.core.events import Acquired, Entry, Released, Staged, StageFailed
from lifecycle.core.job import Job
from lifecycle.core.templates import render, resolve_env
from lifecycle.core.vocabulary import Direction, Phase, StageFault
from lifecycle.runners import environment
from lifecycle.runners.supervisor.files import give_to_owner
from lifecycle.runners.supervisor.stdin import KeptInput

# A job's variable that names the work directory in which its standard input is kept. Through it
# any handler knows that there is an input, even if it cannot find it.
STDIN_WORK = "LIFECYCLE_STDIN_WORK"

_WITHDRAWN = "withdrawn"
_SCRATCH = "scratch:"
_TAIL_BYTES = 4096
_NOT_WORTH_RETRYING = {errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.ENOTEMPTY}


@frozen
class AttemptFiles:
    job: Job
    attempt: int
    directory: Path

    @classmethod
    def of(cls, work: Path, job: Job, attempt: int) -> Self:
        """The log has the last word, so a handler with another *work* finds the same claims."""
        own = Path(_folder_name(job), str(attempt))
        for debt in job.ledger.open.values():
            if debt.attempt == attempt and (scratch := _scratch_in(debt.resource, own)):
                return cls(job, attempt, scratch.parent)
        return cls(job, attempt, work.absolute() / own)

    @staticmethod
    def work_in(history: Sequence[Entry], job: Job, attempt: int) -> Path | None:
        """Return the work directory that the attempt had, also once it has been released."""
        own = Path(_folder_name(job), str(attempt))
        acquired = (it.event for it in reversed(history) if isinstance(it.event, Acquired))
        scratch = next(filter(None, (_scratch_in(it.resource, own) for it in acquired)), None)
        return scratch and scratch.parents[2]

    @property
    def stdout(self) -> Path:
        return self.directory / "stdout"

    @property
    def stderr(self) -> Path:
        return self.directory / "stderr"

    def outputs(self) -> tuple[Path, Path]:
        """Return the tool's stdout and stderr, also where a batch script names files of its own."""
        out, err = (Path(f"{own}.link") for own in (self.stdout, self.stderr))
        out = out if out.is_symlink() else self.stdout
        return out, err if err.is_symlink() and err.resolve() != out.resolve() else self.stderr

    @property
    def scratch(self) -> Path:
        return self.directory / "scratch"

    @property
    def cwd(self) -> Path:
        """Return where the tool starts."""
        return self._job_directory or self.scratch

    @property
    def missing_directory(self) -> bool:
        """Tell whether the job's directory is only its creator's, and is not on this host."""
        created = self.job.created
        return created.directory_implied and not os.path.isdir(created.directory or "")

    def with_directory_note(self, message: str | None) -> str:
        note = f"it runs in scratch, since {self.job.created.directory} is not on this host"
        return f"{message}; {note}" if message else note

    @property
    def stdin(self) -> Path:
        work = self._stdin_work or self.directory.parent.parent
        return Path(work, self.directory.parent.name, "stdin")

    @property
    def began_with_stdin(self) -> bool:
        return bool(self._stdin_work)

    @property
    def has_stdin(self) -> bool:
        return self.began_with_stdin or self.stdin.exists()

    def stdin_redirection(self) -> str:
        """Return the shell's words for the job's input, for a script that has no supervisor.

        If that is not all in one file, the tool gets an input from which every read fails.
        """
        kept = KeptInput(self.stdin)
        source = kept.described() or {}
        if not self.has_stdin or "terminal" in source:
            return ""
        if source.get("start") == 0 and (unchanged := kept.open_file(source)) is not None:
            os.close(unchanged)
            return f"<{shlex.quote(source['file'])}"
        return f"<{shlex.quote(str(kept.data))}" if kept.whole.exists() else "0>/dev/null"

    @property
    def passed_on(self) -> Path:
        return self.directory.parent / "passed-on"

    def claim(self, token: str) -> Path:
        """A script claims its token with ``ln -s ITS-EXTERNAL-ID CLAIM``, atomic on NFS too."""
        return self.directory / f"{token}.claim"

    def result(self, token: str) -> Path:
        return self.directory / f"{token}.result"

    def prepare(self) -> None:
        """Make the directories, and link the inputs into the scratch directory."""
        make_folder(self.scratch)
        for name in filter(_is_below, self.job.files.inputs.keys()):
            link = self.scratch / name
            # Below an input that is a directory, a link would be made in the user's own files.
            if not any((self.scratch / above).is_symlink() for above in PurePath(name).parents):
                link.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(self.home(name))

    def claimant(self, token: str) -> str | None:
        """Return the external id of the submission that has claimed the token, if one has."""
        try:
            claimant = os.readlink(self.claim(token))
        except FileNotFoundError:
            return None
        return None if claimant == _WITHDRAWN else claimant

    def withdraw(self, token: str) -> str | None:
        """Claim the token, so that it can never run. If that is too late, return its claimant."""
        make_folder(self.directory)
        with suppress(FileExistsError):
            self.claim(token).symlink_to(_WITHDRAWN)
        return self.claimant(token)

    def stderr_tail(self) -> str | None:
        return tail_of(self.stderr)

    def environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        scratch = {"LIFECYCLE_SCRATCH": str(self.scratch)}
        return attempt_environment(self.job, self.attempt, environ) | scratch

    def stage(self, action: Stage) -> None:
        """See that an input exists, or that an output is home. Raises OSError."""
        home, written = self.home(action.file), self.scratch / action.file
        in_scratch = (
            action.direction is Direction.OUT and _is_below(action.file) and written.exists()
        )
        # An input that was changed through its link is home already.
        if in_scratch and not (home.exists() and home.samefile(written)):
            _move(written, home)
        home.stat()

    def unstaged(self, name: str) -> Path | None:
        """Return where an output that is still in the scratch directory would be kept."""
        there = _is_below(name) and (self.scratch / name).exists()
        return self.directory / "unstaged" / name if there else None

    def keep_unstaged(self) -> None:
        """The scratch directory may hold the only copy of what a tool has worked long for."""
        attempt = self.job.attempt(self.attempt)
        for (direction, name), transfer in attempt.staging.transfers.items() if attempt else ():
            if direction == Direction.OUT and not transfer.staged and (kept := self.unstaged(name)):
                _move(self.scratch / name, kept)

    def home(self, name: str) -> Path:
        return (self._job_directory or self.directory) / name

    @property
    def _job_directory(self) -> Path | None:
        directory = self.job.created.directory
        return Path(directory) if directory and not self.missing_directory else None

    @property
    def _stdin_work(self) -> str | None:
        template = self.job.created.asked.env.get(STDIN_WORK)
        return template and render(template, {})


class WorkDirectory:
    """The ``acquires``, ``stage`` and ``release`` of a runner whose attempts use AttemptFiles."""

    def __init__(self, work: str | os.PathLike[str]) -> None:
        self._work = Path(work).absolute()
        if re.search("[\ud800-\udfff]", str(self._work)):  # a log holds the path, as text
            raise LifecycleError(f"Cannot keep files in {self._work}: its path is not UTF-8.")

    def files(self, job: Job, attempt: int) -> AttemptFiles:
        return AttemptFiles.of(self._work, job, attempt)

    def acquires(self, job: Job, attempt: int) -> Sequence[Acquired]:
        if job.phase is Phase.STAGING_IN:  # inputs are only looked at until the submission
            return ()
        return [Acquired(attempt=attempt, resource=f"{_SCRATCH}{self.files(job, attempt).scratch}")]

    def stage(self, job: Job, action: Stage) -> Staged | StageFailed:
        files = self.files(job, action.attempt)
        try:
            files.stage(action)
        except OSError as error:
            message = error.strerror or str(error)
            if action.direction is Direction.OUT and (kept := files.unstaged(action.file)):
                message += f". If it is given up, it is kept as {kept}"
            return StageFailed(**asdict(action), reason=_fault(error), message=message)
        return Staged(attempt=action.attempt, file=action.file, direction=action.direction)

    def release(self, job: Job, action: Release) -> Released | None:
        scratch = _scratch_in(action.resource, Path(_folder_name(job), str(action.attempt)))
        if scratch is None:
            return None
        (files := AttemptFiles(job, action.attempt, scratch.parent)).keep_unstaged()
        remove(scratch)
        if job.verdict:
            remove(files.stdin)
        if job.phase is Phase.SUCCEEDED:
            environment.discard(job)
        return Released(attempt=action.attempt, resource=action.resource, node=action.node)


def attempt_environment(job: Job, number: int, environ: Mapping[str, str]) -> dict[str, str]:
    """Return what the tool gets on top of *environ*. It may hold secrets: never store it.

    Raises PolicyError if a ``${env:NAME}`` is not set, or a variable cannot be passed on.
    """
    attempt = job.attempt(number)
    assert attempt
    assert attempt.destination
    env = {name: resolve_env(text, environ) for name, text in attempt.destination.env.items()}
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value:
            raise PolicyError(f"the variable {quoted(name)} cannot be put in an environment.")
    ours = (environment.VARIABLE, STDIN_WORK)
    return {name: text for name, text in env.items() if name not in ours} | job.variables(number)


def tail_of(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            return file.read(_TAIL_BYTES).decode(errors="replace") or None
    except OSError:
        return None


def _folder_name(job: Job) -> str:
    """An id may hold any character, and may be used again once its job has been archived."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", job.id)[:64].strip("-") or "job"
    digest = hashlib.sha256(f"{job.id}\0{job.created_at}".encode()).hexdigest()
    return f"{readable}-{digest[:10]}"


def _scratch_in(resource: str, own: Path) -> Path | None:
    """Anyone may record a resource, so only the attempt's own scratch directory counts as one."""
    if resource.startswith(f"{_SCRATCH}/") and resource.endswith(f"/{own}/scratch"):
        return Path(resource.removeprefix(_SCRATCH))
    return None


def _is_below(name: str) -> bool:
    path = PurePath(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts


def _fault(error: OSError) -> StageFault:
    if isinstance(error, FileNotFoundError):
        return StageFault.MISSING
    return StageFault.REFUSED if error.errno in _NOT_WORTH_RETRYING else StageFault.TRANSFER


def _move(source: Path, target: Path) -> None:
    """Make the target appear whole or not at all."""
    target.parent.mkdir(parents=True, exist_ok=True)
    # A link may point into the scratch directory, which is about to go.
    if not source.is_symlink():
        try:
            source.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        else:
            return
    partial = target.with_name(f".{target.name[:50]}.lifecycle-partial")
    remove(partial)
    try:
        if source.is_dir():
            shutil.copytree(source, partial, symlinks=True)
        else:
            shutil.copy2(source, partial)
        partial.replace(target)
    finally:
        remove(partial)
    remove(source)


def make_folder(path: Path) -> None:
    """Make a private folder, and those above it."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        give_to_owner(path)


def remove(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with suppress(OSError):
        path.rmdir()
        return
    # shutil.rmtree recurses, and fails on a deep tree. Tools leave read-only folders behind too.
    script = 'rm -rf -- "$0" 2>/dev/null || { chmod -R u+rwx -- "$0"; rm -rf -- "$0"; }'
    command = ["/bin/sh", "-c", script, str(path.absolute())]
    done = subprocess.run(command, env={"PATH": os.defpath}, capture_output=True, check=False)
    if done.returncode:
        raise OSError(0, done.stderr.decode(errors="replace").strip().rpartition("\n")[2][-500:])
