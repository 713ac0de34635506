"""Group commit: the writes of threads that wait at the same time share one sync of the disk."""

import threading
from collections.abc import Callable, Sequence

from lifecycle.store.base import Append


class Ticket:
    """One caller's appends, and what became of them."""

    __slots__ = ("appends", "done", "error")

    def __init__(self, appends: Sequence[Append]) -> None:
        self.appends = appends
        self.done = False
        self.error: Exception | None = None


class GroupCommit:
    """The first caller to find nobody committing does it for all who wait. No thread is started."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._waiting: list[Ticket] = []
        self._leader: Ticket | None = None

    def submit(self, appends: Sequence[Append], commit: Callable[[list[Ticket]], None]) -> None:
        """Return once a call of *commit*, in any thread, has marked these appends done."""
        ticket = Ticket(appends)
        group: list[Ticket] = []
        try:
            with self._changed:
                self._waiting.append(ticket)
                while self._leader is not None and not ticket.done:
                    self._changed.wait()
                if not ticket.done:
                    self._leader, group, self._waiting = ticket, self._waiting, []
            if group:
                commit(group)
        finally:
            if self._leader is ticket or not ticket.done:
                self._leave(ticket, group)
        if ticket.error is not None:
            raise ticket.error

    def _leave(self, ticket: Ticket, group: list[Ticket]) -> None:
        with self._changed:
            if ticket in self._waiting:
                self._waiting.remove(ticket)
            if self._leader is ticket:
                # A leader stopped by Ctrl-C leaves the others' appends to the next one.
                self._waiting[:0] = [t for t in group if not t.done and t is not ticket]
                self._leader = None
                self._changed.notify_all()
