"""Who wastes memory, which tool needs retries, which node is bad: groupings and what they show."""

import csv
import io
import json
import math
import random
import time
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lifecycle import events
from lifecycle.analysis.summary import Summary, timeline
from lifecycle.core.rows import AttemptRow, JobRow, to_us
from lifecycle.core.units import GIB
from lifecycle.report.summary_json import summary_to_json
from tests.replay.site import SECRET, START, escalating
from tests.replay.test_summary import summarised

HEADER = "JobID|JobName|User|Account|Partition|State|ExitCode|ReqMem|AllocCPUS|Submit|Start|End|"
HEADER += "Elapsed|TotalCPU|MaxRSS|NodeList\n"


def sacct_line(job, name, user, memory, peak, cpu="04:00:00", day=12, state="COMPLETED"):
    """A job of 4 cores that ran for an hour."""
    times = "|".join(f"2026-01-{day}T{hour}:00:00" for hour in (22, 22, 23))
    ran = f"{state}|0:0|{memory}|4|{times}|01:00:00|{cpu}"
    return (
        f"{job}|{name}|{user}|lab|short|{ran}||n{job % 2}\n"
        f"{job}.batch|batch||lab||{ran}|{peak}|n{job % 2}\n"
    )


@pytest.fixture
def records():
    lines = [sacct_line(n, f"star_s{n}", "ann", "100G", f"{n}G", "01:00:00") for n in range(1, 7)]
    lines += [sacct_line(n, "bwa", "bob", "10G", "8G", day=19) for n in range(7, 10)]
    lines += [sacct_line(10, "bwa", "bob", "4G", "4G", day=19, state="OUT_OF_MEMORY")]
    Path("sacct.txt").write_text(HEADER + "".join(lines))
    return "sacct.txt"


def test_users_come_by_what_they_waste_with_efficiencies_and_peaks(run, records):
    total = summarised(run, records, "--by", "user")
    ann, bob = total["by_user"]
    assert set(ann) - {"user"} == set(total["by_tool"][0]) - {"tool"}
    assert (ann["user"], ann["jobs"], ann["gib_hours_unused"]) == ("ann", 6, 579)
    assert (ann["memory_efficiency"], ann["cpu_efficiency"]) == (0.035, 0.25)
    assert [ann[f"peak_{key}_bytes"] / GIB for key in ("median", "p95", "max")] == [3, 6, 6]
    assert (bob["failed_jobs"], bob["memory_efficiency"], bob["cpu_efficiency"]) == (1, 0.8, 1)
    text = run("replay", records, "--by", "user").text
    assert "ann 4% 25% 3 GiB 6 GiB 6 GiB" in text
    assert "By tool" not in text


def test_top_cuts_every_grouping(run, records):
    total = summarised(run, records, "--by", "user", "--top", "1")
    assert [len(total[f"by_{key}"]) for key in ("user", "tool", "node")] == [1, 1, 1]
    assert total["jobs"] == 10
    assert "and 1 more" in run("replay", records, "--by", "user", "--top", "1").text


def test_nodes_come_by_failures_unless_they_are_the_grouping(run):
    lines = [
        sacct_line(1, "a", "ann", "100G", "1G"),
        sacct_line(2, "a", "ann", "4G", "1G", state="NODE_FAIL"),
    ]
    Path("sacct.txt").write_text(HEADER + "".join(lines))
    assert summarised(run, "sacct.txt")["by_node"][0]["node"] == "n0"
    assert summarised(run, "sacct.txt", "--by", "node")["by_node"][0]["node"] == "n1"


def test_days_and_weeks_are_local(run, records, monkeypatch):
    def periods(key):
        return {g[key]: g["jobs"] for g in summarised(run, "s.db", "--by", key)[f"by_{key}"]}

    run("import", records, "--store", "s.db")
    assert periods("day") == {"2026-01-12": 6, "2026-01-19": 4}
    assert periods("week") == {"2026-W03": 6, "2026-W04": 4}
    monkeypatch.setenv("TZ", "IST-5:30")
    time.tzset()
    assert periods("day") == {"2026-01-13": 6, "2026-01-20": 4}


def test_a_store_gives_the_summary_of_the_file_that_it_was_imported_from(run, records):
    run("import", records, "--store", "s.db")
    options = ["--by", "user", "--by", "day", "--group-names", "auto", "--label", "account=lab"]
    assert summarised(run, "s.db", *options) == summarised(run, records, *options)


def test_a_job_counts_once_where_it_had_several_attempts(run, site):
    escalating(site)
    total = summarised(run)
    assert {n["node"]: (n["jobs"], n["attempts"]) for n in total["by_node"]} == {
        "n1": (1, 1),
        "n2": (1, 2),
    }
    assert total["by_destination"][0]["retried_jobs"] == 1


def test_numbered_names_can_be_one_tool(run, records):
    assert "6 names match star_s*. To read them as one" in run("replay", records).text
    for pattern, name in [("auto", "star_s*"), ("STAR*", "STAR*")]:
        tools = summarised(run, records, "--group-names", pattern)["by_tool"]
        assert [(tool["tool"], tool["jobs"]) for tool in tools] == [(name, 6), ("bwa", 4)]


def test_a_label_that_no_job_has_is_named(run, records):
    ran = run("replay", records, "--by", "usr")
    assert 'no job has the label "usr". Did you mean "user"?' in ran.err


def test_a_label_may_be_called_like_a_column(run, site):
    site.create("a", labels={"day": "7", "failed": "x"})
    site.create("b")
    groups = summarised(run, "--by", "label:day")["by_label:day"]
    assert [group["label:day"] for group in groups] == ["", "7"]
    assert "failed jobs failed attempts (none) 1 0 0 x 1 0 0" in run("replay", "--by=failed").text


@pytest.mark.parametrize("form", [[], ["--json"], ["--csv"]])
def test_a_secret_label_names_no_group(run, site, form):
    site.create("a", labels={"api_key": SECRET})
    assert SECRET not in run("replay", "--by", "api_key", *form).out
    assert SECRET in run("replay", "--by", "api_key", "--show-secrets", *form).out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--by jobs", 'write "label:jobs"'),
        ("--by=", "name a label"),
        ("--top 0", "--top"),
        ("--by user --list", "do not go with"),
        ("align --by user", "do not go with"),
        ("--by user --by day --csv", "give --by once"),
    ],
)
def test_a_grouping_that_cannot_be_given_is_refused(run, store, arguments, words):
    assert words in run("replay", store, *arguments.split(), status=2).err


def table(run, *arguments):
    return list(csv.DictReader(io.StringIO(run("replay", *arguments, "--csv").out)))


def test_csv_has_labels_and_cpu_time(run, records):
    first = table(run, records)[0]
    assert (first["user"], first["account"], first["cpu_seconds"]) == ("ann", "lab", "3600")
    assert json.loads(first["labels"]).items() >= {"user": "ann", "account": "lab"}.items()


def test_a_grouping_as_csv(run, records):
    rows = table(run, records, "--by", "user")
    assert [(r["user"], r["memory_efficiency"], r["oom"]) for r in rows] == [
        ("ann", "0.035", "0"),
        ("bob", "0.8", "1"),
    ]


def test_a_postmortem_gives_the_efficiency(run, records):
    assert (
        "attempt 1 used 1% of its 100 GiB and 25% of its 4 cores" in run("replay", records, 1).text
    )


def test_a_peak_at_the_request_is_marked(run):
    Path("sacct.txt").write_text(HEADER + sacct_line(1, "cp", "ann", "4G", "4090M"))
    assert summarised(run, "sacct.txt")["peaks_at_request"] == 1
    assert "For 1 success the peak is at the request" in run("replay", "sacct.txt").text
    assert "tells little of the need" in run("replay", "sacct.txt", 1).text


def named(total, kind, noun):
    return {case[noun]: case["text"] for case in total["needs_a_look"][kind]["worst"]}


def test_who_wastes_most_needs_a_look(run, records):
    total = summarised(run, records, "--group-names", "auto")
    words = (
        "wasted 579 of 600 GiB-hours, using 4% of the memory asked for; "
        "wasted 18.0 of 24.0 core-hours, using 25% of the cores asked for"
    )
    assert named(total, "wasteful_users", "user") == {"ann": words}
    assert named(total, "wasteful_tools", "tool") == {"star_s*": words}
    assert "No job needs a look" in run("replay", records, "--label", "user=bob").out


def test_a_tool_that_usually_needs_a_retry_needs_a_look(run, site):
    for number in range(10):
        site.create(job := f"j{number}", tool="star" if number < 5 else "bwa")
        if number in (0, 1, 2, 5, 6):
            site.attempt(job, events.OutOfMemory)
        site.attempt(job, events.Exited, exit_code=0)
    assert named(summarised(run), "retried_tools", "tool") == {
        "star": "3 of 5 jobs needed a retry; its commonest failure is oom"
    }


NO_ATTEMPT = AttemptRow(**dict.fromkeys(AttemptRow._fields))._replace(inferred=False, nodes=())
NO_JOB = JobRow(**dict.fromkeys(JobRow._fields))._replace(id="j", phase="succeeded", labels={})


def job(*attempts, tool="bwa", user="ann"):
    rows = tuple(NO_ATTEMPT._replace(number=n, **a) for n, a in enumerate(attempts, 1))
    return NO_JOB._replace(tool=tool, labels={"user": user}, attempts=rows)


def on(node, outcome="succeeded"):
    return {"nodes": (node,), "outcome": outcome}


def summary_of(rows):
    summary = Summary()
    for row in rows:
        summary.add_row(row)
    return summary


@given(st.lists(st.integers(0, 2**63 - 1) | st.integers(GIB, 2 * GIB), min_size=1), st.randoms())
def test_percentiles_are_within_two_percent_in_any_order(peaks, shuffler):
    total = summary_of(job({"outcome": "succeeded", "peak_bytes": peak}) for peak in peaks).total()
    shuffler.shuffle(peaks)
    again = summary_of(job({"outcome": "succeeded", "peak_bytes": peak}) for peak in peaks).total()
    for percentile in (50, 95):
        exact = sorted(peaks)[math.ceil(len(peaks) * percentile / 100) - 1]
        assert exact <= total.peak(percentile) == again.peak(percentile) <= exact + exact // 50
    assert total.peak(100) == max(peaks)


def accused(rows):
    return [node.name for node in summary_of(rows).nodes.suspects()]


HEALTHY = [job(on(f"n{n % 5}")) for n in range(40)]


def test_a_node_that_fails_what_succeeds_elsewhere_needs_a_look():
    rows = [*HEALTHY, *[job(on("bad", "tool_error"), on("n1")) for _ in range(6)], job(on("bad"))]
    assert named(summary_to_json(summary_of(rows)), "failing_nodes", "node") == {
        "bad": "6 of 7 jobs failed here, and none of such jobs elsewhere"
    }


def test_jobs_with_numbered_names_are_compared():
    outcomes = [on("bad", "node_lost") if n % 4 == 0 else on(f"n{n % 4}") for n in range(40)]
    assert accused(job(outcome, tool=f"s{n}") for n, outcome in enumerate(outcomes)) == ["bad"]


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param([job(on("x", "tool_error"))], id="one failure"),
        pytest.param([job(*[on("x", "tool_error")] * 20)], id="one job's retries"),
        pytest.param([job(on("x", "tool_error"), tool="broken")] * 20, id="a broken tool"),
        pytest.param([job(on("x", "tool_error"), user="bob")] * 20, id="one user's mistake"),
        pytest.param([job(on("x", "oom"), on("n1"))] * 20, id="a small node's OOMs"),
        pytest.param([job(on("x", "preempted"), on("n1"))] * 20, id="a preemptible node"),
    ],
)
def test_what_is_not_a_nodes_fault(rows):
    assert accused([*HEALTHY, *rows]) == []


def test_no_node_is_accused_on_chance_alone():
    for seed in range(30):
        draw = random.Random(seed)
        nodes, rate = draw.choice([2, 10, 200]), draw.choice([0.01, 0.1, 0.5])
        outcomes = draw.choices(["tool_error", "succeeded"], [rate, 1 - rate], k=600)
        assert accused(job(on(f"n{draw.randrange(nodes)}", it)) for it in outcomes) == [], seed


@given(st.lists(st.integers(0, 10**3) | st.integers(0, 10**9), min_size=1, max_size=50))
def test_each_failure_is_counted_in_the_step_of_its_time(seconds):
    times = [to_us(START + timedelta(seconds=second)) for second in seconds]
    failures = timeline.Timeline()
    for at in times:
        failures.add(at, "oom")
    start, step, counts = failures.series(min(times), max(times))
    assert len(counts) <= 100
    steps = [(at - start) // step for at in times]
    assert [count["oom"] for count in counts] == [steps.count(n) for n in range(max(steps) + 1)]


def test_the_page_gives_a_remark_of_several_lines_as_lines(run):
    Path("trace.tsv").write_text("name\tstatus\texit\nx (1)\tFAILED\t1\nx (1)\tCOMPLETED\t0\n")
    assert "\n  trace.fields" in run("replay", "trace.tsv", "--html", "page.html").err
    page = Path("page.html").read_text()
    assert "trace.fields" in page
    assert "\\n" not in page
