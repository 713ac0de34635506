"""What the CLI runner's Slurm plugin lacks: a token to find a submission by, and why it ended.

A token is a directory in the job's working directory. Whoever first makes the link in it has the
token: the script, which points it at its job id, or we, to withdraw it. A script that cannot make
the link, also because the working directory has been set aside, ends without running the tool.
"""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import evolve

from lifecycle.core.events import Ending, Exited
from lifecycle.core.vocabulary import Cause, Result
from lifecycle.systems.slurm import endings, queries

Ask = Callable[[list[str]], str]  # runs a command where Slurm is; one that fails prints nothing

_WITHDRAWN = "withdrawn"
_SIGNALLED = 128  # a shell adds the signal's number

# Galaxy also runs the script once outside Slurm, to see that it was written.
_GUARD = """
if [ -n "$SLURM_JOB_ID" ] && ! ln -s "$SLURM_JOB_ID" {link} 2>/dev/null; then
    if [ "$(readlink {link})" != "$SLURM_JOB_ID" ]; then
        echo "Slurm job $SLURM_JOB_ID could not claim its token, and so does not run the tool" >&2
        exit 1
    fi
fi
"""


def guarded(headers: str, directory: str, token: str) -> str:
    """Return the head of a job's script. A site's own directives come later, and so win."""
    link = _link(directory, token)
    os.makedirs(os.path.dirname(link), exist_ok=True)
    ours = f"#SBATCH --comment={token}\n#SBATCH --no-requeue\n"
    return ours + headers + _GUARD.format(link=shlex.quote(link))


def listed(ask: Ask, token: str) -> str | None:
    """Return the id of the live job that has the token for its comment."""
    jobs = queries.read_squeue(ask(queries.squeue(name="Comment")))
    return next((job.id for job in jobs if job.name == token and not job.is_over), None)


def find(ask: Ask, directory: str, token: str, *, withdraw: bool) -> str | None:
    """Return the id of the job that has the token. After *withdraw*, None means it never runs."""
    link = _link(directory, token)
    # The query only keeps the job's place in the queue, so one that fails does no harm.
    if not os.path.islink(link) and (job_id := listed(ask, token)):
        return job_id
    if withdraw:
        with suppress(FileExistsError, FileNotFoundError):
            os.symlink(_WITHDRAWN, link)
    try:
        holder = os.readlink(link)
    except FileNotFoundError:
        return None
    # A tool can write here too, and Galaxy puts the id into shell commands.
    return holder if holder.isascii() and holder.isdigit() else None


def _link(directory: str, token: str) -> str:
    return os.path.join(os.path.abspath(directory), f".{token}", "job")


def accounted_ending(ask: Ask, job_id: str, attempt: int, stderr: str = "") -> Ending | None:
    """Return the ending that Slurm knows of, if it does. DRMAA may write an id as ID.CLUSTER."""
    job_id, _, cluster = job_id.partition(".")
    options = [f"--jobs={job_id}", *([f"--clusters={cluster}"] if cluster else [])]
    output: dict[str, Any] = {"external_id": job_id, "stderr": stderr}
    found = None
    for _, record in queries.read_sacct(ask(queries.sacct(*options)))[-1:]:
        found = record.ending(attempt, **output)
    if found is None:  # sacct lags the controller by seconds, and a site may have no accounting
        for job in queries.read_squeue(ask(queries.squeue(*options))):
            found = endings.ending(job.row, attempt=attempt, **output)
    return found and evolve(found, external_id=None, stderr=None)


def was_cut_short(exit_code_file: str, ask_slurm: Callable[[], Ending | None]) -> bool:
    """Tell whether Slurm has killed a job that has left squeue, which Galaxy may call a success.

    It does if the script has written no exit code, or a signal's that the tool's <stdio> omits.
    """
    try:
        exit_code = int(Path(exit_code_file).read_text())
    except (OSError, ValueError):
        return (accounted := ask_slurm()) is not None and accounted.outcome is not Result.SUCCEEDED
    return exit_code > _SIGNALLED and not isinstance(ask_slurm(), Exited | None)


def better_ending(galaxys: Ending | None, accounted: Ending | None) -> Ending | None:
    """Take Slurm's word for what Slurm did, and Galaxy's for what the tool did."""
    if accounted is None:
        return galaxys
    limit_known = galaxys is not None and galaxys.outcome in (Cause.OOM, Cause.WALLTIME)
    if not isinstance(accounted, Exited) and not limit_known:
        return evolve(accounted, stderr=galaxys.stderr) if galaxys else accounted
    return galaxys and evolve(
        galaxys,
        nodes=accounted.nodes,
        peak_memory=accounted.peak_memory,
        cpu_time=accounted.cpu_time,
        elapsed=accounted.elapsed,
        message=galaxys.message if isinstance(accounted, Exited) else accounted.message,
    )
