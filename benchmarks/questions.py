"""The read model: what it answers, how fast, and what it costs the writers."""

import csv
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import chain
from pathlib import Path
from subprocess import DEVNULL, check_output

import attrs

from benchmarks import peer, sacct, workload
from benchmarks.compare import Comparison, apart, appending, loaded, reading
from benchmarks.rows import Row, Samples
from benchmarks.sides import Ours, of_job
from lifecycle import Journal, events
from lifecycle.core.events import Entry
from lifecycle.core.evolve import fold
from lifecycle.core.log import Log
from tests.store import released

LIVE = 1_000
MATCHES = 100
BATCH = 100


def at_a_site(run: Comparison) -> Iterator[Row]:
    """A year's jobs, with as many users and failures as make about 100 match each question."""
    settled, url = 10 * run.stored, f"{run.folder}/site.db"
    apart(lambda: load_a_year(url, settled))
    yield from questions(run, url, settled)


def questions(run: Comparison, url: str, settled: int) -> Iterator[Row]:
    one_job = ["replay", url, workload.name(settled // 2)]
    for title, question in {
        "last night's failures": ["replay", url, "--list", "--phase", "failed", "--since", "12h"],
        "one user's week": ["replay", url, "--label", "user=user-1", "--since", "7days"],
        "status --prometheus": ["status", "--prometheus", "--store", url],
    }.items():
        samples = _processes(run, {"question": _ours(question), "one job": _ours(one_job)})
        yield Row(f"{title}, {settled:,} settled jobs, {LIVE:,} live", "s", samples, at_most=3)


def load_a_year(url: str, settled: int) -> None:
    now, step = datetime.now(UTC), timedelta(days=365) / settled
    users = max(timedelta(days=7) // step // MATCHES, 2)
    fails_every = max(timedelta(hours=12) // step // MATCHES, 2)
    succeeding = [list(chain(*workload.transactions(attempts))) for attempts in (1, 2)]
    live = list(chain(*workload.transactions(1)[:-1]))
    with Journal.open("memory:") as journal:
        steps = workload.run(journal, 0)
        for _ in workload.transactions(1)[:-1]:
            next(steps)
        journal.record(workload.name(0), events.Exited(attempt=1, exit_code=1))
        failing = journal.history(workload.name(0))

    def log(number: int) -> Log:
        story: Sequence[Entry] = succeeding[number % 2] if number % fails_every else failing
        first, *rest = (of_job(entry, number) for entry in (story if number < settled else live))
        created = attrs.evolve(first.event, labels={"user": f"user-{number % users}"})
        at = now - step * max(settled - number, 0)
        entries = [entry._replace(at=at) for entry in (first._replace(event=created), *rest)]
        return Log(fold(entries), entries)

    with closing(Ours(url)) as ours:
        ours.store_all(map(log, range(settled + LIVE)))


def summary_of_all(run: Comparison) -> Iterator[Row]:
    urls = {s: loaded(s, f"{run.folder}/{s}.db", run.stored, 0) for s in ("ours", "fastest")}

    def measure(side: str, url: str) -> float:
        if side == "ours":
            return _seconds(_ours(["replay", url]), expected=f"{run.stored:,} jobs")
        return reading(side, url, "replay", run.stored)

    title = f"the summary of {run.stored:,} jobs as a whole process, against the peer's replay"
    yield Row(title, "s", run.in_turns(urls, measure), at_least=3)


def in_batches(run: Comparison) -> Iterator[Row]:
    def measure(side: str, url: str) -> float:
        numbers = run.fresh_jobs()
        recording = _peer_recording if side == "peer's batch" else _our_recording
        return float(apart(lambda: recording(url, numbers, 1 if side == "one by one" else BATCH)))

    sides = ("batch", "one by one", "peer's batch")
    samples = run.in_turns({s: f"{run.folder}/{n}.db" for n, s in enumerate(sides)}, measure)
    yield Row(f"facts for {BATCH} jobs in each call", "facts/s", samples, at_least=2.5)


def _our_recording(url: str, numbers: range, size: int) -> float:
    """Time the three facts that take each job from its submission to its verdict."""
    submitted, started, exited = [], [], []
    with Journal.open(url) as journal:
        for number in numbers:
            job, its = workload.name(number), workload.varying(number, 1)
            journal.create(job, workload.POLICY, tool=f"tool-{number % 40}")
            journal.map(job)
            journal.begin_submit(job)
            used = {"peak_memory": its["peak_memory"], "elapsed": its["elapsed"]}
            submitted.append((job, events.Submitted(attempt=1, external_id=its["external_id"])))
            started.append((job, events.Started(attempt=1, nodes=its["nodes"])))
            exited.append((job, events.Exited(attempt=1, exit_code=0, **used)))
        record = journal.record_many if size > 1 else lambda one: journal.record(*one[0])
        return _rate(record, [*submitted, *started, *exited], size)


def _peer_recording(url: str, numbers: range, size: int) -> float:
    with closing(peer.Fastest(url)) as theirs:
        calls = [theirs.events_by_call(2 * number) for number in numbers]  # those of one attempt
        theirs.app.save(*(event for job in calls for call in job[:3] for event in call))
        facts = [job[step] for step in (3, 4, 5) for job in calls]
        return _rate(lambda some: theirs.app.save(*chain(*some)), facts, size)


def _rate(record: Callable[[list], object], facts: list, size: int) -> float:
    start = time.monotonic()
    for place in range(0, len(facts), size):
        record(facts[place : place + size])
    return len(facts) / (time.monotonic() - start)


def importing(run: Comparison) -> Iterator[Row]:
    """slurm2sql gets the same rows as CSV, with three more columns that it cannot do without."""
    records, table = run.folder / "sacct.txt", run.folder / "sacct.csv"
    jobs = sacct.write(records, run.stored // 2, steps=True)
    with records.open() as lines, table.open("w", newline="") as file:
        header, *rows = (line.rstrip("\n").split("|") for line in lines)
        cpus = header.index("ReqCPUS")
        csv.writer(file).writerow([*header, "JobIDRaw", "NCPUS", "NNodes"])
        csv.writer(file).writerows([*row, row[0], row[cpus] or 1, 1] for row in rows)

    def measure(side: str, _: str) -> float:
        store = f"{run.folder}/{run.fresh_jobs()[0]}.db"
        if side == "ours":
            return _seconds(_ours(["import", "--store", store, str(records)]), f"{jobs:,} jobs")
        return _seconds([sys.executable, "-m", "slurm2sql", store, "--csv-input", str(table)])

    samples = run.in_turns(dict.fromkeys(("ours", "slurm2sql"), ""), measure)
    yield Row(f"import of {len(rows):,} rows of sacct", "s", samples, at_least=2)


def beside_the_first_release(run: Comparison) -> Iterator[Row]:
    folder = released.check_out(run.folder / "0.1")
    theirs = (
        "import sys; from benchmarks.compare import appending\n"
        "print(appending('ours', sys.argv[1], range(*map(int, sys.argv[2:]))))"
    )

    def measure(side: str, url: str) -> float:
        jobs = run.fresh_jobs()
        if side == "now":
            return appending("ours", url, jobs)
        return float(released.python(folder, theirs, url, jobs.start, jobs.stop))

    urls = {side: str(Path(run.folder, f"{side}.db").absolute()) for side in ("now", "0.1")}
    title = "appends one by one, against release 0.1"
    yield Row(title, "events/s", run.in_turns(urls, measure), at_least=0.85)


def _ours(arguments: Sequence[str]) -> list[str]:
    return [sys.executable, "-m", "lifecycle", *arguments]


def _processes(run: Comparison, commands: Mapping[str, list[str]]) -> Samples:
    return run.in_turns(dict.fromkeys(commands, ""), lambda side, _: _seconds(commands[side]))


def _seconds(command: Sequence[str], expected: str = "") -> float:
    start = time.monotonic()
    output = check_output(command, stdin=DEVNULL, text=True)
    if expected not in output:
        raise SystemExit(f"{expected} were expected, and it printed:\n{output[:500]}")
    return time.monotonic() - start
