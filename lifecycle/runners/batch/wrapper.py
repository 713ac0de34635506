"""The script that a scheduler runs. It claims the token, runs the tool, and notes how that ended.

The claim is why the tool runs at most once, however often the script does. The result is all
that is left of a job on a cluster without accounts, once the queue has forgotten it.
"""

import os
import re
import shlex
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from lifecycle.core.errors import PolicyError
from lifecycle.runners.attempt_files import AttemptFiles, tail_of

NOT_STARTED = 113  # the script's status if it does not start the tool
_IN_SCRATCH = "ran-in-scratch"

# With -p, bash runs nothing that is in its environment, such as BASH_ENV. The traps of the
# subshell are reset because a background job would ignore those two signals.
_SCRIPT = """\
#!/bin/bash -p
cd -- {directory}{or_scratch} || exit {not_started}
command -p ln -s -- {id} {claim} 2>/dev/null || exit {not_started}
(
    trap - INT QUIT
    {set_up}
    exec -- {command}
) <&0 &
tool=$! last=
trap 'last=TERM woken=1' TERM
for signal in HUP INT QUIT USR1 USR2 XCPU URG {warning}; do
    trap "last=$signal woken=1; kill -$signal $tool 2>/dev/null" "$signal"
done
while woken=; wait "$tool" 2>/dev/null; status=$?; [ "$woken" ]; do :; done
if [ "$last" ] && [ "$status" = $((128 + $(kill -l "$last"))) ]; then
    trap - "$last"
    kill -"$last" $$
fi
[ "$last" = TERM ] || echo "$status $SECONDS" >{result}
exit {status}
"""


class ToolExit(NamedTuple):
    status: int
    elapsed: timedelta


def write(
    files: AttemptFiles,
    token: str,
    id: str,
    cwd: Path,
    set_up: Sequence[str],
    warning: str = "",
    reserved: Sequence[int] = (),
) -> Path:
    """*id* is a word of bash for the job's id, and *warning* one more signal to pass to the tool.

    The script exits with 1 in place of a *reserved* status, on which the scheduler would act.
    Raises PolicyError if the job's command cannot be run.
    """
    command = files.job.created.command
    if not command or any("\0" in word for word in command):
        raise PolicyError("the job's command is empty, or holds a NUL character.")
    if files.has_stdin:
        set_up = [f"exec {files.stdin_redirection()}", *set_up]
    or_scratch = f" 2>/dev/null || {{ cd {word(str(files.scratch))} && : >../{_IN_SCRATCH}; }}"
    text = _SCRIPT.format(
        or_scratch=or_scratch if files.job.created.directory_implied else "",
        id=id,
        directory=word(str(cwd)),
        not_started=NOT_STARTED,
        claim=word(str(files.claim(token))),
        set_up="\n    ".join(set_up),
        command=" ".join(map(word, command)),
        warning=warning,
        status=f"$(({''.join(f'status == {it} ? 1 : ' for it in reserved)}status))",
        result=word(str(files.result(token))),
    )
    (path := files.directory / f"{token}.sh").write_bytes(text.encode())
    return path


def read_result(files: AttemptFiles, token: str) -> ToolExit | None:
    try:
        written = re.fullmatch(rb"(\d{1,3}) (\d{1,9})\n", files.result(token).read_bytes())
    except FileNotFoundError:
        return None
    return ToolExit(int(written[1]), timedelta(seconds=int(written[2]))) if written else None


def ran_in_scratch(files: AttemptFiles) -> bool:
    """Tell whether the directory that the job took from its creator was missing."""
    return files.missing_directory or (files.directory / _IN_SCRATCH).exists()


def read_stderr(files: AttemptFiles) -> tuple[str | None, Path]:
    """Return the tail of the tool's errors followed by the scheduler's, and the tool's file."""
    own = Path(f"{files.stderr}.link")
    if not own.is_file():
        return files.stderr_tail(), files.stderr
    return (tail_of(own) or "") + (files.stderr_tail() or "") or None, own.resolve()


def redirections(files: AttemptFiles, out: str, err: str, append: bool) -> list[str]:
    """Open the tool's own files, named by words of bash, only once the token is claimed."""
    arrow = ">>" if append else ">"
    if not (out or err):
        return []
    opened = [f"{arrow}{out}"] if out else []
    opened += ["2>&1" if err == out else f"2{arrow}{err}"] if err else []
    links = [
        f'command -p ln -sf -- "$(command -p realpath -m -- {name})" {word(f"{own}.link")}'
        for name, own in ((out, files.stdout), (err, files.stderr))
        if name
    ]
    return [f"exec {' '.join(opened)} || exit", *links]


def word(text: str) -> str:
    """Quote on one line, since schedulers take lines of a script for their own directives."""
    if text.isascii() and text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"
