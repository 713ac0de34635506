"""The environment in which a job was queued. It may hold secrets, so the store has only its path.

Each job has a private file, WORK/environments/KEY, until it succeeds or is archived.
"""

import hashlib
import json
import os
import re
import resource
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lifecycle.core.errors import quoted
from lifecycle.core.job import Job
from lifecycle.core.templates import render
from lifecycle.handler.waiting import in_words, log
from lifecycle.runners.supervisor.files import create

VARIABLE = "LIFECYCLE_ENVIRONMENT"  # in the job's env, it names the file

_FOLDER = "environments"
_LIMITS = ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK")
# What an attempt is told about itself is not for the jobs that it queues.
_ATTEMPTS_OWN = re.compile(
    "LIFECYCLE_(JOB|ATTEMPT|DESTINATION|MEMORY_MIB|WALLTIME_SECONDS|CORES|GPUS|SCRATCH|TOKEN"
    "|ARRAY|ARRAY_INDEX|ENVIRONMENT|STDIN_WORK)"
)


class Environment(NamedTuple):
    env: dict[str, str]
    umask: int
    limits: dict[str, int]  # the soft ones, by their names after RLIMIT_


def own_variables() -> dict[str, str]:
    """Return our environment, less the LC_CTYPE that Python gives itself in the C locale."""
    environ = dict(os.environ)
    with suppress(OSError):
        if environ.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
            at_start = b"\0" + Path("/proc/self/environ").read_bytes()
            del environ["LC_CTYPE"]
            if given := re.search(rb"\0LC_CTYPE=([^\0]*)", at_start):
                environ["LC_CTYPE"] = os.fsdecode(given[1])
    return {name: value for name, value in environ.items() if not _ATTEMPTS_OWN.fullmatch(name)}


def own_limits() -> dict[str, int]:
    return {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for name in _LIMITS}


def path_for(work: Path, store: str, job_id: str) -> Path:
    """Two commands that queue the same job name the same file, and so do not conflict."""
    key = f"{store if '://' in store else os.path.realpath(store)}\0{job_id}"
    return work / _FOLDER / hashlib.sha256(os.fsencode(key)).hexdigest()[:24]


def path_of(job: Job) -> Path | None:
    path = Path(render(job.created.asked.env.get(VARIABLE, ""), {}))
    return path if path.parent.name == _FOLDER else None


def save(paths: Sequence[Path]) -> None:
    """Write this process's environment to each path, in a folder that exists."""
    os.umask(umask := os.umask(0o077))
    draft = paths[0].with_name(f".{os.urandom(8).hex()}")
    try:
        with open(create(draft), "w") as file:
            json.dump(Environment(own_variables(), umask, own_limits())._asdict(), file)
            file.flush()
            os.fsync(file.fileno())
        for path in paths[1:]:
            path.unlink(missing_ok=True)
            try:
                path.hardlink_to(draft)
            except OSError:  # not every filesystem has links
                shutil.copy(draft, path)
        draft.replace(paths[0])
    finally:
        draft.unlink(missing_ok=True)


def saved(job: Job) -> Environment | None:
    if path := path_of(job):
        try:
            return Environment(**json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            words = "job %s gets this handler's environment, since its own cannot be read: %s"
            log.warning(words, quoted(job.id), in_words(error))
    return None


def discard(job: Job) -> None:
    if path := path_of(job):
        with suppress(OSError):
            path.unlink()
