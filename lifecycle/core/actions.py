"""What a runner has to do. Each action carries what the fact that answers it needs."""

from lifecycle.core.policy import Destination
from lifecycle.core.values import immutable
from lifecycle.core.vocabulary import Cause, Direction


@immutable(kw_only=True)
class Action:
    attempt: int


class Map(Action):
    """Call ``Journal.map``."""


@immutable(kw_only=True)
class Submit(Action):
    """Call ``Journal.begin_submit``, then the scheduler. Answer: Submitted or NotSubmitted."""

    destination: Destination
    avoid_nodes: tuple[str, ...] = ()


@immutable(kw_only=True)
class Find(Action):
    """Learn whether this token arrived. Answer: Submitted or NotSubmitted."""

    token: str


@immutable(kw_only=True)
class Watch(Action):
    """Poll this submission. Answer: Pending, Started or an ending."""

    external_id: str | None
    token: str | None = None


@immutable(kw_only=True)
class Kill(Action):
    """End this submission. Answer: Stopped, once it is gone."""

    external_id: str | None
    token: str | None = None


@immutable(kw_only=True)
class Expire(Action):
    """Give up this attempt, but only after a poll of it that worked. Answer: Expired."""

    cause: Cause
    message: str


@immutable(kw_only=True)
class Stage(Action):
    """Move this file. Answer: Staged or StageFailed."""

    file: str
    direction: Direction
    try_number: int


@immutable(kw_only=True)
class Release(Action):
    """Clean this up. Answer: Released or ReleaseFailed."""

    resource: str
    node: str
    try_number: int


@immutable(kw_only=True)
class Notify(Action):
    """Tell of the verdict that the log has up to *seq*. Answer: Notified or NotifyFailed."""

    seq: int
    try_number: int
