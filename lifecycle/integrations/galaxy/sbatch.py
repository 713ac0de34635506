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
from lifecycle.systems import slurm

Ask = Callable[[str], str]  # runs a command where Slurm is; one that fails prints nothing

_WITHDRAWN = "withdrawn"
_COLUMNS = "JobIDRaw,State,ExitCode,NodeList,MaxRSS,ElapsedRaw"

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
    rows = (row.strip().partition(" ") for row in ask("squeue -a -h -o '%A %k'").splitlines())
    return next((job_id for job_id, _, comment in rows if comment == token), None)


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
    printed = ask(f"sacct -P -n -o {_COLUMNS} -j {shlex.quote(job_id)}")
    rows = {}
    for line in printed.splitlines():
        with suppress(ValueError):
            name, state, exit_code, nodes, peak, elapsed = line.split("|")
            step = name.partition(".")[2]
            rows[step] = slurm.Row(
                state,
                exit_code,
                step,
                nodes,
                peak_bytes=slurm.parse_memory(peak),
                elapsed_seconds=int(elapsed) if elapsed.isdigit() else None,
            )
    job = rows.pop("", None)
    return slurm.ending(job, list(rows.values()), attempt=attempt) if job else None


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
