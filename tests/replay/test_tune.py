"""`lifecycle tune`, judged by what the policy that it writes does to jobs."""

import random
import re
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lifecycle import Journal, Policy, Size, builtin_policy, check_policy, events, load_policy
from lifecycle.analysis.tune import tune
from lifecycle.config import policy_to_toml
from lifecycle.core.rows import row_of
from lifecycle.core.units import GIB, MIB
from tests.replay.site import HOSTILE, Site

HEADER = "task_id name process status exit submit realtime memory peak_rss input_size"


def trace(*tools):
    """Write trace.tsv. Each tool is (name, MiB asked, jobs); a job is its peak, or a dict."""
    lines = [HEADER.split()]
    for name, asked, jobs in tools:
        for number, job in enumerate(jobs):
            job = {"seconds": 3600, **(job if isinstance(job, dict) else {"peak": job})}
            size = int(job["size"] * MIB) if "size" in job else "-"
            runs = [("FAILED", 137, job["killed_at"], "-")] if "killed_at" in job else []
            for status, exit, memory, peak in (*runs, ("COMPLETED", 0, asked, job["peak"])):
                peak = peak if peak == "-" else int(peak * MIB)
                when = 1_700_000_000_000 + len(lines) * 1000
                cells = (status, exit, when, job["seconds"] * 1000, memory * MIB, peak, size)
                lines.append([len(lines), f"{name} ({number})", name, *cells])
    Path("trace.tsv").write_text("".join("\t".join(map(str, line)) + "\n" for line in lines))


def around(mebibytes, count=40):
    dice = random.Random(mebibytes)
    return [mebibytes * dice.uniform(0.9, 1.1) for _ in range(count)]


def ladder(policy, tool, ending=events.OutOfMemory, **details):
    """Return what each attempt gets of a job that always ends so."""
    with Journal.open("memory:") as journal:
        job = journal.create("job", policy, tool=tool, **details)
        while not job.verdict:
            if not (job := journal.map("job")).verdict:
                job = journal.record("job", ending(attempt=len(job.attempts)))
    return [attempt.resources for attempt in job.attempts]


def mebibytes(policy, tool, **details):
    return [given.memory.mib for given in ladder(policy, tool, **details)]


@pytest.fixture
def tuned(run):
    def tuned(*options, source="trace.tsv"):
        [told] = run("tune", source, "--json", "-o", "tuned.toml", *options).objects
        run("check", "tuned.toml")
        return {tool["tool"]: tool for tool in told["tools"]}, load_policy("tuned.toml")

    return tuned


def test_the_largest_saving_comes_first_and_a_good_request_is_kept(tuned):
    trace(("fine", 1200, around(1000)), ("small", 4096, around(500)), ("big", 65536, around(4000)))
    tools, policy = tuned("--limit", "128GiB", "--headroom", "0%")
    assert list(tools) == ["big", "small", "fine"]
    assert [tool["kept"] for tool in tools.values()] == [False, False, True]
    rungs = mebibytes(policy, "big", memory="64GiB")
    assert (4200 < rungs[0] < 5000, rungs[-1]) == (True, 128 * 1024)
    assert mebibytes(policy, "fine")[0] == 1200
    held_out = tools["big"]["held_out"]
    assert (held_out["jobs"], held_out["recorded_gib_hours"]) == (12, 12 * 64)
    assert 12 * 58 < held_out["saved_gib_hours"] < 12 * 60


def test_the_saving_is_measured_without_the_latest_jobs_and_the_proposal_uses_them(tuned):
    trace(("grew", 65536, around(1000, 28) + around(6000, 12)))
    tools, policy = tuned("--headroom", "0%")
    assert tools["grew"]["held_out"]["proposed_retried"] == 12
    assert mebibytes(policy, "grew")[1] > 6600


def test_a_jobs_own_request_is_replaced_unless_that_is_turned_off(tuned):
    trace(("big", 65536, around(4000)))
    assert mebibytes(tuned("--no-override")[1], "big", memory="64GiB")[0] == 65536
    assert mebibytes(tuned()[1], "big", memory="64GiB")[0] < 6000


def test_few_jobs_get_a_cautious_proposal(tuned):
    trace(("rare", 32768, [1000, 2000]))
    rare = tuned()[0]["rare"]
    assert rare["cautious"]
    assert rare["memory_bytes"] >= 2000 * MIB * 1.2 * 1.5


def test_peaks_are_doubted_unless_there_is_no_headroom(tuned):
    trace(
        ("misleads", 8192, [{"peak": 1000, "killed_at": 3000}] * 4 + [1000] * 16),
        ("short", 8192, [{"peak": 3, "seconds": 2}] * 20),
        ("fills", 8192, [8100] * 20),
    )
    tools = tuned()[0]
    assert {name: tool["doubts"] for name, tool in tools.items()} == {
        "misleads": {"killed_above_peak": 4},
        "short": {"short": 20},
        "fills": {"at_request": 20},
    }
    assert tools["misleads"]["memory_bytes"] > 3000 * MIB
    assert tools["short"]["memory_bytes"] >= GIB
    assert tools["fills"]["kept"]
    trusted = tuned("--headroom", "0%")[0]
    assert [tool["doubts"] for tool in trusted.values()] == [{}] * 3
    assert trusted["short"]["memory_bytes"] < 100 * MIB


def test_input_size_is_used_only_where_it_helps(tuned):
    dice = random.Random(1)
    sizes = [2 ** dice.uniform(6, 13) for _ in range(60)]
    trace(
        ("follows", 65536, [{"size": size, "peak": 200 + 3 * size} for size in sizes]),
        ("ignores", 65536, [{"size": size, "peak": dice.uniform(900, 1100)} for size in sizes]),
    )
    tools, policy = tuned("--limit", "128GiB", "--headroom", "0%")
    assert tools["ignores"]["by_input"] is None
    for size in (100, 5000):
        rungs = mebibytes(policy, "follows", input_size=Size(size * MIB))
        assert 1 <= rungs[0] / (200 + 3 * size) < 1.2
        assert rungs[-1] == 128 * 1024
    assert mebibytes(policy, "follows")[0] == tools["follows"]["memory_bytes"] / MIB


BASE = """
limits = { attempts = 6 }
rules = [{ cause = "preempted", retries = 2 }]
destinations.small = { max = { memory = "8GiB", walltime = "4h" } }
destinations.large = { max = { memory = "40GiB", walltime = "2days" } }
tools."*" = { memory = "7GiB", rules = [{ cause = "oom", retries = 1, memory = "x1.1" }] }
tools.bwa = { memory = "30GiB", cores = 4 }
"""


def test_the_base_policy_is_kept_and_does_not_hide_the_proposal(tuned):
    Path("site.toml").write_text(BASE)
    trace(("bwa", 30720, around(2000)))
    base, (_, policy) = load_policy("site.toml"), tuned("--policy", "site.toml")
    assert (policy.destinations, policy.rules) == (base.destinations, base.rules)
    rungs = ladder(policy, "bwa")
    assert (rungs[0].memory.mib < 3500, rungs[0].cores, rungs[-1].memory.mib) == (True, 4, 40960)
    assert ladder(policy, "other") == ladder(base, "other")
    times = [given.walltime for given in ladder(policy, "bwa", events.WalltimeExceeded)]
    assert times[:2] == [timedelta(hours=3), timedelta(hours=9)]


def test_tuning_a_tuned_policy_changes_nothing(tuned):
    Path("site.toml").write_text(BASE)
    trace(("bwa", 30720, around(2000)), ("star", 30720, around(5000)))
    once = tuned("--policy", "site.toml")[1]
    Path("tuned.toml").rename("site.toml")
    assert tuned("--policy", "site.toml")[1] == once


def test_names_are_grouped_and_jobs_are_filtered(tuned):
    trace(*((f"star_s{n}", 32768, around(1000, 5)) for n in range(1, 7)), ("bwa", 4096, [100]))
    tools, policy = tuned("--group-names", "auto", "--tool", "star*")
    assert [tool["jobs"] for tool in tools.values()] == [30]
    assert mebibytes(policy, "star_s7")[0] < 1800


def test_any_name_stays_text_and_matches_only_itself(site, run):
    for number in range(12):
        site.create(str(number), Policy(), tool=HOSTILE + "*", memory="8GiB")
        site.attempt(str(number), events.Exited, exit_code=0, peak_memory="1GiB", elapsed="1h")
    printed = run("tune", "-o", "tuned.toml").out
    run("tune", "--html", "tuned.html")
    assert "\x1b" not in printed
    assert "<script" not in Path("tuned.html").read_text()
    policy = load_policy("tuned.toml")
    assert mebibytes(policy, HOSTILE + "*", memory="8GiB")[0] < 2048
    assert mebibytes(policy, HOSTILE + "x", memory="8GiB")[0] == 8192


def test_a_nextflow_config_has_the_same_ladder(tuned, run):
    trace(("NF:it's", 65536, around(4000)), ("fine", 1200, around(1000)))
    _, policy = tuned("--limit", "64GiB", "--headroom", "0%")
    options = "--limit", "64GiB", "--headroom", "0%", "--as", "nextflow", "-o", "-"
    config = run("tune", "trace.tsv", *options).out
    assert re.findall("withName: (.*) {", config) == [r"'NF:it\'s'"]
    amounts = re.findall(r"(\d+)\.([MG])B", config)
    assert [int(n) << 10 * (unit == "G") for n, unit in amounts] == mebibytes(policy, "NF:it's")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-o", "trace.tsv"], "is an input, and would be lost"),
        (["-o", "no/tuned.toml"], "there is no folder"),
        (["--tool", "absent"], "no job that passes the filters"),
        (["--tool", "blind"], "ask for MaxRSS"),
        (["--as", "tpv"], "needs --output"),
        (["--limit", "6"], "has no unit"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, options, words):
    trace(("bwa", 4096, [100]), ("blind", 4096, [0]))
    assert words in run("tune", "trace.tsv", *options, status=2).err
    assert [path.name for path in Path().iterdir()] == ["trace.tsv"]


@settings(max_examples=40)
@given(
    jobs=st.lists(st.tuples(st.integers(1, 2**15), st.integers(0, 2**14)), min_size=1, max_size=25),
    attempts=st.integers(1, 12),
    limit=st.integers(2**15, 2**20),
    headroom=st.sampled_from([0, 0.2]),
)
def test_every_ladder_reaches_the_limit_in_time(jobs, attempts, limit, headroom):
    site = Site()
    for number, (peak, size) in enumerate(jobs):
        site.create(str(number), Policy(), tool="t", input_size=Size(size * MIB) if size else None)
        used = {"peak_memory": Size(peak * MIB), "elapsed": "1h"}
        site.attempt(str(number), events.Exited, exit_code=0, **used)
    base = Policy(limits={"attempts": attempts}, rules=builtin_policy().rules)
    rows = map(row_of, site.journal.jobs())
    Path("p.toml").write_text(
        policy_to_toml(tune(rows, base, limit=Size(limit * MIB), headroom=headroom).policy)
    )
    policy = load_policy("p.toml")
    assert check_policy(policy).errors == ()
    for size in (None, Size(1), Size(GIB), Size(2**45)):
        rungs = mebibytes(policy, "t", input_size=size)
        assert (rungs, rungs[-1]) == (sorted(set(rungs)), limit)
