"""Reads the top of a user's batch script, whichever scheduler its directives are for."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import webencodings

from lifecycle.core.errors import LifecycleError

_MAX_HEAD_BYTES = 2**20


def head_of(path: Path) -> bytes:
    """Return nothing if the command is no file that we can read."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_MAX_HEAD_BYTES)
    return b""


def lines_in(head: bytes) -> list[str]:
    """A line keeps its carriage return."""
    text, _ = webencodings.decode(head, webencodings.UTF8)
    return [line.removesuffix("\n") for line in re.split(r"(?<=\n)|(?<=\r)(?!\n)", text)]


def interpreter_in(name: str, head: bytes, lines: Sequence[str], instead: str = "") -> list[str]:
    """Name the interpreter ourselves, since a batch script need not be executable."""
    if not head.startswith(lines[0][:2].encode()) or any(line.endswith("\r") for line in lines):
        raise LifecycleError(
            f"{name}: it has Windows line ends or a byte order mark, which its shell would "
            f"misread. Save it as plain UTF-8 with Unix line ends: dos2unix {shlex.quote(name)}"
        )
    if instead:
        return [instead]
    if not lines[0].startswith("#!") or not lines[0][2:].strip():
        raise LifecycleError(f'{name}: line 1: name the interpreter here, like "#!/bin/bash".')
    return lines[0][2:].strip().split(maxsplit=1)
