"""How our costs grow with what is stored, declared and queued."""

import subprocess
import time
import timeit
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from unittest import mock

from benchmarks import site, workload
from benchmarks.compare import Comparison, apart, appending, ours, reading, seconds
from benchmarks.rows import Row
from lifecycle import Handler, Job, Journal, Policy, actions, events
from lifecycle.store.wire import Wire


def with_more_stored(run: Comparison) -> Iterator[Row]:
    """Ten times the settled jobs, and the same live ones."""
    urls = {f"{n:,} jobs": run.copy(run.site_of(n)) for n in (10 * run.stored, run.stored)}
    restarts = run.in_turns(urls, lambda _, url: reading("ours", url, "restart", site.LIVE))
    appends = run.in_turns(urls, lambda _, url: 1e6 / appending("ours", url, run.fresh_jobs()))
    yield Row("restart, with ten times the jobs stored", "s", restarts, at_most=1.5)
    yield Row("append, with ten times the jobs stored", "us per event", appends, at_most=1.5)


def with_more_per_job(run: Comparison) -> Iterator[Row]:
    def one_by_one(kind: str, _: str, count: str) -> float:
        job, names = workload.name(run.fresh_jobs()[0]), [f"part-{n}" for n in range(int(count))]
        facts: list[events.Event] = [events.Exited(attempt=1, exit_code=0)]
        if kind == "outputs":
            facts += [events.Staged(attempt=1, file=name) for name in names]
        else:
            facts[:0] = [events.Acquired(attempt=1, resource=name) for name in names]
            facts += [events.Released(attempt=1, resource=name) for name in names]
        with Journal.open(run.folder / "wide.db") as journal:
            start = time.monotonic()
            journal.create(job, workload.POLICY, outputs=names if kind == "outputs" else ())
            journal.map(job)
            for fact in facts:
                journal.record(job, fact)
            assert journal.get(job).settled
            return time.monotonic() - start

    for kind in ("outputs", "obligations"):
        samples = run.in_turns({"10,000": "10000", "1,000": "1000"}, partial(one_by_one, kind))
        yield Row(f"a job with 10,000 {kind}, one by one", "s", samples, at_most=15)


class _Patient:
    """A scheduler whose queue never moves."""

    def submit(self, job: Job, action: actions.Submit, token: str) -> events.Submitted:
        return events.Submitted(attempt=action.attempt, external_id=job.id, token=token)

    def poll(self, watched: object) -> tuple[()]:
        return ()

    def find(self, job: Job, action: object) -> None:
        raise AssertionError("nothing is in doubt, and nothing is cancelled")

    kill = find


def idle_round(run: Comparison) -> Iterator[Row]:
    def measure() -> tuple[float, float, float]:
        with Journal.open(run.folder / "queued.db") as journal:
            jobs = {workload.name(number): {"command": ["true"]} for number in range(queued)}
            journal.create_many(Policy(), jobs)
            with Handler(journal, {"local": _Patient()}) as handler:
                while handler.round():
                    pass
                assert all(job.phase == "queued" for job in journal.unsettled())
                handler.round()
                with mock.patch.object(Wire, "decode", autospec=True, side_effect=Wire.decode) as d:
                    start = time.monotonic()
                    handler.round()
                    return d.call_count, 4 * queued, time.monotonic() - start

    queued = run.stored // 2
    read, stored, took = apart(measure)
    title = f"logs refolded by an idle round with {queued:,} queued (it takes {took:.2f} s)"
    yield Row(title, "records", {"read": [read], "stored": [stored]}, at_most=0)


def idle_round_while_waiting(run: Comparison) -> Iterator[Row]:
    """Half of the tasks wait for a slot, and the others each for one of those."""

    def measure(count: int) -> float:
        def task(array: str, index: int, **more: object) -> tuple[str, dict[str, object]]:
            return f"{array}_{index}", {"command": ["true"], "array": array, "index": index, **more}

        indices = range(count // 2)
        tasks = [task("trim", index, throttle=6) for index in indices]
        tasks += [task("align", index, after=f"trim_{index}") for index in indices]
        with Journal.open(run.folder / f"waiting-{count}.db") as journal:
            journal.create_many(Policy(), dict(tasks))
            with Handler(journal, {"local": _Patient()}) as handler:
                while handler.round():
                    pass
                assert sum(job.phase == "blocked" for job in journal.unsettled()) == count - 6
                return min(timeit.repeat(handler.round, number=1, repeat=200)) * 1e3

    counts = (run.stored // 10, run.stored // 1_000)
    samples = {f"{count:,} jobs": [apart(partial(measure, count))] for count in counts}
    yield Row("an idle round, with 100 times the jobs waiting", "ms", samples, at_most=1.5)


def queuing_an_array(run: Comparison) -> Iterator[Row]:
    def measure(_: str, options: str) -> float:
        job = workload.name(run.fresh_jobs()[0])
        submit = ["submit", "--store", f"{run.folder}/array.db", "--job", job, *options.split()]
        return seconds(ours(*submit, "--", "true"))

    samples = run.in_turns({"1,000 tasks": "--array 1-1000%6", "one job": ""}, measure)
    yield Row("submit of an array, as a whole process", "s", samples, at_most=3)


def memory(run: Comparison) -> Iterator[Row]:
    sizes = (run.stored, run.stored // 10)
    urls = {f"{n:,} jobs": run.copy(run.site_of(n)) for n in sizes}
    for title, command in {
        "a handler": ["handler", "--until-idle", "--store"],
        "an export": ["export", "--store"],
        "a summary": ["replay"],
    }.items():
        peaks = {name: [_peak_mib([*command, url])] for name, url in urls.items()}
        yield Row(f"memory of {title}, with ten times the jobs", "MiB", peaks, at_most=1.1)


def _peak_mib(arguments: Sequence[str]) -> float:
    """Read the kernel's high-water mark: what wait() reports includes the parent's size."""
    peak_kib = 0
    with subprocess.Popen(ours(*arguments), stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with suppress(OSError, StopIteration), open(f"/proc/{child.pid}/status") as lines:
                peak_kib = int(next(line for line in lines if "VmHWM" in line).split()[1])
            time.sleep(0.005)
    if child.returncode:
        raise SystemExit(f"lifecycle {arguments[0]} failed")
    return peak_kib / 1024
