"""Stands between Pulsar and one of its managers, and tells the journal what passes."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

from pulsar.managers import status
from pulsar.managers.staging import postprocess, preprocess

from lifecycle.core import events
from lifecycle.core.errors import InvalidFact, LifecycleError, UnknownJob
from lifecycle.core.job import Job
from lifecycle.core.vocabulary import Cause, Direction
from lifecycle.integrations.pulsar import host, transfers
from lifecycle.integrations.pulsar.options import staging_policy, store_url
from lifecycle.integrations.pulsar.redact import Redactor
from lifecycle.integrations.pulsar.staging import CANCEL, Stager
from lifecycle.journal import Journal

log = logging.getLogger("lifecycle")

# Galaxy resubmits a job under the same id, so a random mark in its directory tells the runs apart.
_MARK = "lifecycle_run"
_NO_MORE_INPUTS = events.Declared(direction=Direction.IN, last=True)
_NO_MORE_OUTPUTS = events.Declared(direction=Direction.OUT, last=True)
_UNCOLLECTED = events.Abandoned(reason="Pulsar could not list the outputs: its own log says why")
_STDERR_TAIL = 4096

Cancelled = Callable[[], object]


class JournalledManager(host.Recovering):
    """A journal that fails costs no job: Pulsar then goes on as it would without us."""

    def __init__(self, manager: Any, options: Mapping[str, Any]) -> None:
        self.manager = manager
        self._policy = staging_policy(manager.name, options)
        url = store_url(options, manager.persistence_directory)
        if manager.persistence_directory:
            os.makedirs(manager.persistence_directory, exist_ok=True)
        self._journal = Journal.open(url)
        self._running: set[str] = set()
        self._stopping = threading.Event()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.manager, name)

    def launch(self, job_id: str, *arguments: Any, **options: Any) -> None:
        with self._rejecting(job_id):
            self.manager.launch(job_id, *arguments, **options)
        submitted = events.Submitted(attempt=1, external_id=self._external_id(job_id))
        self._report(job_id, _NO_MORE_INPUTS, submitted)

    def get_status(self, job_id: str) -> Any:
        now = self.manager.get_status(job_id)
        if now != status.RUNNING:
            self._running.discard(job_id)
        elif job_id not in self._running:
            self._running.add(job_id)
            self._report(job_id, events.Started(attempt=1))
        if now == status.CANCELLED:
            self._cancel(job_id, CANCEL)
        return now

    def kill(self, job_id: str) -> None:
        self.manager.kill(job_id)
        self._cancel(job_id, CANCEL)

    def clean(self, job_id: str) -> None:
        self._cancel(job_id, events.CancelRequested(who="Galaxy", why="it removed the job's files"))
        self.manager.clean(job_id)

    def lost(self, job_id: str, error: Exception) -> None:
        message = self._redactor(job_id)(f"Pulsar lost it in a restart: {error}")
        ending = events.Aborted(attempt=1, cause=Cause.UNKNOWN, message=message)
        self._report(job_id, ending, _NO_MORE_OUTPUTS)

    def shutdown(self, timeout: float | None = None) -> None:
        self._stopping.set()
        if shutdown := getattr(self.manager, "shutdown", None):
            shutdown(timeout)

    def stage_in(
        self,
        directory: Any,
        setup: Sequence[Any],
        stock: Any,
        was_cancelled: Cancelled,
        object_store: Any = None,
    ) -> None:
        job_id = os.path.basename(directory.path)
        with _logging_journal_errors(job_id):
            stager = self._stager(job_id, Direction.IN, was_cancelled)
            with self._rejecting(job_id):
                moves = transfers.downloads(directory, setup, object_store, stager.redact)
            stager.stage(moves, last=True)
            if not was_cancelled() and any(map(stager.error, moves)):
                raise OSError(stager.job.reason)
            return
        preprocess(directory, setup, stock, was_cancelled, object_store=object_store)

    def stage_out(self, directory: Any, stock: Any, was_cancelled: Cancelled) -> bool:
        job_id = os.path.basename(directory.path)
        with _logging_journal_errors(job_id):
            stager = self._stager(job_id, Direction.OUT, was_cancelled)
            ending = self._ending(job_id, stager.redact)
            stager.job = self._journal.record(stager.job.id, _NO_MORE_INPUTS, ending)
            stager.stage(transfers.uploads(directory, was_cancelled, stager.redact))
            return self._collect(directory, stock, stager)
        return bool(postprocess(directory, stock, was_cancelled))

    def _collect(self, directory: Any, stock: Any, stager: Stager) -> bool:
        """Let Pulsar go through the outputs, so that it judges for itself what a loss means."""
        job_id = os.path.basename(directory.path)

        def execute(action: Callable[[], object], description: str) -> object:
            with _logging_journal_errors(job_id):
                move = transfers.upload(directory, action, description, stager.redact)
                if move.name not in stager.moves:  # it has appeared since they were listed
                    stager.stage([move])
                if move.name in stager.job.files.outputs:
                    if error := stager.error(move):
                        raise error
                    return None
            return stock.execute(action, description)

        collected = False
        try:
            collected = postprocess(
                directory, transfers.TransferExecutor(execute), stager.was_cancelled
            )
        finally:
            explained = collected or any(map(stager.error, stager.moves.values()))
            with _logging_journal_errors(job_id):
                self._journal.record(stager.job.id, _NO_MORE_OUTPUTS if explained else _UNCOLLECTED)
        return bool(collected)

    def _ending(self, job_id: str, redact: Redactor) -> events.Ending:
        stderr = redact(self.manager.stderr_contents(job_id).decode(errors="replace"))
        evidence: dict[str, Any] = {
            "attempt": 1,
            "external_id": self._external_id(job_id),
            "stderr": stderr[-_STDERR_TAIL:] or None,
        }
        code = self.manager.return_code(job_id)
        if isinstance(code, int) and code:
            evidence["signal" if code < 0 else "exit_code"] = abs(code)
            return events.Exited(**evidence)
        if self._metadata(job_id, host.FINAL_STATUS) == status.FAILED:
            return events.Aborted(**evidence, cause=Cause.UNKNOWN, message="it failed, says Pulsar")
        if code == 0:
            return events.Exited(**evidence, exit_code=0)
        # What hides the status may hide outputs too, and they are owed their wait.
        message = "Pulsar calls it complete, and has no exit status"
        return events.Exited(**evidence, ok=True, inferred=True, message=message)

    def _stager(self, job_id: str, direction: Direction, was_cancelled: Cancelled) -> Stager:
        job, redact = self._job(job_id), self._redactor(job_id)
        return Stager(self._journal, job, direction, redact, was_cancelled, self._stopping)

    def _job(self, job_id: str) -> Job:
        """Find or begin the log of this run: 42, or else 42.2, and so on."""
        directory = self.manager.job_directory(job_id)
        if not directory.contains_file(_MARK):
            directory.write_file(_MARK, os.urandom(8).hex(), atomic=True)
        labels = {"run": directory.read_file(_MARK).decode()}
        tool = self._metadata(job_id, host.TOOL_ID) or ""
        for run in count(1):
            id = job_id if run == 1 else f"{job_id}.{run}"
            try:
                job = self._journal.get(id)
            except UnknownJob:
                with suppress(InvalidFact):  # another Pulsar on this store has just taken the id
                    self._journal.create(
                        id, self._policy, tool=tool, open_files=True, labels=labels
                    )
                job = self._journal.get(id)
            if job.created.labels == labels:
                break
        return job if job.attempts else self._journal.map(id)

    def _report(self, job_id: str, *facts: events.Event) -> None:
        with _logging_journal_errors(job_id), suppress(FileNotFoundError):  # cleaned away meanwhile
            self._journal.record(self._job(job_id).id, *facts)

    def _cancel(self, job_id: str, cancel: events.CancelRequested) -> None:
        self._running.discard(job_id)
        if not self.manager.job_directory(job_id).contains_file(_MARK):
            return
        with _logging_journal_errors(job_id), suppress(FileNotFoundError):
            job = self._journal.record(self._job(job_id).id, cancel)
            # Pulsar watches a job no further once it has killed it.
            if not job.settled:
                stopped = events.Stopped(attempt=1, external_id=self._external_id(job_id))
                self._journal.record(job.id, stopped)

    @contextmanager
    def _rejecting(self, job_id: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = self._redactor(job_id)(f"{type(error).__name__}: {error}")
            self._report(job_id, events.Aborted(attempt=1, cause=Cause.REJECTED, message=message))
            raise

    def _external_id(self, job_id: str) -> str:
        return str(self._metadata(job_id, host.EXTERNAL_ID) or job_id)

    def _redactor(self, job_id: str) -> Redactor:
        return Redactor(self._metadata(job_id, host.LAUNCH_CONFIG))

    def _metadata(self, job_id: str, name: str) -> Any:
        return self.manager.job_directory(job_id).load_metadata(name, None)


@contextmanager
def _logging_journal_errors(job_id: str) -> Iterator[None]:
    try:
        yield
    except LifecycleError as error:
        log.error("job %s goes on without the journal: %s", job_id, error)
