"""What the command line needs of a batch scheduler."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from lifecycle.core.policy import Policy
from lifecycle.handler import Runner


class BatchScript(NamedTuple):
    command: tuple[str, ...]
    request: dict[str, Any]  # for Journal.create, but for *array*, a range, and *after_each*


class ReadScript(Protocol):
    def __call__(
        self,
        command: Sequence[str],
        directory: Path,
        policy: Policy,
        *,
        given: Mapping[str, Any] = ...,
        job_of: Callable[[str], str | None] = ...,
    ) -> BatchScript | None:
        """Return what the scheduler's own submit command would make of the command, if anything.

        *given* are the command line's options, such as ``cores``, which beat the script's.
        *job_of* returns the job or array of ours that has one of the scheduler's ids, if any does.
        """


class Scheduler(NamedTuple):
    runner: Callable[[Path], Runner]  # given the work directory
    policy: Callable[[], Policy]  # for a cluster that has none
    read_script: ReadScript
