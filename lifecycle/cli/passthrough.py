"""Passes the output of a job's attempts on as our own, for ``run`` and ``logs``."""

import os
import select
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from lifecycle.core.attempt import Attempt
from lifecycle.core.job import Job
from lifecycle.core.units import Size, show_duration
from lifecycle.core.vocabulary import Cause
from lifecycle.core.wording import describe_failure
from lifecycle.report.text import safe
from lifecycle.runners.attempt_files import AttemptFiles, make_folder
from lifecycle.runners.supervisor.files import create, lock_if_soon, set_bookmark

_STDOUT, _STDERR = 1, 2
_CHUNK_BYTES = 1 << 20
_LOOK_SECONDS = 0.05


def tell(words: str) -> None:
    with suppress(OSError):
        _write(
            _STDERR, f"lifecycle: {safe(words)}\n".encode(sys.getfilesystemencoding(), "replace")
        )


class Relay:
    """Copies each attempt's output to ours, and tells what happens in between.

    It has a thread of its own, so that a slow reader does not keep the handler from its lease.
    """

    def __init__(
        self,
        job: Job,
        files_of: Callable[[Job, int], AttemptFiles | None],
        first: int,
        *,
        last: int | None = None,
        scripts_too: bool = False,  # what a batch script writes to files of its own
        bookmark: int | None = None,
    ) -> None:
        self.job = job
        self.error: OSError | None = None  # why our own output takes no more
        self._files_of = files_of
        self._attempt = first
        self._last = last
        self._scripts_too = scripts_too
        self._files: AttemptFiles | None = None
        self._copied = {_STDOUT: 0, _STDERR: 0}
        self._bookmark = bookmark
        self._mid_line = False
        self._waits_for: str | None = None
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    @property
    def is_done(self) -> bool:
        return self._last is not None and self._attempt > self._last

    def finish(self) -> None:
        self._finishing.set()
        self._thread.join()

    def tell(self, words: str) -> None:
        if self._mid_line:
            with suppress(OSError):
                _write(_STDERR, b"\n")
        self._mid_line = False
        tell(words)

    def _follow(self) -> None:
        try:
            while not self._finishing.wait(_LOOK_SECONDS):
                self._catch_up(self.job)
            self._catch_up(self.job)
        except OSError as error:
            self.error = error
        finally:
            if self._bookmark is not None:
                os.close(self._bookmark)

    def _catch_up(self, job: Job) -> None:
        while (attempt := job.attempt(self._attempt)) and (attempt.token or attempt.closed):
            if self.is_done:
                return
            if files := self._files or self._files_of(job, attempt.number):
                self._files = files
                out, err = files.outputs() if self._scripts_too else (files.stdout, files.stderr)
                self._copy(out, _STDOUT)
                self._copy(err, _STDERR)
            if not attempt.closed:
                break
            if attempt.retry and attempt.number != self._last:
                self._tell_of_retry(job, attempt)
            self._attempt, self._files = self._attempt + 1, None
            self._copied = dict.fromkeys(self._copied, 0)
        waits_for = None if job.verdict or self.is_done else job.reason
        if waits_for and waits_for != self._waits_for:
            self.tell(f"waiting: {waits_for}")
            self._waits_for = waits_for

    def _copy(self, path: Path, stream: int) -> None:
        try:
            file = path.open("rb")  # anew each time, which is what makes NFS look again
        except OSError:
            return
        with file:
            end = os.fstat(file.fileno()).st_size
            file.seek(self._copied[stream])
            while self._copied[stream] < end and (chunk := file.read(_CHUNK_BYTES)):
                _write(stream, chunk)
                self._copied[stream] += len(chunk)
                if self._bookmark is not None:
                    with suppress(OSError):
                        set_bookmark(self._bookmark, self._attempt, sum(self._copied.values()))
                if stream == _STDERR:
                    self._mid_line = not chunk.endswith(b"\n")

    def _tell_of_retry(self, job: Job, attempt: Attempt) -> None:
        self.tell(_retry_in_words(job, attempt))
        if (written := self._copied[_STDOUT]) and not os.isatty(_STDOUT):
            self.tell(f"the next attempt's stdout follows the {Size(written)} that this one wrote")


def hold_bookmark(path: Path) -> int | None:
    """While we hold it, a supervisor lets the tool write only a window ahead of us."""
    with suppress(OSError):
        make_folder(path.parent)
        if lock_if_soon(descriptor := create(path), seconds=0.1):
            set_bookmark(descriptor, 0, 0)
            return descriptor
        os.close(descriptor)
    return None


def _retry_in_words(job: Job, attempt: Attempt) -> str:
    assert attempt.retry
    what = describe_failure(Cause(attempt.retry.cause), attempt.ending, attempt.resources)
    wait = _wait(attempt.ended_at, attempt.retry.not_before)
    steps = f": {'; '.join(attempt.retry.steps)}" if attempt.retry.steps else ""
    return f"job {job.id}, attempt {attempt.number}: {what}. Trying again{wait}{steps}"


def _wait(start: datetime | None, end: datetime | None) -> str:
    return f" in {show_duration(end - start)}" if start and end and end > start else ""


def _write(descriptor: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(descriptor, left) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
