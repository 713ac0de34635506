"""What a real OpenPBS told its hooks and wrote to its log, against what was done to each job."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from lifecycle.hooks import forward, node
from lifecycle.systems.pbs.hooks import serve
from tests.importers.records import Read, truth
from tests.pbs.site import NODES, Site

CAPTURES = Path(__file__).with_name("captures")
TRUTH = {(row["job_id"], int(row["attempt"])): row for row in truth(CAPTURES)}
EVENTS = [json.loads(line) for line in (CAPTURES / "hook-events.jsonl").read_text().splitlines()]
QSTAT = json.loads((CAPTURES / "qstat-all.json").read_text())["Jobs"]
RECORDS = [line.split(";", 3) for line in (CAPTURES / "accounting.log").read_text().splitlines()]

# Where PBS tells too little: the answer, and why there is no better. None is no ending at all.
IMPORTER_CANNOT_TELL = {
    ("17.head", 1): (None, "a begin hook's rejection on the primary leaves no record"),
    ("25.head", 1): ("unknown", "an epilogue's rerun is written as a lost primary is"),
    ("41.head", 1): (None, "a routing queue drops a job without a record"),
    **{("61.head", n): (None, "as 17, and a hold leaves no record") for n in range(1, 22)},
    ("62.head", 1): ("aborted, inferred", "-11 is both qrerun and preemption"),
    **{(f"{n}.head", 1): ("unknown", "written as 25 is") for n in (66, 80, 82)},
}
HOOK_CANNOT_TELL = {
    ("32.head", 2): (None, "no node hears of a qdel while the job is queued"),
    ("35.head", 4): (None, "as 32"),
    ("57.head", 1): ("unknown", "a qdel that a later hook refused looks like one that was trapped"),
    ("62.head", 1): ("aborted, inferred", "-11 is both qrerun and preemption"),
    ("64.head", 1): ("cancelled, inferred", "preemption by deletion is a qdel, to a node"),
}


def second_best(jobs):
    """Return the answer for each attempt of these jobs that is neither true nor defensible."""
    found = {}
    for (id, number), row in TRUTH.items():
        if id in jobs:
            attempt = jobs[id].attempt(number)
            ending = attempt and attempt.ending
            if not ending or ending.outcome not in (row["cause"], row["arguable"]):
                found[id, number] = ending and ending.outcome + ", inferred" * ending.inferred
    return found


def invented(jobs):
    ended = ((id, a.number) for id, job in jobs.items() for a in job.attempts if a.ending)
    return [attempt for attempt in ended if attempt not in TRUTH]


def test_the_importer_gives_each_attempt_its_cause():
    found = Read(CAPTURES / "accounting.log")
    assert (set(found.jobs), found.remarks) == ({id for id, _ in TRUTH}, "")
    assert second_best(found.jobs) == {key: it for key, (it, _) in IMPORTER_CANNOT_TELL.items()}
    assert invented(found.jobs) == []
    assert {id for id, job in found.jobs.items() if not job.verdict} == {
        *("37.head", "41.head", "61.head")
    }
    assert "no start or end is recorded" in found["41.head"].reason
    assert found["15.head"].attempts[0].ending.message.endswith("after 3 s of 3 s of CPU time")


def at_the_server(id, time):
    """The capture has no answers of the server's, so make them from its log of that moment."""
    job = {"Rerunable": int(QSTAT[id]["Rerunable"] == "True"), "exec_host": "n1/0"}
    for stamp, kind, _, text in (record for record in RECORDS if record[2] == id):
        if datetime.strptime(stamp, "%m/%d/%Y %H:%M:%S").replace(tzinfo=UTC).timestamp() > time:
            break
        if kind in "EA" or text.startswith("Job deleted"):
            return {}
        job["exec_host"] = None if kind == "R" else "n1/0"
    return {id: job}


def as_given(event):
    given = {"node": event["node"], "event": event["event"]}
    if "job_list" in event:
        given["job_list"] = event["job_list"][0]
    if id := event.get("job"):
        attributes = {"Resource_List": {"cput": QSTAT[id]["Resource_List"].get("cput")}}
        attributes["exec_host2"] = QSTAT[id].get("exec_host", "").replace("/", ":15002/")
        for key, (value, _) in event["attributes"].items():
            name, _, resource = key.partition(".")
            (attributes.setdefault(name, {}) if resource else attributes)[resource or name] = value
        primary = event["in_ms_mom"][0] == "True"
        given["job"] = {"id": id, "primary": primary, "attributes": attributes}
        given["server"] = at_the_server(id, event["time"])
    return given


def play(root, events, monkeypatch, **changes):
    """Feed events through the hook script, then sweep, and return the jobs in the store."""
    site = Site(root)
    site.declare({"grace": "2min"})
    monkeypatch.setattr(forward, "forward_in_background", forward.forward)
    end = events[-1]["time"] + 600
    sweeps = [
        {"time": end, "node": name, "event": "exechost_periodic", "job_list": [[]]}
        for name in NODES
    ]
    for event in events + sweeps:
        for module in (node, serve):
            monkeypatch.setattr(module, "monotonic", lambda time=event["time"]: time - end)
        assert site.pbs.run_hook(as_given(event) | changes) == {"log": []}
    assert site.spooled() == []
    return {id: site.job(id) for id in {event.get("job") for event in events} - {None}}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        return play(tmp_path_factory.mktemp("site"), EVENTS, monkeypatch)


def test_the_hook_gives_each_attempt_its_cause_and_each_job_its_fate(jobs):
    assert len(jobs) == 60
    assert second_best(jobs) == {key: it for key, (it, _) in HOOK_CANNOT_TELL.items()}
    assert invented(jobs) == []
    # No node hears that 18, 32 and 35 were deleted. 37 and 61 are still held.
    assert {id for id, job in jobs.items() if not job.verdict} == {
        *("18.head", "32.head", "35.head", "37.head", "61.head")
    }
    assert "Release it with qrls" in jobs["61.head"].reason
    for id in ("67.head", "81.head", "84.head", "88.head", "90.head"):
        assert "since it is not rerunnable" in jobs[id].reason
    assert jobs["7.head"].attempts[0].nodes == NODES
    assert jobs["12.head"].attempts[0].ending.peak_memory is None


def test_with_the_server_away_no_killed_job_is_a_success(tmp_path, monkeypatch):
    killed = ("10.head", "66.head", "67.head")
    events = [event for event in EVENTS if event.get("job") in killed]
    jobs = play(tmp_path, events, monkeypatch, server=None)
    assert [jobs[id].attempts[0].outcome for id in killed] == ["unknown"] * 3
    assert jobs["66.head"].phase == "succeeded"
