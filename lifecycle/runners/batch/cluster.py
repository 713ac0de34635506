"""What a batch runner needs of a scheduler. A query that fails raises a CommandError."""

from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from lifecycle.core.actions import Submit
from lifecycle.core.events import Ending
from lifecycle.runners.attempt_files import AttemptFiles
from lifecycle.runners.batch.commands import CommandError


class Failure(Enum):
    LATER = auto()  # nothing arrived, and the same request may succeed
    IN_DOUBT = auto()  # the job may exist
    REFUSED = auto()


class Listed(NamedTuple):
    """A job in the queue. Ids get used again, so it is ours only if its token is too."""

    id: str
    token: str
    is_over: bool = False
    nodes: tuple[str, ...] = ()  # once it runs
    pending: str | None = None  # why it waits, unless only for its turn
    details: Any = None  # for Cluster.ending
    unknown_state: str | None = None


class Accounted(Protocol):
    @property
    def is_complete(self) -> bool: ...


class Gone(NamedTuple):
    """An attempt's own submission, which the queue has ended or forgotten."""

    files: AttemptFiles
    id: str
    token: str
    listed: Listed | None


class Cluster(Protocol):
    title: str

    def send(self, files: AttemptFiles, action: Submit, token: str) -> str:
        """Submit the wrapper and return its id. A PolicyError means that nothing was sent."""

    def failure(self, error: CommandError) -> Failure:
        """Say what an error of ``send`` means."""

    def look_up(self, files: AttemptFiles, token: str) -> str | None:
        """Return the id of the job that has the token."""

    def queue(self, id: str | None = None) -> Sequence[Listed]:
        """List this user's jobs, or at least the one with this id if it is there."""

    def accounts(self, ids: Collection[str]) -> Mapping[tuple[str, str], Accounted] | None:
        """Return these jobs' records by id and token, or None if no accounts are kept."""

    def ending(self, gone: Gone, record: Any, **known: Any) -> Ending | None:
        """Say how the job ended, if anything tells. *known* are other fields of the ending."""

    def cancel(self, *ids: str) -> None: ...
