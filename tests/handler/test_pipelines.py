"""Many runs at once, and runs among other commands."""

import os
import sys
from pathlib import Path

import pytest

from lifecycle import Journal, Policy
from lifecycle.runners.local.room import machine_cores
from tests.handler.machine import Local, until
from tests.handler.site import wait_for
from tests.store.small_disk import on_small_disk

ALL_CORES = f"--cores {machine_cores()}"


def test_a_reader_that_came_first_does_not_keep_its_writer_out(sh):
    writer = f"{until('began')}; lifecycle run {ALL_CORES} -- seq 3"
    assert sh(f"({writer}) | lifecycle run -- sh -c 'touch began; wc -l'").stdout == "3\n"


def test_a_writer_that_came_first_does_not_keep_its_reader_out(sh):
    writer = f"lifecycle run {ALL_CORES} -- sh -c 'touch began; head -c 40000000 /dev/zero'"
    assert sh(f"{writer} | ({until('began')}; lifecycle run -- wc -c)").stdout == "40000000\n"


def test_a_run_inside_a_run_has_room_and_says_that_retries_multiply(sh):
    done = sh(f"lifecycle run {ALL_CORES} -- lifecycle run -- echo inner")
    assert (done.returncode, done.stdout, done.stderr.count("retries multiply")) == (
        0,
        "inner\n",
        1,
    )


def test_a_large_job_is_not_passed_by_later_ones_of_other_handlers(tmp_path):
    first, large, later = (Local(tmp_path, cores=2) for _ in range(3))
    first.submit(until("go"))
    first.drive(lambda job: job.phase == "running")
    large.submit("echo large >> order", cores=2)
    large.drive(lambda job: job.reason)
    later.submit("echo later >> order")
    assert "waits for other jobs" in later.drive(lambda job: job.reason or job.verdict).reason
    (tmp_path / "go").touch()
    assert [site.finish().phase for site in (large, first, later)] == ["succeeded"] * 3
    assert (tmp_path / "order").read_text() == "large\nlater\n"


def test_a_busy_handler_finishes_jobs_as_it_starts_them(sh):
    with Journal.open(sh.folder / "lifecycle.db") as journal:
        for number in range(200):
            journal.create(str(number), Policy(), command=["true"], directory=sh.folder)
        sh("lifecycle handler --until-idle")
        steps = {"submitted": 1, "released": -1}
        entries = [it for number in range(200) for it in journal.history(str(number))]
    open_now = most_open = 0
    for entry in sorted(entries, key=lambda entry: entry.at):
        open_now += steps.get(entry.event.tag, 0)
        most_open = max(most_open, open_now)
    assert (open_now, most_open <= 100) == (0, True), most_open


def test_output_is_written_only_a_window_ahead_of_its_reader(sh):
    run = sh.start(f"lifecycle run --job a -- yes | {{ {until('go')}; }}")
    wait_for(lambda: list(sh.folder.glob("*.work/*/1/*.stalled")))
    (stdout,) = sh.folder.glob("*.work/*/1/stdout")
    assert stdout.stat().st_size < 18 << 20
    sh.touch("go")
    run.wait(60)
    assert sh.job().phase == "cancelled"


def fill_the_stores_disk(folder: Path):
    local = Local(folder, store=folder / "jobs.db")
    assert local.run("yes").reason.endswith("No space left on device")


def test_output_that_fills_the_stores_own_disk_fails_its_job(tmp_path):
    on_small_disk(fill_the_stores_disk, tmp_path, "20m")


def test_a_finished_job_whose_output_is_gone_is_no_success(sh):
    run = "lifecycle run --job a --output f -- sh -c 'echo >>runs; touch f'"
    assert sh(f"{run} && {run}").returncode == 0
    done = sh(f"rm f; {run}")
    assert (done.returncode, sh.read("runs")) == (1, "\n")
    assert done.stderr.splitlines() == [
        f"lifecycle: job a had already succeeded, but its output {sh.folder}/f is gone",
        "lifecycle: to run it again, first: lifecycle reopen --store lifecycle.db a",
    ]


@pytest.mark.parametrize(
    ("command", "words"),
    [("diff <(echo) <(echo)", "can be read only once"), (r"cat $'caf\xe9'", "is not UTF-8")],
)
@pytest.mark.parametrize("verb", ["run", "submit"])
def test_an_argument_that_no_attempt_could_use_is_refused(sh, verb, command, words):
    done = sh(f"lifecycle {verb} -- {command}")
    assert (done.returncode, words in done.stderr, list(sh.folder.iterdir())) == (2, True, [])


IN_A_THREAD = """
import threading
from lifecycle import Handler, Journal, LocalRunner, Policy

def handle():
    threading.main_thread().join()
    with Handler(journal, {"local": LocalRunner("work")}) as handler:
        handler.run(until=lambda: journal.get("a").settled)
    print(journal.get("a").phase)

journal = Journal.open("lifecycle.db")
journal.create("a", Policy(), command=["sh", "-c", "echo x >result"], outputs=["result"])
threading.Thread(target=handle).start()
"""


def test_a_handler_in_a_thread_goes_on_after_the_main_thread_has_returned(sh):
    (sh.folder / "host.py").write_text(IN_A_THREAD)
    done = sh(f"{sys.executable} host.py")
    assert (done.stdout, done.stderr, sh.read("result")) == ("succeeded\n", "", "x\n")


def test_what_a_handler_makes_belongs_to_the_stores_owner(sh):
    sh("lifecycle submit --job a -- echo ran")
    owner = os.geteuid() or 65534  # only root can make files that lock another user out
    for path in sh.folder.rglob("*"):
        os.chown(path, owner, -1)
    sh("lifecycle handler --until-idle")
    made = [path for path in sh.folder.rglob("*") if not path.is_symlink()]
    assert {path.name for path in made} >= {"stdout", ".lock"}
    assert [path for path in made if path.stat().st_uid != owner] == []
