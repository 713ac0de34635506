"""What a log holds: facts, which anyone may report, and decisions, which follow from them.

These classes are the stored format. A field may be added with a default; none may be renamed.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import ClassVar, NamedTuple

from attrs import field

from lifecycle.core import values as v
from lifecycle.core.policy import Destination, Policy
from lifecycle.core.request import NO_REQUEST, NOTHING, Request, Resources
from lifecycle.core.units import Size
from lifecycle.core.values import EMPTY, FrozenMap, immutable
from lifecycle.core.vocabulary import Cause, Direction, Outcome, Result, StageFault

Identity = tuple[object, ...]


def _tuple(value: Sequence[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _reasons(value: Mapping[str, str]) -> FrozenMap[str]:
    return FrozenMap(v.table(value)) if value else EMPTY


class Event:
    tag: ClassVar[str]


class Entry(NamedTuple):
    """An event in its log. *seq* orders the log; *at* only informs, and an import may lack it."""

    job: str
    seq: int
    at: datetime | None
    writer: str
    event: Event


# Facts about an attempt


@immutable(kw_only=True)
class Fact(Event):
    attempt: int

    def identity(self) -> Identity:
        """Return what makes two reports the same fact. Evidence is no part of it."""
        return self.tag, self.attempt


@immutable(kw_only=True)
class Submitted(Fact):
    """The scheduler has the attempt, under this id."""

    tag = "submitted"
    external_id: str
    token: str | None = None


@immutable(kw_only=True)
class NotSubmitted(Fact):
    """This token never reached the scheduler, and now cannot run."""

    tag = "not_submitted"
    token: str
    message: str | None = None

    def identity(self) -> Identity:
        return self.tag, self.attempt, self.token


@immutable(kw_only=True)
class Pending(Fact):
    """The scheduler holds the attempt back for this reason; or, with none, no longer does."""

    tag = "pending"
    reason: str | None = None


@immutable(kw_only=True)
class Unrecognized(Fact):
    """The scheduler gives a state that the runner does not know; or, with none, no longer does."""

    tag = "unrecognized"
    state: str | None = None


@immutable(kw_only=True)
class Started(Fact):
    """The attempt is running, on these nodes."""

    tag = "started"
    nodes: tuple[str, ...] = field(default=(), converter=_tuple)
    external_id: str | None = None


@immutable(kw_only=True)
class FoundAlive(Fact):
    """A poll made after the attempt had ended found this submission alive."""

    tag = "found_alive"
    external_id: str

    def identity(self) -> Identity:
        return self.tag, self.attempt, self.external_id


@immutable(kw_only=True)
class Ending(Fact):
    """The end of a submission, with whatever evidence there is."""

    external_id: str | None = None
    exit_code: int | None = None
    signal: int | None = None
    peak_memory: Size | None = None
    elapsed: timedelta | None = None
    cpu_time: timedelta | None = None  # user and system, on all cores
    stderr: str | None = None  # its tail
    stderr_path: str | None = None
    message: str | None = None  # the scheduler's words
    nodes: tuple[str, ...] = field(default=(), converter=_tuple)
    inferred: bool = False  # the reporter guessed the cause, and *message* says from what

    @property
    def outcome(self) -> Outcome:
        raise NotImplementedError


@immutable(kw_only=True)
class Exited(Ending):
    """The tool ended by itself. A host that judges success itself passes *ok*."""

    tag = "exited"
    ok: bool | None = None

    @property
    def outcome(self) -> Outcome:
        ok = self.exit_code == 0 and not self.signal if self.ok is None else self.ok
        return Result.SUCCEEDED if ok else Cause.TOOL_ERROR


class OutOfMemory(Ending):
    """The memory limit ended the attempt."""

    tag = "oom"

    @property
    def outcome(self) -> Outcome:
        return Cause.OOM


class WalltimeExceeded(Ending):
    """The time limit ended the attempt."""

    tag = "walltime"

    @property
    def outcome(self) -> Outcome:
        return Cause.WALLTIME


@immutable(kw_only=True)
class Aborted(Ending):
    """The system ended or refused the attempt."""

    tag = "aborted"
    cause: Cause | str = Cause.ABORTED

    @property
    def outcome(self) -> Outcome:
        return Cause(self.cause)


class Expired(Aborted):
    """A poll found the attempt unchanged past its deadline. It is given up, and owed a kill."""

    tag = "expired"


class Stopped(Ending):
    """The submission is gone. If we had not asked for that, it was cancelled from outside."""

    tag = "stopped"

    @property
    def outcome(self) -> Outcome:
        return Result.CANCELLED


@immutable(kw_only=True)
class Staged(Fact):
    """The file has arrived."""

    tag = "staged"
    file: str
    direction: Direction | str = Direction.OUT

    def identity(self) -> Identity:
        return self.tag, self.attempt, self.file, self.direction


@immutable(kw_only=True)
class StageFailed(Fact):
    """This try to move the file failed."""

    tag = "stage_failed"
    file: str
    reason: StageFault | str
    direction: Direction | str = Direction.OUT
    try_number: int = 1
    message: str | None = None

    def identity(self) -> Identity:
        return self.tag, self.attempt, self.file, self.direction, self.try_number


@immutable(kw_only=True)
class ResourceFact(Fact):
    resource: str
    node: str = ""

    def identity(self) -> Identity:
        return self.tag, self.attempt, self.node, self.resource


@immutable(kw_only=True)
class Acquired(ResourceFact):
    """The resource is about to be set up, and so will need cleaning up."""

    tag = "acquired"
    host: str | None = None  # if only a handler on this machine can release it


class Released(ResourceFact):
    """The resource has been cleaned up."""

    tag = "released"


@immutable(kw_only=True)
class ReleaseFailed(ResourceFact):
    """This try to clean up failed."""

    tag = "release_failed"
    try_number: int = 1
    message: str | None = None

    def identity(self) -> Identity:
        return self.tag, self.attempt, self.node, self.resource, self.try_number


# Facts about the job


@immutable(kw_only=True)
class Declared(Event):
    """Names more files of a job created with *open_files*. After the *last*, no more follow."""

    tag = "declared"
    files: tuple[str, ...] = field(default=(), converter=_tuple)
    direction: Direction | str = Direction.OUT
    optional: bool = False
    last: bool = False


@immutable(kw_only=True)
class Abandoned(Event):
    """The host has failed the job for a reason of its own, and nothing of it is alive."""

    tag = "abandoned"
    reason: str


@immutable(kw_only=True)
class Subscribed(Event):
    """From now on, a notice of each verdict is owed."""

    tag = "subscribed"


@immutable(kw_only=True)
class Notified(Event):
    """The notice of the verdict at this *seq* has been delivered."""

    tag = "notified"
    seq: int


@immutable(kw_only=True)
class NotifyFailed(Event):
    """This try to deliver the notice failed."""

    tag = "notify_failed"
    seq: int
    try_number: int = 1
    message: str | None = None


@immutable(kw_only=True)
class Act(Event):
    """An operator's act. It is a repeat only if it changes nothing."""

    who: str | None = None
    why: str | None = None


class CancelRequested(Act):
    """Stop the job."""

    tag = "cancel_requested"


@immutable(kw_only=True)
class Reopened(Act):
    """Set the verdict aside, renew the budgets and the attempt limit, and ask for these amounts."""

    tag = "reopened"
    memory: Size | None = None
    walltime: timedelta | None = None

    @property
    def resources(self) -> Resources:
        return Resources(memory=self.memory, walltime=self.walltime)


@immutable(kw_only=True)
class PolicyChanged(Act):
    """Make later decisions by this policy. An observed job becomes a governed one."""

    tag = "policy_changed"
    policy: Policy


@immutable(kw_only=True)
class Waived(Act):
    """Give up the clean-up owed that matches; with nothing named, all of it and any notice."""

    tag = "waived"
    attempt: int | None = None
    resource: str | None = None
    node: str | None = None

    @property
    def of_everything(self) -> bool:
        return self.attempt is None and self.resource is None and self.node is None


# Decisions. The host reports them for an observed job.


class Decision(Event):
    pass


@immutable(kw_only=True)
class Created(Decision):
    """Begins a log. *request* is what was *asked*, completed by the policy."""

    tag = "created"
    tool: str = ""
    policy: Policy | None = None  # None makes the job an observed one
    asked: Request = NO_REQUEST
    request: Request = NO_REQUEST
    command: tuple[str, ...] = ()
    directory: str | None = None
    directory_implied: bool = False  # it is the creator's, so scratch serves on a host without it
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    optional_outputs: tuple[str, ...] = ()
    open_files: bool = False
    labels: FrozenMap[str] = field(default=EMPTY, converter=v.text_table)
    input_size: Size | None = None
    array: str | None = None  # the name that it shares with the other jobs of its array
    index: int | None = None
    array_range: str | None = None  # all their indices, like 1-30:2
    throttle: int | None = None  # how many of them may hold a slot at once
    after: tuple[str, ...] = field(default=(), converter=_tuple)  # jobs or arrays to succeed first
    after_any: tuple[str, ...] = field(default=(), converter=_tuple)  # or to have any verdict


@immutable(kw_only=True)
class RequestRevised(Decision):
    """A new policy has other defaults for what neither the job nor a rule had set."""

    tag = "request_revised"
    request: Request


@immutable(kw_only=True)
class Mapped(Decision):
    """Opens an attempt, on this destination."""

    tag = "mapped"
    attempt: int
    destination: Destination
    mapper: str | None = None
    by_host: bool = False
    passed_over: FrozenMap[str] = field(default=EMPTY, converter=_reasons)


@immutable(kw_only=True)
class Blocked(Decision):
    """The job must wait: for a destination, with a reason for each, or else for other jobs."""

    tag = "blocked"
    reasons: FrozenMap[str] = field(converter=_reasons)
    after: tuple[str, ...] = ()  # the jobs and arrays that are still awaited
    failed: tuple[str, ...] = ()  # of each, the first job that must be reopened
    throttled: bool = False

    @property
    def for_jobs(self) -> bool:
        return bool(self.after or self.throttled)


@immutable(kw_only=True)
class SubmitIntended(Decision):
    """The scheduler is about to be called with this token. *host* ties the attempt to a machine."""

    tag = "submit_intended"
    attempt: int
    token: str
    host: str | None = None


@immutable(kw_only=True)
class Classified(Decision):
    """The tool's error is taken for this cause."""

    tag = "classified"
    attempt: int
    cause: Cause | str
    reason: str | None = None


@immutable(kw_only=True)
class StageAbandoned(Decision):
    """The file will not be tried again. If it is *needed*, the attempt has failed."""

    tag = "stage_abandoned"
    attempt: int
    file: str
    reason: str
    direction: Direction | str = Direction.OUT
    needed: bool = True


@immutable(kw_only=True)
class RetryScheduled(Decision):
    """A rule grants another attempt after this one, with this request."""

    tag = "retry_scheduled"
    attempt: int
    cause: Cause | str
    rule: str | None = None
    request: Request | None = None
    not_before: datetime | None = None
    outgrown: Resources = NOTHING  # the amounts that failed, of what the rule grew
    to: str | None = None
    elsewhere: bool = False
    steps: tuple[str, ...] = ()  # the arithmetic, in words
    passed_over: FrozenMap[str] = field(default=EMPTY, converter=_reasons)


@immutable(kw_only=True)
class Verdict(Decision):
    attempt: int | None = None
    reason: str | None = None


class Succeeded(Verdict):
    """The tool succeeded and its outputs are staged."""

    tag = "succeeded"


@immutable(kw_only=True)
class Failed(Verdict):
    """No rule grants another attempt, or no destination could ever take one."""

    tag = "failed"
    cause: Cause | str | None = None
    passed_over: FrozenMap[str] = field(default=EMPTY, converter=_reasons)


class Cancelled(Verdict):
    """The job was cancelled, and nothing of it is alive."""

    tag = "cancelled"


@immutable(kw_only=True)
class Kept(Decision):
    """The policy keeps this of a failed job, so its clean-up is not owed."""

    tag = "kept"
    attempt: int
    resource: str
    node: str = ""


BY_TAG: dict[str, type[Event]] = {
    cls.tag: cls
    for cls in (
        *(Submitted, NotSubmitted, Pending, Started, FoundAlive),
        *(Exited, OutOfMemory, WalltimeExceeded, Aborted, Stopped),
        *(Declared, Staged, StageFailed, Acquired, Released, ReleaseFailed),
        *(Abandoned, CancelRequested, Reopened, PolicyChanged, Waived),
        *(Created, RequestRevised, Mapped, Blocked, SubmitIntended, Classified),
        *(StageAbandoned, RetryScheduled, Succeeded, Failed, Cancelled),
        *(Unrecognized, Expired, Subscribed, Notified, NotifyFailed, Kept),
    )
}
