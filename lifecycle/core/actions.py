"""What a runner has to do. Each action carries what the fact that answers it needs."""

from attrs import frozen

from lifecycle.core.policy import Destination
from lifecycle.core.vocabulary import Direction


@frozen(kw_only=True)
class Action:
    attempt: int


@frozen(kw_only=True)
class Map(Action):
    """Call ``Journal.map``."""


@frozen(kw_only=True)
class Submit(Action):
    """Call ``Journal.begin_submit``, then the scheduler. Answer: Submitted or NotSubmitted."""

    destination: Destination
    avoid_nodes: tuple[str, ...] = ()


@frozen(kw_only=True)
class Find(Action):
    """Learn whether this token arrived. Answer: Submitted or NotSubmitted."""

    token: str


@frozen(kw_only=True)
class Watch(Action):
    """Poll this submission. Answer: Pending, Started or an ending."""

    external_id: str | None
    token: str | None = None


@frozen(kw_only=True)
class Kill(Action):
    """End this submission. Answer: Stopped, once it is gone."""

    external_id: str | None
    token: str | None = None


@frozen(kw_only=True)
class Stage(Action):
    """Move this file. Answer: Staged or StageFailed."""

    file: str
    direction: Direction
    try_number: int


@frozen(kw_only=True)
class Release(Action):
    """Clean this up. Answer: Released or ReleaseFailed."""

    resource: str
    node: str
    try_number: int
