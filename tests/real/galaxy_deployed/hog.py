"""The body of the tool `hog` on a real Slurm: work NAME NEED_MIB FATES.

It really takes the memory; with the fate "once", only on its first run.
"""

import os
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    _, name, need, fates = sys.argv[1:]
    spool = Path(__file__).parents[2] / "slurm"
    runs = spool / f"{name}.runs"
    with runs.open("a") as file:
        names = ("SLURM_MEM_PER_NODE", "LIFECYCLE_ATTEMPT", "SLURM_JOB_ID")
        print(*(os.environ[each] for each in names), sep="|", file=file)
    run = len(runs.read_text().splitlines())
    while (spool / f"switches/{name}.hold-{run}").exists():
        time.sleep(0.3)
    if run == 1 or fates != "once":
        held = b"x" * (int(need) << 20)
        time.sleep(3 if int(need) < int(os.environ["SLURM_MEM_PER_NODE"]) else 120)
    print("done")
