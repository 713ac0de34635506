"""Trusting the peaks, and changes that a job's own request overrules."""

import json

import pytest

from lifecycle import Destination, Journal, Policy, Size, events
from lifecycle.analysis.what_if import what_if
from lifecycle.core.evolve import fold
from lifecycle.core.log import Log
from tests.what_if.test_evidence import OOM, SUCCESS, observe

NO_PEAK = events.Exited, {"exit_code": 0, "elapsed": "2h"}


@pytest.mark.parametrize(
    ("attempts", "memory", "verdicts"),
    [
        ([(16, SUCCESS)], "4GiB", ["succeeded"]),
        ([(16, SUCCESS)], "3.5GiB", ["failed"]),  # above the peak of 3 GiB, within its headroom
        ([(3, SUCCESS)], "3.1GiB", ["succeeded"]),  # what is proven still holds
        ([(8, OOM), (16, SUCCESS)], "4GiB", ["failed"]),
        ([(8, OOM), (16, SUCCESS)], "9GiB", ["succeeded"]),
        ([(16, NO_PEAK)], "4GiB", ["failed", "succeeded"]),
    ],
)
def test_a_trusted_peak_decides_only_what_is_not_proven(attempts, memory, verdicts):
    with Journal.open("memory:") as journal:
        log = observe(journal, "1", *attempts)
    assert what_if(log, Policy(tools={"*": {"memory": memory}}), headroom=0.2).verdicts == verdicts


def test_an_estimate_is_labelled(cli, tmp_path):
    with Journal.open(tmp_path / "jobs.db") as journal:
        observe(journal, "1", (16, SUCCESS))
    (tmp_path / "less.toml").write_text('[tools."*"]\nmemory = "3.5GiB"\n')
    command = "replay", "jobs.db", "--policy", "less.toml"
    assert "estimate" not in cli(*command).stdout
    printed = cli(*command, "--trust-peaks").stdout
    assert printed.startswith("An estimate: ") and "20%" in printed and "lost 1." in printed
    line = json.loads(cli(*command, "--trust-peaks", "--headroom", "10%", "--json").stdout)
    assert (line["estimate"], line["headroom"], line["change"]) == (True, 0.1, "same")
    assert "needs both" in cli(*command, "--headroom", "10%").stderr
    assert "not a percentage" in cli(*command, "--trust-peaks", "--headroom", "1.2").stderr


def test_a_change_that_a_jobs_own_request_overrules_is_named(cli, tmp_path):
    old = Policy(defaults={"memory": "2GiB", "walltime": "1h"})
    with Journal.open(tmp_path / "jobs.db") as journal:
        journal.create("own", old, tool="bwa", memory="16GiB", walltime="5h")
        journal.create("none", old, tool="bwa")
        assert what_if(journal.recorder.logs.read("own"), old).overruled == []
    text = 'defaults.walltime = "1h"\n[tools.bwa]\nmemory = "4GiB"\n'
    (tmp_path / "new.toml").write_text(text)
    command = "replay", "jobs.db", "--policy", "new.toml"
    assert "new memory did nothing for 1 job" in cli(*command).stdout
    assert "new memory did nothing for this job" in cli(*command, "own").stdout
    assert json.loads(cli(*command, "--json", "--summary").stdout)["overruled"] == {"memory": 1}
    (tmp_path / "new.toml").write_text(text + "override = true\n")
    assert "did nothing" not in cli(*command).stdout


@pytest.mark.parametrize(("input_size", "first"), [("1GiB", "3 GiB"), (None, "8 GiB")])
def test_a_rerun_asks_by_the_recorded_input_size(input_size, first):
    sort = {"memory": "8GiB", "by_input": {"memory_mib": "3 * input_mib"}}
    created = events.Created(tool="sort", input_size=input_size and Size.parse(input_size))
    given = Destination(id="batch", resources={"memory": "16GiB"})
    run = events.Mapped(attempt=1, destination=given), events.Exited(attempt=1, exit_code=0)
    history = [
        events.Entry("1", seq, None, "test", event)
        for seq, event in enumerate((created, *run, events.Succeeded()), 1)
    ]
    courses = what_if(Log(fold(history), history), Policy(tools={"sort": sort})).courses
    assert {str(course.attempts[0][0].memory) for course in courses} == {first}
