"""What makes two of Snakemake's jobs the same work, so that a restart may adopt one for the other.

Whatever cannot be compared makes them differ: the cost is a job that runs again.
"""

import hashlib
import os
import pickle
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from snakemake.io import get_flag_value
from snakemake.utils import format as fill_in
from snakemake_interface_executor_plugins.settings import DeploymentMethod


class Fingerprint(NamedTuple):
    digest: str
    input_bytes: int | None  # None if there is no input, or one is a directory


def members_of(job: Any) -> list[Any]:
    """Return a group's jobs in a fixed order, or the job itself."""
    members = job.jobs if job.is_group() else [job]
    return sorted(members, key=lambda it: (it.rule.name, sorted(it.wildcards_dict.items())))


async def fingerprint(workflow: Any, members: Sequence[Any]) -> Fingerprint:
    made_here = {file for job in members for file in job.output}
    inputs = {file for job in members for file in job.input} - made_here
    # A file of the workflow's own is copied to a folder that has a new name in each run.
    cache = str(workflow.sourcecache.runtime_cache_path)
    stamps, sizes = [], []
    for file in sorted(inputs):
        size, mtime = await file.size(), (await file.mtime_uncached()).local_or_storage()
        stamps.append((get_flag_value(file, "sourcecache_entry") or file, size, mtime))
        sizes.append(None if os.path.isdir(file) else size)
    parts = [os.getcwd(), stamps, *(list(_work(workflow, job)) for job in members)]
    digest = hashlib.sha256(_spelled(parts).replace(cache, "").encode()).hexdigest()
    known = [size for size in sizes if size is not None]
    return Fingerprint(digest, sum(known) if sizes and known == sizes else None)


def _work(workflow: Any, job: Any) -> Iterator[object]:
    rule = job.rule
    yield from (rule.name, job.wildcards_dict, job.input, job.output, job.log, job.params)
    yield from (job.params.keys(), job.shellcmd, rule.wrapper, job.container_img_url)
    if not job.is_shell:  # Python code can read all of the config
        yield from (rule.run_func_src, workflow.config)
    if script := rule.script or rule.notebook:
        path = fill_in(str(script), wildcards=job.wildcards, params=job.params)
        local = Path(rule.basedir.join(path).get_path_or_uri(secret_free=True))
        yield local.read_bytes() if local.is_file() else path
    yield job.env_modules and job.env_modules.hash
    if DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method:
        yield job.conda_env and job.conda_env.hash


def _spelled(value: object) -> str:
    """Unlike repr, this is the same in every process, and cuts no large table short."""
    if isinstance(value, str | os.PathLike):
        return repr(str(value))
    if value is None or isinstance(value, int | float | bytes | range):
        return repr(value)
    if isinstance(value, Mapping):
        return _spelled(list(value.items()))
    if isinstance(value, Set):
        return f"{{{','.join(sorted(map(_spelled, value)))}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_spelled, value))}]"
    try:
        return hashlib.sha256(pickle.dumps(value)).hexdigest()
    except Exception:  # a value's own __reduce__ may raise anything
        return os.urandom(16).hex()
