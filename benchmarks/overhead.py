"""What a handler spends on a job that does nothing, beside GNU parallel."""

import ctypes
import os
import resource
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks.compare import Comparison, ours
from benchmarks.rows import Row, Samples
from lifecycle import Journal
from lifecycle.config import builtin_policy

JOBS = int(os.environ.get("JOBS", "1000"))

_PR_SET_CHILD_SUBREAPER = 36


def beside_parallel(comparison: Comparison) -> Iterator[Row]:
    # Supervisors leave their handler. As our adopted children, their time is counted.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    cpu: Samples = {"ours": [], "parallel": []}
    seconds: Samples = {"ours": [], "parallel": []}
    for number in range(comparison.rounds):
        store = _queued(comparison.folder / f"{number}.db")
        commands = {
            "ours": ours("handler", "--until-idle", "--store", store),
            "parallel": ["parallel", "--will-cite", "true", ":::", *map(str, range(JOBS))],
        }
        for side in sorted(commands, reverse=bool(number % 2)):
            used, took = _measured(commands[side])
            cpu[side].append(1000 * used / JOBS)
            seconds[side].append(took)
        with Journal.open(store) as journal:
            assert all(journal.get(str(job)).phase == "succeeded" for job in range(JOBS))
    yield Row("CPU for a job that runs `true`", "ms", cpu, at_most=4)
    yield Row(f"time for {JOBS:,} such jobs", "s", seconds, at_most=5)


def _queued(store: Path) -> str:
    policy = builtin_policy()
    with Journal.open(store) as journal:
        for job in range(JOBS):
            journal.create(str(job), policy, command=["true"], directory=store.parent)
    return str(store)


def _measured(command: list[str]) -> tuple[float, float]:
    before, began = _cpu_seconds(), time.monotonic()
    subprocess.run(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    took = time.monotonic() - began
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return _cpu_seconds() - before, took


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
