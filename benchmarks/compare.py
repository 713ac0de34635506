"""Us beside the eventsourcing package: the same events, the same durability, the same run."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from benchmarks import peer, site, workload
from benchmarks.rows import Row, Samples
from benchmarks.sides import Floor, Ours
from tests.real.postgres.server import Server

T = TypeVar("T")

SIDES: dict[str, Any] = {"ours": Ours, "fastest": peer.Fastest, "usual": peer.Usual, "floor": Floor}
_FORK = multiprocessing.get_context("fork")


def loaded(side: str, jobs: int, live_below: int, url: str) -> str:
    def load() -> None:
        with closing(SIDES[side](url)) as opened:
            opened.load(range(jobs), live_below)

    apart(load)
    return url


def apart(work: Callable[[], Any]) -> Any:
    """Work in a process of its own, so that no side warms a cache or grows a heap for another."""
    ours, theirs = _FORK.Pipe()
    process = _FORK.Process(target=lambda: theirs.send(work()))
    process.start()
    theirs.close()
    result = ours.recv()
    process.join()
    return result


def appending(side: str, url: str, numbers: range, threads: int = 1, processes: int = 1) -> float:
    """Return events per second, from when every writer is ready until the last is done."""
    ready, opening = _FORK.Barrier(processes, timeout=600), _FORK.Lock()

    def process(index: int) -> tuple[float, float]:
        own = numbers[index::processes]
        with opening:  # the peer cannot open a database from several processes at once
            opened = SIDES[side](url)
        with closing(opened), ThreadPoolExecutor(threads) as pool:
            ready.wait()
            start = time.monotonic()
            shares = (map(opened.run, own[thread::threads]) for thread in range(threads))
            list(pool.map(workload.interleave, shares))
            return start, time.monotonic()

    spans = _FORK.SimpleQueue()
    writers = [
        _FORK.Process(target=lambda index=index: spans.put(process(index)))
        for index in range(processes)
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    if any(writer.exitcode for writer in writers):
        raise SystemExit(f"a writer of {side} failed")
    starts, ends = zip(*(spans.get() for _ in writers), strict=True)
    return workload.events_in(numbers) / (max(ends) - min(starts))


def reading(side: str, url: str, method: str, expected: int) -> float:
    """Return the seconds from opening the store to the end of the work."""

    def read() -> tuple[int, float]:
        start = time.monotonic()
        with closing(SIDES[side](url)) as opened:
            return getattr(opened, method)(), time.monotonic() - start

    count, seconds = apart(read)
    if count != expected:
        raise SystemExit(f"{side}: {method} gave {count:,} jobs, not {expected:,}")
    return float(seconds)


def seconds(command: Sequence[str], expected: str = "") -> float:
    """Time a whole process, which must print the *expected* text."""
    start = time.monotonic()
    output = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)
    took = time.monotonic() - start
    if expected not in output:
        raise SystemExit(f"{command}: {expected!r} was expected, and it printed:\n{output[:500]}")
    return took


def ours(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "lifecycle", *arguments]


class Comparison:
    """*folder* is one part's own, and is removed after it. Large stores stay in its parent."""

    def __init__(self, folder: Path, *, stored: int, appended: int, rounds: int) -> None:
        self.folder, self.stored, self.appended, self.rounds = folder, stored, appended, rounds
        self.next_job = 10**7

    def kept(self, name: str, load: Callable[[str], object]) -> str:
        """Return a store that is loaded only once. Append to a copy of it."""
        path = self.folder.parent / f"{name}.db"
        if not path.exists():
            print(f"      loading {path}", flush=True)
            unfinished = self.folder / "loading.db"
            apart(lambda: load(str(unfinished)))
            unfinished.rename(path)
        return str(path)

    def copy(self, store: str) -> str:
        copy = shutil.copy(store, self.folder)
        os.sync()  # or the timed commits would wait for it
        return copy

    def site_of(self, settled: int) -> str:
        return self.kept(f"site-{settled}", partial(site.load, settled))

    def logs(self) -> dict[str, str]:
        """Return the same jobs in our store and in the peer's two. 5% of them are live."""
        jobs = self.stored
        return {
            side: self.kept(f"{side}-{jobs}", partial(loaded, side, jobs, jobs))
            for side in ("ours", "fastest", "usual")
        }

    def fresh_jobs(self) -> range:
        self.next_job += self.appended
        return range(self.next_job - self.appended, self.next_job)

    def in_turns(self, sides: Mapping[str, T], measure: Callable[[str, T], float]) -> Samples:
        """Take turns, in changing order, so that a disk's moods fall on every side."""
        samples: Samples = {side: [] for side in sides}
        for number in range(self.rounds):
            for side in list(sides)[:: -1 if number % 2 else 1]:
                samples[side].append(measure(side, sides[side]))
        return samples

    def appends(self, urls: Mapping[str, str], **writers: int) -> Samples:
        return self.in_turns(urls, lambda s, url: appending(s, url, self.fresh_jobs(), **writers))

    def replay(self) -> Iterator[Row]:
        jobs, logs = self.stored, self.logs()
        live = sum(workload.is_live(number, jobs) for number in range(jobs))
        restarts = self.in_turns(logs, lambda side, url: reading(side, url, "restart", live))
        yield Row("restart to due actions, 5% live", "s", restarts, at_least=5)

        def measure(side: str, url: str) -> float:
            if side == "summary":
                return seconds(ours("replay", url), f"{jobs + site.LIVE:,} jobs")
            return reading(side, url, "replay", jobs)

        samples = self.in_turns({"summary": self.site_of(jobs), **logs}, measure)
        summary = {"ours": samples.pop("summary"), "fastest": samples["fastest"]}
        yield Row("fold of every job", "s", samples, at_least=2.5)
        title = f"summary of {jobs:,} jobs as a whole process, against the peer's replay"
        yield Row(title, "s", summary, at_least=3)

    def sqlite(self) -> Iterator[Row]:
        logs = {side: self.copy(url) for side, url in self.logs().items()}
        urls = {**logs, "floor": f"{self.folder}/floor.db"}

        # A bulk load packs pages more tightly than real use, so only the growth is counted.
        before = {side: Path(url).stat().st_size for side, url in logs.items()}
        yield Row("appends, 1 thread, SQLite", "events/s", self.appends(urls), at_least=1.3)
        events = workload.events_in(range(self.appended)) * self.rounds
        grown = {s: [(Path(url).stat().st_size - before[s]) / events] for s, url in logs.items()}
        threaded, forked = self.appends(urls, threads=8), self.appends(urls, processes=4)
        yield Row("appends, 8 threads, SQLite", "events/s", threaded, at_least=3)
        yield Row("appends, 4 processes, SQLite", "events/s", forked, at_least=1)
        yield Row("bytes on disk per event", "B", grown, at_most=0.65)

    def postgres(self) -> Iterator[Row]:
        jobs = self.stored // 10  # the server is a temporary one, so every run loads it
        with Server() as server:
            urls = {side: loaded(side, jobs, 0, server.new_database()) for side in SIDES}
            samples = self.appends(urls, processes=4)
        yield Row("appends, 4 processes, PostgreSQL", "events/s", samples, at_least=1.3)

    def start_up(self) -> Iterator[Row]:
        store = loaded("ours", 1, 1, f"{self.folder}/hook.db")
        resources = iter(range(10**6))
        record = ["-m", "lifecycle", "record", "--store", store, "job-0", "acquired", "attempt=1"]
        commands = {
            "fastest": lambda: ["-c", "import eventsourcing.application"],
            "import": lambda: ["-c", "import lifecycle"],
            "record": lambda: [*record, f"resource=r{next(resources)}"],
        }
        samples: Samples = {name: [] for name in commands}
        for _ in range(5 * self.rounds):
            for name, command in commands.items():
                samples[name].append(seconds([sys.executable, *command()]) * 1_000)
        for title, name, most in (("import lifecycle", "import", 2), ("record", "record", 3)):
            pair = {"ours": samples[name], "fastest": samples["fastest"]}
            yield Row(f"{title}, as a whole process", "ms", pair, at_most=most)
