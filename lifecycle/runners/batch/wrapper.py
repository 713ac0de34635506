"""The script that Slurm runs. It claims the token, runs the tool, and writes down how that ended.

The claim is why the tool runs at most once, however often the script does. The result is all
that is left of a job on a cluster without accounts, once the controller has forgotten it.
"""

import os
import re
import shlex
import signal
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

from lifecycle.core.errors import PolicyError
from lifecycle.runners.attempt_files import AttemptFiles, tail_of
from lifecycle.systems.slurm.runner.request import Flags

NOT_STARTED = 113  # the script's status if it does not start the tool

# With -p, bash runs nothing that is in its environment, such as BASH_ENV. The traps of the
# subshell are reset because a background job would ignore those two signals.
_SCRIPT = """\
#!/bin/bash -p
cd -- {directory} || exit {not_started}
command -p ln -s -- "$SLURM_JOB_ID" {claim} 2>/dev/null || exit {not_started}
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
exit "$status"
"""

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


class Result(NamedTuple):
    status: int
    elapsed: timedelta


def script(files: AttemptFiles, token: str, flags: Flags) -> bytes:
    """Raises PolicyError if the job's command cannot be run."""
    command = files.job.created.command
    if not command or any("\0" in word for word in command):
        raise PolicyError("the job's command is empty, or holds a NUL character.")
    named = {"SLURM_SUBMIT_DIR": str(files.cwd), "SLURM_JOB_NAME": flags.get("job-name")}
    set_up = [f"export {name}={_word(value)}" for name, value in named.items() if value]
    return _SCRIPT.format(
        directory=_word(str(files.cwd / flags.get("chdir", ""))),
        not_started=NOT_STARTED,
        claim=_word(str(files.claim(token))),
        set_up="\n    ".join([*set_up, *_redirections(files, flags)]),
        command=" ".join(map(_word, command)),
        warning=_warning(flags.get("signal", "")),
        result=_word(str(files.result(token))),
    ).encode()


def read_result(files: AttemptFiles, token: str) -> Result | None:
    try:
        written = re.fullmatch(rb"(\d{1,3}) (\d{1,9})\n", files.result(token).read_bytes())
    except FileNotFoundError:
        return None
    return Result(int(written[1]), timedelta(seconds=int(written[2]))) if written else None


def read_stderr(files: AttemptFiles) -> tuple[str | None, Path]:
    """Return the tail of the tool's errors followed by Slurm's, and where the tool's are."""
    own = _own_stderr(files)
    if not own.is_file():
        return files.stderr_tail(), files.stderr
    return (tail_of(own) or "") + (files.stderr_tail() or "") or None, own.resolve()


def _warning(option: str) -> str:
    """Name the signal that --signal sends to the script alone, which must pass it on."""
    asked = re.fullmatch(r"R?BR?:(?:SIG)?(\w+)(?:@.*)?", option.upper())
    for known in signal.Signals:
        if asked and asked[1] in (name := known.name.removeprefix("SIG"), str(known.value)):
            return name
    return ""


def _own_stderr(files: AttemptFiles) -> Path:
    return files.directory / "stderr.link"


def _redirections(files: AttemptFiles, flags: Flags) -> list[str]:
    """Open the job's own output files here: Slurm would empty them before the token is claimed."""
    out, err = (_file_name(flags.get(name, "")) for name in ("output", "error"))
    arrow = ">>" if flags.get("open-mode", "").startswith("a") else ">"
    if not (errors := err or out):
        return []
    opened = [f"{arrow}{out}"] if out else []
    opened.append("2>&1" if errors == out else f"2{arrow}{err}")
    link = f'"$(command -p realpath -m -- {errors})" {_word(str(_own_stderr(files)))}'
    return [f"exec {' '.join(opened)} || exit", f"command -p ln -sf -- {link}"]


def _file_name(pattern: str) -> str:
    """Spell one of sbatch's file name patterns, such as %x-%j.out, as a word of bash."""
    if "\\" in pattern:  # which turns the symbols off
        return _word(re.sub(r"\\(.?)", r"\1", pattern))
    word, start = "", 0
    for found in re.finditer(r"%(\d?)([jJAntas%Nux])", pattern):
        (width, symbol), text = found.groups(), pattern[start : found.start()]
        value = _IN_FILE_NAMES[symbol]
        padded = f'"$(printf %0{width}d {value})"' if width and symbol in "jJAnta" else value
        word, start = word + (text and _word(text)) + padded, found.end()
    return word + (pattern[start:] and _word(pattern[start:]))


def _word(text: str) -> str:
    """Quote on one line, since sbatch takes lines of a script for its own directives."""
    if text.isascii() and text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"
