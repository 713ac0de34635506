"""The event that begins a job: made from a caller's arguments, and compared with a stored one."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from attrs import evolve, fields

from lifecycle.core.errors import InvalidFact, PolicyError, quoted
from lifecycle.core.events import Created
from lifecycle.core.policy import Policy
from lifecycle.core.request import Request
from lifecycle.core.values import EMPTY

Path = str | os.PathLike[str]

log = logging.getLogger("lifecycle")


def creation(
    policy: Policy,
    *,
    tool: str = "",
    command: Sequence[Path] = (),
    directory: Path | None = None,
    inputs: Sequence[Path] = (),
    outputs: Sequence[Path] = (),
    optional_outputs: Sequence[Path] = (),
    open_files: bool = False,
    labels: Mapping[str, str] = EMPTY,
    **request: Any,
) -> Created:
    """Return the event that begins a governed job, from the arguments of ``Journal.create``."""
    if not isinstance(policy, Policy):
        raise PolicyError(f"{quoted(policy)} is not a Policy. Read one with load_policy().")
    asked = Request(**request)
    policy.check_request(asked)
    details: dict[str, Any] = {
        "command": _as_text(command),
        "directory": _as_text(directory),
        "inputs": _as_text(inputs),
        "outputs": _as_text(outputs),
        "optional_outputs": _as_text(optional_outputs),
    }
    return Created(
        tool=tool,
        policy=policy,
        asked=asked,
        request=policy.request_for(str(tool), asked),
        open_files=open_files,
        labels=labels,
        **details,
    )


def anchored(id: str, created: Created) -> Created:
    """Give a job its creator's directory, unless it names an absolute one or runs no command."""
    named = created.directory
    if os.path.isabs(named) if named else not created.command:
        return created
    try:
        directory = str(PurePath(os.getcwd(), named or ""))
        directory.encode()
    except (FileNotFoundError, UnicodeEncodeError):
        why = f"job {quoted(id)}: the current directory has been removed, or its name is not UTF-8"
        if named:
            raise InvalidFact(f"{why}, so give an absolute directory") from None
        log.warning("%s, so it runs in scratch", why)
        return created
    return evolve(created, directory=directory, directory_implied=not named)


def differences(stored: Created, given: Created) -> str:
    if _is_same_directory(stored, given.directory):
        given = evolve(given, directory=stored.directory)
    names = [f.name for f in fields(Created) if f.name not in ("asked", "directory_implied")]
    return " and ".join(name for name in names if getattr(stored, name) != getattr(given, name))


def _is_same_directory(stored: Created, named: str | None) -> bool:
    """A call may be repeated from another directory."""
    if not named:
        return stored.directory_implied
    parts, named_parts = PurePath(stored.directory or "").parts, PurePath(named).parts
    return parts[len(parts) - len(named_parts) :] == named_parts


def _as_text(paths: object) -> object:
    if isinstance(paths, list | tuple):
        return [_as_text(path) for path in paths]
    return os.fspath(paths) if isinstance(paths, os.PathLike) else paths
