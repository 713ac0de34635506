"""The event that begins a job: made from a caller's arguments, and compared with a stored one."""

import logging
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from attrs import evolve, fields

from lifecycle.core.errors import InvalidFact, PolicyError, quoted
from lifecycle.core.events import Created
from lifecycle.core.policy import Policy
from lifecycle.core.request import Request
from lifecycle.core.templates import literal
from lifecycle.core.units import Size
from lifecycle.core.values import EMPTY, at, text_table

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
    literal_env: Mapping[str, str] = EMPTY,
    input_size: Size | str | None = None,
    after: str | Sequence[str] = (),
    after_any: str | Sequence[str] = (),
    array: str | None = None,
    index: int | None = None,
    array_range: str | None = None,
    throttle: int | None = None,
    **request: Any,
) -> Created:
    """Return the event that begins a governed job, from the arguments of ``Journal.create``."""
    if not isinstance(policy, Policy):
        raise PolicyError(f"{quoted(policy)} is not a Policy. Read one with load_policy().")
    if literal_env:
        texts = at("literal_env", text_table, literal_env)
        templates = {name: literal(text) for name, text in texts.items()}
        request["env"] = {**at("env", text_table, request.get("env", EMPTY)), **templates}
    asked = Request(**request)
    size = None if input_size is None else at("input_size", Size.parse, input_size)
    policy.check_request(asked)
    details: dict[str, Any] = {
        "command": _as_text(command),
        "directory": _as_text(directory),
        "inputs": _as_text(inputs),
        "outputs": _as_text(outputs),
        "optional_outputs": _as_text(optional_outputs),
        "after": [after] if isinstance(after, str) else after,
        "after_any": [after_any] if isinstance(after_any, str) else after_any,
    }
    return Created(
        tool=tool,
        policy=policy,
        asked=asked,
        request=policy.request_for(str(tool), asked, size),
        input_size=size,
        array=array,
        index=index,
        array_range=array_range,
        throttle=throttle,
        open_files=open_files,
        labels=labels,
        **details,
    )


def completed(id: str, given: Created) -> Created:
    """Add what a call leaves to its circumstances: the directory, and the size of the input."""
    created = _anchored(id, given)
    if created.input_size is None:
        return _with_input_size(created, _measured_input(created))
    return created


def _measured_input(created: Created) -> Size | None:
    """It is known only if every input is a file here, and none is still to be named or made."""
    if not created.inputs or created.open_files or created.after or created.after_any:
        return None
    total = 0
    for name in set(created.inputs):
        path = os.path.join(created.directory or "", name)
        try:
            status = os.stat(path) if os.path.isabs(path) else None
        except (OSError, ValueError):
            return None
        if status is None or not stat.S_ISREG(status.st_mode):
            return None
        total += status.st_size
    return Size(total)


def _with_input_size(created: Created, size: Size | None) -> Created:
    policy, tool, asked = created.policy, created.tool, created.asked
    if size is None or policy is None:
        return created
    return evolve(created, input_size=size, request=policy.request_for(tool, asked, size))


def _anchored(id: str, created: Created) -> Created:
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


def differences(stored: Created, given: Created) -> dict[str, tuple[object, object]]:
    """Return (stored, given) for each field in which a call does not repeat the first."""
    if given.input_size is None and given.inputs:  # they may have changed since
        given = _with_input_size(given, stored.input_size)
    if _is_same_directory(stored, given.directory):
        given = evolve(given, directory=stored.directory)
    names = [f.name for f in fields(Created) if f.name not in ("asked", "directory_implied")]
    pairs = {name: (getattr(stored, name), getattr(given, name)) for name in names}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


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
