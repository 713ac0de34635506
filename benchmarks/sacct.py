"""How long "lifecycle replay" takes to summarise sacct's rows, and how much memory it needs.

    python benchmarks/sacct.py --rows 250000 500000 1000000

The rows are made from a seed. Times, names and peaks differ from job to job, as at a real site,
so that no cache flatters the result. It fails if a run is over its share of 60 s or of 1 GiB.
"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from pathlib import Path

HEADER = (
    "JobID|Cluster|User|Account|Partition|State|ExitCode|Reason|Submit|Start|End|Elapsed|Timelimit|"
    "ReqMem|ReqCPUS|AllocTRES|TotalCPU|MaxRSS|NTasks|TRESUsageInTot|NodeList|JobName"
)
ENDINGS = {  # the job's state and code, and its batch step's, with their share in a hundred
    ("COMPLETED", "0:0", "COMPLETED"): 80,
    ("FAILED", "1:0", "FAILED"): 8,
    ("OUT_OF_MEMORY", "0:125", "OUT_OF_MEMORY"): 4,
    ("TIMEOUT", "0:0", "CANCELLED"): 3,
    ("CANCELLED by 1001", "0:0", "CANCELLED"): 3,
    ("PREEMPTED", "0:0", "CANCELLED"): 2,
}
SECONDS, MEBIBYTES, ROWS = 60, 1024, 1_000_000


def clock(seconds):
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def rows(steps):
    """Yield rows for ever. A preempted job runs again some hundred jobs later."""
    chance = random.Random(7)
    now, requeued = datetime(2026, 1, 1, tzinfo=UTC), {}
    for serial in count(1_000_000):
        job = requeued.pop(serial, serial)
        own = random.Random(job)
        tool, cpus, gib = own.randrange(2_000), 2 ** own.randrange(5), 2 ** own.randrange(7)
        name = f"tool{tool}" if own.random() < 0.9 else f"sample{job}"
        [(state, code, batch)] = chance.choices(list(ENDINGS), list(ENDINGS.values()))
        if state == "PREEMPTED":
            requeued[serial + 300] = job
        now += timedelta(seconds=chance.randrange(10))
        elapsed, start = chance.randrange(1, 14_400), now + timedelta(seconds=chance.randrange(600))
        submit, began, end = (
            at.isoformat()[:19] for at in (now, start, start + timedelta(seconds=elapsed))
        )
        node, tres = f"n{chance.randrange(800):03}", f"cpu={cpus},mem={gib * 1024}M,node=1"
        used = clock(chance.randrange(elapsed * cpus))
        yield (
            f"{job}|lab|user{tool % 300}|group{tool % 30}|part{tool % 6}|{state}|{code}|None|"
            f"{submit}|{began}|{end}|{clock(elapsed)}|{clock(14_400 + tool % 5 * 3600)}|"
            f"{gib * 1024}M|{cpus}|billing={cpus},{tres}|{used}||||{node}|{name}"
        )
        for step in ("batch", "extern", "0")[: chance.choice((1, 2, 2, 3)) if steps else 0]:
            peak = chance.randrange(2**20, gib * 2**30)
            yield (
                f"{job}.{step}|lab||group{tool % 30}||{batch}|{code}||{began}|{began}|{end}|"
                f"{clock(elapsed)}|||{cpus}|{tres}|{used}|{peak}|1|cpu={used},energy=0,"
                f"fs/disk={peak // 7},mem={peak},pages=0,vmem={peak * 2}|{node}|{step}"
            )


def write(path, size, steps):
    """Write the file, and return how many jobs are in it."""
    jobs = set()
    with open(path, "w") as file:
        print(HEADER, file=file)
        for row in islice(rows(steps), size):
            jobs.add(re.match(r"\d+", row)[0])
            print(row, file=file)
    return len(jobs)


def measure(arguments):
    """Run a command, and return its output, its seconds by the clock and of CPU, and its MiB."""
    began = time.monotonic()
    command = [sys.executable, "-m", "lifecycle", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return output, time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[ROWS // 4, ROWS // 2, ROWS])
    parser.add_argument("--no-steps", action="store_true", help="a job a row, as from sacct -X")
    parser.add_argument("--store", action="store_true", help='time "lifecycle import" instead')
    options = parser.parse_args()
    print(f"{'rows':>10} {'jobs':>10} {'seconds':>8} {'CPU s':>8} {'µs a row':>9} {'MiB':>6}")
    over = False
    for size in options.rows:
        with tempfile.TemporaryDirectory() as directory:
            path, store = Path(directory, "sacct.txt"), Path(directory, "jobs.db")
            jobs = write(path, size, not options.no_steps)
            command = ["import", "--store", store] if options.store else ["replay"]
            output, seconds, cpu, mebibytes = measure([*command, path])
        if f"{jobs:,} jobs" not in output:
            sys.exit(f"{jobs:,} jobs were expected, and it printed:\n{output[:500]}")
        each = cpu / size * 1e6
        print(f"{size:10,} {jobs:10,} {seconds:8.1f} {cpu:8.1f} {each:9.1f} {mebibytes:6.0f}")
        share = max(size / ROWS, 0.25)
        over |= seconds > SECONDS * share or mebibytes > MEBIBYTES * share
    sys.exit("This is over the budget." if over and not options.store else 0)


if __name__ == "__main__":
    main()
