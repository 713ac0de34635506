"""What each kind of record proves, and what the command prints."""

import json
import re
from pathlib import Path

import pytest

from lifecycle import Destination, Journal, Policy, Size, events
from lifecycle.analysis.what_if import Totals, what_if
from lifecycle.report.what_if import totals_to_json

ROOT = Path(__file__).parents[2]
TRACE = ROOT.parent / "shared/field/traces/openproblems/full-2022-05-14.tsv"

OOM = events.OutOfMemory, {"elapsed": "1h"}
SUCCESS = events.Exited, {"exit_code": 0, "elapsed": "2h", "peak_memory": "3GiB"}
PREEMPTED = events.Aborted, {"cause": "preempted", "elapsed": "1h"}
JAVA = events.Exited, {"exit_code": 104, "elapsed": "1h"}


def observe(journal, id, *attempts):
    journal.observe(id)
    for number, (gib, (kind, evidence)) in enumerate(attempts, 1):
        given = Destination(id="batch", resources={"memory": f"{gib}GiB"})
        ending = kind(attempt=number, **evidence)
        journal.record(id, events.Mapped(attempt=number, destination=given), ending)
    journal.record(id, events.Succeeded() if ending.outcome == "succeeded" else events.Failed())
    return journal.recorder.logs.read(id)


def under(attempts, gib, **policy):
    with Journal.open("memory:") as journal:
        log = observe(journal, "1", *attempts)
    return what_if(log, Policy(tools={"*": {"memory": f"{gib}GiB"}}, **policy))


@pytest.mark.parametrize(
    ("attempts", "gib", "verdicts"),
    [
        ([(8, OOM), (16, SUCCESS)], 8, ["failed"]),
        ([(8, OOM), (16, SUCCESS)], 4, ["failed"]),  # the peak of 3 GiB does not overrule the OOM
        ([(8, OOM), (16, SUCCESS)], 12, ["failed", "succeeded"]),
        ([(8, OOM), (16, SUCCESS)], 32, ["succeeded"]),
        ([(16, SUCCESS)], 4, ["failed", "succeeded"]),  # a sample may have missed the peak
        ([(16, SUCCESS)], 2, ["failed"]),
        ([(1, SUCCESS)], 2, ["succeeded"]),  # a success outweighs a peak above its request
        ([(8, OOM)], 1_000, ["failed", "succeeded"]),
        ([(8, OOM), (4, SUCCESS)], 6, ["failed", "succeeded"]),  # the records disagree
        ([(8, PREEMPTED), (8, SUCCESS)], 8, ["failed"]),
        ([(8, PREEMPTED), (8, SUCCESS)], 16, ["failed", "succeeded"]),
    ],
)
def test_what_the_records_prove_of_one_attempt(attempts, gib, verdicts):
    comparison = under(attempts, gib)
    assert (comparison.verdicts, comparison.determined) == (verdicts, len(verdicts) == 1)


def test_a_tool_error_recurs_unless_the_new_policy_takes_it_for_an_oom():
    assert under([(8, JAVA)], 16).verdicts == ["failed"]
    classify = [{"exit_code": 104, "cause": "oom"}]
    assert under([(8, JAVA)], 16, classify=classify).verdicts == ["failed", "succeeded"]


def test_a_mapper_that_was_not_asked_the_same_question_leaves_everything_open():
    comparison = under([(8, SUCCESS)], 8, destinations={"dynamic": {"mapper": "site"}})
    assert comparison.verdicts == ["failed", "succeeded"]
    assert comparison.cost.attempts.most == float("inf")


def test_an_observed_jobs_own_request_beats_the_policys_defaults():
    with Journal.open("memory:") as journal:
        log = observe(journal, "1", (16, SUCCESS))
    [course] = what_if(log, Policy(defaults={"memory": "1GiB", "walltime": "1day"})).courses
    assert course.attempts[0][0].memory == Size.parse("16GiB")


def test_a_request_that_the_record_leaves_out_is_not_taken_for_none():
    with Journal.open("memory:") as journal:
        journal.observe("1")
        facts = events.OutOfMemory(attempt=1, elapsed="1h"), events.Exited(attempt=2, exit_code=0)
        journal.record("1", *facts, events.Succeeded())
        log = journal.recorder.logs.read("1")
    totals = Totals()
    totals.add(what_if(log, Policy(rules=[{"cause": "oom", "memory": "x2"}])))
    shown = totals_to_json(totals)
    assert (shown["lost"], shown["maybe_lost"], shown["undetermined"]) == (0, 1, 1)
    assert (shown["recorded"]["gib_hours"], shown["what_if"]["core_hours"]) == (None, [0, None])


def test_naming_the_recording_policy_keeps_the_requests_on_record():
    with Journal.open("memory:") as journal:
        log = observe(journal, "1", (16, SUCCESS))
    small = Policy(defaults={"memory": "1GiB"})
    assert what_if(log, small, recorded_under=small).cost.gib_hours == (32, 32)


def test_an_operator_may_reopen_the_rerun_too():
    rules = {"rules": [{"cause": "oom", "memory": "x2", "retries": 1}]}
    with Journal.open("memory:") as journal:
        journal.create("1", Policy(**rules), memory="1GiB")
        for number in (1, 2, 3):
            journal.map("1")
            journal.record("1", events.OutOfMemory(attempt=number), events.Reopened())
        journal.map("1")
        journal.record("1", events.Exited(attempt=4, exit_code=0))
        log = journal.recorder.logs.read("1")
    assert "succeeded" in what_if(log, Policy(defaults={"cores": 1}, **rules)).verdicts


def test_a_job_that_someone_cancelled_is_not_saved():
    with Journal.open("memory:") as journal:
        journal.observe("1", memory="1GiB")
        journal.record("1", events.Stopped(attempt=1), events.Cancelled())
        log = journal.recorder.logs.read("1")
    assert what_if(log, Policy(tools={"*": {"memory": "8GiB"}})).verdicts == ["cancelled"]


def test_a_steps_timeout_proves_nothing_of_the_jobs_limit():
    with Journal.open("memory:") as journal:
        journal.create("1", Policy(), walltime="5min")
        journal.map("1")
        job = journal.record("1", events.WalltimeExceeded(attempt=1, elapsed="77s"))
        assert job.reason == "the tool ran out of time after 77 s"
        comparison = what_if(journal.recorder.logs.read("1"), Policy(defaults={"cores": 1}))
    assert comparison.verdicts == ["failed", "succeeded"]


@pytest.fixture
def replay(cli, tmp_path):
    with Journal.open(tmp_path / "jobs.db") as journal:
        observe(journal, "climbs", (8, OOM), (16, SUCCESS))
        observe(journal, "unknown", (12, OOM))
        observe(journal, "\x1b[2Jhuge", (32, OOM), (64, SUCCESS))
    policy = 'tools."*".memory = "16GiB"\nrules = [{ cause = "oom", retries = 1, memory = "x2" }]'
    (tmp_path / "other.toml").write_text(policy)
    return lambda *more: cli("replay", "jobs.db", *more, "--policy", "other.toml").stdout


def test_the_totals_are_a_range_where_the_records_cannot_tell(replay):
    text = " ".join(replay().split())
    assert text.startswith("Of 3 jobs, this policy would have saved 0 to 1 and lost 1.")
    assert "attempts 5 4 to 5" in text
    assert "Undetermined: 1 job," in text
    assert r"\x1b[2Jhuge oom at 16 GiB, then oom at 32 GiB, then failed" in text
    totals = json.loads(replay("--json", "--summary"))
    assert (totals["lost"], totals["maybe_saved"], totals["what_if"]["succeeded"]) == (1, 1, [1, 2])
    assert totals["recorded"]["gib_hours"] == 8 + 32 + 12 + 32 + 128
    assert totals["what_if"]["gib_hours"][1] is None


def test_each_job_has_a_line_of_json_and_can_be_asked_about(replay):
    climbs, *others = map(json.loads, replay("--json").splitlines())
    assert [job["change"] for job in others] == ["maybe_saved", "lost"]
    assert climbs["determined"]
    assert (climbs["recorded"]["gib_hours"], climbs["what_if"]["gib_hours"]) == (40, [32, 32])
    assert "  - oom at 16 GiB, then succeeded at 32 GiB\n" in replay("unknown")


@pytest.mark.skipif(not TRACE.exists(), reason="the OpenProblems trace is not ours to ship")
@pytest.mark.parametrize("policy", ["recorded", "by-cause", "start-higher"])
def test_the_page_has_the_figures_of_the_openproblems_trace(cli, policy):
    examples = ROOT / "examples/openproblems"
    arguments = "--recorded-under", examples / "recorded.toml", "--policy"
    text = cli("replay", TRACE, *arguments, examples / f"{policy}.toml").stdout
    rows = [re.split(r"\s{2,}", line.strip()) for line in text.splitlines()[3:8]]
    assert rows[2][:2] == ["GiB-hours", "2,409"]
    undetermined = re.search(r"Undetermined: (\w+)", text)[1]
    figures = " | ".join([*(row[2] for row in rows), undetermined])
    assert f"{policy}.toml) | {figures} |" in (ROOT / "docs/using/what-if.md").read_text()
