"""Processes that write as fast as they can, and note each event once it is acknowledged."""

import itertools
import multiprocessing
import os
import threading
import time
import traceback

from lifecycle import Journal, events
from lifecycle.admin.verify import Verification
from tests.store.read_model import check_queries
from tests.store.site import POLICY, logs_in

FORK = multiprocessing.get_context("fork")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "waited for two minutes"
        time.sleep(0.005)


def write_job(journal, job, shared, note):
    """Take a job of our own through a retry, and contend with all other writers for *shared*."""
    note(job, journal.create(job, POLICY, command=["true"]).seq)
    for attempt, ending in ((1, events.OutOfMemory), (2, events.Exited)):
        note(job, journal.map(job).seq)
        note(job, journal.begin_submit(job))
        submitted = events.Submitted(attempt=attempt, external_id=f"{job}.{attempt}")
        note(job, journal.record(job, submitted).seq)
        note(job, journal.record(job, ending(attempt=attempt, exit_code=0, stderr="x" * 300)).seq)
    journal.observe(shared)
    journal.record(shared, events.Acquired(attempt=1, resource=job))
    note(shared, job)


class Writers:
    def __init__(self, url, folder):
        self.url = url
        self.notes, self.errors = folder / "acknowledged", folder / "errors"
        self.notes.touch()
        self.errors.touch()
        self.running = []
        self._numbers = itertools.count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        while self.running:
            self.kill(self.running[0])

    def start(self):
        number = next(self._numbers)
        process = FORK.Process(target=self._write, args=[number], name=str(number), daemon=True)
        process.start()
        self.running.append(process)

    def kill(self, process):
        process.kill()
        process.join()
        self.running.remove(process)
        assert process.exitcode == -9, self.errors.read_text()

    def await_progress(self, size=2_000):
        goal = self.notes.stat().st_size + size
        wait_until(lambda: self.notes.stat().st_size > goal or self.errors.stat().st_size)
        assert not self.errors.read_text()

    def await_everyone(self):
        """Wait until each process has been answered again."""
        start = self.notes.stat().st_size

        def answered():
            assert not self.errors.read_text()
            lines = self.notes.read_text()[start:].splitlines()[1:]
            return {line.partition("-")[0] for line in lines}

        wait_until(lambda: answered() >= {process.name for process in self.running})
        self.await_progress()

    def _write(self, number):
        notes = os.open(self.notes, os.O_WRONLY | os.O_APPEND)

        def note(job, proof):
            os.write(notes, f"\n{job} {proof} whole".encode())

        def guarded(work, *arguments):
            try:
                work(*arguments)
            except BaseException:
                self.errors.write_text(traceback.format_exc())
                os._exit(1)

        def write(journal, thread):
            for count in itertools.count():
                shared = f"shared-{number // 20}-{count // 20}"
                write_job(journal, f"{number}-{thread}-{count}", shared, note)

        def begin():
            journal = Journal.open(self.url)
            threading.Thread(target=guarded, args=[write, journal, "b"]).start()
            write(journal, "a")

        guarded(begin)

    def check(self):
        """Return how many calls were acknowledged, and how many events are stored."""
        assert not self.errors.read_text()
        lines = [line.split() for line in self.notes.read_text().splitlines()]
        notes = [line[:2] for line in lines if line[2:] == ["whole"]]
        return len(notes), check_acknowledged(self.url, notes)


def check_acknowledged(url, notes):
    """Each note is a job with the seq that its log reached, or a token or resource in it."""
    with Journal.open(url) as journal:
        assert list(Verification(journal)) == []
        check_queries(journal, tries=2)
        logs = logs_in(journal)
    stored = set()
    for job, entries in logs:
        assert job.phase != "staging_out", f"{job.id} has an ending without its decision"
        said = [repr(entry.event) for entry in entries]
        assert len(said) == len(set(said)), f"{job.id} has an event twice"
        for _, seq, _, _, event in entries:
            proofs = (seq, getattr(event, "token", None), getattr(event, "resource", None))
            stored.update((job.id, str(proof)) for proof in proofs)
    assert notes
    assert [(job, proof) for job, proof in notes if (job, str(proof)) not in stored] == []
    return sum(len(entries) for _, entries in logs)
