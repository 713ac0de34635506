"""Sends one attempt to sbatch, and reads what a failure means."""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from attrs import frozen

from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.job import Job
from lifecycle.core.policy import Destination
from lifecycle.runners.attempt_files import AttemptFiles
from lifecycle.runners.batch.cluster import Failure
from lifecycle.runners.batch.commands import CommandError, CutShort
from lifecycle.systems.slurm.runner import request
from lifecycle.systems.slurm.runner.commands import Commands, inherited_environment
from lifecycle.systems.slurm.runner.script import script

# The words of Slurm's error table. Whatever else sbatch says is about the request.
_IN_DOUBT = re.compile(
    r"Socket timed out|\((send|receive|shutdown) failure\)|Message (send|receive) failure"
    r"|Communication \w+ failure|Zero Bytes were transmitted|Unexpected message|missing socket"
    r"|Connection (reset|timed out)|Broken pipe|Transport endpoint|zero length message"
    r"|Insane message|Failed to send entire|Header lengths|Slurm internal error"
)
_LATER = re.compile(
    r"\(connect failure\)|Connection refused|standby mode|Can't find an address"
    r"|configuration source|(?i:authentication error|munge)|Unable to connect to database"
    r"|(Max|Grp)Submit|submissions disabled|\(inactive or drain\)|not available now"
    r"|try again|sleeping and retrying|temporarily|I/O error writing script"
    r"|Requested nodes are busy|\(down, drained or reserved\)"
)


@frozen
class Submission:
    flags: request.Flags
    script: Path
    environment: bytes

    @classmethod
    def of(cls, files: AttemptFiles, destination: Destination, token: str) -> "Submission":
        """Raises PolicyError if Slurm could not be asked for this."""
        environ = inherited_environment()
        asked = request.flags_in(destination.params, environ)
        directory = files.cwd / asked.get("chdir", "")
        if not directory.is_dir():
            raise PolicyError(f"the directory {quoted(str(directory))} does not exist.")
        export = asked.get("export") or environ.get("SBATCH_EXPORT") or "ALL"
        env = request.exported(export, environ) | files.environment(environ)
        ours = {
            "job-name": job_name(files.job, token),
            "chdir": str(directory),
            "output": _literal(files.stdout),
            "error": _literal(files.stderr),
            "open-mode": "append",  # a submission that arrives late must not empty them
            "export": "ALL",  # of the file that we give, which NONE would make sbatch ignore
            "no-requeue": "",
            "parsable": "",
        }
        if "ALL" not in export.upper().split(","):
            ours["get-user-env"] = ""  # as any other --export implies
        flags = request.with_resources(asked, destination.resources) | ours
        exported = b"".join(os.fsencode(f"{name}={value}\0") for name, value in env.items())
        return cls(flags, script(files, token, asked), exported)

    def send(self, slurm: Commands, exclude: Sequence[str] = ()) -> str:
        """Return Slurm's id for the job, or raise a CommandError."""
        flags = self.flags
        if exclude:
            flags = flags | {"exclude": ",".join(filter(None, [flags.get("exclude"), *exclude]))}
        # This keeps secrets off the command line, and the job's own PATH away from sbatch.
        with tempfile.TemporaryFile() as file:
            file.write(self.environment)
            file.seek(0)
            words = request.arguments(flags | {"export-file": str(file.fileno())})
            answer = slurm.call("sbatch", *words, str(self.script), fds=[file.fileno()])
        # A site's plugin or wrapper may print lines of its own.
        if not (ids := re.findall(r"(?m)^(?:Submitted batch job )?([0-9]+)(?:;\S+)?\s*$", answer)):
            raise CutShort("sbatch", f"it answered {quoted(answer)}, which holds no job id")
        return str(ids[-1])


def failure(error: CommandError) -> Failure:
    if _IN_DOUBT.search(error.words):
        return Failure.IN_DOUBT
    if _LATER.search(error.words):
        return Failure.LATER
    return Failure.IN_DOUBT if isinstance(error, CutShort) else Failure.REFUSED


def job_name(job: Job, token: str) -> str:
    """Begin with what a user would know the job by in squeue, which shows eight characters."""
    label = re.sub(r"[^A-Za-z0-9_-]+", "_", job.tool.rpartition("/")[2] or job.id)
    return f"{label[:40]}.{token}"


def _literal(path: Path) -> str:
    """Keep Slurm from reading a path as a pattern. One backslash turns all symbols off."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")
