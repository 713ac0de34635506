"""Keeps the standard input of ``run`` with its job, so that every attempt gets the same."""

import fcntl
import json
import os
import select
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lifecycle.core.job import Job
from lifecycle.core.policy import LOCAL
from lifecycle.handler.registry import runner_name
from lifecycle.runners.attempt_files import AttemptFiles, make_folder
from lifecycle.runners.supervisor import files
from lifecycle.runners.supervisor.stdin import KeptInput, version_of

_STDIN = 0
_CHUNK_BYTES = 1 << 16
_LOOK_SECONDS = 0.02
_NOT_USED = "the job keeps the standard input that it began with, and not the one given now"


def describe() -> dict[str, Any] | None:
    """Say what our standard input is, as `KeptInput.source` has it. None is /dev/null."""
    status = os.fstat(_STDIN)
    if os.isatty(_STDIN):
        return {"terminal": os.ttyname(_STDIN)}
    if os.path.samestat(status, os.stat(os.devnull)) or stat.S_ISDIR(status.st_mode):
        return None
    if fcntl.fcntl(_STDIN, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY:  # as nohup leaves it
        return None
    with suppress(OSError):  # a here-document has no name, and so is kept as a pipe is
        path = os.readlink(f"/proc/self/fd/{_STDIN}")
        named = os.path.samestat(status, os.stat(path)) and os.access(path, os.R_OK)
        if named and stat.S_ISREG(status.st_mode) and status.st_size:
            start = os.lseek(_STDIN, 0, os.SEEK_CUR)
            return {"file": path, "start": start, "version": version_of(_STDIN)}
    return {}


class Spooler:
    """Notes where the job's input is. A thread copies a pipe's, a window ahead of the tool."""

    def __init__(self, tell: Callable[[str], None], wake: Callable[[], None]) -> None:
        self._tell = tell
        self._wake = wake
        self._at_end: KeptInput | None = None

    def keep(self, attempt: AttemptFiles, offered: dict[str, Any], *, resumed: bool) -> None:
        kept = KeptInput(attempt.stdin)
        known = kept.described()
        if not _may_give(attempt, known, offered):
            if "file" in offered or (not offered and _has_data()):
                self._tell(_NOT_USED)
            return
        make_folder(kept.folder)
        source = files.create(kept.source)
        if not files.lock_if_soon(source, seconds=0.1):  # another run has the job's input
            return
        if not offered and _may_run_here(attempt.job):
            first = known is None and not (resumed and attempt.began_with_stdin)
            spooling = kept, source, files.create(kept.data), first
            threading.Thread(target=self._spool, args=spooling, daemon=True).start()
        elif not offered and _has_data():  # it may be a shell loop's, so it is left unread
            self._tell("a pipe on standard input does not reach a scheduler's job. Give it a file")
        if known != offered:
            os.ftruncate(source, 0)
            files.write_all(source, json.dumps(offered).encode())

    def confirm_end(self) -> None:
        """Call it only if no signal has come: a hang-up ends the pipe's writer too."""
        if kept := self._at_end:
            with suppress(OSError):
                os.close(files.create(kept.whole))
                self._at_end = None

    def _spool(self, kept: KeptInput, source: int, data: int, first: bool) -> None:
        try:
            if self._copy(kept, data, first):
                self._at_end = kept
                return self._wake()
        except OSError as error:
            self._tell(f"cannot keep the standard input in {kept.folder}: {error.strerror}")
        return os.close(source)  # which tells the attempt that no more will come

    def _copy(self, kept: KeptInput, data: int, first: bool) -> bool:
        """Tell if the end was reached. A pipe that is given again must begin as it did before."""
        offset, was_whole = 0, kept.whole.exists()
        while chunk := _read():
            known = os.pread(data, len(chunk), offset)
            if not chunk.startswith(known) or (was_whole and chunk != known):
                self._tell(_NOT_USED)
                return False
            os.lseek(data, 0, os.SEEK_END)
            files.write_all(data, chunk[len(known) :])
            offset += len(chunk)
            files.keep_reserve(data, offset)
            while not known and offset - files.bookmark(kept.taken)[1] > files.WINDOW_BYTES:
                time.sleep(_LOOK_SECONDS)
        if 0 < offset < os.fstat(data).st_size:
            self._tell(_NOT_USED)
            return False
        return first or offset > 0  # to resume with an empty pipe is to give no input


def _may_give(attempt: AttemptFiles, known: dict[str, Any] | None, offered: dict[str, Any]) -> bool:
    if known is not None:
        return known == offered or ("terminal" in known and "terminal" in offered)
    if attempt.began_with_stdin:  # it was removed at the verdict, and the job has been reopened
        return "terminal" not in offered
    return "terminal" in offered or not any(it.token for it in attempt.job.attempts)


def _may_run_here(job: Job) -> bool:
    destinations = job.policy.candidates(None) if job.policy else ()
    return any(it.mapper or runner_name(it) == LOCAL.id for it in destinations)


def _read() -> bytes:
    while True:
        try:
            return os.read(_STDIN, _CHUNK_BYTES)
        except BlockingIOError:
            select.select([_STDIN], [], [])


def _has_data() -> bool:
    with suppress(OSError):
        return files.unread(_STDIN) > 0
    return False
