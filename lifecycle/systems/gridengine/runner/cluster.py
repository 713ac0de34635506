"""A Grid Engine cluster, as a batch runner sees it."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from lifecycle.core.actions import Submit
from lifecycle.core.errors import quoted
from lifecycle.core.events import Aborted, Ending, Exited, Stopped
from lifecycle.core.vocabulary import Cause
from lifecycle.importers.remarks import Remarks
from lifecycle.runners import environment
from lifecycle.runners.attempt_files import AttemptFiles
from lifecycle.runners.batch import wrapper
from lifecycle.runners.batch.cluster import Failure, Gone, Listed
from lifecycle.runners.batch.commands import CommandError, CutShort, NotCalled
from lifecycle.systems.gridengine import endings
from lifecycle.systems.gridengine.records import (
    AccountingRecord,
    name_and_token,
    records_in,
    without_subtasks,
)
from lifecycle.systems.gridengine.runner import options, script
from lifecycle.systems.gridengine.runner.commands import call, call_for_xml, user

_IN_DOUBT = re.compile(r"failed receiving gdi|got (read|send) timeout|got read error")
_LATER = re.compile(
    r"unable to (contact|send message to) qmaster|can't connect to service|commlib error"
    r"|jobs are allowed per"
)
_STATES = re.compile(r"[dEhRrsSTtqw]+")
_MAX_SINGLE_QUERIES = 3  # each reads the whole accounting file


class Account(NamedTuple):
    run: AccountingRecord | None  # None for a job that we deleted or that is in an error state
    is_complete: bool = True


class GridEngineCluster:
    title = "Grid Engine"

    def __init__(self) -> None:
        self.watched_since: datetime | None = None
        self._listed: dict[str, Listed] = {}
        self._deleted: dict[str, str] = {}  # the tokens of waiting jobs, which leave no record

    def send(self, files: AttemptFiles, action: Submit, token: str) -> str:
        saved = environment.saved(files.job)
        params = options.params_in(
            action.destination.params, {**(saved.env if saved else {}), **os.environ}
        )
        if any(attempt.started for attempt in files.job.attempts):  # those waits are over
            params = {k: v for k, v in params.items() if k not in ("h", "hold_jid")}
        words = options.arguments(params, action.destination.resources, action.avoid_nodes)
        # These also undo what a site's sge_request sets.
        words += ["-terse", "-N", f"{script.tool_name(files.job)}.{token}", "-S", "/bin/bash"]
        words += ["-b", "n", "-r", "n", "-sync", "n", "-j", "n", "-wd", "/"]
        for flag, path in (("-o", str(files.stdout)), ("-e", str(files.stderr))):
            words += [flag, os.devnull if re.search(r"[,:$\s]", path) else path]
        answer = call("qsub", *words, str(script.write(files, token, params)))
        if not (ids := re.findall(r"(?m)^([0-9]+)\s*$", answer)):  # a JSV may print lines too
            raise CutShort("qsub", f"it answered {quoted(answer)}, which holds no job id")
        return str(ids[-1])

    @staticmethod
    def failure(error: CommandError) -> Failure:
        """qsub's status is the same for a refusal and for an outage."""
        if isinstance(error, CutShort) or _IN_DOUBT.search(error.words):
            return Failure.IN_DOUBT
        return Failure.LATER if _LATER.search(error.words) else Failure.REFUSED

    def look_up(self, files: AttemptFiles, token: str) -> str | None:
        ids = [it.id for it in self.queue() if it.token == token]
        if not ids:  # the accounts only add a job that ended unstarted
            with suppress(CommandError):
                ids = [record.id for record in _records("-j", f"*.{token}")]
        return ids[-1] if ids else None

    def queue(self, id: str | None = None) -> list[Listed]:
        jobs = call_for_xml("qstat", "-u", user(), "-s", "a").iter("job_list")
        self._listed = {it.id: it for it in map(_listed, jobs) if it.token}
        return list(self._listed.values())

    def accounts(self, ids: Collection[str]) -> dict[tuple[str, str], Account]:
        found = {}
        for id in ids:
            listed = self._listed.get(id)
            if token := listed.token if listed else self._deleted.get(id):
                found[id, token] = Account(None)
        if len(ids) <= _MAX_SINGLE_QUERIES or not self.watched_since:
            records = [it for id in ids if id.isdecimal() for it in _records("-j", id)]
        else:  # whatever our time zone, the day before began earlier
            since = f"{self.watched_since - timedelta(days=1):%Y%m%d}0000"
            records = _records("-o", user(), "-E", "-b", since, "-j", "*.lc-*")
        # If an administrator had it run again, only the first launch can have started the tool.
        for record in reversed(records):
            found[record.id, name_and_token(record.name)[1]] = Account(record)
        return found

    def ending(self, gone: Gone, record: Account | None, **known: Any) -> Ending | None:
        result = wrapper.read_result(gone.files, gone.token)
        if gone.listed:
            reason = _clear_error(gone.id)
            if not result:
                return Aborted(message=f"it was in an error state: {reason}", **known)
        deleted = self._deleted.pop(gone.id, None) == gone.token
        if run := record and record.run:
            found = endings.ending(run, **known)
            if found.outcome is not Cause.UNKNOWN:
                return found
            # The wrapper outlives its tool, unless the whole job is killed.
            if result:
                return Exited(exit_code=result.status, **known | endings.usage(run))
            if endings.was_killed(run):
                return Stopped(
                    message="it was deleted", inferred=True, **known | endings.usage(run)
                )
            return found
        if result:
            return Exited(exit_code=result.status, elapsed=result.elapsed, **known)
        if deleted or not gone.files.withdraw(gone.token):
            return Stopped(message="it was deleted as it waited", inferred=not deleted, **known)
        return None

    def cancel(self, *ids: str) -> None:
        _delete(*ids)
        listed = filter(None, map(self._listed.get, ids))
        self._deleted |= {it.id: it.token for it in listed if not it.nodes}


def _listed(job: Element) -> Listed:
    state, host = job.findtext("state", ""), job.findtext("queue_name", "").partition("@")[2]
    return Listed(
        job.findtext("JB_job_number", ""),
        name_and_token(job.findtext("JB_name", ""))[1],
        is_over="E" in state,
        nodes=(host,) if host else (),
        pending="it is held, or waits for other jobs" if "h" in state else None,
        unknown_state=None if _STATES.fullmatch(state) else state,
    )


def _records(*arguments: str) -> list[AccountingRecord]:
    try:
        answer = call("qacct", *arguments)
    except (NotCalled, CutShort):
        raise
    except CommandError:  # it has no such job, or this host has no accounting file
        return []
    by_id: dict[str, list[AccountingRecord]] = {}
    for record in records_in(enumerate(answer.splitlines(), 1), Remarks("qacct")):
        by_id.setdefault(record.id, []).append(record)
    return [record for records in by_id.values() for record in without_subtasks(records)]


def _clear_error(id: str) -> str:
    """A job in an error state stays in the queue until it is deleted. Return the error."""
    reason = None
    with suppress(CommandError):
        reason = re.search(r"(?m)^error reason +\d+: +(?:.*?\]: )?(.*)", call("qstat", "-j", id))
    _delete(id)
    return reason[1] if reason else "qstat gave no reason"


def _delete(*ids: str) -> None:
    try:
        call("qdel", *ids)
    except CommandError as error:
        if "does not exist" not in error.words:
            raise
