"""What the command line needs of a batch scheduler."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lifecycle.core.policy import Policy
from lifecycle.handler import Runner


class BatchScript(NamedTuple):
    command: tuple[str, ...]
    request: dict[str, Any]  # keyword arguments for Journal.create


class Scheduler(NamedTuple):
    runner: Callable[[Path], Runner]  # given the work directory
    policy: Callable[[], Policy]  # for a cluster that has none
    # Given a command and its directory. None means that the command is no batch script.
    read_script: Callable[[Sequence[str], Path, Policy], BatchScript | None]
