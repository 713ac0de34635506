"""What a handler needs of a runner.

A runner translates: an action in, a fact out. It keeps nothing that a restart would need, and it
may raise at any point. An exception says nothing about the job, and the action comes due again.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, runtime_checkable

from lifecycle.core.actions import Find, Kill, Release, Stage, Submit, Watch
from lifecycle.core.events import (
    Aborted,
    Acquired,
    Fact,
    NotSubmitted,
    Released,
    Staged,
    StageFailed,
    Submitted,
)
from lifecycle.core.job import Job


class Runner(Protocol):
    """The four methods that every runner has. The other protocols here are optional.

    A runner with a ``poll_interval``, a timedelta, is polled no more often than that.
    """

    def submit(self, job: Job, action: Submit, token: str) -> Submitted | NotSubmitted | Aborted:
        """Start ``job.created.command``, labelled with *token*.

        Return NotSubmitted only if it certainly will not run, and Aborted(cause="rejected") if the
        scheduler refuses the request. If in doubt, raise: ``find`` is asked next.
        """

    def find(self, job: Job, action: Find) -> Submitted | NotSubmitted:
        """Look the token up. Before answering NotSubmitted, make sure that it can never run."""

    def poll(self, watched: Sequence[tuple[Job, Watch]]) -> Iterable[tuple[str, Fact]]:
        """Return (job id, fact) for what is known of these submissions. Repeats do no harm."""

    def kill(self, job: Job, action: Kill) -> None:
        """Ask for the submission's end. ``poll`` reports it once it is gone."""


@runtime_checkable
class SubmitsMany(Protocol):
    def submit_many(
        self, submissions: Sequence[tuple[Job, Submit, str]]
    ) -> Iterable[tuple[str, Submitted | NotSubmitted | Aborted]]:
        """Submit the first attempts of array tasks, in few calls. Return (job id, fact) for each.

        Each has its own token, as in ``submit``. One that is left out is in doubt.
        """


@runtime_checkable
class KillsMany(Protocol):
    def kill_many(self, kills: Sequence[tuple[Job, Kill]]) -> None:
        """Do as ``kill`` does for these array tasks, in few calls."""


@runtime_checkable
class Stages(Protocol):
    def stage(self, job: Job, action: Stage) -> Staged | StageFailed:
        """Try once to move the file, in any thread. An exception counts as a failed transfer."""


@runtime_checkable
class Acquires(Protocol):
    def acquires(self, job: Job, attempt: int) -> Sequence[Acquired]:
        """Name what staging the inputs, or the submission, is about to set up."""


@runtime_checkable
class Releases(Protocol):
    def release(self, job: Job, action: Release) -> Released | None:
        """Clean up or raise, in any thread. Return None if someone else acquired the resource.

        It may be gone already, or never have been set up.
        """


@runtime_checkable
class ReportsOutages(Protocol):
    def unavailable(self, job: Job) -> Mapping[str, str]:
        """Return why each of this runner's destinations in the job's policy is down, if it is."""


@runtime_checkable
class RunsHere(Protocol):
    """A runner whose attempts run on this machine, so that no other can take them over."""

    def lacks_room(self, job: Job, action: Submit) -> str | None:
        """Say what the submission must wait for. Those behind it wait too."""
