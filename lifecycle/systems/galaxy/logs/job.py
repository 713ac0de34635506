"""One Galaxy job, from what the log says of it. The log may begin or end at any point."""

from collections.abc import Sequence
from datetime import datetime
from math import ceil
from typing import Any, NamedTuple

from attrs import define

from lifecycle.core import events as e
from lifecycle.core.policy import Destination
from lifecycle.core.units import GIB, Size
from lifecycle.core.vocabulary import Cause
from lifecycle.importers.history import At, History, Run
from lifecycle.systems import slurm
from lifecycle.systems.galaxy.job_conf.native import read_resources
from lifecycle.systems.galaxy.logs.messages import MessageKind

_Ending = tuple[type[e.Ending], dict[str, Any]]

_TOOL_ERROR: _Ending = e.Exited, {"ok": False}
_UNKNOWN: _Ending = e.Aborted, {"cause": Cause.UNKNOWN}
_ENDINGS: dict[MessageKind, _Ending] = {
    MessageKind.OUT_OF_MEMORY: (e.OutOfMemory, {}),
    MessageKind.OUT_OF_TIME: (e.WalltimeExceeded, {}),
    MessageKind.NODE_FAILED: (e.Aborted, {"cause": Cause.NODE_LOST}),
}
_RESUBMITTED_FOR: dict[str, _Ending] = {
    "it reached the walltime": _ENDINGS[MessageKind.OUT_OF_TIME],
    "it exceeded the tool's time limit": _ENDINGS[MessageKind.OUT_OF_TIME],
    "it exceeded the amount of allocated memory": _ENDINGS[MessageKind.OUT_OF_MEMORY],
    "it encountered a tool detected error condition": _TOOL_ERROR,
}
_BEFORE_AN_ATTEMPT = (
    MessageKind.CREATED,
    MessageKind.MAPPED,
    MessageKind.PERSISTED,
    MessageKind.STOPPED,
    MessageKind.UNRUNNABLE,
)
_BEGINNINGS = (
    MessageKind.DISPATCHED,
    MessageKind.SUBMITTING,
    MessageKind.SPECIFIED,
    MessageKind.SUBMITTED,
)


class LogLine(NamedTuple):
    at: datetime
    kind: MessageKind
    external_id: str | None
    details: tuple[str, ...]


@define
class _Attempt:
    number: int
    destination: str = ""
    tpv: tuple[str, ...] = ()
    runner: str | None = None
    specification: str = ""
    mapped_at: At = None
    sent: bool = False
    complaint: str | None = None
    external_id: str | None = None
    submitted_at: At = None
    started_at: At = None
    ending: e.Ending | None = None
    ended_at: At = None
    retried: bool = False
    retried_to: str | None = None

    def end(self, at: datetime, kind: _Ending, message: str | None = None) -> None:
        """Record an ending. It replaces only one that gave no cause."""
        if self.ending is None or self.ending.outcome is Cause.UNKNOWN:
            self.ending = kind[0](attempt=self.number, message=message, **kind[1])
        self.ended_at = self.ended_at or at

    def run(self) -> Run:
        return Run(
            self.number,
            self._placed(),
            self.external_id,
            self.submitted_at,
            started=self.started_at is not None,
            started_at=self.started_at,
            ending=self.ending,
            ended_at=self.ended_at if self.ending else None,
            retried=self.retried,
            retried_to=self.retried_to,
            mapped_at=self.mapped_at,
        )

    def _placed(self) -> Destination | None:
        """The native specification is what was really asked for. TPV's amounts fill its gaps."""
        cores, gigabytes, gpus = (float(amount or 0) for amount in self.tpv[1:] or (0, 0, 0))
        memory = Size(round(gigabytes * GIB)) if gigabytes else None
        params = {"nativeSpecification": self.specification} if self.specification else {}
        amounts = {"memory": memory, "cores": ceil(cores) or None, "gpus": ceil(gpus) or None}
        amounts |= read_resources(params, self.runner or "").resources
        if not (self.destination or self.runner or params):
            return None
        return Destination(
            id=self.destination, runner=self.runner, resources=amounts, params=params
        )


class _Job:
    def __init__(self) -> None:
        self.attempts: list[_Attempt] = []
        self.tool = ""
        self.labels: dict[str, str] = {}
        self.created_at: At = None
        self.verdict: tuple[At, e.Verdict] | None = None
        self.cancelled = False
        self._next: tuple[str, ...] = ()  # where the next attempt goes, with what TPV said

    def take(self, record: LogLine) -> None:
        # A cancel can race the failure handler, which then announces a resubmission in vain.
        if self.cancelled and record.kind is not MessageKind.CREATED:
            return
        if record.kind in _BEFORE_AN_ATTEMPT:
            self._of_the_job(record)
        elif attempt := self._attempt_for(record):
            self._of_the_attempt(attempt, record)

    def _live(self) -> _Attempt | None:
        return self.attempts[-1] if self.attempts and not self.attempts[-1].ending else None

    def _of_the_job(self, record: LogLine) -> None:
        at, kind, _, details = record
        live = self._live()
        if kind is MessageKind.CREATED:
            self.tool, self.created_at = details[0], at
        elif kind is MessageKind.PERSISTED and live:  # older releases log it for every attempt
            live.destination = live.destination or details[0]
        elif kind is MessageKind.MAPPED or (
            kind is MessageKind.PERSISTED and self._next[:1] != details
        ):
            self._next = details
        elif kind is MessageKind.STOPPED and live:
            self.cancelled = True
            live.end(at, (e.Stopped, {}), "stopped in Galaxy")
        elif kind is MessageKind.STOPPED and (not self.attempts or self.attempts[-1].retried):
            self.cancelled = True
            self.verdict = at, e.Cancelled(reason="cancelled: stopped in Galaxy as it waited")
        elif kind is MessageKind.UNRUNNABLE:
            self.verdict = at, e.Failed(reason=f"Galaxy could not run it: {details[0]}")

    def _attempt_for(self, record: LogLine) -> _Attempt | None:
        last = self.attempts[-1] if self.attempts else None
        id = record.details[0] if record.kind is MessageKind.SUBMITTED else record.external_id
        if last and id and last.external_id not in (None, id):
            earlier = any(id == attempt.external_id for attempt in self.attempts[-10:])
            return None if earlier else self._open(id)
        begins = record.kind in _BEGINNINGS and not (id and last and id == last.external_id)
        if last is None or (begins and (last.ending or last.external_id)):
            return self._open(id)
        last.external_id = last.external_id or id
        return last

    def _open(self, external_id: str | None) -> _Attempt:
        self.verdict = None
        attempt = _Attempt(len(self.attempts) + 1, external_id=external_id)
        self._place(attempt)
        self.attempts.append(attempt)
        return attempt

    def _place(self, attempt: _Attempt) -> None:
        if self._next:
            attempt.destination, attempt.tpv, self._next = self._next[0], self._next[1:], ()

    def _of_the_attempt(self, attempt: _Attempt, record: LogLine) -> None:
        at, kind, _, details = record
        match kind:
            case MessageKind.DISPATCHED:
                self._place(attempt)
                attempt.runner, attempt.mapped_at = details[0], attempt.mapped_at or at
            case MessageKind.SUBMITTING:
                attempt.sent = True
            case MessageKind.RUN_AS:
                self.labels["user"] = details[0]
            case MessageKind.SPECIFIED:
                attempt.specification = details[0].strip()
            case MessageKind.SUBMITTED:
                attempt.submitted_at = attempt.submitted_at or at
            case MessageKind.COMPLAINED:
                attempt.complaint = details[0] or attempt.complaint
            case MessageKind.REJECTED:
                attempt.end(at, (e.Aborted, {"cause": Cause.REJECTED}), attempt.complaint)
            case MessageKind.RUNNING | MessageKind.ALIVE | MessageKind.LEFT:
                if (
                    attempt.ending
                    and attempt.ending.outcome is Cause.UNKNOWN
                    and not attempt.retried
                ):
                    attempt.ending = attempt.ended_at = None  # Galaxy has thought again
                if kind is MessageKind.RUNNING:
                    attempt.started_at = attempt.started_at or at
                if kind is MessageKind.LEFT:
                    attempt.ended_at = attempt.ended_at or at
            case MessageKind.LEFT_FAILED:
                attempt.end(at, _UNKNOWN, "the scheduler said that it failed")
            case MessageKind.STATE:
                ending = slurm.ending(slurm.Row(details[0].upper()), attempt=attempt.number)
                if ending and not (isinstance(ending, e.Exited) and ending.exit_code == 0):
                    attempt.ending, attempt.ended_at = ending, attempt.ended_at or at
            case MessageKind.OUT_OF_MEMORY | MessageKind.OUT_OF_TIME | MessageKind.NODE_FAILED:
                if attempt.ending and not attempt.retried:
                    attempt.ending = None  # Galaxy has looked closer than the scheduler's state
                attempt.end(at, _ENDINGS[kind], details[0])
                if kind is MessageKind.NODE_FAILED:  # the Slurm runner sends it again, with no rule
                    attempt.retried, self._next = True, (attempt.destination,)
            case MessageKind.RESUBMITTED:
                to, why, attempt.destination = details
                attempt.end(at, _RESUBMITTED_FOR.get(why, _UNKNOWN), f"Galaxy says that {why}")
                attempt.retried, attempt.retried_to, self._next = True, to, (to,)
            case MessageKind.OUTPUTS_FAILED:
                attempt.end(at, _TOOL_ERROR, "Galaxy set its outputs to the state error")
            case MessageKind.FINISHED if attempt.ending is None:
                attempt.end(at, (e.Exited, {"ok": True}))
            case MessageKind.KILLED_BY_RESTART:
                attempt.end(at, (e.Aborted, {}), "Galaxy restarted, and cannot recover a local job")
            case MessageKind.ID_LOST if attempt.sent:
                why = "Galaxy restarted before it had the scheduler's id; the job may have run"
                attempt.end(at, _UNKNOWN, why)
                attempt.retried, self._next = True, (attempt.destination,)


def history_of(id: str, records: Sequence[LogLine]) -> History:
    job = _Job()
    for record in records:
        job.take(record)
    # TPV's entity is named by the tool, or by the pattern or the default that it fell under.
    named = (attempt.tpv[0] for attempt in job.attempts if attempt.tpv)
    tool = job.tool or next((name for name in named if name != "default" and "*" not in name), "")
    runs = [attempt.run() for attempt in job.attempts]
    return History(id, tool, runs, job.labels, created_at=job.created_at, verdict=job.verdict)
