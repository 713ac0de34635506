"""Pulsar's transfers as the journal's files, and its exceptions as the journal's faults."""

import copy
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pulsar.client.exceptions import PulsarClientTransportError
from pulsar.client.transport.transient import http_status_code, is_transient_http_error
from pulsar.managers.staging import postprocess, preprocess

from lifecycle.core.actions import Stage
from lifecycle.core.errors import LifecycleError
from lifecycle.core.events import Staged, StageFailed
from lifecycle.core.vocabulary import Direction, StageFault
from lifecycle.integrations.pulsar.host import SUPPORTED
from lifecycle.integrations.pulsar.redact import Redactor

_UPLOAD = re.compile(r"(?s)staging out file (.*?) via FileAction\[path=(.*?),action_type=")
_FORBIDDEN = 403


class Move(NamedTuple):
    """One file, and Pulsar's own way to move it."""

    name: str
    path: Path  # on this side
    action: Callable[[], object]
    optional: bool = False


class TransferExecutor(NamedTuple):
    """What Pulsar's staging functions call for each file."""

    execute: Callable[[Callable[[], object], str], object]


def downloads(directory: Any, setup: Sequence[Any], store: Any, redact: Redactor) -> list[Move]:
    """List a job's inputs without fetching any."""
    actions: list[Callable[[], object]] = []
    listing = TransferExecutor(lambda action, _: actions.append(action))
    preprocess(directory, copy.deepcopy(setup), listing, lambda: False, object_store=store)
    paths = [directory.calculate_path(entry["name"], entry["type"]) for entry in setup]
    return [
        Move(redact.name(os.path.relpath(path, directory.path)), Path(path), action)
        for path, action in zip(paths, actions, strict=True)
    ]


def uploads(directory: Any, was_cancelled: Callable[[], object], redact: Redactor) -> list[Move]:
    """List a job's outputs without sending any."""
    found: list[tuple[Callable[[], object], str]] = []
    # Pulsar ends by writing the mark that tells a polling Galaxy that staging is over.
    unmarked = copy.copy(directory)
    unmarked.write_file = lambda *arguments: None
    with suppress(Exception):  # it is raised again when Pulsar collects in earnest
        postprocess(unmarked, TransferExecutor(lambda *call: found.append(call)), was_cancelled)
    return [upload(directory, action, description, redact) for action, description in found]


def upload(
    directory: Any, action: Callable[[], object], description: str, redact: Redactor
) -> Move:
    """Name an upload by both of its ends, since one file may be sent to two places."""
    if not (match := _UPLOAD.match(description)):
        raise LifecycleError(f"this Pulsar describes an upload in a new way. Install {SUPPORTED}.")
    path = Path(match[1])
    name = redact.name(f"{os.path.relpath(path, directory.path)} -> {match[2]}")
    # Pulsar lets a job do without an output of its working directory, and without no other.
    return Move(name, path, action, path.is_relative_to(directory.working_directory()))


def try_once(stage: Stage, move: Move | None, redact: Redactor) -> Staged | StageFailed:
    """Carry out one try. There is no *move* for a file that Pulsar no longer lists."""
    fault, message = StageFault.MISSING, None
    if move:
        outgoing = stage.direction is Direction.OUT
        absent = outgoing and not os.path.exists(move.path)
        try:
            move.action()
        except Exception as error:
            status = _http_status(error)
            if status and not outgoing:
                # pycurl saves the error page, and the next try would resume from its end.
                with suppress(OSError):
                    move.path.unlink()
            if not (absent if outgoing else isinstance(error, FileNotFoundError)):
                fault = _fault(error, status)
                message = f"HTTP {status}" if status else redact(f"{type(error).__name__}: {error}")
        else:
            return Staged(attempt=stage.attempt, file=stage.file, direction=stage.direction)
    return StageFailed(
        attempt=stage.attempt,
        file=stage.file,
        direction=stage.direction,
        try_number=stage.try_number,
        reason=fault,
        message=message,
    )


def as_exception(name: str, failure: StageFailed) -> Exception:
    """Return what Pulsar understands. It ignores an exception of any other class."""
    if failure.reason == StageFault.MISSING:
        return FileNotFoundError(f"{name} is missing")
    message = f"{name} was given up after try {failure.try_number}: {failure.message}"
    if failure.message == f"HTTP {_FORBIDDEN}":  # Galaxy's answer for a purged dataset
        error: Exception = PulsarClientTransportError(message=message, transport_code=_FORBIDDEN)
        return error
    return OSError(message)


def _http_status(error: Exception) -> int | None:
    """Pulsar takes curl's own error numbers for statuses, and so never retries a dead Galaxy."""
    if isinstance(error, PulsarClientTransportError) and error.code != error.NOT_200:
        return None
    status: int | None = http_status_code(error)
    return status


def _fault(error: Exception, status: int | None) -> StageFault:
    lasting = status is not None and not is_transient_http_error(error)
    return StageFault.REFUSED if lasting else StageFault.TRANSFER
