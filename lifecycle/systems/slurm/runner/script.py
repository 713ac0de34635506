"""Slurm's part of the wrapper: the tool's own files, its array's variables and its signal."""

import os
import re
import signal
from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from itertools import pairwise
from pathlib import Path

from lifecycle.core.job import Job
from lifecycle.runners.attempt_files import AttemptFiles, make_folder
from lifecycle.runners.batch import wrapper
from lifecycle.runners.batch.wrapper import word
from lifecycle.systems.slurm.fields import array_indices
from lifecycle.systems.slurm.runner.request import Flags

_IN_FILE_NAMES = {
    **dict.fromkeys("jJA", '"$SLURM_JOB_ID"'),
    **dict.fromkeys("nt", "0"),
    "a": "4294967294",
    "s": "batch",
    "%": "%",
    "N": '"$SLURMD_NODENAME"',
    "u": '"$SLURM_JOB_USER"',
    "x": '"$SLURM_JOB_NAME"',
}
_IN_AN_ARRAY = {"A": '"$SLURM_ARRAY_JOB_ID"', "a": '"$SLURM_ARRAY_TASK_ID"'}
_TASK_OR_JOB = '"${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"'


def script(
    files: AttemptFiles, token: str, flags: Flags, umask: int | None, env: Mapping[str, str]
) -> Path:
    """Write the wrapper, which sets *env* itself. Raises PolicyError."""
    in_array = files.job.created.array is not None
    symbols = _IN_FILE_NAMES | _IN_AN_ARRAY if in_array else _IN_FILE_NAMES
    source, out, err = (
        _file_name(flags.get(it, ""), symbols) for it in ("input", "output", "error")
    )
    set_up = [
        f"export SLURM_SUBMIT_DIR={word(str(files.cwd))}",
        *(_as_a_task(files, token) if in_array else []),
        *([] if umask is None else [f"umask {umask:03o}"]),
        *wrapper.redirections(files, out, err or out, flags.get("open-mode", "").startswith("a")),
        *([f"exec <{source} || exit"] if source else []),
        *(f"export {name}={word(value)}" for name, value in env.items()),
    ]
    directory, warning = files.cwd / flags.get("chdir", ""), _warning(flags.get("signal", ""))
    id = _TASK_OR_JOB if in_array else '"$SLURM_JOB_ID"'
    return wrapper.write(files, token, id, directory, set_up, warning)


def array_key(job: Job) -> str:
    """Return what an array's jobs have in common. Its name alone may be used again."""
    return sha256(f"{job.created.array}\0{job.created_at}".encode()).hexdigest()[:16]


def arrays_folder(files: AttemptFiles) -> Path:
    make_folder(folder := files.directory.parent.parent / "arrays")
    return folder


def own_id(files: AttemptFiles, token: str) -> str | None:
    """Return the plain id that task 12_3 has too, by which Slurm's messages call it."""
    try:
        return os.readlink(files.directory / f"{token}.id")
    except FileNotFoundError:
        return None


def _as_a_task(files: AttemptFiles, token: str) -> list[str]:
    """However an attempt is sent, it sees its array as one. The first to start gives the id."""
    created = files.job.created
    shared = word(str(arrays_folder(files) / f"{array_key(files.job)}.id"))
    variables = _describing(created.array_range or "")
    return [
        f'command -p ln -s -- "$SLURM_JOB_ID" {word(f"{files.directory / token}.id")}',
        f'command -p ln -s -- "${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}" {shared} 2>/dev/null',
        f'export SLURM_ARRAY_JOB_ID="$(command -p readlink -- {shared})"',
        f"export SLURM_ARRAY_TASK_ID={created.index} {variables}",
    ]


@lru_cache(maxsize=16)
def _describing(array_range: str) -> str:
    if not (indices := array_indices(array_range)):
        return ""
    steps = {later - earlier for earlier, later in pairwise(indices)}
    step = steps.pop() if len(steps) == 1 else 1
    values = {"COUNT": len(indices), "MIN": indices[0], "MAX": indices[-1], "STEP": step}
    return " ".join(f"SLURM_ARRAY_TASK_{name}={value}" for name, value in values.items())


def _warning(option: str) -> str:
    """Name the signal that --signal sends to the script alone, which must pass it on."""
    asked = re.fullmatch(r"R?BR?:(?:SIG)?(\w+)(?:@.*)?", option.upper())
    for known in signal.Signals:
        if asked and asked[1] in (name := known.name.removeprefix("SIG"), str(known.value)):
            return name
    return ""


def _file_name(pattern: str, symbols: Mapping[str, str]) -> str:
    """Spell one of sbatch's file name patterns, such as %x-%j.out, as a word of bash."""
    if "\\" in pattern:  # which turns the symbols off
        return word(re.sub(r"\\(.?)", r"\1", pattern))
    spelled, start = "", 0
    for found in re.finditer(r"%(\d?)([jJAntas%Nux])", pattern):
        (width, symbol), text = found.groups(), pattern[start : found.start()]
        value = symbols[symbol]
        padded = f'"$(printf %0{width}d {value})"' if width and symbol in "jJAnta" else value
        spelled, start = spelled + (text and word(text)) + padded, found.end()
    return spelled + (pattern[start:] and word(pattern[start:]))
