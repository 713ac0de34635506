"""Writers wait for each other, though not for ever."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import nullcontext, suppress

import pytest

from lifecycle import Journal, StoreError
from lifecycle.store.sqlite import lock
from tests.handler.site import wait_for

SUSPENDED_IN_MID_WRITE = """
import os, signal, sys
from lifecycle.store.sqlite.access import ReadWrite
ReadWrite(sys.argv[1], create=False).write(lambda _: os.kill(os.getpid(), signal.SIGSTOP))
"""


@pytest.fixture
def waiters():
    earlier = set(threading.enumerate())
    return lambda: [t for t in set(threading.enumerate()) - earlier if t.name == "lifecycle-lock"]


@pytest.fixture
def journal(tmp_path, waiters):
    with Journal.open(tmp_path / "jobs.db") as opened:
        opened.observe("before")
        yield opened
    wait_for(lambda: not waiters())


@pytest.fixture
def suspended(journal, tmp_path):
    command = [sys.executable, "-c", SUSPENDED_IN_MID_WRITE, tmp_path / "jobs.db"]
    with subprocess.Popen(command) as writer:
        assert os.WIFSTOPPED(os.waitpid(writer.pid, os.WUNTRACED)[1])
        yield writer
        writer.kill()


def is_written(journal, job_id):
    with suppress(StoreError):
        return journal.observe(job_id)


@pytest.mark.parametrize("way_out", [signal.SIGCONT, signal.SIGKILL])
def test_a_suspended_writer_is_an_error_until_it_goes_on_or_dies(
    journal, suspended, waiters, tmp_path, monkeypatch, way_out
):
    with monkeypatch.context() as patch:
        patch.setattr(lock, "PATIENCE_SECONDS", 0.05)
        for _ in range(3):
            with pytest.raises(StoreError, match="Resume it or end it"):
                journal.observe("refused")
        assert len(waiters()) == 1
        with pytest.raises(StoreError, match="may be suspended"):
            Journal.open(tmp_path / "jobs.db")
    assert journal.get("before").seq == 1
    suspended.send_signal(way_out)
    suspended.wait()
    with Journal.open(tmp_path / "jobs.db") as other:
        other.observe("other")
    wait_for(lambda: is_written(journal, "after"))
    assert [job.id for job in journal.unsettled()] == ["before", "other", "after"]


def test_a_writer_that_goes_on_in_time_is_waited_for(journal, suspended, waiters):
    (writing := threading.Thread(target=journal.observe, args=["after"])).start()
    wait_for(waiters)
    suspended.send_signal(signal.SIGCONT)
    writing.join()
    assert journal.get("after").seq == 1


def test_a_wait_that_is_interrupted_leaves_the_lock_free(journal, suspended, waiters):
    def interrupt():
        wait_for(waiters)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt).start()
            journal.observe("interrupted")
    finally:
        signal.signal(signal.SIGINT, previous)
    suspended.kill()
    journal.observe("after")
    assert [job.id for job in journal.unsettled()] == ["before", "after"]


@pytest.mark.parametrize("failure", [None, StoreError("no room")])
def test_work_that_has_begun_in_its_turn_is_waited_out(tmp_path, waiters, monkeypatch, failure):
    monkeypatch.setattr(lock, "PATIENCE_SECONDS", 0.5)
    first, second = (lock.LockFile("jobs.db", str(tmp_path / "jobs.db")) for _ in range(2))
    held = threading.Event()
    holding = threading.Thread(
        target=first.while_held, args=[lambda: (held.set(), wait_for(waiters))]
    )
    holding.start()
    held.wait()

    def outlast_the_patience():
        time.sleep(0.7)
        if failure:
            raise failure
        return threading.current_thread().name

    with pytest.raises(StoreError, match="no room") if failure else nullcontext():
        assert second.while_held(outlast_the_patience) == "lifecycle-lock"
    holding.join()
    assert first.while_held(threading.current_thread) is threading.current_thread()
    first.close()
    second.close()
