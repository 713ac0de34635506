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
from lifecycle.runners import environment
from lifecycle.runners.attempt_files import AttemptFiles
from lifecycle.runners.batch.cluster import Failure
from lifecycle.runners.batch.commands import CommandError, CutShort
from lifecycle.systems.slurm import marks
from lifecycle.systems.slurm.flags import long_name
from lifecycle.systems.slurm.runner import exports, request
from lifecycle.systems.slurm.runner.commands import Commands, inherited_environment
from lifecycle.systems.slurm.runner.script import array_key, script

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)

# The words of Slurm's error table. Whatever else sbatch says is about the request.
_VERDICT = "Batch job submission failed: "
_SUBMIT_LIMIT = re.compile(r"\b(QOS|Assoc)\w*Submit\w*; ")  # on a line before the verdict
_IN_DOUBT = re.compile(
    r"Socket timed out|\((send|receive|shutdown) failure\)|Message (send|receive) failure"
    r"|Communication \w+ failure|Zero Bytes were transmitted|Unexpected message|missing socket"
    r"|Connection (reset|timed out)|Broken pipe|Transport endpoint|zero length message"
    r"|Insane message|Failed to send entire|Header lengths|Slurm internal error"
)
_LATER = re.compile(
    r"\(connect failure\)|Connection refused|standby mode|Can't find an address"
    r"|configuration source|(?i:authentication error|munge)|Unable to connect to database"
    r"|Rate limit exceeded|submissions disabled|\(inactive or drain\)|not available now"
    r"|try again|sleeping and retrying|temporarily|I/O error writing script"
    r"|Requested nodes are busy|\(down, drained or reserved\)"
)


@frozen
class Submission:
    files: AttemptFiles
    token: str
    flags: request.Flags
    script: Path
    job_key: str
    exported: bytes  # the job's environment
    variables: dict[str, str]  # sbatch's own

    @classmethod
    def of(cls, files: AttemptFiles, destination: Destination, token: str) -> "Submission":
        """Write the attempt's wrapper. Raises PolicyError if Slurm could not be asked for this."""
        job = files.job
        saved, own = environment.saved(job), inherited_environment()
        submitters = exports.outside_a_job(saved.env) if saved else own
        asked = _for_this_attempt(request.flags_in(destination.params, submitters | own), job)
        export = asked.get("export") or submitters.get("SBATCH_EXPORT") or "ALL"
        flags = request.with_resources(asked, destination.resources) | _our_flags(files, asked)
        if not exports.exports_all(export):
            flags["get-user-env"] = ""  # as any other --export implies
        attempts = files.environment(submitters | own)
        beneath = {name: value for name, value in own.items() if name != "SLURM_CLUSTERS"}
        env = exports.exported(export, beneath | submitters) | attempts
        env |= exports.of_flags(asked | {"job-name": flags["job-name"]})
        if "get-user-env" not in asked:
            env |= exports.limits(asked.get("propagate"), saved)
        key, in_script = files.directory.parent.name, {}
        if job.created.array is not None:
            key = f"{array_key(job)}_{job.created.index}"
            # The tasks of a Slurm array share one environment. What is no secret can differ.
            secret = {name for name, text in destination.env.items() if "${env:" in text}
            in_script = {
                k: v for k, v in attempts.items() if _NAME.fullmatch(k) and k not in secret
            }
            env = {k: v for k, v in env.items() if k not in in_script and "SLURM_ARRAY_" not in k}
        return cls(
            files,
            token,
            flags,
            script(files, token, asked, saved.umask if saved else None, in_script),
            key,
            b"".join(os.fsencode(f"{name}={value}\0") for name, value in env.items()),
            {name: value for name, value in submitters.items() if name.startswith("SBATCH_")},
        )

    def send(self, slurm: Commands, exclude: Sequence[str] = ()) -> str:
        """Return Slurm's id for the job, or raise a CommandError."""
        flags = self.flags
        if exclude:
            flags = flags | {"exclude": ",".join(filter(None, [flags.get("exclude"), *exclude]))}
        # This keeps secrets off the command line, and the job's own PATH away from sbatch.
        with tempfile.TemporaryFile() as file:
            file.write(self.exported)
            file.seek(0)
            words = request.arguments(flags | {"export-file": str(file.fileno())})
            words += [str(self.script), marks.argument(self.job_key)]
            answer = slurm.call("sbatch", *words, fds=[file.fileno()], variables=self.variables)
        # A site's plugin or wrapper may print lines of its own.
        if not (ids := re.findall(r"(?m)^(?:Submitted batch job )?([0-9]+)(?:;\S+)?\s*$", answer)):
            raise CutShort("sbatch", f"it answered {quoted(answer)}, which holds no job id")
        return str(ids[-1])


def failure(error: CommandError) -> Failure:
    """Slurm's own last line decides. Those before it may be a site's, and say anything."""
    earlier, _, words = error.words.rpartition(_VERDICT)
    if "cli_filter plugin terminated" in words:
        return Failure.REFUSED
    if _IN_DOUBT.search(words):
        return Failure.IN_DOUBT
    if _LATER.search(words) or ("accounting/QOS policy" in words and _SUBMIT_LIMIT.search(earlier)):
        return Failure.LATER
    return Failure.IN_DOUBT if isinstance(error, CutShort) else Failure.REFUSED


def job_name(job: Job) -> str:
    params = job.destination.params if job.destination else {}
    named = (request.joined(value) for key, value in params.items() if long_name(key) == "job-name")
    name = next(named, "") or job.tool.rpartition("/")[2] or job.created.array or job.id
    return re.sub(r"[\x00-\x1f]", " ", name)[:200]


def _for_this_attempt(asked: request.Flags, job: Job) -> request.Flags:
    asked.pop("clusters", None)  # every command is told of it
    # Only the first attempt takes a script's list of partitions: a retry may not fit them all.
    partitions = asked.pop("partitions", "")
    if len(job.attempts) == 1 and asked.get("partition") in partitions.split(","):
        asked["partition"] = partitions
    # Slurm has met a dependency once, and may since have forgotten the jobs that it names.
    if any(it.started or it.nodes for it in job.attempts) and "singleton" not in asked.get(
        "dependency", ""
    ):
        asked.pop("dependency", None)
    return asked


def _our_flags(files: AttemptFiles, asked: request.Flags) -> request.Flags:
    directory = files.cwd / asked.get("chdir", "")
    if not directory.is_dir():
        raise PolicyError(f"the directory {quoted(str(directory))} does not exist.")
    return {
        "job-name": job_name(files.job),
        # The wrapper changes directory too, and knows what to do without an implied one.
        "chdir": "/" if files.job.created.directory_implied else str(directory),
        "input": "/dev/null",
        "output": file_pattern(files.stdout),
        "error": file_pattern(files.stderr),
        "open-mode": "append",  # a submission that arrives late must not empty them
        "export": "ALL",  # of the file that we give, which NONE would make sbatch ignore
        "no-requeue": "",
        "parsable": "",
    }


def file_pattern(path: Path) -> str:
    """Keep Slurm from reading a path as a pattern. One backslash turns all symbols off."""
    text = str(path)
    return text.replace("\\", "\\\\") if "\\" in text else text.replace("%", "%%")
