"""Slurm's part of the wrapper: the tool's own output files, and its warning signal."""

import re
import signal
from pathlib import Path

from lifecycle.runners.attempt_files import AttemptFiles
from lifecycle.runners.batch import wrapper
from lifecycle.runners.batch.wrapper import word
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


def script(files: AttemptFiles, token: str, flags: Flags, umask: int | None) -> Path:
    set_up = [f"export SLURM_SUBMIT_DIR={word(str(files.cwd))}"]
    if umask is not None:
        set_up.append(f"umask {umask:03o}")
    out, err = (_file_name(flags.get(name, "")) for name in ("output", "error"))
    set_up += wrapper.redirections(files, out, err, flags.get("open-mode", "").startswith("a"))
    if "input" in flags:
        set_up.append(f"exec <{_file_name(flags['input'])} || exit")
    directory, warning = files.cwd / flags.get("chdir", ""), _warning(flags.get("signal", ""))
    return wrapper.write(files, token, '"$SLURM_JOB_ID"', directory, set_up, warning)


def _warning(option: str) -> str:
    """Name the signal that --signal sends to the script alone, which must pass it on."""
    asked = re.fullmatch(r"R?BR?:(?:SIG)?(\w+)(?:@.*)?", option.upper())
    for known in signal.Signals:
        if asked and asked[1] in (name := known.name.removeprefix("SIG"), str(known.value)):
            return name
    return ""


def _file_name(pattern: str) -> str:
    """Spell one of sbatch's file name patterns, such as %x-%j.out, as a word of bash."""
    if "\\" in pattern:  # which turns the symbols off
        return word(re.sub(r"\\(.?)", r"\1", pattern))
    spelled, start = "", 0
    for found in re.finditer(r"%(\d?)([jJAntas%Nux])", pattern):
        (width, symbol), text = found.groups(), pattern[start : found.start()]
        value = _IN_FILE_NAMES[symbol]
        padded = f'"$(printf %0{width}d {value})"' if width and symbol in "jJAnta" else value
        spelled, start = spelled + (text and word(text)) + padded, found.end()
    return spelled + (pattern[start:] and word(pattern[start:]))
