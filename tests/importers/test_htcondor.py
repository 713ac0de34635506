"""HTCondor's records, against what was really done to each job of a real pool."""

import json
import re
from datetime import timedelta
from itertools import permutations

import pytest

from lifecycle import Size
from tests.importers.records import HTCONDOR, Read, truth

TRUTH = {(row["job_id"], int(row["attempt"])): row["cause"] for row in truth(HTCONDOR)}
TOOLS = {row["job_id"]: row["scenario"] for row in truth(HTCONDOR)}
LOG, EPOCHS = HTCONDOR / "user.log", HTCONDOR / "epoch_history"
HISTORIES = [HTCONDOR / "history.long", HTCONDOR / "history.json"]


def causes(found):
    return {(id, it.number): it.outcome for id, job in found.jobs.items() for it in job.attempts}


def tools(found):
    return {id: job.tool for id, job in found.jobs.items()}


def log(*events):
    """Each event is its minute, its code, and the lines below its title."""
    return "".join(
        f"{code:03} (001.000.000) 2026-01-05 10:{minute:02}:00 Title\n"
        + "".join(f"\t{line}\n" for line in lines)
        + "...\n"
        for minute, code, *lines in events
    )


def test_the_event_log_tells_every_true_cause():
    found = Read(LOG)
    assert (causes(found), found.remarks) == (TRUTH, "")


def test_the_epoch_history_tells_every_cause_but_why_a_user_stopped_a_job():
    found = Read(EPOCHS)
    ran = {attempt: cause for attempt, cause in TRUTH.items() if attempt != ("14.0", 1)}
    assert causes(found) == ran | {("15.0", 1): "unknown", ("17.0", 1): "unknown"}
    assert found.remarks == ""


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: path.name)
def test_the_history_tells_the_last_attempt_and_says_so(path):
    found = Read(path)
    last = {(id, n): cause for (id, n), cause in TRUTH.items() if (id, n + 1) not in TRUTH}
    assert (causes(found), tools(found)) == (last, TOOLS)
    assert "keeps only a job's last attempt, and 4 jobs had more" in found.remarks
    assert found["4.0"].created.labels == {"user": "alice", "cluster": "head"}


def test_the_long_form_and_json_read_alike():
    assert Read(HISTORIES[0]).jobs == Read(HISTORIES[1]).jobs


@pytest.mark.parametrize("paths", list(permutations([LOG, EPOCHS, HISTORIES[0]], 2)))
def test_any_two_forms_together_tell_everything(paths):
    found = Read(*paths)
    assert causes(found) == TRUTH
    assert tools(found) | {"14.0": "too_big"} == TOOLS


def test_a_log_from_another_zone_still_joins_its_history(zone):
    zone("Asia/Kolkata")
    assert causes(Read(LOG, HISTORIES[0])) == TRUTH


@pytest.mark.parametrize("path", [LOG, EPOCHS], ids=lambda path: path.name)
def test_each_attempt_has_what_it_was_given_and_used(path):
    first, second = Read(path)["11.0"].attempts
    assert [it.resources.memory.mib for it in (first, second)] == [128, 512]
    # The first one's samples stop below 1 MiB.
    assert [it.ending.peak_memory for it in (first, second)] == [
        Size.parse("128MiB"),
        Size.parse("205388KiB"),
    ]
    assert (second.time_run, second.nodes) == (timedelta(seconds=5), ("head",))


def test_jobs_in_the_queue_are_read_too():
    found = Read(HTCONDOR / "q-held.json")
    assert (found["4.0"].verdict.cause, found["14.0"].phase) == ("oom", "queued")


@pytest.mark.parametrize(
    "layout",
    [
        json.dumps,
        lambda ads: "\n".join(map(json.dumps, ads)),
        lambda ads: json.dumps(ads, indent=4, sort_keys=True),
    ],
    ids=["one line", "an ad a line", "indented"],
)
def test_json_in_another_layout(read, layout):
    found = read(layout(json.loads(HISTORIES[1].read_text())))
    assert (found.jobs, found.not_understood) == (Read(HISTORIES[1]).jobs, 0)


@pytest.mark.parametrize("path", [LOG, EPOCHS, *HISTORIES], ids=lambda path: path.name)
def test_a_bad_line_costs_that_line(read, path):
    lines = path.read_text().splitlines(keepends=True)
    found = read("".join([*lines[:4], "-- Warning: oops\n", "\n", *lines[4:]]))
    assert (found.jobs, found.not_understood) == (Read(path).jobs, 1)
    assert 'line 5: "-- Warning: oops"' in found.remarks


def test_a_bad_value_costs_that_value(read):
    found = read(re.sub(r"(?m)^RemoteUserCpu = .*", "RemoteUserCpu = -", HISTORIES[0].read_text()))
    assert causes(found) == causes(Read(HISTORIES[0]))
    assert 'RemoteUserCpu "-" is not a count' in found.remarks


def test_json_that_is_cut_short_keeps_its_whole_ads(read):
    found = read(HISTORIES[1].read_text()[:-900])
    assert len(found.jobs) == 17
    assert "is cut short" in found.remarks


def test_a_rotated_log_may_come_in_any_order(read):
    text = LOG.read_text()
    cut = text.index("009 (010.")
    assert causes(read(text[cut:], text[:cut])) == TRUTH


def test_dates_without_a_year_are_read_with_a_remark(read):
    found = read(LOG.read_text().replace(") 2026-12-25 ", ") 12/25 "))
    assert causes(found) == TRUTH
    assert "its dates have no year" in found.remarks


POLICY = "The system macro SYSTEM_PERIODIC_HOLD expression '{}' evaluated to TRUE"
RAN = [(0, 0), (1, 1)]


@pytest.mark.parametrize(
    ("events", "outcomes", "phase"),
    [
        ([*RAN, (2, 4), (30, 9, "via condor_rm (by user a)")], ["preempted"], "cancelled"),
        ([*RAN, (2, 4)], ["preempted"], "backoff"),
        ([*RAN, (2, 7, "Assertion ERROR"), (3, 1)], ["aborted", None], "running"),
        ([*RAN, (2, 1)], ["unknown", None], "running"),
        ([*RAN, (2, 12, POLICY.format("MemoryUsage > 9"), "Code 26 Subcode 0")], ["oom"], "failed"),
        ([*RAN, (2, 12, POLICY.format("Owner == 1"), "Code 26 Subcode 0")], ["aborted"], "failed"),
        (
            [*RAN, (2, 12, "Job has exceeded request_disk", "Code 34 Subcode 0")],
            ["aborted"],
            "failed",
        ),
        (
            [(0, 0), (1, 12, "Transfer input files failure", "Code 13 Subcode 2")],
            ["staging"],
            "failed",
        ),
        ([(0, 0), (1, 12, "via condor_hold", "Code 1 Subcode 0")], [None], "queued"),
        (
            [(0, 0), (1, 12, "via condor_hold", "Code 1 Subcode 0"), (2, 9)],
            ["cancelled"],
            "cancelled",
        ),
    ],
)
def test_courses_that_the_capture_lacks(read, events, outcomes, phase):
    found = read(log(*events))
    assert (found.outcomes(), found["1.0"].phase) == ({"1.0": outcomes}, phase)


def test_one_id_from_two_schedds_is_two_jobs(read):
    ad = HISTORIES[0].read_text().split("\n\n")[0]
    assert len(read(ad, ad.replace('"head#', '"other#')).jobs) == 2
