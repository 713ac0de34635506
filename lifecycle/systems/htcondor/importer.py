"""Joins HTCondor's records into jobs. Each form knows something that the others do not.

The event log has every attempt, and names neither tool nor owner. The epoch history has every
attempt, and not why a user stopped one. condor_history has the last attempt alone.
"""

from collections.abc import Iterator
from datetime import timedelta

from lifecycle.core.events import Cancelled
from lifecycle.core.values import EMPTY
from lifecycle.core.wording import counted, with_words
from lifecycle.importers.history import At, History, Run, place
from lifecycle.importers.inputs import Input
from lifecycle.importers.overlap import Overlapping
from lifecycle.importers.remarks import NotUnderstood, Remarks
from lifecycle.systems.htcondor import ads, event_log
from lifecycle.systems.htcondor.event_log import LogEvent, LoggedJob
from lifecycle.systems.htcondor.executions import Execution
from lifecycle.systems.htcondor.history import Described, describe

_ZONE_STEP, _MOST_BETWEEN_ZONES, _SLACK = 15 * 60, 26 * 3_600, 30  # in seconds


class HTCondor:
    advice = (
        "Give a job event log, the epoch history, or the output of:\n"
        "  condor_history -long -completedsince $(date +%s -d '7 days ago')"
    )

    def __init__(self) -> None:
        self._events = Overlapping[LogEvent](lambda event: event)
        self._ads: dict[str, list[Described]] = {}

    def __len__(self) -> int:
        return len(self._events.ids() | self._ads.keys())

    @staticmethod
    def recognises(lines: list[str]) -> bool:
        return _is_event_log(lines) or ads.has_ads(lines)

    def read(self, source: Input, remarks: Remarks) -> None:
        head = source.head_lines()
        if not _is_event_log(head):
            self._read_ads(source, remarks, is_json=ads.is_json(head))
            return
        self._events.begin_file()
        for id, event in event_log.events_in(source.lines(), remarks):
            self._events.add(id, event.at, event)

    def _read_ads(self, source: Input, remarks: Remarks, *, is_json: bool) -> None:
        rerun = 0
        for line, ad in (ads.json_ads if is_json else ads.long_ads)(source.lines(), remarks):
            try:
                described = describe(ad, line, remarks)
            except NotUnderstood as fault:
                remarks.pass_over(line, fault)
                continue
            remarks.understood += 1
            rerun += described.number > 1 and not described.is_epoch
            self._ads.setdefault(described.id, []).append(described)
        if rerun:
            remarks.note(
                f"it keeps only a job's last attempt, and {counted(rerun, 'job')} had more. "
                "The event log and the epoch history have them all."
            )

    def histories(self) -> Iterator[History]:
        for id in sorted(self._events.ids() | self._ads.keys(), key=_in_order):
            logged = list(event_log.jobs_in(self._events.pop(id)))
            # Each schedd numbers its jobs from 1.
            jobs: dict[tuple[At, str | None], list[Described]] = {}
            for ad in self._ads.pop(id, ()):
                jobs.setdefault((ad.submitted_at, ad.labels.get("cluster")), []).append(ad)
            for (submitted_at, _), described in jobs.items():
                same = next((job for job in logged if _is_same(job, submitted_at)), None)
                logged = [job for job in logged if job is not same]
                yield _history(id, same if same and same.submitted else None, described)
            yield from (_history(id, job, []) for job in logged)


def _is_event_log(lines: list[str]) -> bool:
    return any(event_log.HEAD.match(line) for line in lines[:200])


def _in_order(id: str) -> list[int]:
    return [int(part) for part in id.split(".")]


def _is_same(logged: LoggedJob, submitted_at: At) -> bool:
    """A log's times have no zone. One without its submission cannot number its attempts."""
    if not (logged.submitted and submitted_at):
        return True
    apart = abs(logged.submitted.at - submitted_at) // timedelta(seconds=1)
    return apart <= _MOST_BETWEEN_ZONES and (apart + _SLACK) % _ZONE_STEP <= 2 * _SLACK


def _history(id: str, logged: LoggedJob | None, described: list[Described]) -> History:
    executions = dict(enumerate(logged.executions, 1)) if logged else {}
    # A match that never began to execute is no attempt, if the next one did.
    for ad in sorted(described, key=lambda ad: (not ad.execution.started, not ad.is_epoch)):
        known = executions.get(ad.number)
        if known is None or ad.execution.started > known.started:
            executions[ad.number] = ad.execution
        elif ad.execution.started == known.started:
            executions[ad.number] = known.completed_by(ad.execution)
    submitted = logged.submitted if logged else None
    first = described[0] if described else None
    created_at = submitted.at if submitted else first and first.submitted_at
    runs: list[Run] = []
    for number, execution in sorted(executions.items()):
        runs.append(_run(id, number, execution, created_at if number == 1 else None))
    verdict = None
    if logged and logged.removed:
        at, words = logged.removed
        runs[-1] = runs[-1]._replace(retried=False)
        verdict = at, Cancelled(attempt=runs[-1].number, reason=with_words("cancelled", words))
    tool = first.tool if first else submitted.words if submitted else ""
    labels, input_size = (first.labels, first.input_size) if first else (EMPTY, None)
    return History(id, tool, runs, labels, created_at, verdict, input_size)


def _run(id: str, number: int, it: Execution, submitted_at: At) -> Run:
    return Run(
        number,
        place("", it.memory, it.walltime, it.cores, it.gpus),
        id,
        submitted_at,
        started=it.started,
        started_at=it.started_at,
        nodes=(it.node,) if it.node else (),
        ending=it.ending(number),
        ended_at=it.ended_at,
        retried=it.requeued,
        pending=None if it.end else it.held,
    )
