"""Grid Engine's part of the wrapper: the tool's environment, its own files and its array."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from lifecycle.core.errors import PolicyError, quoted
from lifecycle.core.job import Job
from lifecycle.runners import environment
from lifecycle.runners.attempt_files import AttemptFiles
from lifecycle.runners.batch import wrapper
from lifecycle.runners.batch.wrapper import word
from lifecycle.runners.supervisor.files import create
from lifecycle.systems.gridengine.runner.options import Params

# With these a script asks to be run again, or to be left in the queue in an error state.
_RESERVED_STATUSES = (99, 100)

# What Grid Engine tells each job of itself, and what bash keeps for itself.
_NOT_PASSED_ON = re.compile(
    r"SGE_(?!ROOT|CELL|QMASTER_PORT|EXECD_PORT)\w+|JOB_(ID|NAME|SCRIPT)|N(SLOTS|HOSTS|QUEUES)|ARC"
    r"|PE(_HOSTFILE)?|QUEUE|REQ(UEST|NAME)|RESTARTED|ENVIRONMENT|HOSTNAME|TMP(DIR)?"
    r"|(OLD)?PWD|SHLVL|_|(SHELL|BASH)OPTS|BASH_VERSINFO|E?UID|PPID"
)
_IN_FILE_NAMES = {
    **{name: f'"${name}"' for name in ("HOME", "USER", "JOB_ID", "JOB_NAME", "HOSTNAME")},
    "TASK_ID": '"$SGE_TASK_ID"',
}


def tool_name(job: Job) -> str:
    """Return the job's name in the characters that Grid Engine allows."""
    named = job.destination.params.get("N") if job.destination else None
    name = str(named or job.tool.rpartition("/")[2] or job.id)
    name = re.sub(r"[^\w.+-]", "_", name[:200], flags=re.ASCII)
    return name if re.match("[A-Za-z_]", name) else f"_{name}"


def write(files: AttemptFiles, token: str, params: Params) -> Path:
    """Write the wrapper. Raises PolicyError."""
    saved = environment.saved(files.job)
    directory = files.cwd / params.get("wd", "")
    if not directory.is_dir():
        raise PolicyError(f"the directory {quoted(str(directory))} does not exist.")
    variables = _write_variables(files, saved.env if saved else environment.own_variables())
    set_up = [
        f"exec >>{word(str(files.stdout))} 2>>{word(str(files.stderr))}",
        f". {word(str(variables))} || exit",
        f"export JOB_NAME={word(tool_name(files.job))} SGE_O_WORKDIR={word(str(files.cwd))}",
        'export SGE_CWD_PATH="$PWD"',
        *_as_a_task(files.job),
        *([f"umask {saved.umask:03o}"] if saved else []),
        *_redirections(files, params, directory),
    ]
    return wrapper.write(files, token, '"$JOB_ID"', directory, set_up, reserved=_RESERVED_STATUSES)


def _write_variables(files: AttemptFiles, submitters: Mapping[str, str]) -> Path:
    """`qsub -V` shows every secret in qstat, and cuts a value at its first newline.

    The file is in the scratch directory, so that it is removed even if the job never starts.
    """
    inherited = {k: v for k, v in submitters.items() if not _NOT_PASSED_ON.fullmatch(k)}
    path = files.scratch / ".lifecycle-variables"
    lines = [f"command -p rm -f -- {word(str(path))}"]
    for name, value in (inherited | files.environment({**submitters, **os.environ})).items():
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            lines.append(f"export {name}={word(value)}")
        elif (function := re.fullmatch(r"BASH_FUNC_(\w+)%%", name)) and value.startswith("() {"):
            lines.append(f"eval {word(f'{function[1]} {value}')} && export -f {function[1]}")
    draft = path.with_suffix(f".{os.urandom(4).hex()}")  # an earlier submission may be reading it
    with open(create(draft), "w") as file:
        file.write("\n".join([*lines, ":\n"]))
    return draft.replace(path)


def _as_a_task(job: Job) -> list[str]:
    if job.created.index is None:
        return []
    values: dict[str, object] = {"ID": job.created.index}
    if found := re.fullmatch(r"(\d+)(?:-(\d+)(?::(\d+))?)?", job.created.array_range or ""):
        values |= {"FIRST": found[1], "LAST": found[2] or found[1], "STEPSIZE": found[3] or 1}
    return [f"export SGE_TASK_{name}={value}" for name, value in values.items()]


def _redirections(files: AttemptFiles, params: Params, directory: Path) -> list[str]:
    """As in Grid Engine, they are appended to, and a directory gets files of the usual names."""

    def name(option: str) -> str:
        if not (pattern := params.get(option, "").removeprefix(":")):
            return ""
        if option != "i" and (directory / os.path.expandvars(pattern)).is_dir():
            task = "" if files.job.created.index is None else ".$TASK_ID"
            pattern += f"/$JOB_NAME.{option}$JOB_ID{task}"
        pieces = re.split(rf"\$({'|'.join(_IN_FILE_NAMES)})", re.sub("^~(?=/)", "$HOME", pattern))
        spelled = (_IN_FILE_NAMES[it] if n % 2 else it and word(it) for n, it in enumerate(pieces))
        return "".join(spelled)

    source, out, err = map(name, "ioe")
    lines = [f"exec <{source} || exit"] if source else []
    joined = params.get("j", "n")[:1] in ("", "y")
    return [*lines, *wrapper.redirections(files, out, out if joined else err, append=True)]
