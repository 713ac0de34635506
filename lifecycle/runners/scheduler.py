"""What the command line needs of a batch scheduler."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from lifecycle.core.policy import Policy
from lifecycle.handler import Runner


class BatchScript(NamedTuple):
    command: tuple[str, ...]
    request: dict[str, Any]  # keyword arguments for Journal.create


class ReadScript(Protocol):
    def __call__(
        self,
        command: Sequence[str],
        directory: Path,
        policy: Policy,
        *,
        given: Mapping[str, Any] = ...,
    ) -> BatchScript | None:
        """Return what the scheduler's own submit command would make of the command, if anything.

        *given* are the command line's options, such as ``cores``, which beat the script's.
        """


class Scheduler(NamedTuple):
    runner: Callable[[Path], Runner]  # given the work directory
    policy: Callable[[], Policy]  # for a cluster that has none
    read_script: ReadScript
