"""Makes ``run`` look like the command that it wraps: input goes in, and output comes out."""

import os
import select
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from lifecycle.core.attempt import Attempt
from lifecycle.core.job import Job
from lifecycle.core.units import Size, show_duration
from lifecycle.core.vocabulary import Cause
from lifecycle.core.wording import describe_failure
from lifecycle.report.text import safe
from lifecycle.runners.attempt_files import AttemptFiles
from lifecycle.runners.local.runner import Input

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_CHUNK_BYTES = 1 << 20
_LOOK_SECONDS = 0.05


@contextmanager
def repeatable_input(work: Path) -> Iterator[Input]:
    """A file is read again from where it stood. A pipe is kept, in a file that has no name."""
    source = os.dup(_STDIN)
    mode = os.fstat(source).st_mode
    if stat.S_ISREG(mode):
        yield Input(source, start=os.lseek(source, 0, os.SEEK_CUR))
    elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        with tempfile.TemporaryFile(dir=work) as spool:
            yield Input(source, spool=spool.fileno())
    else:
        yield Input(source)


def tell(words: str) -> None:
    with suppress(OSError):
        _write(
            _STDERR, f"lifecycle: {safe(words)}\n".encode(sys.getfilesystemencoding(), "replace")
        )


class Relay:
    """Copies each attempt's output to ours, and tells what happens in between.

    It has a thread of its own, so that a slow reader does not keep the handler from its lease.
    """

    def __init__(self, job: Job, work: Path) -> None:
        self.job = job
        self.error: OSError | None = None  # why our own output takes no more
        self._work = work
        self._attempt = 1 + sum(attempt.closed for attempt in job.attempts)
        self._files: AttemptFiles | None = None
        self._copied = {_STDOUT: 0, _STDERR: 0}
        self._mid_line = False
        self._waits_for: str | None = None
        self._finishing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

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

    def _catch_up(self, job: Job) -> None:
        while (attempt := job.attempt(self._attempt)) and (attempt.token or attempt.closed):
            self._files = self._files or AttemptFiles.of(self._work, job, attempt.number)
            self._copy(self._files.stdout, _STDOUT)
            self._copy(self._files.stderr, _STDERR)
            if not attempt.closed:
                break
            if attempt.retry:
                self._tell_of_retry(job, attempt)
            self._attempt, self._files = self._attempt + 1, None
            self._copied = dict.fromkeys(self._copied, 0)
        waits_for = None if job.verdict else job.reason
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
                if stream == _STDERR:
                    self._mid_line = not chunk.endswith(b"\n")

    def _tell_of_retry(self, job: Job, attempt: Attempt) -> None:
        self.tell(_retry_in_words(job, attempt))
        if (written := self._copied[_STDOUT]) and not os.isatty(_STDOUT):
            self.tell(f"the next attempt's stdout follows the {Size(written)} that this one wrote")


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
