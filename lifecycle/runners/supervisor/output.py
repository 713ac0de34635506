"""Keeps what a tool writes, no faster than it is passed on, and never to the end of the disk."""

import os
import select
import threading

from . import files
from .orders import Orders

_CHUNK_BYTES = 1 << 16
_LOOK_SECONDS = 0.02


class Keeper:
    """The tool gets pipes, since "echo > /dev/stderr" would truncate a file."""

    def __init__(self, orders: Orders) -> None:
        self.is_waiting = False  # for the reader of the output
        self._orders = orders
        self._written = 0
        self._hurrying = threading.Event()
        self._files: dict[int, int] = {}  # by the pipe that fills each
        self.stdout, self.stderr = self._pipe_to(orders.stdout), self._pipe_to(orders.stderr)

    def keep(self, tool_gone: threading.Event) -> None:
        os.close(self.stdout)
        os.close(self.stderr)
        while self._files:
            while self._is_far_ahead() and not self._hurrying.wait(_LOOK_SECONDS):
                self.is_waiting = True
            self.is_waiting, gone = False, tool_gone.is_set()
            ready = select.select(list(self._files), [], [], 0 if gone else 0.2)[0]
            if gone and not ready:  # a process that is not the attempt's has the pipe open
                return
            for pipe in ready:
                if chunk := os.read(pipe, _CHUNK_BYTES):
                    self._write(self._files[pipe], chunk)
                else:
                    del self._files[pipe]

    def hurry(self) -> None:
        """Wait for no reader any more: what is left of the tool has seconds to write its last."""
        self._hurrying.set()

    def _pipe_to(self, path: str) -> int:
        ours, tools = os.pipe()
        self._files[ours] = files.create(path)
        return tools

    def _write(self, file: int, chunk: bytes) -> None:
        files.write_all(file, chunk)
        self._written += len(chunk)
        files.keep_reserve(file, self._written)

    def _is_far_ahead(self) -> bool:
        if self._written <= files.WINDOW_BYTES or not files.is_locked(self._orders.passed_on):
            return False
        attempt, offset = files.bookmark(self._orders.passed_on)
        passed_on = offset if attempt == self._orders.attempt else 0
        return self._written - passed_on > files.WINDOW_BYTES
