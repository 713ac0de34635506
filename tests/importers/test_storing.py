"""Importing again, and importing files that overlap."""

import json

import pytest

from lifecycle import Journal
from lifecycle.importers import read_records
from lifecycle.importers.storing import store_records
from tests.importers.records import GALAXY, ONE_OF_EACH, SAMPLES, SLURM, Read, short

WIDE = SLURM / "sacct-wide.txt"


class Site:
    def __init__(self):
        self.journal = Journal.open("memory:")

    def imports(self, *paths):
        return store_records(self.journal.recorder.logs, read_records(paths).found())

    def jobs(self):
        return {job.id: job for job, _ in self.journal.recorder.logs.scan(pytest.fail)}


def story(jobs):
    return {
        id: (job.phase, [(a.number, a.external_id, a.outcome, bool(a.retry)) for a in job.attempts])
        for id, job in jobs.items()
    }


@pytest.fixture
def site():
    return Site()


@pytest.mark.parametrize("path", [*ONE_OF_EACH, SLURM / "sacct-default.txt"], ids=short)
def test_the_same_file_again_adds_nothing(site, path):
    expected = Read(path).jobs
    assert site.imports(path).added == len(expected)
    assert site.imports(path).unchanged == len(expected)
    assert site.jobs() == expected


def test_other_forms_of_the_same_rows_add_nothing(site):
    site.imports(WIDE)
    for name in ("sacct-X.txt", "sacct-no-duplicates.txt", "sacct-fixed-wide.txt", "sacct.json"):
        stored = site.imports(SLURM / name)
        assert (stored.added, stored.extended, stored.incomplete) == (0, 0, []), name


@pytest.mark.parametrize("other", ["IST-5:30", "PST8"])
def test_the_same_file_in_another_zone_adds_nothing(site, zone, other):
    site.imports(WIDE)
    zone(other)
    stored = site.imports(WIDE)
    assert (stored.unchanged, stored.incomplete) == (48, [])


@pytest.mark.parametrize(
    ("path", "header", "step"),
    [
        (SLURM / "sacct-X.txt", 1, 9),
        (SAMPLES / "pbs.log", 0, 2),
        (SAMPLES / "trace.txt", 1, 1),
        (GALAXY / "ladder/handler.log", 0, 26),
        (GALAXY / "drmaa-synthetic/handler.log", 0, 3),
    ],
    ids=["sacct", "pbs", "nextflow", "galaxy", "drmaa"],
)
@pytest.mark.parametrize("then", ["the whole", "the rest"])
def test_a_file_that_has_grown_or_been_rotated(saved, path, header, step, then):
    lines, expected = path.read_text().splitlines(keepends=True), story(Read(path).jobs)
    for cut in range(header + 1, len(lines) - 5, step):
        site = Site()
        site.imports(saved("".join(lines[:cut])))
        rest = lines if then == "the whole" else lines[:header] + lines[cut:]
        site.imports(saved("".join(rest)))
        found = story(site.jobs())
        found.pop("11[].pbs", None)  # an array looks like a job until a subjob is seen
        if then == "the whole":
            assert found == expected, cut
        else:
            # What ends a job may be spread over lines, of which a part then tells less.
            assert {id: len(runs) for id, (_, runs) in found.items()} == {
                id: len(runs) for id, (_, runs) in expected.items()
            }, cut


def test_a_requeue_in_the_next_days_file_follows_the_stored_attempt(site, saved):
    header = "JobID|JobName|State|Submit\n"
    site.imports(saved(f"{header}1|a|PREEMPTED|1700000000\n"))
    assert site.jobs()["1"].phase == "failed"
    assert site.imports(saved(f"{header}1|a|COMPLETED|1700000500\n")).extended == 1
    assert story(site.jobs()) == {
        "1": ("succeeded", [(1, "1", "preempted", True), (2, "1", "succeeded", False)])
    }


def test_earlier_attempts_that_come_too_late_are_reported(site):
    site.imports(SLURM / "sacct-no-duplicates.txt")
    before = story(site.jobs())
    assert site.imports(WIDE).incomplete == ["1025", "1026", "1029"]
    assert story(site.jobs()) == before


def test_earlier_attempts_fill_the_gap_that_run_count_left(site, saved):
    path = SAMPLES / "pbs.log"
    site.imports(saved(next(x for x in path.read_text().splitlines() if ";E;2.pbs" in x)))
    assert site.imports(path).incomplete == []
    assert story(site.jobs()) == story(Read(path).jobs)


def test_a_cause_that_a_better_file_shows_is_kept_as_late(site):
    site.imports(SLURM / "sacct-X.txt")
    site.imports(WIDE)
    [attempt] = site.jobs()["1013"].attempts
    assert (attempt.outcome, attempt.late[0].outcome) == ("tool_error", "oom")


def test_another_job_under_the_same_id_is_left_alone(site, saved):
    site.journal.observe("1001", tool="ours")
    assert site.imports(WIDE).renamed == ["1001@lab.20261225T042928Z"]
    assert site.imports(WIDE).unchanged == 48
    assert site.journal.get("1001").seq == 1
    reused = saved("JobID|JobName|State|Submit\n1003|other|TIMEOUT|1800000000\n")
    assert site.imports(reused).renamed == ["1003@20270115T080000Z"]


def test_jobs_are_appended_in_batches(site, saved, monkeypatch):
    store, batches = site.journal.recorder.store, []
    append = store.append
    monkeypatch.setattr(store, "append", lambda *each: batches.append(len(each)) or append(*each))
    site.imports(saved("JobID|State\n" + "".join(f"{n}|COMPLETED\n" for n in range(1, 1_001))))
    assert batches == [400, 400, 200]


def test_an_import_that_another_overtakes_looks_again(site, monkeypatch):
    store = site.journal.recorder.store

    def overtaken(*appends):
        monkeypatch.setattr(store, "append", append)
        site.imports(SLURM / "sacct.json")
        append(*appends)

    append = store.append
    monkeypatch.setattr(store, "append", overtaken)
    stored = site.imports(WIDE)
    assert (stored.added, stored.unchanged) == (36, 12)


def test_the_command_takes_records_and_exports(cli):
    first = cli("import", WIDE, SAMPLES / "pbs.log")
    assert first.stdout == "lifecycle.db: 60 jobs added, 0 extended, 0 already there.\n"
    export = cli("export").stdout
    second = cli("import", "--store", "copy.db", "--json", "-", WIDE, input=export)
    counts = json.loads(second.stdout)
    assert (counts["added"], counts["unchanged"], second.stderr) == (60, 48, "")
    assert cli("verify", "--store", "copy.db").returncode == 0


def test_a_bad_file_leaves_no_store(cli, saved, tmp_path):
    done = cli("import", WIDE, saved("\x1b[2Jnothing of ours\n"))
    assert (done.returncode, done.stdout) == (2, "")
    assert r'it begins "\x1b[2Jnothing of ours"' in done.stderr
    assert not (tmp_path / "lifecycle.db").exists()
