"""What the CLI runner's Slurm plugin lacks: a token to find a submission by, and why it ended.

A token is a directory in the job's working directory. Whoever first makes the link in it has the
token: the script, which points it at its job id, or we, to withdraw it. A script that cannot make
the link, also because the working directory has been set aside, ends without running the tool.
"""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress

from attrs import evolve

from lifecycle.core.events import Ending, Exited
from lifecycle.core.vocabulary import Cause
from lifecycle.systems.slurm import queries

Ask = Callable[[list[str]], str]  # runs a command where Slurm is; one that fails prints nothing

_WITHDRAWN = "withdrawn"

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


def accounted_ending(ask: Ask, job_id: str, attempt: int) -> Ending | None:
    """Return the ending that sacct knows of, if it does yet."""
    runs = queries.read_sacct(ask(queries.sacct(f"--jobs={job_id}")))
    return runs[-1][1].ending(attempt) if runs else None


def was_cut_short(accounted: Ending | None) -> bool:
    return accounted is not None and (not isinstance(accounted, Exited) or accounted.ok is False)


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
        elapsed=accounted.elapsed,
        message=galaxys.message if isinstance(accounted, Exited) else accounted.message,
    )
