from datetime import timedelta

import attrs
import pytest

from lifecycle import Destination, Policy, PolicyError, Resources, Rule
from lifecycle.core.policy import Limits, Tool
from lifecycle.core.request import Request
from lifecycle.core.rules import Budget, Classifier, StagingBudgets
from tests.core.story import policy, refusal

ZERO = "this must be above zero. Leave it out to set no amount."
NOWHERE = '"lon" is neither a destination nor a tag. Did you mean "long"?'
UNMATCHED = '"{" has an unmatched "{". Write "{{" and "}}" for literal braces.'
ATTEMPTS = "is out of range: a job has from 1 to 1000 attempts."
REFUSED = {
    "limits.attempts = 0": f"limits.attempts: 0 {ATTEMPTS}",
    "limits.attempts = 1001": f"limits.attempts: 1001 {ATTEMPTS}",
    "limits.cores = 0": f"limits.cores: {ZERO}",
    "defaults.memory = '0G'": f"defaults.memory: {ZERO}",
    "tools.'a*'.walltime = '0s'": f'tools."a*".walltime: {ZERO}',
    "destinations.d.resources.cores = 0": f"destinations.d.resources.cores: {ZERO}",
    "defaults.destination = 'lon'": f"defaults.destination: {NOWHERE}",
    "rules = [{ cause = 'oom', to = 'lon' }]": f"rules[0].to: {NOWHERE}",
    "tools.a.rules = { cause = 'oom', to = 'lon' }": f"tools.a.rules[0].to: {NOWHERE}",
    "destinations.d.rules = { cause = 'oom', to = 'lon' }": (
        f"destinations.d.rules[0].to: {NOWHERE}"
    ),
    "defaults.params.a = '{'": f"defaults.params.a: {UNMATCHED}",
    "destinations.d.env.A = '{'": f"destinations.d.env.A: {UNMATCHED}",
    "tools.a.rule = []": 'tools.a.rule: there is no such key. Did you mean "rules"?',
    "destinations.d.tag = 'a'": 'destinations.d.tag: there is no such key. Did you mean "tags"?',
    "rules = [{ retries = 1 }]": 'rules[0]: the key "cause" is missing.',
    "rules = [{ cause = 'oom', name = 'a' }, { cause = 'oom', name = 'a' }]": (
        'rules[1].name: another rule is already called "a".'
    ),
    "destinations.d = { min.cores = 3, max.cores = 2 }": (
        "destinations.d.min.cores: 3 is above max.cores, which is 2."
    ),
    "destinations.d = { resources.cores = 3, max.cores = 2 }": (
        "destinations.d.resources.cores: 3 is above max.cores, which is 2."
    ),
}


@pytest.mark.parametrize("text", REFUSED)
def test_a_mistake_is_refused_with_its_place(text):
    assert refusal(policy, f"destinations.long = {{}}\n{text}") == REFUSED[text]


@pytest.mark.parametrize(
    ("kind", "needed"),
    [
        *((kind, {}) for kind in (Policy, Limits, Request, Resources, StagingBudgets)),
        (Destination, {"id": "d"}),
        (Tool, {"pattern": "*"}),
        (Rule, {"cause": "oom"}),
        (Classifier, {"cause": "oom", "exit_code": 1}),
        (Budget, {"retries": 1, "delay": "1s"}),
    ],
)
def test_every_key_is_checked_and_named_in_its_error(kind, needed):
    for field in attrs.fields(kind):
        assert field.kw_only
        assert refusal(kind, **needed | {field.name: b"?"}).startswith(f"{field.name}: b'?' ")


def test_what_a_policy_means_by_saying_nothing():
    assert policy().limits.attempts == 10
    assert policy().candidates(None) == [Destination(id="local", runner="local")]
    assert policy().request_for("bwa") == Request(preemptible="either")
    assert policy().staging == StagingBudgets(
        missing=Budget(retries=3, delay="2s"), transfer=Budget(retries=60, delay="1min")
    )
    assert policy("staging.missing.retries = 9").staging.missing == Budget(retries=9, delay="2s")
    assert policy("staging.transfer_in.delay = '1s'").staging.transfer_in.retries == 60
    assert policy("limits.attempts = 1000\ndefaults.gpus = 0").limits.attempts == 1000


def test_python_values_make_the_same_policy_as_tables():
    made = Policy(
        destinations=[Destination(id="d")], tools=[Tool(pattern="a", request={"cores": 2})]
    )
    assert {made} == {policy("destinations.d = {}\ntools.a.cores = 2")}
    assert Destination(id="d", max=Limits(cores=2)).max == Resources(cores=2)
    assert refusal(Policy, destinations=[{"id": "d"}] * 2) == (
        'destinations: another destination is already called "d".'
    )


TOOLS = """
defaults = { memory = "1G", cores = 1, requires = "a", params = { p = 1, q = 1 }, env.A = "1" }
destinations = { d = {}, e = {} }
tools."shed/B*" = { cores = 2, gpus = 2, destination = "d", params.q = 2 }
tools."*bwa*" = { cores = 3, preemptible = "never", env.B = "3" }
tools."shed/?wa/[0-9]" = { walltime = "1h", requires = "b" }
tools."shed" = { memory = "9G" }
"""


def test_all_entries_that_match_merge_in_file_order_under_what_the_job_asks():
    assert policy(TOOLS).request_for("Shed/bwa/7", Request(gpus=0)) == Request(
        memory="1G",
        walltime=timedelta(hours=1),
        cores=3,
        gpus=0,
        requires="b",
        destination="d",
        preemptible="never",
        params={"p": 1, "q": 2},
        env={"A": "1", "B": "3"},
    )
    rules = policy(TOOLS)
    assert [len(rules.entries_for(tool)) for tool in ("bwa", "x", "shed/b", "bwa")] == [1, 0, 1, 1]


def test_a_name_wins_over_a_tag():
    rules = policy("destinations = { a.tags = ['b', 't'], b.tags = 't' }")
    a, b = rules.destinations
    assert (rules.candidates("b"), rules.candidates("t")) == ([b], [a, b])
    assert (rules.destination("b"), rules.destination("t"), rules.destination("x")) == (
        b,
        None,
        None,
    )


def test_a_resolved_destination_has_the_secrets_and_the_stored_one_does_not():
    stored = Destination(id="d", params={"keys": ["${env:K}", 1]}, env={"A": "${env:K}${B}"})
    resolved = stored.resolved({"K": "${env:K}!"})
    assert resolved.params == {"keys": ["${env:K}!", 1]}
    assert resolved.env == {"A": "${env:K}!${B}"}
    assert stored.env == {"A": "${env:K}${B}"}
    with pytest.raises(PolicyError, match='"K" is not set'):
        stored.resolved({})


@pytest.mark.parametrize("pattern", ["*/bwa/*", "?ools/*a/1", "*/[ab]wa/*", "tools/[!x]*", "*[/]1"])
def test_an_entry_matches_wherever_its_wildcards_are(pattern):
    policy = Policy(tools={pattern: {}})
    assert (len(policy.entries_for("Tools/BWA/1")), len(policy.entries_for("tools/xyz/2"))) == (
        1,
        0,
    )
