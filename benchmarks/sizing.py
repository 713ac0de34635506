"""How well `lifecycle tune` sizes jobs that it has not seen, and how fast it is.

    python -m benchmarks.sizing [TRACE...]

A trace is a raw Nextflow one. Of each tool with 10 jobs or more, the first 30% are tuned on. The
rest run under the written policy, through the real reducers, with no request of their own. An
attempt fails if it gets less than the job needs, and is charged for the job's whole run time.
"""

import csv
import math
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

from benchmarks.compare import Comparison
from lifecycle import Journal, Policy, Size, events, load_policy
from lifecycle.analysis import imagined
from lifecycle.config import builtin_policy
from lifecycle.core.decide import decide_placement
from lifecycle.core.vocabulary import Cause, Result

TRACES = Path(__file__).parents[2] / "shared/field/traces/sizing"
GIB = 2**30
# The headroom to tune with, and the true need over the recorded peak.
SETTINGS = (("0%", 1.0), ("20%", 1.0), ("20%", 1.2))


class Task(NamedTuple):
    rows: list[dict[str, str]]
    tool: str
    input_bytes: int
    peak: float  # 0 if it never succeeded
    killed_at: float
    hours: float


class Score(NamedTuple):
    waste: float  # over the GiB-hours used
    retried: float
    lost: int

    def __str__(self) -> str:
        return f"{self.waste:.1%} ({self.retried:.1%}) {self.lost}"


def read_tasks(trace: Path) -> dict[str, list[Task]]:
    """Return each tool's tasks in the order of submission, without using our importer."""

    def number(row: dict[str, str], key: str) -> float:
        return 0 if row.get(key, "-") in ("-", "") else float(row[key])

    with trace.open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    by_name, tools = defaultdict(list), defaultdict(list)
    for row in sorted(rows, key=lambda row: (number(row, "submit"), number(row, "task_id"))):
        by_name[row["name"]].append(row)
    for runs in by_name.values():
        last = runs[-1]
        peak = number(last, "peak_rss") if last["status"] == "COMPLETED" else 0
        killed_at = max((number(run, "memory") for run in runs if run["exit"] == "137"), default=0)
        if (hours := number(last, "realtime") / 3.6e6) and (peak or killed_at):
            size = int(number(last, "input_size"))
            tools[last["process"]].append(Task(runs, last["process"], size, peak, killed_at, hours))
    return tools


def lifecycle(*arguments: object) -> None:
    command = [sys.executable, "-m", "lifecycle", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def scores(trace: Path, folder: Path) -> list[Score]:
    tools = read_tasks(trace)
    largest = max(
        max(t.peak or 1.5 * t.killed_at, t.killed_at) for ts in tools.values() for t in ts
    )
    limit = max(128 * GIB, 2 ** math.ceil(math.log2(largest)))
    parts = [(tasks, int(len(tasks) * 0.3)) for tasks in tools.values() if len(tasks) >= 10]
    past = [row for tasks, cut in parts for task in tasks[:cut] for row in task.rows]
    with (folder / "past.tsv").open("w", newline="") as file:
        writer = csv.DictWriter(file, past[0], delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(past, key=lambda row: float(row["task_id"])))
    policies = {}
    for headroom in dict(SETTINGS):
        options = "--limit", f"{limit}B", "--headroom", headroom, "-o", folder / "tuned.toml"
        lifecycle("tune", folder / "past.tsv", *options)
        policies[headroom] = load_policy(folder / "tuned.toml")
    to_come = [task for tasks, cut in parts for task in tasks[cut:] if task.peak]
    return [score(policies[headroom], to_come, hidden) for headroom, hidden in SETTINGS]


def score(policy: Policy, tasks: list[Task], hidden: float) -> Score:
    charged = retried = lost = 0
    for task in tasks:
        size = Size(task.input_bytes) if task.input_bytes else None
        job = imagined.new_job("job", task.tool, policy, input_size=size, stages=False)
        while not (job := decide_placement(job, imagined.WHEN_DUE).job).verdict:
            given = job.attempts[-1].resources.memory.bytes
            outcome = Cause.OOM if given < task.peak * hidden else Result.SUCCEEDED
            job = imagined.run_attempt(job, imagined.ending_by(outcome), outcome, 0)[-1].job
            charged += given * task.hours
        retried += len(job.attempts) > 1
        lost += job.phase != "succeeded"
    used = sum(task.peak * task.hours for task in tasks)
    return Score(charged / used - 1, retried / len(tasks), lost)


def table(traces: list[Path], folder: Path) -> Iterator[str]:
    yield "tune: waste as a share of use (jobs retried) and jobs lost"
    titles = (f"headroom {h}" + ", hidden 20%" * (hidden > 1) for h, hidden in SETTINGS)
    yield _line("trace", titles)
    rows = []
    for trace in traces:
        rows.append(scores(trace, folder))
        yield _line(trace.stem, rows[-1])
    means = []
    for column in zip(*rows, strict=True):
        waste, retried, lost = zip(*column, strict=True)
        means.append(Score(geometric_mean(waste), fmean(retried), sum(lost)))
    yield _line("mean", means)
    waste, retried, lost = means[0]
    yield _verdict(waste <= 0.35, f"waste, geometric mean: {waste:.1%}, target at most 35%")
    yield _verdict(retried <= 0.1, f"jobs retried, mean: {retried:.1%}, target at most 10%")
    yield _verdict(not lost, f"jobs lost: {lost}, target 0")


def _line(title: str, cells: Iterable[object]) -> str:
    return f"      {title:14}" + "".join(f"{cell!s:>26}" for cell in cells)


def _verdict(met: bool, words: str) -> str:
    return f"{'met ' if met else 'MISS'}  {words}"


def speed(folder: Path, jobs: int) -> str:
    """Time the command on 100 jobs a tool. Every other tool's need follows its input."""
    dice, policy, store = random.Random(0), builtin_policy(), folder / "sizing.db"
    with Journal.open(store) as journal:
        for number in range(jobs):
            tool, input_mib = number % max(jobs // 100, 1), 2 ** dice.uniform(6, 12)
            mib = (100 + tool) * dice.lognormvariate(0, 0.3) + input_mib * (tool % 2)
            peak, size = Size(int(mib * 2**20)), Size(int(input_mib * 2**20))
            id = str(number)
            journal.create(id, policy, tool=f"tool{tool}", memory="16GiB", input_size=size)
            journal.map(id)
            elapsed = f"{dice.randint(60, 9_000)}s"
            ending = events.Exited(attempt=1, exit_code=0, peak_memory=peak, elapsed=elapsed)
            journal.record(id, ending)
    began = time.perf_counter()
    lifecycle("tune", store, "-o", folder / "tuned.toml")
    seconds = time.perf_counter() - began
    words = f"tune on {jobs:,} stored jobs: {seconds:.1f} s, target under 30 s for 100,000"
    return _verdict(seconds < 30 * jobs / 100_000, words)


def rows(run: Comparison) -> Iterator[str]:
    """The traces are others' data, so they are not in this repository."""
    if traces := sorted(TRACES.glob("*.tsv")):
        yield from table(traces, run.folder)
    else:
        yield f"not run: tune's scores need the public traces in {TRACES}"
    yield speed(run.folder, run.stored)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        given = list(map(Path, sys.argv[1:])) or sorted(TRACES.glob("*.tsv"))
        for line in table(given, Path(scratch)):
            print(line, flush=True)
