"""Records of production sites. They are not ours to ship, so they are read where they lie."""

from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest

from lifecycle.core.units import Size
from tests.importers.records import Read

FIELD = Path(__file__).parents[3] / "shared/field"
BATCH = ("load_dataset", "run_method", "run_metric")

pytestmark = pytest.mark.skipif(not FIELD.is_dir(), reason="the public samples are not here")


@pytest.mark.parametrize(
    ("name", "jobs", "attempts"),
    [
        ("slurm/public/slurm2sql.txt", 2, 2),
        ("slurm/public/xdmod-2016.txt", 126, 126),
        ("slurm/public/xdmod-arrays.txt", 6, 6),
        ("pbs/public/qhist.log", 4, 5),
        ("pbs/public/xdmod.log", 9, 9),
        ("traces/openproblems/full-2022-05-14.tsv", 852, 1_368),
        ("traces/openproblems/test-2022-05-13.tsv", 852, 864),
    ],
)
def test_counts(name, jobs, attempts):
    found = Read(FIELD / name)
    assert (len(found.jobs), found.not_understood) == (jobs, 0)
    assert sum(len(job.attempts) for job in found.jobs.values()) == attempts
    assert all(job.verdict for job in found.jobs.values())


def test_old_slurm():
    found = Read(FIELD / "slurm/public/xdmod-2016.txt")
    assert found["167758"].attempts[0].resources.memory == Size.parse("24000M")
    assert found.outcomes()["165381"] == ["walltime"]


def test_pbs():
    job = Read(FIELD / "pbs/public/qhist.log")["4215033.server1"]
    assert [a.ending.message.partition(":")[0] for a in job.attempts] == [
        "Exit_status -3",
        "Exit_status -1",
    ]
    assert job.attempts[0].resources.memory == Size(30)
    last = Read(FIELD / "pbs/public/xdmod.log").logs[-1].job.attempts[0]
    assert (last.outcome, last.ending.inferred) == ("walltime", True)


def test_the_full_openproblems_trace():
    jobs = Read(FIELD / "traces/openproblems/full-2022-05-14.tsv").jobs.values()
    assert Counter(len(job.attempts) for job in jobs) == {1: 591, 2: 74, 3: 130, 4: 46, 5: 11}
    outcomes = Counter(attempt.outcome for job in jobs for attempt in job.attempts)
    assert outcomes == {"succeeded": 852, "oom": 477, "unknown": 39}
    assert {job.phase for job in jobs} == {"succeeded"}
    batch = [attempt for job in jobs if job.tool in BATCH for attempt in job.attempts]
    hours = [(attempt.time_run / timedelta(hours=1), attempt.number) for attempt in batch]
    assert round(sum(time for time, _ in hours), 1) == 331.7
    assert round(sum(time * 2**number for time, number in hours)) == 2_409
