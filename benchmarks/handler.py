"""What a handler's idle round costs behind a long queue, and what it keeps of settled jobs."""

import argparse
import gc
import tempfile
import time
import tracemalloc
from pathlib import Path
from unittest.mock import patch

from lifecycle import Handler, Journal, Policy, events
from lifecycle.store.logs import Logs


class Queue:
    """A scheduler that starts nothing."""

    def submit(self, job, action, token):
        return events.Submitted(attempt=action.attempt, external_id=token)

    def find(self, job, action):
        return events.NotSubmitted(attempt=action.attempt, token=action.token)

    def poll(self, watched):
        return ((job.id, events.Pending(attempt=watch.attempt)) for job, watch in watched)

    def kill(self, job, action):
        raise AssertionError("nothing is cancelled")


class FullMachine(Queue):
    def lacks_room(self, job, action):
        return "it is full"


class Instant(Queue):
    def poll(self, watched):
        return ((job.id, events.Exited(attempt=w.attempt, exit_code=0)) for job, w in watched)


def work_off(journal, handler, ids):
    for number in ids:
        journal.create(str(number), Policy(), command=["true"])
    while handler.round():
        pass


def idle_round(store, runner, jobs, rounds=5):
    with Journal.open(store) as journal, Handler(journal, {"local": runner}) as handler:
        work_off(journal, handler, range(jobs))
        costs = []
        with patch.object(Logs, "fold", autospec=True, side_effect=Logs.fold) as fold:
            while len(costs) < rounds:
                folds, began = fold.call_count, time.process_time()
                if not handler.round():  # one that claims more jobs is not idle
                    costs.append((time.process_time() - began, fold.call_count - folds))
    seconds, folds = sorted(costs)[rounds // 2][0], sum(folds for _, folds in costs)
    return f"{seconds * 1000:.0f} ms of CPU, {folds} logs folded in {rounds} rounds"


def memory(store, jobs, batch=100):
    with Journal.open(store) as journal, Handler(journal, {"local": Instant()}) as handler:
        tracemalloc.start()
        for done in range(batch, jobs + 1, batch):
            work_off(journal, handler, range(done - batch, done))
            if done in (jobs // 10 // batch * batch, jobs // batch * batch):
                gc.collect()
                print(f"kept after {done:,} settled: {tracemalloc.get_traced_memory()[0]:,} bytes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queued", type=int, default=50_000)
    parser.add_argument("--settled", type=int, default=5_000)
    sizes = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for where, runner in (("for room here", FullMachine()), ("in a scheduler", Queue())):
            cost = idle_round(Path(folder, f"{where}.db"), runner, sizes.queued)
            print(f"idle round, {sizes.queued:,} jobs waiting {where}: {cost}", flush=True)
        memory(Path(folder, "settled.db"), sizes.settled)
