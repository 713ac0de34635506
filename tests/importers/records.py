"""The files that these tests read, and short ways to say what was found in them."""

import csv
from pathlib import Path

from lifecycle.importers import read_records

CAPTURES = Path(__file__).parent / "captures"
SLURM, GALAXY, SAMPLES = (CAPTURES / name for name in ("slurm", "galaxy", "samples"))
GRID_ENGINE, HTCONDOR = CAPTURES / "gridengine", CAPTURES / "htcondor"

ONE_OF_EACH = [
    SLURM / "sacct-wide.txt",
    SLURM / "sacct-fixed-wide.txt",
    SLURM / "sacct-n.txt",
    SLURM / "sacct.json",
    SAMPLES / "pbs.log",
    SAMPLES / "trace.txt",
    GALAXY / "drmaa-synthetic/handler.log",
    GALAXY / "ladder/handler.log",
    GRID_ENGINE / "accounting",
    GRID_ENGINE / "qacct-j.txt",
    HTCONDOR / "user.log",
    HTCONDOR / "epoch_history",
    HTCONDOR / "history.long",
    HTCONDOR / "history.json",
]


class Read:
    def __init__(self, *paths, format=None):
        reading = read_records(paths, format=format)
        self.logs = list(reading)
        self.jobs = {log.job.id: log.job for log in self.logs}
        self.remarks = "\n".join(reading.remarks())
        self.not_understood = reading.lines_not_understood

    def __getitem__(self, id):
        return self.jobs[id]

    def outcomes(self):
        return {id: [attempt.outcome for attempt in job.attempts] for id, job in self.jobs.items()}


def truth(folder):
    with open(folder / "truth.tsv", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def short(path):
    return str(path.relative_to(CAPTURES))
