from datetime import UTC, datetime, timedelta

import pytest

from lifecycle.core.units import Size
from lifecycle.systems.pbs import flags
from lifecycle.systems.pbs import statuses as pbs
from tests.importers.records import SAMPLES, Read

LOG = SAMPLES / "pbs.log"
LINES = LOG.read_text().splitlines(keepends=True)


def test_each_way_to_end():
    found = Read(LOG)
    assert found.outcomes() == {
        "1.pbs": ["succeeded"],
        "2.pbs": ["node_lost", "aborted", "succeeded"],
        "3.pbs": ["oom"],
        "4.pbs": ["oom"],
        "5.pbs": ["cancelled"],
        "6.pbs": ["cancelled"],
        "7.pbs": ["walltime"],
        "8.pbs": ["aborted"],
        "9.pbs": ["node_lost"],
        "10.pbs": [None],
        "11[0].pbs": ["succeeded"],
        "11[1].pbs": ["tool_error"],
    }
    endings = {id: job.attempts[-1].ending for id, job in found.jobs.items()}
    assert [id for id, ending in endings.items() if ending and ending.inferred] == [
        "4.pbs",
        "7.pbs",
    ]
    assert endings["7.pbs"].message == "Exit_status 271 after 1 h 44 s of 1 h"
    assert found["5.pbs"].reason == "cancelled: deleted by ada@login"
    assert found.remarks == ""


def test_the_evidence_is_carried():
    job = Read(LOG)["1.pbs"]
    [attempt] = job.attempts
    given, ending = attempt.resources, attempt.ending
    assert (job.tool, job.created.labels["account"]) == ("align reads", "two words")
    assert (attempt.destination.id, attempt.nodes) == ("workq", ("n1",))
    assert (given.memory, given.walltime, given.cores) == (Size.parse("4G"), timedelta(hours=1), 2)
    assert (ending.peak_memory, ending.cpu_time) == (Size.parse("1G"), timedelta(minutes=1))
    assert (attempt.time_queued, attempt.time_run) == (timedelta(seconds=10), timedelta(minutes=2))


def test_a_stamp_in_the_servers_zone_is_set_right_by_the_jobs_other_records():
    assert Read(LOG)["6.pbs"].attempts[0].ended_at == datetime(2026, 1, 1, 10, 1, 30, tzinfo=UTC)


def test_files_may_overlap_and_come_in_any_order(read):
    assert read("".join(LINES[20:]), "".join(LINES[:30])).jobs == Read(LOG).jobs


def test_a_days_file_numbers_attempts_by_run_count(read):
    last = [line for line in LINES if ";E;2.pbs;" in line]
    [attempt] = read("".join(last))["2.pbs"].attempts
    assert (attempt.number, attempt.submitted_at) == (3, None)


def test_a_job_deleted_as_it_waits_to_run_again_is_cancelled(read):
    lines = [line for line in LINES if ";2.pbs;" in line][:3]
    assert read("".join(lines))["2.pbs"].phase == "backoff"
    found = read("".join(lines) + "01/01/2026 03:00:55;D;2.pbs;requestor=root@server\n")
    assert found.outcomes() == {"2.pbs": ["node_lost", "cancelled"]}


def test_a_bad_value_costs_that_value_and_a_bad_line_that_line(read):
    text = LOG.read_text().replace("Exit_status=-27", "Exit_status=x")
    found = read(text.replace("Resource_List.ncpus=2", "Resource_List.ncpus=two", 3) + "junk\n")
    assert (found.not_understood, found.outcomes()["3.pbs"]) == (1, ["unknown"])
    assert found["1.pbs"].attempts[0].resources.memory == Size.parse("4G")
    assert 'Exit_status "x" is not a number' in found.remarks
    assert 'Resource_List.ncpus "two" is not an amount' in found.remarks
    assert f"line {len(LINES) + 1}: " in found.remarks


@pytest.mark.parametrize(
    ("outcome", "statuses"),
    [
        ("succeeded", [0]),
        ("tool_error", [1, 143, 255, 267, 271]),
        ("oom", [-26, -27, 137, 265]),
        ("walltime", [-28, -29]),
        ("node_lost", [-4, -5, -6, -14, -20]),
        ("aborted", [-1, -2, -3, -7, -10, -11, -12, -13, *range(-19, -14), *range(-25, -20), -30]),
        ("unknown", [None, -99]),
    ],
)
def test_exit_statuses(outcome, statuses):
    limits = pbs.PbsLimits(memory=Size.parse("1G"))
    assert {pbs.ending(it, attempt=1, limits=limits).outcome for it in statuses} == {outcome}


def test_a_kill_is_no_oom_where_no_memory_was_asked_for():
    assert {pbs.ending(status, attempt=1).outcome for status in (137, 265)} == {"tool_error"}


def torque(status, used="00:10:00", asked="Resource_List.nodes=1:ppn=4 Resource_List.vmem=8gb"):
    return (
        "03/02/2026 11:00:00;E;5.head;user=ana account=lab jobname=fold queue=batch "
        f"start=1772442020 owner=ana@login exec_host=c01/0-3 {asked} "
        f"Resource_List.walltime=02:00:00 session=41 end=1772449200 Exit_status={status} "
        f"resources_used.cput=70 resources_used.walltime={used}\n"
    )


@pytest.mark.parametrize(
    ("status", "used", "outcome"),
    [
        (-10, "00:10:00", "oom"),
        (-10, "02:00:31", "walltime"),  # up to 4.1, it stood for every limit
        (-11, "02:00:31", "walltime"),
        (-12, "00:10:00", "walltime"),
        (-4, "00:10:00", "node_lost"),
        (-8, "00:00:00", "aborted"),
        (-27, "00:10:00", "unknown"),
    ],
)
def test_torque_has_statuses_of_its_own(read, status, used, outcome):
    job = read(torque(status, used))["5.head"]
    assert job.attempts[0].outcome == outcome
    assert job.attempts[0].ending.cpu_time == timedelta(seconds=70)
    assert job.created.labels == {"user": "ana", "account": "lab"}


@pytest.mark.parametrize(
    ("asked", "gib", "cores", "gpus"),
    [
        ("tasks=1:lprocs=4:memory=12GB", 12, 4, None),
        ("tasks=2:lprocs=4:memory=1gb:allowthreads -L tasks=1:gpus=2:memory=1048576", 3, 9, 2),
        ("tasks=2:lprocs=all:place=node", None, None, None),
    ],
)
def test_torques_tasks_are_added_up(read, asked, gib, cores, gpus):
    found = read(torque(0, asked=f"Resource_Request_2.0=-L {asked}"))
    given = found["5.head"].attempts[0].resources
    assert (given.memory, given.cores, given.gpus) == (gib and Size(gib << 30), cores, gpus)
    assert found.remarks == ""


def test_a_job_that_traps_a_qdel_and_exits_with_0_is_no_success():
    ending = pbs.ending(0, attempt=1, deleted_by="ada@login")
    assert (ending.outcome, ending.inferred) == ("cancelled", True)


def test_a_signal_is_told_from_an_exit_code():
    signalled, exited = (pbs.ending(status, attempt=1) for status in (267, 139))
    assert (signalled.signal, signalled.exit_code, exited.exit_code) == (11, None, 139)


def test_a_requeue_is_no_success():
    assert pbs.ending(0, attempt=1, requeued=True).outcome == "unknown"


def test_sizes():
    sizes = [flags.parse_size(text) for text in ("30b", "30", "2KB", "1kw")]
    assert sizes == [Size(30), Size(30), Size(2048), Size(8192)]
    assert [flags.read_amounts({"mem": text}).unread for text in ("", "gb")] == [["mem"]] * 2
