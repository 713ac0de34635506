"""The read model: what it answers, how fast, and what it costs the writers."""

import csv
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import timedelta
from itertools import chain
from subprocess import check_output

from benchmarks import peer, sacct, site, workload
from benchmarks.compare import Comparison, apart, appending, loaded, ours, reading, seconds
from benchmarks.rows import Row
from lifecycle import Journal, events
from tests.store import released

BATCH = 100


def at_a_site(run: Comparison) -> Iterator[Row]:
    settled = 10 * run.stored
    url = run.site_of(settled)

    def last(period: timedelta) -> list[str]:
        return ["--since", (site.END - period).isoformat()]

    failures = ["replay", url, "--phase", "failed", *last(site.NIGHT)]
    week = ["replay", url, "--label", "user=user-1", *last(site.WEEK)]
    questions = {
        f"last night's {_matches(failures)} failures as a list": [*failures, "--list"],
        f"one user's week of {_matches(week)} jobs as a summary": week,
        "status --prometheus": ["status", "--prometheus", "--store", url],
    }
    commands = {**questions, "one job": ["replay", url, workload.name(settled // 2)]}
    samples = run.in_turns(commands, lambda _, arguments: seconds(ours(*arguments)))
    for title in questions:
        pair = {"question": samples[title], "one job": samples["one job"]}
        yield Row(f"{title}, {settled:,} settled and {site.LIVE:,} live", "s", pair, at_most=3)


def _matches(question: list[str]) -> int:
    return len(check_output(ours(*question, "--json")).splitlines())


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
            return seconds(ours("import", "--store", store, str(records)), f"{jobs:,} jobs")
        options = ["--update", "--csv-input", str(table)]  # or a requeued job's id is an error
        return seconds([sys.executable, "-m", "slurm2sql", store, *options])

    samples = run.in_turns(dict.fromkeys(("ours", "slurm2sql"), ""), measure)
    yield Row(f"import of {len(rows):,} rows of sacct", "s", samples, at_least=2)


def beside_the_first_release(run: Comparison) -> Iterator[Row]:
    """Release 0.1 runs its own copy of the same two functions, on a store of its own making."""
    folder, jobs = released.check_out(run.folder / "0.1"), run.stored // 10
    urls = {side: str((run.folder / f"{side}.db").absolute()) for side in ("ours", "0.1")}

    def theirs(call: str) -> str:
        return released.python(folder, f"from benchmarks.compare import *; print({call})")

    def fold(side: str, url: str) -> float:
        if side == "ours":
            return reading("ours", url, "replay", jobs)
        return float(theirs(f"reading('ours', {url!r}, 'replay', {jobs})"))

    def append(side: str, url: str) -> float:
        if side == "ours":
            return 1e6 / appending("ours", url, run.fresh_jobs())
        return 1e6 / float(theirs(f"appending('ours', {url!r}, {run.fresh_jobs()})"))

    loaded("ours", jobs, 0, urls["ours"])
    theirs(f"loaded('ours', {urls['0.1']!r}, {jobs}, 0)")
    folds, appends = run.in_turns(urls, fold), run.in_turns(urls, append)
    yield Row(f"fold of {jobs:,} jobs, against release 0.1", "s", folds, at_most=1.15)
    yield Row("appends one by one, against release 0.1", "us per event", appends, at_most=1.15)
