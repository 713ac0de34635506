"""Gathers what the handlers' files say of each job, in whatever order they are given."""

import re
from collections.abc import Iterator
from operator import attrgetter

from lifecycle.core.errors import quoted
from lifecycle.importers.history import History
from lifecycle.importers.inputs import Input
from lifecycle.importers.remarks import NotUnderstood, Remarks
from lifecycle.importers.times import moment
from lifecycle.systems.galaxy.logs.job import LogLine, history_of
from lifecycle.systems.galaxy.logs.messages import MessageKind, tpv_request, understand

# It is searched for, since journalctl and docker put their own words first.
_HEAD = re.compile(
    r"(?<![\w.])([\w.]++) +(DEBUG|INFO|WARNING|ERROR|CRITICAL|TRACE) +"
    r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:[,.]\d{1,6})?) +((?:\[[^\]]*+\] +)*+)"
)
_HEAD_LENGTH = 600
_BROKEN_HEAD = re.compile(r"(?:galaxy|tpv)\.[\w.]++ [A-Z]{4,8} ")
_WEB_SERVER = re.compile(r"\[\d{4}-|[A-Z]{4,8}: |-- ")
_EXCEPTION = re.compile(r"(?<!\S)[\w.]*+(?:(?<=Error)|(?<=Exception)): .*")
_SCHEDULER_STATE = re.compile(r"State job data: (\S+) - (\S+)")
_BROKEN_RULE = "Caught exception in runner state handler"


class Galaxy:
    advice = "Give the job handlers' logs, written at the level DEBUG, which is Galaxy's default."

    def __init__(self) -> None:
        self._records: dict[str, list[LogLine]] = {}

    def __len__(self) -> int:
        return len(self._records)

    @staticmethod
    def recognises(lines: list[str]) -> bool:
        heads = (_HEAD.search(line, 0, _HEAD_LENGTH) for line in lines)
        return any(head and head[1].startswith(("galaxy", "tpv")) for head in heads)

    def read(self, source: Input, remarks: Remarks) -> None:
        file = _File(self._records, remarks)
        for number, line in source.lines():
            try:
                file.take(number, line)
            except NotUnderstood as fault:
                remarks.pass_over(number, fault)
        if remarks.understood and not file.has_debug:
            remarks.note("it has no DEBUG lines, and only those say that a job has finished.")

    def histories(self) -> Iterator[History]:
        for id in list(self._records):
            # Files may overlap, and a job may pass from one handler to another.
            records = sorted(dict.fromkeys(self._records.pop(id)), key=attrgetter("at"))
            yield history_of(id, records)


class _File:
    """Ties the lines that name no job to one that does, by thread or by the scheduler's id."""

    def __init__(self, records: dict[str, list[LogLine]], remarks: Remarks) -> None:
        self._records = records
        self._remarks = remarks
        self._rankings: dict[str, tuple[str, ...]] = {}  # by process and thread
        self._failed: dict[str, str] = {}  # jobs whose state the CLI runner will ask for, by its id
        self._may_go_on = False  # the last line may have more lines
        self._refused: list[LogLine] | None = (
            None  # the records that end in a complaint's traceback
        )
        self._broken_rule = 0  # the line that a rule's traceback follows
        self.has_debug = False

    def take(self, number: int, line: str) -> None:
        if not (head := _HEAD.search(line, 0, _HEAD_LENGTH)):
            self._continue(line)
            return
        _, level, time, thread = head.groups()
        at = moment(time, "the time")
        assert at is not None
        self._remarks.understood += 1
        self.has_debug = self.has_debug or level == "DEBUG"
        message = line[head.end() :].rstrip()
        self._may_go_on, self._refused = True, None
        self._broken_rule = number if message.startswith(_BROKEN_RULE) else 0
        if ranking := tpv_request(message):
            self._rankings[thread] = ranking
        elif state := _SCHEDULER_STATE.match(message):
            if job := self._failed.pop(state[1], None):
                self._records[job].append(LogLine(at, MessageKind.STATE, state[1], (state[2],)))
        elif understood := understand(message):
            job, external_id, kind, details = understood
            self._add(job, LogLine(at, kind, external_id, details), thread)
            self._may_go_on = level not in ("DEBUG", "INFO") or kind is MessageKind.SPECIFIED

    def _add(self, job: str, record: LogLine, thread: str) -> None:
        known = self._records.setdefault(job, [])
        if record.kind is MessageKind.MAPPED:
            record = record._replace(details=record.details + self._rankings.pop(thread, ()))
            # A job that waits is mapped again every second, and only the last time counts.
            if known and known[-1].kind is MessageKind.MAPPED and known[-1].at <= record.at:
                known.pop()
        known.append(record)
        if record.kind is MessageKind.LEFT_FAILED and record.external_id:
            self._failed[record.external_id] = job
        if record.kind is MessageKind.COMPLAINED:
            self._refused = known

    def _continue(self, line: str) -> None:
        if not line.strip() or _WEB_SERVER.match(line):
            return
        if not self._may_go_on or _BROKEN_HEAD.match(line):
            raise NotUnderstood(f"{quoted(line)} does not begin with a logger, a level and a time")
        if (self._refused or self._broken_rule) and (raised := _EXCEPTION.search(line)):
            if self._refused:
                self._refused[-1] = self._refused[-1]._replace(details=(raised[0],))
            else:
                self._remarks.note(
                    f"line {self._broken_rule}: a resubmit rule raised {quoted(raised[0])}, "
                    "so a job was not retried."
                )
