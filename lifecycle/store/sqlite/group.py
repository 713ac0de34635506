"""Group commit: the writes of threads that wait at the same time share one sync of the disk."""

import threading
from collections.abc import Callable, Sequence

from lifecycle.store.base import Append


class Ticket:
    """One caller's appends, and what became of them."""

    __slots__ = ("appends", "done", "error", "wake_up")

    def __init__(self, appends: Sequence[Append]) -> None:
        self.appends = appends
        self.wake_up = threading.Lock()  # released once: when they are done, or it is to lead
        self.wake_up.acquire()
        self.done = False
        self.error: Exception | None = None


class GroupCommit:
    """The first caller to find nobody committing does it for all who wait. No thread is started."""

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._waiting: list[Ticket] = []
        self._leader: Ticket | None = None

    def submit(self, appends: Sequence[Append], commit: Callable[[list[Ticket]], None]) -> None:
        """Return once a call of *commit*, in any thread, has marked these appends done."""
        ticket = Ticket(appends)
        group: list[Ticket] = []
        try:
            with self._mutex:
                self._waiting.append(ticket)
                self._leader = self._leader or ticket
            if self._leader is not ticket:
                ticket.wake_up.acquire()
            if not ticket.done:
                with self._mutex:
                    group, self._waiting = self._waiting, []
                commit(group)
        finally:
            if self._leader is ticket or not ticket.done:
                self._leave(ticket, group)
        if ticket.error is not None:
            raise ticket.error

    def _leave(self, ticket: Ticket, group: list[Ticket]) -> None:
        with self._mutex:
            if len(group) == 1 and not self._waiting:
                self._leader = None
                return
            others = [other for other in group if other is not ticket]
            if ticket in self._waiting:
                self._waiting.remove(ticket)
            if self._leader is ticket:
                # A leader stopped by Ctrl-C leaves the others' appends to the next one.
                self._waiting[:0] = [other for other in others if not other.done]
                self._leader = self._waiting[0] if self._waiting else None
                for woken in (*self._waiting[:1], *(other for other in others if other.done)):
                    woken.wake_up.release()
