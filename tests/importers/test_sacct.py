"""What sites' files hold and the captures do not."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from lifecycle.core.units import Size
from lifecycle.importers import UnreadableInput
from lifecycle.systems.slurm.sacct.rows import COMMAND
from tests.importers.records import SLURM, Read

DAY = "2026-01-05T"


def test_a_file_that_lacks_the_state_is_refused_with_the_command(read):
    with pytest.raises(UnreadableInput, match="has no State column") as refusal:
        read("JobID|JobName|Elapsed\n1|a|00:00:01\n")
    assert COMMAND in str(refusal.value)


def test_a_file_that_lacks_less_is_read_and_says_so():
    remarks = Read(SLURM / "sacct-X.txt").remarks
    assert "no steps' rows" in remarks
    assert COMMAND in remarks


def test_lines_not_understood_are_counted_and_numbered(read):
    found = read(
        "JobID|State|ReqMem\n1|COMPLETED|1G\nsacct: error: oops\n2|FAILED|lots\n3.0|FAILED|\n"
        + "".join(f"x{n}|FAILED|1G\n" for n in range(20))
    )
    assert (list(found.jobs), found.not_understood) == (["1", "2"], 22)
    assert 'line 3: "sacct: error: oops" is not a row' in found.remarks
    assert 'line 4: ReqMem "lots" is not a size' in found.remarks
    assert "and 12 more, the last at line 25" in found.remarks


@pytest.mark.parametrize("cells", ["93.462|00:01:00", "93,462|00:01:00", "1K|1:30"])
def test_what_a_spreadsheet_made_ambiguous_is_not_read(read, cells):
    found = read(f"JobID|State|MaxRSS|Elapsed\n1|FAILED||\n1.0|FAILED|{cells}\n2|FAILED|{cells}\n")
    assert "1 value was not understood, and left out" in found.remarks


def test_a_file_with_no_readable_row_is_refused(read):
    with pytest.raises(UnreadableInput, match='line 2: Submit "Ystday 09:15" is not a time'):
        read("JobID|State|Submit|Start|End\n1|COMPLETED|Ystday 09:15|Ystday 09:16|09:17\n")


@pytest.mark.parametrize("name", ["a|b", "|", "a||b|", "two\nlines", "x\n\ny|z", '"q" |r', '"q"'])
@pytest.mark.parametrize("end", ["", "|"])
def test_a_name_may_hold_anything(read, name, end):
    found = read(
        f"JobID|JobName|State|Comment|ReqMem{end}\n"
        f"1|{name}|FAILED||1G{end}\n2|plain|COMPLETED|a|b|2G{end}\n"
    )
    assert (found["1"].tool, found["2"].tool, found.not_understood) == (name, "plain", 0)
    assert found["2"].attempts[0].resources.memory == Size.parse("2G")


def test_commas_may_be_the_delimiter_and_be_in_lists(read):
    found = read(
        "JobID,JobName,State,NodeList,ReqTRES,AllocTRES\n"
        "7_[1,3],a,b,TIMEOUT,n[1,3],cpu=1,mem=1G,cpu=2,mem=2G,gres/gpu=1\n"
    )
    [attempt] = found["7_[1,3]"].attempts
    assert (found["7_[1,3]"].tool, attempt.nodes) == ("a,b", ("n1", "n3"))
    assert (attempt.resources.memory, attempt.resources.gpus) == (Size.parse("2G"), 1)


@pytest.mark.parametrize(
    ("asked", "total"),
    [("4Gn", "8G"), ("500Mc", "4000M"), ("2147486448Mn", "22400M"), ("0n", None), ("0?", None)],
)
def test_the_requests_of_old_releases(read, asked, total):
    found = read(f"JobID|State|NNodes|NCPUS|ReqMem\n1|COMPLETED|2|8|{asked}\n")
    assert found["1"].attempts[0].resources.memory == (total and Size.parse(total))


def test_one_tasks_peak_is_not_taken_for_the_jobs(read):
    found = read(
        "JobID|State|ReqMem|MaxRSS|NTasks|TRESUsageInTot\n"
        "1|COMPLETED|64G|||\n1.0|COMPLETED||1G|32|\n"
        "2|COMPLETED|64G|||\n2.0|COMPLETED||1G|32|cpu=00:01:00,vmem=90G,mem=30G\n"
    )
    peaks = [job.attempts[0].ending.peak_memory for job in found.jobs.values()]
    assert peaks == [None, Size.parse("30G")]


def test_an_id_that_is_used_again_gives_another_job(read):
    found = read(
        "JobID|Cluster|JobName|State|Submit\n"
        f"5|a|old|FAILED|{DAY}01:00:00\n5|b|old|PREEMPTED|{DAY}02:00:00\n"
        f"5|a|new|TIMEOUT|{DAY}03:00:00\n5|b|old|COMPLETED|{DAY}04:00:00\n"
    )
    assert found.outcomes() == {
        "5": ["tool_error"],
        "5@b.20260105T020000Z": ["preempted", "succeeded"],
        "5@a.20260105T030000Z": ["walltime"],
    }


def test_a_job_that_was_resized_ran_once(read):
    found = read(f"JobID|State|Submit\n5|RESIZING|{DAY}01:00:00\n5|COMPLETED|{DAY}02:00:00\n")
    assert found.outcomes() == {"5": ["succeeded"]}


def test_a_later_file_ends_what_an_earlier_one_saw_running(read):
    header = "JobID|State|Submit|Start\n"
    files = [
        f"{header}5|PENDING|{DAY}01:00:00|Unknown\n",
        f"{header}5|TIMEOUT|{DAY}01:00:00|{DAY}02:00:00\n",
        f"{header}5|RUNNING|{DAY}01:00:00|{DAY}02:00:00\n",
    ]
    assert read(*files).outcomes() == read("".join(files)).outcomes() == {"5": ["walltime"]}


def test_rows_may_have_been_sorted(read):
    header, *rows = (SLURM / "sacct-wide.txt").read_text().splitlines(keepends=True)
    expected = Read(SLURM / "sacct-wide.txt").jobs
    assert read(header + "".join(sorted(rows))).jobs == expected
    assert (
        read(header + "".join(reversed(rows))).outcomes() == Read(SLURM / "sacct-p.txt").outcomes()
    )


def test_ids_that_were_cut_are_neither_joined_nor_taken_for_steps(read):
    found = read(
        "JobID           JobName  Partition      State \n"
        "------------ ---------- ---------- ---------- \n"
        "12345678_100          a      short  COMPLETED \n"
        "12345678_10+        hog            OUT_OF_ME+ \n"
        "12345678_10+          a      short     FAILED \n"
        "12345678_10+      batch                FAILED \n"
        "12345678_10+          a      short     FAILED \n"
    )
    assert list(found.outcomes().values()) == [["oom"], ["tool_error"], ["tool_error"]]
    assert "some ids were cut short" in found.remarks


def test_a_new_state_is_live_and_is_pointed_out(read):
    found = read("JobID|State\n1|EXPEDITING\n")
    assert found["1"].phase == "queued"
    assert '"EXPEDITING" is new to us' in found.remarks


def test_a_column_without_a_header_is_not_guessed_at():
    found = Read(SLURM / "sacct-n.txt")
    [attempt] = found["1001"].attempts
    assert (attempt.destination.id, attempt.ending.peak_memory) == ("", None)
    assert attempt.resources.memory == Size.parse("200M")
    assert "taken for JobID, JobName, (unread), State, ExitCode, Submit, Start" in found.remarks


def test_times_are_read_in_the_readers_zone(read, zone):
    text = "JobID|State|Submit\n1|PENDING|2026-07-01T12:00:00\n2|PENDING|1782907200\n"
    noon = datetime(2026, 7, 1, 12, tzinfo=UTC)
    assert [job.created_at for job in read(text).jobs.values()] == [noon, noon]
    zone("CET-1CEST,M3.5.0,M10.5.0/3")
    assert [job.created_at for job in read(text).jobs.values()] == [noon - timedelta(hours=2), noon]


def test_attempts_beyond_the_limit_are_left_out_and_named(read):
    rows = "".join(f"1|REQUEUED|{1_700_000_000 + n}\n" for n in range(1_002))
    found = read(f"JobID|State|Submit\n{rows}")
    assert len(found["1"].attempts) == 1_000
    assert "more than the limit of 1,000 attempts" in found.remarks


def number(value):
    return {"set": value is not None, "infinite": False, "number": value or 0}


def test_the_json_of_newer_releases(read):
    step = {
        "state": ["FAILED"],
        "step": {"id": "12.batch"},
        "time": {"start": number(1_700_000_010)},
        "tres": {"requested": {"max": [{"type": "mem", "name": "", "count": 2**30}]}},
    }
    job = {
        "job_id": 12,
        "name": "a\ud800b",
        "array": {"job_id": 10, "task_id": number(0), "task": ""},
        "derived_exit_code": {"status": ["SUCCESS"], "return_code": number(0)},
        "exit_code": {"return_code": number(3), "signal": {"id": number(None)}},
        "state": {"current": ["FAILED"], "reason": "None"},
        "time": {"start": 1_700_000_010, "limit": {"set": False, "infinite": True, "number": 0}},
        "tres": {"allocated": [{"type": "gres", "name": "gpu", "count": 2}]},
        "steps": [step],
    }
    found = read(json.dumps({"jobs": [job, 7], "meta": {"slurm": {}}}))
    [attempt] = found["10_0"].attempts
    assert (attempt.ending.exit_code, attempt.ending.peak_memory) == (3, Size.parse("1G"))
    assert (attempt.resources.gpus, attempt.resources.walltime) == (2, None)
    assert (found["10_0"].tool, found.not_understood) == ("a\ufffdb", 1)


def test_json_that_spans_many_reads(read):
    document = json.loads((SLURM / "sacct.json").read_text())
    document["jobs"] = [document["jobs"][1] | {"job_id": n} for n in range(1, 301)]
    text = json.dumps(document, indent=2)
    assert len(text) > 3 * 2**20
    assert len(read(text).jobs) == 300
    with pytest.raises(UnreadableInput, match=r"line \d+: .* cut short"):
        read(text[:-5_000])


@pytest.mark.parametrize(
    ("row", "outcome"),
    [
        ("CANCELLED by 0|00:00:00|n4", "aborted"),
        ("CANCELLED by 0|00:00:01|n4", "cancelled"),
        ("CANCELLED by 0|00:00:00|None assigned", "cancelled"),
        ("CANCELLED by 4001|00:00:00|n4", "cancelled"),
    ],
)
def test_roots_cancel_at_the_launch_is_a_nodes_refusal(read, row, outcome):
    [attempt] = read(f"JobID|State|Elapsed|NodeList\n1|{row}\n")["1"].attempts
    assert (attempt.outcome, attempt.ending.inferred) == (outcome, outcome == "aborted")


def test_a_peak_may_be_file_cache(read):
    found = read(
        "JobID|State|ExitCode|ReqMem|MaxRSS|NodeList\n"
        "7|CANCELLED by 0|0:0|4G||n1\n7.batch|CANCELLED|0:15||9G|n1\n"
        "8|COMPLETED|0:0|64G||n1\n8.batch|COMPLETED|0:0||64G|n1\n"
        "9|COMPLETED|0:0|64G||n1\n9.batch|COMPLETED|0:0||50G|n1\n"
    )
    assert found.outcomes() == {"7": ["cancelled"], "8": ["succeeded"], "9": ["succeeded"]}
    marked = ["file cache" in found[id].attempts[0].ending.message for id in "89"]
    assert marked == [True, False]


@pytest.mark.parametrize(
    ("step", "peak"),
    [
        ("", None),
        ("1.0|COMPLETED||1M|8|mem=8M|n[1-8]\n", None),
        ("1.0|COMPLETED||95G|2|mem=190G|n[1-2]\n", None),
        ("1.0|COMPLETED||95G|8|mem=700G|n[1-8]\n", "700G"),
    ],
)
def test_the_peak_of_some_nodes_is_not_taken_for_the_jobs(read, step, peak):
    found = read(
        "JobID|State|ReqMem|MaxRSS|NTasks|TRESUsageInTot|NodeList\n"
        f"1|COMPLETED|800G||||n[1-8]\n1.batch|COMPLETED||90G|1|mem=90G|n1\n{step}"
    )
    assert found["1"].attempts[0].ending.peak_memory == (peak and Size.parse(peak))


@pytest.mark.parametrize("delimiter", ["\N{SNOWMAN}", "^", "@@", "\x1f", "<>"])
def test_any_delimiter_is_read_without_a_header(read, delimiter):
    text = (
        "610||align|COMPLETED|0:0\n610.batch||batch|COMPLETED|0:0\n"
        "611|ana|call|TIMEOUT|0:0\n611.batch||batch|CANCELLED|0:15\n"
    )
    found = read(text.replace("|", delimiter))
    assert found.outcomes() == {"610": ["succeeded"], "611": ["walltime"]}
    assert found["610"].tool == "align"


def test_the_attempts_that_we_sent_join_into_their_jobs(read):
    def row(id, user, state, job):
        line = f"sbatch --parsable /w/{job}/lc-{id:024x}.sh lifecycle-job={job}"
        return f"{id}|{user}|align|{state}|{DAY}{id:02}:00:00|{line}\n"

    found = read(
        "JobID|User|JobName|State|Submit|SubmitLine\n"
        + row(11, "ann", "COMPLETED", "a-1f")
        + row(9, "ann", "OUT_OF_MEMORY", "a-1f")
        + row(10, "ann", "FAILED", "b-2e")
        + row(12, "bob", "TIMEOUT", "a-1f")
        + f"13|ann|align.lc-{'0' * 24}|FAILED||sbatch\n"
    )
    assert found.outcomes() == {
        "9": ["oom", "succeeded"],
        "10": ["tool_error"],
        "12": ["walltime"],
        "13": ["tool_error"],
    }
    assert [attempt.external_id for attempt in found["9"].attempts] == ["9", "11"]
    assert {job.tool for job in found.jobs.values()} == {"align"}
