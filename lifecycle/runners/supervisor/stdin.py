"""A job's standard input, as ``run`` keeps it, and as each attempt gets it.

    stdin/source   what it is, as JSON. A `run` holds its lock while more can come.
          data     what a pipe has given so far
          whole    exists once that pipe has ended of its own accord
          taken    the bookmark of the attempt that reads it

Input that is not all there need not matter, since most tools never read theirs. So the tool gets
what there is, on a pipe that stays open, and the attempt fails if the tool asks for more.
"""

import json
import os
import select
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import files

_CHUNK_BYTES = 1 << 16
_LOOK_SECONDS = 0.02


class KeptInput:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.source = self.folder / "source"
        self.data = self.folder / "data"
        self.whole = self.folder / "whole"
        self.taken = self.folder / "taken"

    def described(self) -> dict[str, Any] | None:
        try:
            description: dict[str, Any] = json.loads(self.source.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return description

    def open_file(self, description: dict[str, Any]) -> int | None:
        """Open the user's own file where its reading began, unless it has changed."""
        with suppress(OSError):
            descriptor = os.open(description["file"], os.O_RDONLY | os.O_NONBLOCK)
            if version_of(descriptor) == description["version"]:
                os.set_blocking(descriptor, True)
                os.lseek(descriptor, description["start"], os.SEEK_SET)
                return descriptor
            os.close(descriptor)
        return None


def version_of(descriptor: int) -> list[int]:
    status = os.fstat(descriptor)
    return [status.st_ino, status.st_size, status.st_mtime_ns]


class Feeder:
    """Gives one attempt its input, through `descriptor`."""

    def __init__(self, folder: str | None, attempt: int) -> None:
        self.is_waiting = False  # the tool has taken all that has come so far
        self._attempt = attempt
        self._pipe: int | None = None
        self._lack: str | None = None  # why there is no more, once the tool has been offered more
        self._why_short = "is no longer kept, or not on this host"
        self._kept = KeptInput(folder or "")
        direct = self._direct() if folder else os.open(os.devnull, os.O_RDONLY)
        if direct is None:
            direct, self._pipe = os.pipe()
        self.descriptor = direct

    @property
    def has_work(self) -> bool:
        return self._pipe is not None

    def failure(self) -> str | None:
        """Say what is wrong, if the tool has read beyond what was kept."""
        if self._lack is None or files.unread(self.descriptor):
            return None
        return f"the tool read its standard input, which {self._lack}"

    def feed(self, tool_gone: threading.Event) -> None:
        assert self._pipe is not None
        os.set_blocking(self._pipe, False)
        if self._kept.data.exists() and self._pass_on_data(self._pipe, tool_gone):
            os.close(self._pipe)
            return
        while files.unread(self.descriptor) and not tool_gone.wait(_LOOK_SECONDS):
            pass
        # A read that waits cannot be seen from outside, and one that takes a byte can.
        self._offer_byte(self._pipe)

    def _offer_byte(self, pipe: int) -> None:
        self.is_waiting = False
        with suppress(BlockingIOError):
            os.write(pipe, b"\n")
        self._lack = self._why_short

    def _direct(self) -> int | None:
        description = self._kept.described() or {}
        if "file" in description:
            self._why_short = f"has changed or gone since the job began: {description['file']}"
            return self._kept.open_file(description)
        if "terminal" in description:
            path = description["terminal"] if files.is_locked(self._kept.source) else os.devnull
            self._why_short = f"is a terminal that this user may not open: {path}"
            with suppress(OSError):
                return os.open(path, os.O_RDWR | os.O_NOCTTY)
        return None

    def _pass_on_data(self, pipe: int, tool_gone: threading.Event) -> bool:
        """Follow the data as it grows. Tell whether its true end was reached."""
        kept, offset = self._kept, 0
        data, taken = os.open(kept.data, os.O_RDONLY), files.create(kept.taken)
        while not tool_gone.is_set():
            # In this order, since the writer finishes the data, marks it whole, and then leaves.
            may_grow, is_whole = files.is_locked(kept.source), kept.whole.exists()
            if chunk := os.pread(data, _CHUNK_BYTES, offset):
                self.is_waiting = False
                if select.select([], [pipe], [], _LOOK_SECONDS)[1]:
                    offset += os.write(pipe, chunk)
                    with suppress(OSError):
                        files.set_bookmark(taken, self._attempt, offset)
            elif is_whole:
                self.is_waiting = False
                return True
            elif may_grow:
                self.is_waiting = not files.unread(self.descriptor)
                tool_gone.wait(_LOOK_SECONDS)
            else:
                break
        self._why_short = f"was cut short after {offset:,} bytes, when the run that had it ended"
        return False
