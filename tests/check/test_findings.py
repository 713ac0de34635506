import tomllib
from pathlib import Path
from textwrap import dedent

import pytest

from lifecycle import Policy
from lifecycle.analysis.check import check_policy, checking
from lifecycle.analysis.check.results import Kind
from lifecycle.analysis.check.walk import walk
from lifecycle.config import builtin_policy, load_policy
from tests.check.twins import DEFAULTS, TWINS
from tests.journal.test_rewording import reword

ROOT = Path(__file__).parents[2]
each_pair = pytest.mark.parametrize("twins", TWINS.values(), ids=TWINS)


def kinds(check):
    return [finding.kind for finding in check.findings]


@each_pair
def test_a_policy_shows_the_finding_with_its_line_and_shortest_history(checked, twins):
    text = DEFAULTS + dedent(twins.text)
    (finding,) = checked(text).findings
    assert finding.kind == twins.kind
    assert twins.says in finding.message
    assert text.splitlines()[finding.line - 1].endswith("# <-")
    assert twins.history == (None if finding.history is None else ",".join(finding.history))


@each_pair
def test_its_near_twin_has_no_finding(checked, twins):
    assert checked(DEFAULTS + dedent(twins.text).replace(*twins.edit, 1)).findings == ()


@each_pair
def test_rewording_the_reasons_changes_no_finding(checked, twins, monkeypatch):
    def found():
        findings = checked(DEFAULTS + dedent(twins.text)).findings
        return [(each.kind, each.path, each.history) for each in findings]

    before = found()
    reword(monkeypatch)
    assert found() == before


def test_every_kind_is_tested():
    tested_below = {"file", "omitted", "cut-short", "unproven"}
    tested_on_tpv = {"jump"}  # in tests/real/galaxy_conf
    assert {twins.kind for twins in TWINS.values()} | tested_below | tested_on_tpv == set(Kind)


FATAL = {
    k: t for k, t in TWINS.items() if Kind(t.kind).severity == "error" and "rung" not in t.kind
}


@pytest.mark.parametrize("twins", FATAL.values(), ids=FATAL)
def test_an_errors_history_fails_a_real_job_and_not_the_twins(twins):
    text = DEFAULTS + dedent(twins.text)
    policy, twin = (Policy(**tomllib.loads(t)) for t in (text, text.replace(*twins.edit, 1)))
    (finding,) = check_policy(policy).errors
    job = finding.tools[0], finding.history, finding.input_size
    assert walk(policy, *job).job.phase == "failed"
    assert walk(twin, *job).job.phase == "succeeded"


@pytest.mark.parametrize("policy", [builtin_policy(), load_policy(ROOT / "examples/policy.toml")])
def test_our_own_policies_have_no_finding(policy):
    assert check_policy(policy).findings == ()


@pytest.mark.parametrize("name", ["SLURM", "slrum", "slurn", "slum", "slurmm", "slurm ", "locl"])
def test_a_slip_in_a_runners_name_is_noticed(name):
    assert kinds(check_policy(Policy(destinations={"a": {"runner": name}}))) == ["runner-name"]


@pytest.mark.parametrize("name", ["slurm", "slurm2", "local_4", "pulsar", "drmaa", "slurm_gpu"])
def test_a_hosts_own_runner_is_no_slip(name):
    assert check_policy(Policy(destinations={"a": {"runner": name}})).findings == ()


def test_tools_that_behave_alike_are_shown_once(checked):
    check = checked("""
        [tools]
        a = { params = { account = "one" } }
        b = { memory = "8GiB", rules = [{ cause = "aborted", retries = 1 }] }
        c = { memory = "8GiB", rules = [{ cause = "aborted", retries = 1 }] }
        d = { preemptible = "never" }
        e = { memory = "8GiB" }
        """)
    assert [each.tools for each in check.behaviours] == [("", "a", "d"), ("b", "c"), ("e",)]


def test_a_shared_fault_is_given_once_with_its_tools_and_the_shortest_history(checked):
    (finding,) = checked("""
        defaults = { memory = "1GiB" }
        limits = { memory = "32GiB" }
        tools.large = { memory = "16GiB" }
        rules = [{ cause = "oom", memory = ["16GiB", "64GiB"] }]
        """).findings
    assert (finding.tools, finding.history) == (("large", ""), ("oom",))


def test_an_entry_is_checked_with_the_wider_entries_that_it_falls_under(checked):
    text = """
        destinations.small = { max = { memory = "8GiB" } }
        destinations.narrow = { max = { cores = 4 } }
        tools."bwa*" = { cores = 8 }
        tools.bwa_big = { memory = "64GiB" }
        """
    assert [finding.path for finding in checked(text).errors] == ["tools.bwa_big"]
    assert checked(text, tool="bwa_mem").findings == ()


STAND_IN = """
    defaults = { memory = "4GiB", destination = "pool" }
    [destinations.main]
    tags = "pool"
    [destinations.spare]
    tags = "pool"
    resources = { memory = "64GiB" }
    rules = [{ cause = "aborted", to = "tiny" }]
    [destinations.tiny]
    max = { memory = "1GiB" }
    """


def test_what_only_an_outage_leads_to_is_explored(checked):
    check = checked(STAND_IN)
    assert [(f.kind, f.history) for f in check.errors] == [
        ("impossible-to", ("down:main", "aborted"))
    ]
    (behaviour,) = check.behaviours
    assert str(behaviour.worst.memory.value) == "4 GiB"
    assert str(behaviour.worst_in_outage.memory.value) == "64 GiB"
    assert "destinations.spare" not in [finding.path for finding in check.findings]


@pytest.mark.parametrize(
    ("cause", "when", "history"),
    [
        ("tool_error", "exit_code == 75", ("exit:75",)),
        ("tool_error", "exit_code > 128", ("exit:129",)),
        ("oom", "exit_code == 137", ("exit:137",)),
        ("oom", "seconds_running < 60", ("oom",)),
        ("walltime", "seconds_running > 60", ("walltime",)),
    ],
)
def test_a_history_gives_the_evidence_that_it_needs(cause, when, history):
    policy = Policy(
        defaults={"walltime": "1h"},
        classify=[{"exit_code": [137], "cause": "oom"}],
        rules=[{"cause": cause, "when": when}],
    )
    findings = check_policy(policy).findings
    assert {(finding.history, finding.playable) for finding in findings} == {(history, True)}
    assert walk(policy, "", history).job.phase == "succeeded"


def test_a_history_says_what_it_needs_of_evidence(checked):
    (finding,) = checked("""
        [[rules]]
        cause = "oom"
        when = "seconds_running > 60"
        retries = 1
        """).warnings
    assert finding.assuming == ('"seconds_running > 60" is true at attempt 1',)


MAPPED = """
    limits = { attempts = 4, memory = "1TiB" }
    destinations.clever = { mapper = "sizer" }
    destinations.answer = { reserved = true }
    rules = [{ cause = "aborted", retries = 1 }, { cause = "oom", retries = 0 }]
    """


def test_behind_a_mapper_only_the_limits_and_dead_rules_are_sure(checked):
    check = checked(MAPPED)
    assert kinds(check) == ["unused-rule", "mapper", "unproven"]
    assert "uses destinations.answer, but" in check.findings[-1].message
    worst = check.behaviours[0].worst
    assert (worst.basis, worst.attempts.value, str(worst.memory.value)) == ("limits", 4, "1 TiB")
    assert (worst.walltime.value, worst.delay.value, worst.core_hours.value) == (None, None, None)
    assert "unproven" not in kinds(checked(MAPPED.replace("mapper =", "runner =")))


def test_a_search_that_is_cut_short_says_so_and_claims_no_absence(checked, monkeypatch):
    text = (ROOT / "examples/policy.toml").read_text()
    whole = checked(text)
    monkeypatch.setattr(checking, "MAX_EFFORT", 100)
    part = checked(text)
    assert (whole.complete, part.complete) == (True, False)
    assert [finding.kind for finding in part.warnings] == ["cut-short"]
    assert "unproven" in kinds(part)
    assert part.behaviours[0].worst.basis == "partial"
    assert part.behaviours[0].ladders == whole.behaviours[0].ladders


def test_a_thousand_attempts_of_unbounded_rules_are_explored_whole():
    rules = [{"cause": cause} for cause in ("aborted", "node_lost", "unknown", "preempted")]
    check = check_policy(Policy(limits={"attempts": 1000}, rules=rules))
    assert (check.complete, check.behaviours[0].worst.attempts.value) == (True, 1000)
    assert kinds(check) == ["endless"] * 4


@pytest.mark.parametrize(
    ("limit", "when", "blamed"),
    [
        (None, None, ["rules[0]"]),
        (None, "memory_mib > 0", ["rules[0]"]),
        (None, "memory_mib < 50000", []),
        ("200GiB", None, []),
    ],
)
def test_only_the_growth_that_nothing_caps_is_endless(limit, when, blamed):
    policy = Policy(
        defaults={"memory": "1GiB", "walltime": "1h"},
        limits={"memory": limit, "walltime": "100h"},
        rules=[
            {"cause": "oom", "memory": "+1GiB", "when": when},
            {"cause": "walltime", "walltime": "+1h"},
        ],
    )
    assert [finding.path for finding in check_policy(policy).findings] == blamed


JOB_CONF = """\
    runners:
      slurm: {load: "galaxy.jobs.runners.slurm:SlurmJobRunner"}
    execution:
      default: small
      environments:
        small:
          runner: slurm
          nativeSpecification: --mem=4096
          resubmit:
          - condition: memory_limit_reached
            environment: large
        large:
          runner: slurm
          nativeSpecification: --mem=8192
    """


def test_a_job_conf_is_checked_by_its_own_lines(checked):
    assert checked(JOB_CONF, "job_conf.yml").findings == ()
    (futile,) = checked(JOB_CONF.replace("8192", "4096"), "job_conf.yml").findings
    assert (futile.kind, futile.line) == ("futile-retry", 10)


def test_what_the_loader_says_of_a_job_conf_is_among_the_findings(checked):
    more = "limits: [{type: walltime, value: '1:00:00'}]\n    tool: []\n"
    warning, note = checked(JOB_CONF + more, "job_conf.yml").findings
    assert (warning.kind, warning.line, note.kind, note.line) == ("file", 16, "omitted", 15)
    assert warning.message == 'tool: Galaxy ignores this key. Did you mean "tools"?'
