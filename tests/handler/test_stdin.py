"""Every attempt gets the whole of the same standard input, or the job does not succeed."""

import os
import signal
import subprocess

import pytest

from lifecycle.runners.attempt_files import AttemptFiles
from tests.handler.machine import until

# The first attempt is lost once "go" exists, so a second one does the reading.
FIRST_IS_LOST = f"test $LIFECYCLE_ATTEMPT = 2 || {{ touch began; {until('go')}; kill -9 $PPID; }}"
COUNT = f"lifecycle run --job a -- sh -c '{FIRST_IS_LOST}; test $LIFECYCLE_ATTEMPT = 2 && wc -l >n'"
HEIRS = ["lifecycle run --job a", ": | lifecycle run --job a", "lifecycle handler --until-idle"]


def kept(sh, name):
    return list(sh.folder.glob(f"lifecycle.db.work/*/stdin/{name}"))


def kill_once_whole(sh, script):
    run = sh.start(script)
    sh.wait_until(lambda _: kept(sh, "whole") and (sh.folder / "began").exists())
    os.killpg(run.pid, signal.SIGKILL)
    sh.touch("go")


@pytest.mark.parametrize("heir", [*HEIRS, "lifecycle handler --until-idle --work other"])
def test_a_file_is_read_by_whoever_takes_the_job_over(sh, heir):
    sh.interrupt(f"seq 101 >lines; {{ read _; {COUNT}; }} <lines")
    sh.touch("go")
    assert (sh(heir).returncode, sh.read("n")) == (0, "100\n")
    assert kept(sh, "*") == []


@pytest.mark.parametrize("heir", HEIRS[1:])
def test_so_is_a_pipe_that_had_ended(sh, heir):
    kill_once_whole(sh, f"seq 100 | {COUNT}")
    assert (sh(heir).returncode, sh.read("n")) == (0, "100\n")


def test_other_input_on_a_resume_is_not_used_and_run_says_so(sh):
    kill_once_whole(sh, f"seq 100 | {COUNT}")
    assert "keeps the standard input that it began with" in sh(f"seq 7 | {COUNT}").stderr
    assert sh.read("n") == "100\n"


def test_a_file_that_has_changed_fails_the_job(sh):
    sh.interrupt(f"seq 100 >lines; {COUNT} <lines")
    done = sh("seq 5 >lines; touch go; lifecycle run --job a")
    assert done.returncode == 1
    assert f"has changed or gone since the job began: {sh.folder}/lines" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_pipe_that_was_cut_short_fails_the_job(sh, number):
    tool = f"head -c 1; touch began; {until('go')}; wc -l"
    sh.interrupt(f"(seq 50; sleep 600) | lifecycle run --job a -- sh -c '{tool}'", number)
    done = sh("touch go; lifecycle run --job a")
    assert (done.returncode, done.stdout) == (1, "1")
    assert "its standard input, which was cut short after 141 bytes" in done.stderr
    done = sh("lifecycle reopen a >&2; seq 100 | lifecycle run --job a")
    assert (done.returncode, done.stdout) == (0, "1100\n")


def test_a_pipe_that_was_cut_short_can_be_given_again(sh):
    run = sh.start(f"(seq 50; sleep 600) | {COUNT}")
    sh.wait_until(lambda _: (sh.folder / "began").exists() and kept(sh, "data")[0].stat().st_size)
    os.killpg(run.pid, signal.SIGKILL)
    assert (sh(f"touch go; seq 100 | {COUNT}").returncode, sh.read("n")) == (0, "100\n")


def test_a_job_that_never_reads_succeeds_though_its_pipe_never_closes(sh):
    sh.interrupt(f"sleep 600 | lifecycle run --job a -- sh -c '{FIRST_IS_LOST}'")
    sh("touch go; lifecycle handler --until-idle")
    assert (sh.job().phase, len(sh.job().attempts)) == ("succeeded", 2)
    assert sh("lifecycle run -- true", stdin=subprocess.PIPE).returncode == 0


def test_an_endless_pipe_is_read_only_a_window_ahead(sh):
    script = 'head -c 1; sleep 1; wc -c <"$LIFECYCLE_SCRATCH/../../stdin/data"'
    done = sh(f"yes | lifecycle run -- sh -c '{script}'")
    assert 0 < int(done.stdout.removeprefix("y")) < 17 << 20


@pytest.mark.parametrize(
    ("given", "counted"), [("<lines", "100\n"), ("", "0\n"), ("< <(sleep 600)", "failed\n")]
)
def test_a_schedulers_script_gets_the_input_or_one_that_cannot_be_read(sh, given, counted):
    sh.interrupt(f"seq 100 >lines; {COUNT} {given}")
    files = AttemptFiles.of(sh.folder / "lifecycle.db.work", sh.job(), 1)
    script = f'n=$(wc -l {files.stdin_redirection()}) && echo "$n" || echo failed'
    assert sh(script).stdout == counted
