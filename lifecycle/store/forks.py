"""Lets each open store prepare for a fork, since no connection or held lock survives one."""

import os
import threading
from contextlib import AbstractContextManager
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self, *, in_child: bool) -> None: ...


_lock = threading.RLock()
_watched: WeakSet[ForkAware] = WeakSet()
_prepared: list[ForkAware] = []


def watch(store: ForkAware) -> None:
    with _lock:
        _watched.add(store)


def watched() -> list[ForkAware]:
    with _lock:
        return list(_watched)


def held_off() -> AbstractContextManager[object]:
    """Guard a late import. A child forked in its midst would wait for ever for the same module."""
    return _lock


def _before() -> None:
    _lock.acquire()
    for store in list(_watched):
        store.before_fork()
        _prepared.append(store)


def _after(*, in_child: bool) -> None:
    global _lock
    while _prepared:
        _prepared.pop().after_fork(in_child=in_child)
    if in_child:
        _lock = threading.RLock()
    else:
        _lock.release()


os.register_at_fork(
    before=_before,
    after_in_parent=lambda: _after(in_child=False),
    after_in_child=lambda: _after(in_child=True),
)
